"""One labelled scan a person: gathers each person's rows, joins them to their images, and chooses a scan."""

import filecmp
import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import date
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from adpatch._util.tables import abridge, column_key, number
from adpatch.cohort import conversion, names
from adpatch.cohort.cells import (
    BASELINE,
    SCREENING,
    WIDER,
    day_in,
    end_visit,
    label_key,
    months_in,
    natural_order,
    same_visit,
)
from adpatch.cohort.images import UNKNOWN, Image, compile_pattern, describe
from adpatch.cohort.people import NO_LABEL
from adpatch.cohort.rows import LABEL_ROLES, Row, Sheet
from adpatch.cohort.studies import adni
from adpatch.cohort.studies.adapter import NO_STUDY, Study
from adpatch.errors import InputError
from adpatch.suite.cohort_settings import CohortSettings, Range

MAX_PEOPLE = 100_000
LASTING = ("sex", "education", "site", "phase", "entry_age")  # what any of a person's visits may tell


@dataclass(frozen=True, eq=False)
class Person:
    """One person's rows from every table, earliest first."""

    key: str  # the same for all spellings of the ID
    subject: str  # the ID as it is shown
    study: Study
    rows: list[Row]
    visit_codes: dict[str, str]  # from ADNI-2 on, an image's `v11` is the `m12` of the diagnosis
    by_rid: bool  # a table lists them by their RID, which is all that shows AIBL's people

    @cached_property
    def listed(self) -> list[Row]:
        """The rows that speak of one image."""
        return [row for row in self.rows if row.lists_image]

    @cached_property
    def clinical(self) -> list[Row]:
        """The rows that speak of one visit, or of all."""
        return [row for row in self.rows if not row.lists_image]

    def visit(self, text: str) -> str:
        """The name that this person's rows have for a visit."""
        visit = self.study.visit(text)
        return self.visit_codes.get(visit, visit)

    def is_value(self, cell: float | str) -> bool:
        """Whether a cell is filled, and not with LONI's code for a missing value."""
        of_loni = self.by_rid or self.study is adni.STUDY
        return cell != "" and not (of_loni and label_key(str(cell)) == adni.NO_VALUE)

    def group(self, diagnosis: str, settings: CohortSettings) -> int | None:
        """1 if a diagnosis is in the positive group, 0 if it is in the negative, and otherwise None."""
        groups = {
            label_key(self.study.label(name)): label
            for label, group in enumerate((settings.negative, settings.positive))
            for name in group
        }
        key = label_key(self.study.label(diagnosis))
        return groups.get(key, groups.get(WIDER.get(key, key)))


def gather_people(sheets: list[Sheet], settings: CohortSettings) -> dict[str, Person]:
    """Everyone whom a row names, by `Person.key`."""
    keys = {subject: names.person_key(subject) for subject in {row.subject for sheet in sheets for row in sheet.rows}}
    rows = defaultdict(list)
    for sheet in sheets:
        for row in sheet.rows:
            rows[keys[row.subject]].append(row)
    if labelled := [row for row in rows.pop("", []) if any(role in row.facts for role in LABEL_ROLES)]:
        raise InputError(*abridge([f"{row.place}: has a diagnosis but no subject; fill it in" for row in labelled]))
    if not rows:
        raise InputError(f"{sheets[0].path}: no row names a subject; fill them in")
    if len(rows) > MAX_PEOPLE:
        raise InputError(f"{sheets[0].path}: has over {MAX_PEOPLE:,} people, the limit; keep only those needed")
    by_rid = {keys[row.subject] for sheet in sheets if sheet.by_rid for row in sheet.rows}
    return {key: _person(key, _visits_by_date(own, settings), by_rid=key in by_rid) for key, own in rows.items()}


def _visits_by_date(rows: list[Row], settings: CohortSettings) -> list[Row]:
    """A row that has only a date speaks of all visits, unless the label depends on the visit."""
    dated = {
        row: row.day for row in rows if row.day and "diagnosis" in row.facts and not (row.visit or row.lists_image)
    }
    said = {row.facts.get(role) for row in rows if row.visit or row in dated for role in LABEL_ROLES}
    if not dated or (not settings.conversion and len(set(map(label_key, filter(None, said)))) < 2):
        return rows
    return [replace(row, visit=date.fromordinal(dated[row]).isoformat()) if row in dated else row for row in rows]


