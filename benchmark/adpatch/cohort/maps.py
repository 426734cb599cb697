"""Which of a folder's images are the cohort's maps, and whose they are."""

import math
from collections import defaultdict
from collections.abc import Iterable

from adpatch._util.tables import abridge
from adpatch.cohort import names
from adpatch.cohort.images import OTHER_TISSUE, UNKNOWN, Image, compile_pattern, describe, owners
from adpatch.cohort.listing import Listing
from adpatch.cohort.rows import Row
from adpatch.errors import InputError


def find_maps(
    folder: Listing, people: dict[str, list[Row]], wanted: str | None
) -> tuple[dict[str, list[Image]], list[tuple[str, str]]]:
    """Each person's maps, all of one kind, and the other images with the reason that they are left out."""
    pattern = compile_pattern(wanted) if wanted else None
    listed = {row.image_id: person for person, rows in people.items() for row in rows if row.image_id is not None}
    found: dict[Image, set[str]] = {}
    left = []
    for name in folder.images:
        match = pattern.search(name) if pattern else None
        if pattern and not match:
            left.append((name, "does not match cohort.images"))
            continue
        image = describe(name, f"{folder.root}/{name}")
        if match and match.groupdict():
            whose = {person for person in [names.person_key(match["subject"])] if person in people}
        elif image.image_id in listed and not names.study_id(name):
            whose = {listed[image.image_id]}
        else:
            whose = owners(image, people)
        if whose:
            found[image] = whose
        else:
            left.append((name, "its name holds no ID from the table"))
    if not found:
        raise InputError(_no_maps(folder, wanted))
    best = min(found, key=_preference)
    if best.kind is OTHER_TISSUE and not pattern:
        raise InputError(
            f"{folder.root}: holds only {best.kind.name}, such as {best.name}; make maps with `adpatch-bench prepare`, "
            "or ask for these with `cohort.images`"
        )
    check_one_kind(image for image in found if image.kind.rank == best.kind.rank)
    maps, problems = defaultdict(list), []
    for image, (person, *others) in found.items():
        if image.kind is not best.kind:
            left.append((image.name, f"is not one of the {best.kind.name}"))
        elif _preference(image) > _preference(best):
            left.append((image.name, "is smoothed, and the folder has maps that are smoothed less"))
        elif others:
            problems.append(
                f"{image.path}: its name holds the IDs {' and '.join(sorted([person, *others]))}; show where the ID "
                "stands with `cohort.images`, as in '{subject}_*.nii'"
            )
        else:
            maps[person].append(image)
    if problems:
        raise InputError(*abridge(problems))
    return maps, left


def check_one_kind(images: Iterable[Image]) -> None:
    """A network would learn the pipeline in place of the disease."""
    examples = {image.kind: image.path for image in images if image.kind is not UNKNOWN}
    if len(examples) > 1:
        kinds = " and ".join(f"{kind.name}, such as {path}," for kind, path in examples.items())
        raise InputError(
            f"{kinds} must not be mixed; keep the maps of one pipeline, or choose them with `cohort.images`"
        )


def _preference(image: Image) -> tuple[int, float]:
    return image.kind.rank, math.inf if math.isnan(image.fwhm_mm) else image.fwhm_mm


def _no_maps(folder: Listing, wanted: str | None) -> str:
    if not folder.images:
        return (
            f"{folder.root}: holds no NIfTI image; put the maps below it, give the table a 'path' column, or make "
            "maps from DICOM with `adpatch-bench prepare`"
        )
    matching = f" that matches '{wanted}'" if wanted else ""
    return (
        f"{folder.root}: no image{matching} has an ID from the table in its name (one is {folder.images[0]}); show "
        "where the ID stands with `cohort.images`, as in 'gm{subject}.nii', or give the table a 'path' column"
    )
