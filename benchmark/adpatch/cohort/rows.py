"""What the rows of any study's table say, in common terms."""

import os
import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from adpatch._util.tables import BLANKS, TextTable, abridge, column_key, number, read_table
from adpatch.cohort import formats, names
from adpatch.errors import InputError, did_you_mean
from adpatch.suite.cohort_settings import CohortSettings

NUMERIC = ("age", "education", "mmse", "tiv")
SEXES = {"f": "F", "female": "F", "m": "M", "male": "M"}
TESLA = re.compile(r"(?:^(?=[\d.,]+$)|strength=|(?<![a-z\d.])(?=[\d.]+ ?t(?:esla)?(?![a-z\d])))(\d[.,]?\d*)", re.I)
DATE_STYLES = (
    *("ISO8601", "%m/%d/%Y", "%m/%d/%y", "%d/%m/%Y", "%d/%m/%y", "%d.%m.%Y", "%d.%m.%y"),
    *("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
ADNI_VISIT = re.compile(r"screening|baseline|(4_)?([mvy]\d+|init)|.*(year|initial).*")


@dataclass(frozen=True, eq=False)
class Row:
    """A row speaks of one image if it has a `path` or an `image_id`, else of one visit, else of all visits."""

    place: str
    subject: str
    person: str
    visit: str
    image_id: int | None
    path: str | None  # '' where its cell is empty
    facts: dict[str, Any]  # by role, where known
    cells: dict[str, str]  # of the columns in `cohort.where`

    @property
    def lists_image(self) -> bool:
        return self.path is not None or self.image_id is not None

    @property
    def item(self) -> str:
        return f"{self.subject} ({self.place})" if self.subject else self.place


@dataclass(frozen=True)
class Sheet:
    """One table's rows, with the column that played each role."""

    path: Path
    form: formats.Format
    roles: dict[str, str]
    columns: list[str]
    rows: list[Row]


def read_sheet(root: Path, name: str, settings: CohortSettings) -> Sheet:
    table = read_table(root / name, optional=formats.known_columns(settings))
    if name.endswith("_sessions.tsv") and "participant_id" not in table.rows:
        table.rows["participant_id"] = table.path.name.removesuffix("_sessions.tsv")
    columns = list(table.rows.columns)
    form = formats.recognise(columns, settings)
    if form is None:
        wanted = settings.columns.get("subject") or "subject"
        raise InputError(
            f"{table.path}: there is no column '{wanted}'; name the column of IDs with `cohort.columns.subject` "
            f"({did_you_mean(wanted, columns[:30])})"
        )
    roles = form.find(columns, settings)
    values = _values(table, form, roles, settings)
    filtered = {key: table.rows[key].tolist() for key in map(column_key, settings.where) if key in table.rows}
    rows = []
    for at, line in enumerate(table.rows.index):
        facts = {role: column[at] for role, column in values.items() if column[at] not in ("", None)}
        if "path" in roles:
            facts["path"] = _absolute(table.path.parent, facts["path"]) if "path" in facts else ""
        rows.append(_row(f"{name}:{line}", form, facts, {key: column[at] for key, column in filtered.items()}))
    return Sheet(table.path, form, roles, columns, rows)


def check_columns(sheets: list[Sheet], settings: CohortSettings) -> list[str]:
    """The problems with columns that are needed and that no table has."""
    columns = {name for sheet in sheets for name in sheet.columns}
    named = {f"cohort.columns.{role}": name for role, name in settings.columns.items() if name}
    named |= {f"cohort.where.{name}": name for name in settings.where}
    problems = [
        f"{sheets[0].path}: there is no column '{name}', which `{key}` names; {did_you_mean(name, columns)}"
        for key, name in named.items()
        if column_key(name) not in columns
    ]
    if not settings.columns.get("diagnosis") and not any({"diagnosis", "enrolled"} & set(s.roles) for s in sheets):
        problems.append(
            f"{sheets[0].path}: there is no column 'diagnosis'; name the column of labels with "
            f"`cohort.columns.diagnosis` ({did_you_mean('diagnosis', sheets[0].columns[:30])})"
        )
    return problems


def _values(table: TextTable, form: formats.Format, roles: dict[str, str], settings: CohortSettings) -> dict[str, list]:
    """Each role's column, parsed; None or '' where unknown."""
    values: dict[str, list] = {role: _texts(table, column) for role, column in roles.items()}
    values["subject"] = table.rows[roles["subject"]].tolist()  # NA may be someone's initials
    problems: list[str] = []
    for role in (role for role in NUMERIC if role in roles):
        try:
            values[role] = _measures(table, roles[role])
        except InputError as error:
            problems += [f"{problem}, or set `cohort.columns.{role}: null`" for problem in error.problems]
    for role, parse in (("sex", _sex), ("field_strength", _tesla), ("image_id", _image_id)):
        if role in roles:
            values[role] = [parse(cell) for cell in values[role]]
    if problems:
        raise InputError(*problems)
    if "date" in roles:
        values["date"] = _dates(table, roles["date"], month_first=form is formats.LONI)
    if form is formats.OASIS2:
        visits = values.get("visit", [""] * len(table.rows))
        values["visit"] = [names.session_in(scan) or visit for scan, visit in zip(values["mark"], visits, strict=True)]
    if form is formats.DXSUM and roles.get("diagnosis") in formats.DXSUM_CODES:
        values["diagnosis"] = _dxsum_diagnoses(table)
    if form is formats.OASIS1 and "diagnosis" not in settings.columns:
        ages = values.get("age", [None] * len(table.rows))
        values["diagnosis"] = [
            _oasis1_diagnosis(cdr, age, settings.oasis.control_age)
            for cdr, age in zip(_measures(table, "cdr"), ages, strict=True)
        ]
    return values


def _row(place: str, form: formats.Format, facts: dict[str, Any], cells: dict[str, str]) -> Row:
    spelt, path, image_id = facts.pop("subject", ""), facts.pop("path", None), facts.pop("image_id", None)
    person = names.person_key(spelt)
    visit = names.visit_key(facts.pop("visit", "") or names.session_in(spelt), person)
    if form is formats.LONI:
        if not ADNI_VISIT.fullmatch(visit):  # older collections number their visits, so dates must tell
            visit = ""
        if facts.get("enrolled", "").casefold() == "patient":
            del facts["enrolled"]
    if form is formats.ADNIMERGE and "age" in facts and re.fullmatch(r"m\d+", visit):
        facts["age"] += int(visit[1:]) / 12  # AGE is the age at baseline in every row
    if visit == names.SCREENING and path is None and "diagnosis" in facts:
        facts["enrolled"] = facts.pop("diagnosis")
    return Row(place, names.subject_name(spelt), person, visit, image_id, path, facts, cells)


def _absolute(folder: Path, cell: str) -> str:
    path = os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111 (pathlib raises on an unknown user)
    return str(folder / path)


def _texts(table: TextTable, column: str) -> list[str]:
    # A diagnosis of `none` is a label like any other.
    return ["" if cell.casefold() in BLANKS - {"none"} else cell for cell in table.rows[column].tolist()]


def _measures(table: TextTable, column: str) -> list[float | None]:
    """ADNI writes -1 and -4 for a missing value, and BIDS writes 89+ for any higher age."""
    capped = TextTable(table.path, table.rows[column].str.removesuffix("+").to_frame(), table.delimiter)
    return [value if value >= 0 else None for value in capped.numbers(column).tolist()]


def _sex(cell: str) -> str | None:
    return SEXES.get(cell.casefold())


def _tesla(cell: str) -> float | None:
    """To the nearest half, since 3 T scanners report 2.89."""
    found = TESLA.search(cell)
    return round(2 * (number(found[1]) or 0)) / 2 or None if found else None


def _image_id(cell: str) -> int | None:
    found = re.fullmatch(r"I?(\d{1,18})(\.0)?", cell, re.IGNORECASE)
    return int(found[1]) if found else None


def _dates(table: TextTable, column: str, *, month_first: bool) -> list[date | None]:
    """A column must be in one style, and have one reading, unless its source is known to put the month first."""
    cells = pd.Series(_texts(table, column), table.rows.index)
    cells = cells[~cells.isin(["", "-1", "-4"])]
    readings = [pd.to_datetime(cells, format=style, errors="coerce", utc=True) for style in DATE_STYLES]
    serials = pd.to_numeric(cells.where(cells.str.fullmatch(r"\d{5}(\.\d+)?")))
    readings.append(pd.to_datetime(serials, unit="D", origin="1899-12-30", utc=True))
    best = max(readings, key=lambda days: days.count())
    doubtful = best.isna()
    for days in readings:
        if days.notna().all() and not month_first:
            doubtful |= days != best
    if doubtful.any():
        line = doubtful.idxmax()
        raise InputError(
            f"{table.path}:{line}: {column}: cannot tell what day {cells[line]!r} is; write the column as 2006-02-01, "
            "or set `cohort.columns.date: null`"
        )
    return [None if pd.isna(day) else day.date() for day in best.reindex(table.rows.index)]


def _dxsum_diagnoses(table: TextTable) -> list[str]:
    """Each phase of ADNI fills another column."""
    diagnoses, problems = [""] * len(table.rows), []
    for column, codes in formats.DXSUM_CODES.items():
        meanings = {code: label for label, digits in codes.items() for code in digits}
        for at, cell in enumerate(_texts(table, column) if column in table.rows else ()):
            if cell and not cell.startswith("-") and not diagnoses[at]:
                diagnoses[at] = meanings.get(names.label_key(cell), cell)
                if column != "diagnosis" and diagnoses[at] not in codes:  # a user's own table may hold words there
                    problems.append(f"{table.path}:{table.rows.index[at]}: {column}: {cell!r} is no code of ADNI's")
    if problems:
        raise InputError(*abridge([f"{problem}; correct or empty it" for problem in problems]))
    return diagnoses


def _oasis1_diagnosis(cdr: float | None, age: float | None, control_age: float) -> str:
    if cdr is None:
        return ""
    if cdr > 0:
        return "AD"
    return "CN" if (age or 0) >= control_age else f"CDR 0 under age {control_age:g}"
