"""From `--data` to a cohort."""

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from adpatch._util.tables import abridge
from adpatch.cohort import formats, names
from adpatch.cohort.cat12 import read_report
from adpatch.cohort.images import Image
from adpatch.cohort.listing import Listing, choose_tables, list_folder
from adpatch.cohort.maps import check_one_kind, find_maps
from adpatch.cohort.oasis_download import fetch_oasis
from adpatch.cohort.people import COVARIATES, Cohort
from adpatch.cohort.rows import Row, Sheet, check_columns, read_sheet
from adpatch.cohort.scans import KEPT, MISSING, Choice, choose
from adpatch.cohort.selection_notes import CREDITS, write_notes
from adpatch.errors import InputError
from adpatch.suite.cohort_settings import CohortSettings

MAX_PEOPLE = 100_000
MAX_SCANS_A_PERSON = 500


def load_cohort(data: str, settings: CohortSettings, cache: Path) -> Cohort:
    """`data` is a table, a folder or `oasis`, which is downloaded into `cache`. No voxel is read."""
    if data == "oasis":
        # nilearn withholds the maps that it knows to be faulty, which is no fault of the user's.
        settings = settings.model_copy(update={"missing": "exclude"})
    folder, sheets = _open(data, settings, cache)
    people, exclusions = _people(sheets)
    maps: dict[str, list[Image]] = {}
    if not any("path" in sheet.roles for sheet in sheets):
        maps, left = find_maps(folder, people, settings.images)
        exclusions += left
    choices, problems = {}, []
    for person, rows in people.items():
        if max(len(rows), len(maps.get(person, []))) > MAX_SCANS_A_PERSON:
            raise InputError(f"{rows[0].item}: over {MAX_SCANS_A_PERSON} rows or maps have this ID; is it a person's?")
        try:
            choices[person] = choose(rows, maps.get(person, []), folder.root, settings)
        except InputError as error:
            problems += error.problems
    problems = abridge(problems) + _missing(choices, settings)
    kept = {person: choice for person, choice in choices.items() if choice.state == KEPT}
    images = [choice.scan.image for choice in kept.values() if choice.scan and choice.scan.image]
    try:
        check_one_kind(images)
    except InputError as error:
        problems += error.problems
    if problems := problems or _empty_groups(choices, sheets[0].path, settings):
        raise InputError(*problems)

    exclusions += [exclusion for choice in choices.values() for exclusion in choice.exclusions]
    seen = {os.path.normpath(name) for name in (*(image.name for image in images), *(item for item, _ in exclusions))}
    seen |= {os.path.relpath(image.path, folder.root) for image in images}
    exclusions += [(name, "the table does not list it") for name in folder.images if name not in seen]
    studies = {names.study_of(person) for person in kept}
    pipelines = {image.kind.pipeline for image in images}
    other = "bids" if sheets[0].form is formats.BIDS else "table"
    return Cohort(
        _subjects(kept, settings),
        pd.DataFrame([*exclusions, *folder.unread], columns=["item", "reason"]),
        source=(next(iter(studies)) if len(studies) == 1 else None) or other,
        pipeline=next(iter(pipelines)) if len(pipelines) == 1 else "unknown",
        notes=tuple(write_notes(choices, sheets, settings)),
        credit=" ".join(credit for study, credit in CREDITS.items() if study in studies),
        listed=tuple(sorted(choice.subject for choice in choices.values())),
    )


def _open(data: str, settings: CohortSettings, cache: Path) -> tuple[Listing, list[Sheet]]:
    path = Path(os.path.expanduser(data)).absolute()  # noqa: PTH111 (pathlib raises on an unknown user)
    if data != "oasis" and not (data and os.path.exists(path)):  # noqa: PTH110 (pathlib raises on a long name)
        raise InputError(f"{data}: there is no such table or folder; give one, or `oasis` or `synthetic`")
    if data != "oasis" and not path.is_dir():
        sheets = _read(path.parent, [path.name, *settings.table], settings)
        # The folder of a table that lists its images may be anything, such as a home folder.
        folder = Listing(path.parent) if "path" in sheets[0].roles else list_folder(path.parent)
    else:
        folder = fetch_oasis(cache, settings.oasis.mirror) if data == "oasis" else list_folder(path)
        sheets = _read(folder.root, settings.table or choose_tables(folder, settings), settings)
        used = {sheet.path for sheet in sheets}
        folder.unread.extend(
            (name, "this table is not read") for name in folder.tables if folder.root / name not in used
        )
    if empty := [sheet.path for sheet in sheets if not sheet.rows]:
        raise InputError(*(f"{table}: has a header but no subjects; add a row for each" for table in empty))
    if any(sheet.path.name == "participants.tsv" and "path" not in sheet.roles for sheet in sheets):
        sheets += _read(folder.root, folder.sessions, settings)
    if problems := check_columns(sheets, settings):
        raise InputError(*problems)
    return folder, sheets


