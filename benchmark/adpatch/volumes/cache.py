"""Serves a cohort's array from the store while every file holds the bytes that it was made from."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from adpatch._util.hashing import code_digest, digest, file_digest
from adpatch._util.store import Store
from adpatch.errors import InputError
from adpatch.suite.settings import Box
from adpatch.volumes.array import StoredArray, box_values, open_array
from adpatch.volumes.survey import Refusal, Survey
from adpatch.volumes.threads import in_threads

KIND = "surveys"
READING_CODE = ("array", "copies", "grid", "nifti", "plausibility", "reader", "survey")
MOST_BYTES = 2**30 + 2**26  # of a file that can pass the limit on voxels
PAIRS = {".hdr": ".img", ".img": ".hdr", ".HDR": ".IMG", ".IMG": ".HDR"}


def cached_maps(
    paths: Sequence[Path], smoothed: Sequence[float | None], box: Box, store: Store
) -> tuple[StoredArray, Survey]:
    contents = list(in_threads(_contents, paths))
    code = code_digest(*(f"adpatch.volumes.{name}" for name in READING_CODE))
    key = digest(contents, smoothed, box_values(box), code, [version(name) for name in ("nibabel", "numpy", "scipy")])
    with store.claim(key):
        if (entry := store.load(KIND, key)) and (array := open_array(store, key)):
            return array, Survey.model_validate(entry.meta)

        from adpatch.volumes.reader import read_maps  # its libraries take longer to import than a hit takes

        store.path(KIND, key).unlink(missing_ok=True)
        array, survey = read_maps(paths, smoothed, box, store, key)
        now = in_threads(_contents, paths)
        if changed := [path for path, before, after in zip(paths, contents, now, strict=True) if before != after]:
            raise InputError(*(f"{path}: it changed while it was being read; run again" for path in changed))
        if not any(isinstance(image, Refusal) and image.passing for image in survey.images):
            store.save(KIND, key, survey.model_dump())
    return array, survey


def _contents(path: Path) -> list[str]:
    """All that decides how an image is read: its bytes and its name's ending, not its place or its dates."""
    zipped = path.suffix if path.suffix.lower() == ".gz" else ""
    plain = path.with_name(path.name.removesuffix(zipped))
    files = [path]
    if plain.suffix in PAIRS:
        files.append(path.with_name(plain.stem + PAIRS[plain.suffix] + zipped))
    return [plain.suffix + zipped, *map(_digest_or_fault, files)]


def _digest_or_fault(path: Path) -> str:
    try:
        if not path.is_file():
            return "absent"
        return "too large" if path.stat().st_size > MOST_BYTES else file_digest(path)
    except OSError as error:
        return f"error {error.errno}"
