"""Splits that the user gives, in a file or by site. Each repeat is an array with every subject's part, or ''."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from adpatch._util.tables import TextTable, abridge, column_key, number, read_table
from adpatch.cohort import cells
from adpatch.cohort.people import Cohort
from adpatch.errors import InputError
from adpatch.sampling.splits import PARTS
from adpatch.suite.cohort_settings import CohortSettings
from adpatch.suite.settings import MAX_REPEATS

# The first name of each is ours. A cohort's own table and ClinicaDL's tables use the others.
COLUMNS = {
    "subject": ("subject", "participant_id", "subject_id", "ptid", "id"),
    "part": ("part", "split", "partition", "subset", "set", "split_type", "datagroup"),
    "repeat": ("repeat", "fold", "split_index", "split"),
}


def by_site(cohort: Cohort) -> dict[str, np.ndarray]:
    """A repeat for each site, in sorted order, that tests on that site. The keys name the repeats in messages."""
    sites = cohort.subjects.reindex(columns=["site"])["site"]
    if sites.isna().all():
        raise InputError("the cohort has no sites; add a column `site`, or name it in cohort.columns.site")
    if sites.isna().any():
        unknown = cohort.subjects["subject"][sites.isna()]
        raise InputError(*abridge([f"{subject} has no site; add it, or leave this person out" for subject in unknown]))
    if sites.nunique() < 2:
        raise InputError("everyone is from one site, so nobody is left to train on; remove this setting")
    return {f"site {site}": np.where(sites == site, "test", "train") for site in sorted(set(sites))}


def from_file(path: Path, cohort: Cohort, settings: CohortSettings) -> dict[str, np.ndarray]:
    """The file's repeats, in the order of their numbers or names. The keys name the repeats in messages."""
    named = {"subject": settings.columns.get("subject"), "part": settings.columns.get("split")}
    table = read_table(
        path, optional=[*(name for names in COLUMNS.values() for name in names), *filter(None, named.values())]
    )
    subjects = _column(table, "subject", named["subject"])
    parts = _column(table, "part", named["part"])
    repeats = _column(table, "repeat", None, taken=parts)
    if subjects is None or parts is None:
        raise InputError(f"{path}: needs the columns subject and part, with repeat if there are several")

    given: dict[float | str, np.ndarray] = defaultdict(lambda: np.full(len(cohort.subjects), "", object))
    problems = []
    rows = table.rows
    labels = rows[repeats] if repeats else ["0"] * len(rows)
    for line, subject, part, label in zip(rows.index, rows[subjects], cells.parts(table, parts), labels, strict=True):
        row = cohort.find(subject)
        repeat = label if (value := number(label)) is None else value
        if row is None:
            if not cohort.left_out(subject):
                problems.append(f"{path}:{line}: {subject!r} is not in the cohort; correct the ID, or delete the row")
        elif part not in PARTS:
            problems.append(f"{path}:{line}: {subject} has the part {part!r}; write train, validation or test")
        elif not label:
            problems.append(f"{path}:{line}: {subject} has no {repeats}; give a row for each repeat")
        elif given[repeat][row] not in ("", part):
            problems.append(
                f"{path}:{line}: {subject} is in both {given[repeat][row]} and {part} of a repeat; keep one"
            )
        else:
            given[repeat][row] = part
        if len(given) > MAX_REPEATS:
            raise InputError(f"{path}: is over the limit of {MAX_REPEATS:,} repeats")
    if problems or not given:
        raise InputError(*abridge(problems) or [f"{path}: has no row for anyone in the cohort"])
    if 0 < len(names := [repeat for repeat in given if isinstance(repeat, str)]) < len(given):
        raise InputError(f"{path}: {repeats} holds both numbers and the text {names[0]!r}; correct that cell")
    return {f"repeat {repeat}".removesuffix(".0"): given[repeat] for repeat in sorted(given)}


def _column(table: TextTable, role: str, named: str | None, taken: str | None = None) -> str | None:
    """The one column that holds a role. Our own name wins, and then the one that the cohort's settings give."""
    for name in (COLUMNS[role][0], column_key(named or "")):
        if name in table.rows:
            return name
    found = [name for name in COLUMNS[role] if name in table.rows and name != taken]
    if role == "part" and len(found) != 1:  # `split` may number the repeats instead
        found = [name for name in cells.split_columns(table) if set(cells.parts(table, name)) & set(PARTS)]
    if len(found) > 1:
        raise InputError(f"{table.path}: both {found[0]} and {found[1]} could be the {role}; rename one to {role}")
    return found[0] if found else None