def _read(root: Path, tables: list[str], settings: CohortSettings) -> list[Sheet]:
    sheets, problems = [], []
    for name in dict.fromkeys(tables):
        try:
            sheets.append(read_sheet(root, name, settings))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*abridge(problems, 30))
    return sheets


def _people(sheets: list[Sheet]) -> tuple[dict[str, list[Row]], list[tuple[str, str]]]:
    people = defaultdict(list)
    for sheet in sheets:
        for row in sheet.rows:
            people[row.person].append(row)
    nameless = people.pop("", [])
    if labelled := [row for row in nameless if {"diagnosis", "enrolled"} & set(row.facts)]:
        raise InputError(*abridge([f"{row.place}: has a diagnosis but no subject; fill it in" for row in labelled]))
    if not people:
        raise InputError(f"{sheets[0].path}: no row names a subject; fill them in")
    if len(people) > MAX_PEOPLE:
        raise InputError(f"{sheets[0].path}: has over {MAX_PEOPLE:,} people, the limit; keep only those needed")
    return dict(people), [(row.item, "no subject") for row in nameless]


def _missing(choices: dict[str, Choice], settings: CohortSettings) -> list[str]:
    problems = []
    for choice in choices.values():
        if choice.state == MISSING and choice.scan and settings.missing == "error":
            own, visit = choice.scan.own, choice.scan.visit
            lack = f"there is no file {own.path}" if own and own.path else "has no map"
            lack += f" from visit {visit}" if visit and not (own and own.path) else ""
            problems.append(
                f"{choice.scan.rows[0].place}: {choice.subject} is labelled {choice.diagnosis}, but {lack}; "
                "supply it, or set `cohort.missing: exclude`"
            )
    return abridge(problems)


def _empty_groups(choices: dict[str, Choice], table: Path, settings: CohortSettings) -> list[str]:
    kept = {choice.label for choice in choices.values() if choice.state == KEPT}
    reasons = Counter(reason for choice in choices.values() for reason in {why for _, why in choice.exclusions})
    found = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common(6)) or "none"
    return [
        f"{table}: nobody with a map is labelled {' or '.join(labels)}; name the table's labels in `cohort.{group}`, "
        f"or its column of labels in `cohort.columns.diagnosis`. Reasons that people were left out: {found}"
        for label, group, labels in ((1, "positive", settings.positive), (0, "negative", settings.negative))
        if label not in kept
    ]


def _subjects(kept: dict[str, Choice], settings: CohortSettings) -> pd.DataFrame:
    records: list[dict[str, Any]] = []
    tabled_tiv = any(choice.scan and choice.scan.fact("tiv") for choice in kept.values())
    for person, choice in kept.items():
        assert choice.scan and choice.scan.image
        image = choice.scan.image
        facts = {role: choice.scan.fact(role) for role in (*COVARIATES, "field_strength")}
        if names.study_of(person) == "adni":
            facts["site"] = facts["site"] or person[:3]
        report = read_report(image) if image.kind.pipeline == "cat12" else {}
        fwhm_mm = image.fwhm_mm if settings.smoothed_fwhm_mm is None else settings.smoothed_fwhm_mm
        records.append(
            {"subject": choice.subject, "label": choice.label, "diagnosis": choice.diagnosis, "path": image.path}
            | facts
            # Two tools' estimates of the intracranial volume do not belong in one column.
            | {"tiv": facts["tiv"] if tabled_tiv else report.get("tiv"), "iqr": report.get("iqr")}
            | {"smoothed_fwhm_mm": fwhm_mm}
        )
    subjects = pd.DataFrame(records).sort_values("subject", ignore_index=True)
    return subjects.drop(
        columns=[name for name in subjects if name != "smoothed_fwhm_mm" and subjects[name].isna().all()]
    )