def _person(key: str, rows: list[Row], *, by_rid: bool) -> Person:
    codes = {row.facts["visit_code"]: row.visit for row in rows if "visit_code" in row.facts and row.visit}
    # A name that some row already uses for a visit of its own is no code for another.
    taken = set(codes.values())
    codes = {code: visit for code, visit in codes.items() if code not in taken and not same_visit(code, BASELINE)}
    rows = [replace(row, visit=codes[row.visit]) if row.visit in codes else row for row in rows]
    subject = min(row.subject for row in rows)
    return Person(key, subject, names.study_of(subject), sorted(rows, key=_chronology), codes, by_rid)


def _chronology(row: Row) -> tuple[bool, float, list[str]]:
    if same_visit(row.visit, BASELINE):
        return False, 0, natural_order(row.visit)
    return True, float("inf") if row.day is None else row.day, natural_order(row.visit)


@dataclass(frozen=True, eq=False)
class Scan:
    """An image, or the lack of one that a table leads us to expect."""

    person: Person
    image: Image | None
    visit: str
    own: list[Row] = field(default_factory=list)  # the rows that list the image
    day: int | None = None
    assumed: bool = False  # nothing says which visit it is from
    guessed: bool = False  # `own` lists an image from the same visit, which may be another

    @cached_property
    def rows(self) -> list[Row]:
        """The rows that speak of this scan, the most particular first."""
        clinical = self.person.clinical
        at_visit = [row for row in clinical if row.visit and same_visit(row.visit, self.visit)]
        return [*self.own, *at_visit, *(row for row in clinical if not row.visit)]

    @cached_property
    def diagnoses(self) -> dict[Row, str]:
        """What the most particular rows say. The diagnosis on enrolment holds at baseline, or if there is no other."""
        stated = {row: row.facts["diagnosis"] for row in self.rows if "diagnosis" in row.facts}
        if stated:
            particular = {row: label for row, label in stated.items() if row.visit or row.lists_image}
            return particular or stated
        at_start = not self.visit or same_visit(self.visit, BASELINE)
        if not at_start and any("diagnosis" in row.facts for row in self.person.rows):
            return {}
        enrolled = {row: row.facts["enrolled"] for row in self.rows if "enrolled" in row.facts}
        at_visit = {row: label for row, label in enrolled.items() if row.visit and not row.lists_image}
        return at_visit or {row: label for row, label in enrolled.items() if not row.lists_image} or enrolled

    @property
    def listed_path(self) -> str | None:
        """The path that a table gives for the image."""
        return self.own[0].path if self.own else None

    def known(self, role: str) -> list[Any]:
        """Each value that the tables give for a role, the most particular first."""
        rows = [*self.rows, *self.person.rows] if role in LASTING else self.rows
        return [row.facts[role] for row in rows if role in row.facts]

    def fact(self, role: str) -> Any:
        """The most particular value for a role, or None."""
        return next(iter(self._ages() if role == "age" else self.known(role)), None)

    def covariate(self, name: str) -> float | str | None:
        """One of `cohort.covariates`, at this visit or else at baseline. A later visit could tell the outcome."""
        rows = [*self.rows, *(row for row in self.person.rows if same_visit(row.visit, BASELINE))]
        study, days = self.person.study, [self.day, *(row.day for row in self.rows if row.visit)]
        day = next((day for day in days if day is not None), None)
        rows = [row for row in rows if self.person.is_value(row.added.get(name, ""))]
        loose = [row for row in rows if not (row.visit or row.lists_image)]  # of no named visit
        if day is not None and all(row.day is not None for row in loose):
            gaps = {row: row.day - day for row in loose if row.day is not None}
            loose = sorted((row for row in loose if gaps[row] <= study.days_from_visit), key=lambda row: abs(gaps[row]))
        elif len({row.added[name] for row in loose}) > 1:
            loose = []
        rows = [*(row for row in rows if row.visit or row.lists_image), *loose]
        return rows[0].added[name] if rows else None

    def _ages(self) -> list[float]:
        exact = [row.facts["age"] for row in self.rows if "age" in row.facts and (row.path or not row.lists_image)]
        at_entry, months = self.known("entry_age"), months_in(self.visit)
        counted = [] if months is None else [age + months / 12 for age in at_entry]
        return [*exact, *counted, *self.known("age"), *at_entry]  # LONI's lists of images round the age


class State(StrEnum):
    """Whether a person is in the cohort, or else why not, in a report's words."""

    KEPT = "kept"
    UNLABELLED = "in neither group"
    UNCLEAR = "to whom the rule of conversion gives no label"
    FILTERED = "with no scan that passes the filters"
    MISSING = "labelled but with no image"
    UNDATED = "whose diagnosis changes and whose map names no visit"


@dataclass
class Choice:
    """What became of one person."""

    person: Person
    state: State = State.FILTERED
    scan: Scan | None = None
    diagnosis: str = ""
    label: int | None = None
    unclear: conversion.Unclear | None = None
    unused_maps: dict[str, str] = field(default_factory=dict)  # each with the reason
    unused_rows: dict[str, str] = field(default_factory=dict)

    @property
    def exclusions(self) -> list[tuple[str, str]]:
        return [*self.unused_maps.items(), *self.unused_rows.items()]


def choose(
    person: Person, images: list[Image], root: Path, settings: CohortSettings, *, labelled: bool, as_listed: bool
) -> Choice:
    """Takes the earliest visit that passes the filters and has a diagnosis, and then the lowest image ID.

    With `labelled=False`, no diagnosis is needed. With `as_listed`, a visit must be one that the person's rows name,
    if they name any and `cohort.visit` names none.
    """
    wanted = person.visit(settings.visit or person.study.default_visit)
    named = None if wanted in ("first", "last") else wanted
    scans, unlisted = _join(person, images, root, named)
    reasons = {scan: reason for scan in scans if (reason := _filtered(scan, named, settings))}
    usable = [s for s in scans if s not in reasons and (s.diagnoses if labelled else s.image or s.listed_path)]
    visits = [row.visit for row in person.clinical if row.visit]
    if as_listed and visits and usable and not named and not person.listed:
        others = [scan for scan in usable if not any(same_visit(scan.visit, visit) for visit in visits)]
        reasons |= {scan: f"visit {scan.visit} is not in the table" for scan in others}
        usable = [scan for scan in usable if scan not in others] or [Scan(person, None, visits[0])]
    choice = Choice(person)
    if usable:
        rivals = _at_one_visit(usable, last=wanted == "last")
        best = choice.scan = min(rivals, key=lambda s: (_precedence(s), natural_order(s.image.name if s.image else "")))
        if labelled:
            ordered = best.visit or all(scan.day is not None for scan in usable)
            choice.diagnosis = _diagnosis(rivals if ordered else usable, settings)
            _follow_up(choice, best, settings)
        choice.label = person.group(choice.diagnosis, settings) if labelled else NO_LABEL
        if choice.unclear:
            choice.state, rest = State.UNCLEAR, f"{choice.unclear} (cohort.conversion)"
            if choice.unclear == conversion.Unclear.UNTIMED:
                rest += "; name the visits as in m12, or give a column in `cohort.columns.date` or `.months`"
        elif choice.label is None:
            choice.state, rest = State.UNLABELLED, f"the diagnosis '{choice.diagnosis}' is in neither group"
        elif best.image is None:
            choice.state, rest = State.MISSING, "the person's image is missing"
        elif labelled and _diagnosis_is_in_doubt(best, choice.label, settings):
            choice.state, rest = State.UNDATED, "nothing says which visit the map is from, and the label depends on it"
        else:
            _refuse_ties(best, rivals)
            choice.state, rest = State.KEPT, "another scan of this person is used"
    elif labelled:
        in_group = any(_may_be_in_a_group(person, label, settings) for s in scans for label in s.diagnoses.values())
        choice.state, rest = State.FILTERED if in_group else State.UNLABELLED, "no diagnosis"
    else:
        rest = "the person has no map"
    _list_unused(choice, scans, reasons, rest)
    choice.unused_maps |= {image.name: "its image ID is not in the table" for image in unlisted}
    return choice


def _may_be_in_a_group(person: Person, diagnosis: str, settings: CohortSettings) -> bool:
    stage = settings.conversion and conversion.stage_of(diagnosis, person.study, settings.conversion)
    return stage == conversion.MCI or person.group(diagnosis, settings) is not None


def _follow_up(choice: Choice, scan: Scan, settings: CohortSettings) -> None:
    """Applies `cohort.conversion` to the diagnosis at the scan."""
    person = choice.person
    if settings.conversion and _may_be_in_a_group(person, choice.diagnosis, settings):
        outcome = conversion.label(choice.diagnosis, scan.visit, scan.diagnoses, person.rows, settings.conversion)
        if isinstance(outcome, conversion.Unclear):
            choice.unclear = outcome
        else:
            choice.diagnosis = outcome


def _join(person: Person, images: list[Image], root: Path, named: str | None) -> tuple[list[Scan], list[Image]]:
    """A person's scans, and those of their images that the table of images leaves out."""
    if with_path := [row for row in person.listed if row.path is not None]:
        return [_scan_at_path(person, row, root, named) for row in with_path], []
    listed = sorted(person.listed, key=lambda row: row.image_id or 0)
    by_id, by_series = defaultdict(list), defaultdict(list)
    for row in listed:
        by_id[row.image_id].append(row)
        if "series" in row.facts:  # a processed image has an ID of its own, but keeps the series of its original
            by_series[row.facts["series"]].append(row)
    scans, unlisted = [], []
    for image in images:
        own = list(dict.fromkeys([*by_id.get(image.image_id, ()), *by_series.get(image.series, ())]))
        if listed and not own and image.image_id is not None:
            unlisted.append(image)
        else:
            scans.append(_place(person, image, own, named))
    placed = {row for scan in scans for row in scan.own}
    # A list of all images has hundreds of rows a person. Rows that say the same need only one scan to stand for them.
    absent = {_gist(rows): rows for rows in reversed(by_id.values()) if placed.isdisjoint(rows)}
    scans += [_place(person, None, rows, named) for rows in absent.values()]
    if not listed and (person.study.scans_each_visit or not scans):
        for visit in dict.fromkeys(row.visit for row in person.rows if row.visit):
            if not any(same_visit(scan.visit, visit) for scan in scans):
                scans.append(Scan(person, None, visit))
    return scans or [Scan(person, None, "")], unlisted


def _gist(rows: list[Row]) -> str:
    return repr([(row.visit, row.day, row.cells, row.facts | {"series": None}) for row in rows])


def _place(person: Person, image: Image | None, own: list[Row], named: str | None) -> Scan:
    visit, day = _when(person, image, own, named)
    assumed = not visit
    visit = visit or _likeliest_visit(person, named)
    at_visit = [] if own else [row for row in person.listed if not row.visit or same_visit(row.visit, visit)]
    if at_visit:
        likeliest = min(
            at_visit,
            key=lambda row: (
                day is not None and row.day != day,
                row.visit != SCREENING,
                "field_strength" not in row.facts,
                row.image_id,
            ),
        )
        own = [row for row in at_visit if row.image_id == likeliest.image_id]
        visit = likeliest.visit or visit
    return Scan(person, image, visit, own, day, assumed, guessed=bool(at_visit))


def _scan_at_path(person: Person, row: Row, root: Path, named: str | None) -> Scan:
    path = row.path or ""
    image = describe(path.removeprefix(f"{root}/"), path)
    other = names.study_id(image.stem)
    if other and person.study is not NO_STUDY and other != row.subject:
        raise InputError(f"{row.place}: the image of {row.subject} is named for {other}; correct the ID or the path")
    own = [row, *(r for r in person.listed if r.path is None and r.image_id in (row.image_id, image.image_id))]
    visit, day = _when(person, image, own, named)
    assumed = not visit
    if assumed and "diagnosis" not in row.facts:  # the diagnosis is in another table, which may have several visits
        visit = _likeliest_visit(person, named)
    found = os.path.isfile(path)  # noqa: PTH113 (pathlib raises on a name that is too long)
    return Scan(person, image if found else None, visit, own, day, assumed)


def _when(person: Person, image: Image | None, own: list[Row], named: str | None) -> tuple[str, int | None]:
    """The visit that the image's row names, or else its file, or else the one nearest in time; and its day."""
    visit = next((row.visit for row in own if row.visit), "") or person.visit(image.visit if image else "")
    days = [day_in(visit), image.day if image else None, *(row.day for row in own)]
    day = next((day for day in days if day is not None), None)
    if months_in(visit) is not None or (visit and any(row.visit == visit for row in person.clinical)):
        return visit, day
    dated = {r.day: r.visit for r in (person.clinical if visit else person.rows) if r.visit and r.day is not None}
    if day is None or not dated:
        # A session that is named by its date does not say whether it is the baseline.
        unknown = day_in(visit) is not None and named is not None and day_in(named) is None
        return "" if unknown else visit, day
    nearest = min(dated, key=lambda other: (abs(other - day), other))
    screening = day < nearest and same_visit(dated[nearest], BASELINE)  # it may come months before the baseline
    if screening or abs(nearest - day) <= person.study.days_from_visit:
        return dated[nearest], day
    return visit or date.fromordinal(day).isoformat(), day


def _likeliest_visit(person: Person, named: str | None) -> str:
    """The visit of an image that nothing dates: the one asked for, if the person had it, and otherwise the first."""
    visits = {row.visit for row in person.listed if row.visit} or {row.visit for row in person.rows if row.visit}
    if named and (not visits or any(same_visit(visit, named) for visit in visits)):
        return named
    first = end_visit(visits) if visits else ""
    if first is None:
        raise _unordered(person, visits)
    return BASELINE if first == SCREENING else first


def _filtered(scan: Scan, visit: str | None, settings: CohortSettings) -> str | None:
    """Why the scan is left out. What no table says is not held against it, and the cohort's notes say so."""
    modality = scan.fact("modality") or "MRI"
    if modality.upper() not in ("MRI", "MR"):
        return f"is {modality}, not structural MRI"
    if scan.listed_path and settings.images and not compile_pattern(settings.images).search(scan.listed_path):
        return "does not match cohort.images"
    if visit and scan.visit and not same_visit(scan.visit, visit):
        return f"visit {scan.visit} is not {visit} (cohort.visit)"
    if reason := scan.person.study.reason_to_leave_out(scan.known, settings):
        return reason
    for column, allowed in settings.where.items():
        cell = next(filter(scan.person.is_value, (row.cells.get(column_key(column), "") for row in scan.rows)), "")
        if not allows(allowed, cell):
            return f"{column} is '{cell}' (cohort.where)"
    return None


def allows(allowed: Range | list[str], cell: str) -> bool:
    if not isinstance(allowed, Range):
        return label_key(cell) in map(label_key, allowed)
    value = number(cell.removesuffix("+"))
    if value is None:
        return False
    return (allowed.min is None or value >= allowed.min) and (allowed.max is None or value <= allowed.max)


def _at_one_visit(scans: list[Scan], *, last: bool) -> list[Scan]:
    if last:  # tables go on after the last scan
        scans = [scan for scan in scans if scan.image] or scans
    end = max if last else min
    visits = {scan.visit for scan in scans}
    visit = end_visit(visits, last=last)
    if visit is None:
        days = {scan.day: scan.visit for scan in scans if scan.day is not None}
        if set(days.values()) != visits:
            raise _unordered(scans[0].person, visits)
        visit = days[end(days)]
    rivals = [scan for scan in scans if scan.visit == visit]
    dates = [scan.day for scan in rivals if scan.day is not None]
    if len(dates) == len(rivals) and all(scan.assumed for scan in rivals):  # only dates can tell their visits apart
        return [scan for scan in rivals if scan.day == end(dates)]
    return rivals


def _unordered(person: Person, visits: set[str]) -> InputError:
    return InputError(
        f"{person.subject}: the names of the visits {', '.join(sorted(visits))} do not tell their order; "
        "name one with `cohort.visit`"
    )


def _precedence(scan: Scan) -> tuple[int, ...]:
    image = scan.image
    if image is None:
        return (2,)
    # A processed image is numbered when it is made, but its series when it is scanned.
    series = image.series if scan.assumed and scan.day is None else 0
    image_id = image.image_id or (scan.own[0].image_id if scan.own else None)
    # OASIS-3 may have two sessions near one assessment.
    session = day_in(scan.person.visit(image.visit))
    return int(scan.assumed), session or 0, series or 0, image_id or 0, image.run or 0


def _diagnosis(scans: list[Scan], settings: CohortSettings) -> str:
    person = scans[0].person
    said = {row: person.study.label(label) for scan in scans for row, label in scan.diagnoses.items()}
    if len({person.group(label, settings) for label in said.values()}) > 1:
        places = " and ".join(f"'{label}' at {row.place}" for row, label in said.items())
        raise InputError(
            f"{person.subject}: one person has the diagnoses {places}, and nothing says which came first; correct the "
            "table, add a 'visit' column, or choose with `cohort.table` or `cohort.where`"
        )
    label = min(said.values())
    spellings = {label_key(name): name for name in (*settings.positive, *settings.negative)}
    return spellings.get(label_key(label), label)


def _diagnosis_is_in_doubt(scan: Scan, label: int, settings: CohortSettings) -> bool:
    """Whether the scan's visit is unknown, and another visit would put the person in another group."""
    person = scan.person
    own_label = not scan.guessed and any("diagnosis" in row.facts for row in scan.own)
    if not scan.assumed or (own_label and (scan.day is not None or not settings.conversion)):  # a horizon needs a start
        return False
    if scan.guessed and all(same_visit(row.visit, scan.visit) for row in person.listed):
        return False  # the table lists no image from any other visit
    stated = [row.facts["diagnosis"] for row in person.rows if row.visit and "diagnosis" in row.facts]
    return any(person.group(diagnosis, settings) != label for diagnosis in stated)


def _refuse_ties(best: Scan, rivals: list[Scan]) -> None:
    """Two files that nothing ranks may be two kinds of map, so the user must choose, unless a table lists them."""
    if not best.image or best.listed_path:
        return
    for other in (scan.image for scan in rivals if scan is not best and _precedence(scan) == _precedence(best)):
        if other and other.path != f"{best.image.path}.gz" and not _same_content(best.image.path, other.path):
            raw = "; raw scans need `adpatch-bench prepare` first" if other.kind is UNKNOWN else ""
            raise InputError(
                f"{best.person.subject}: either {best.image.name} or {other.name} could be the map; "
                f"choose with `cohort.images`{raw}"
            )


def _same_content(one: str, other: str) -> bool:
    try:
        return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


def _list_unused(choice: Choice, scans: list[Scan], reasons: dict[Scan, str], rest: str) -> None:
    """Gives a reason for every image and row of a person, except those of the scan that is used."""
    used = choice.scan if choice.state == State.KEPT else None
    by_row: dict[Row, str] = {}
    for scan in sorted(scans, key=lambda scan: scan in reasons):
        reason = reasons.get(scan, rest)
        if scan not in reasons and choice.state == State.MISSING and scan.image:
            reason = f"is from visit {scan.visit}, and no other visit stands in for a missing one"
        for row in scan.rows:
            by_row.setdefault(row, reason)
        if scan.image and not (used and used.image and scan.image.name == used.image.name):
            choice.unused_maps.setdefault(scan.image.name, reason)
    kept = set(used.rows if used else ())
    for row in choice.person.rows:
        if row not in kept:
            choice.unused_rows[row.item] = by_row.get(row, "no scan of this row is used")
