"""Joins one person's rows to their images."""

import os
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from adpatch.cohort import names
from adpatch.cohort.images import Image, describe
from adpatch.cohort.rows import Row
from adpatch.errors import InputError

DAYS_FROM_VISIT = 90  # half the time between ADNI's visits
LASTING = ("sex", "education", "site", "phase")


@dataclass(frozen=True, eq=False)
class Scan:
    """An image, or the lack of one that a table leads us to expect."""

    image: Image | None
    visit: str
    own: Row | None  # the row that lists the image
    history: list[Row]  # all of the person's rows, earliest first
    day: date | None = None
    assumed: bool = False  # nothing says which visit it is from

    @property
    def rows(self) -> list[Row]:
        """Those that speak of this scan, the most particular first."""
        general = [row for row in self.history if not row.lists_image]
        visit = [row for row in general if row.visit and names.same_visit(row.visit, self.visit)]
        return [*filter(None, [self.own]), *visit, *(row for row in general if not row.visit)]

    def fact(self, role: str) -> Any:
        rows = self.rows
        if role == "phase":  # the one that the person was enrolled in
            rows = self.history
        elif role == "age":  # LONI rounds it
            rows.sort(key=lambda row: row.lists_image and row.path is None)
        elif role in LASTING:
            rows += self.history
        return next((row.facts[role] for row in rows if role in row.facts), None)

    def diagnoses(self) -> dict[Row, str]:
        """What the most particular rows say. The diagnosis on enrolment holds at baseline, or if there is no other."""
        stated = {row: row.facts["diagnosis"] for row in self.rows if "diagnosis" in row.facts}
        if stated:
            particular = {row: label for row, label in stated.items() if row.visit or row.lists_image}
            return particular or stated
        at_start = not self.visit or names.same_visit(self.visit, names.BASELINE)
        if not at_start and any("diagnosis" in row.facts for row in self.history):
            return {}
        enrolled = {row: row.facts["enrolled"] for row in self.rows if "enrolled" in row.facts}
        return {row: label for row, label in enrolled.items() if not row.lists_image} or enrolled


def join(rows: list[Row], images: list[Image], root: Path, named_visit: str | None) -> tuple[list[Scan], list[Image]]:
    """A person's scans, and their images that the table of images leaves out."""
    history = sorted(rows, key=_chronology)
    if with_path := [row for row in rows if row.path is not None]:
        return [_scan_at_path(row, history, root) for row in with_path], []
    listing = sorted((row for row in rows if row.lists_image), key=lambda row: row.image_id or 0)
    by_id = {row.image_id: row for row in listing}
    unlisted = [image for image in images if listing and image.image_id is not None and image.image_id not in by_id]

    def place(image: Image | None, own: Row | None) -> Scan:
        visit, day = _when(image, own, history)
        assumed = not visit
        visit = visit or _likeliest_visit(listing or history, named_visit)
        if not own and (at_visit := [row for row in listing if not row.visit or names.same_visit(row.visit, visit)]):
            own = min(
                at_visit, key=lambda row: (bool(day) and row.facts.get("date") != day, row.visit != names.SCREENING)
            )
            visit = own.visit or visit
        return Scan(image, visit, own, history, day, assumed)

    scans = [place(image, by_id.get(image.image_id)) for image in images if image not in unlisted]
    placed = {scan.own for scan in scans}
    scans += [place(None, row) for row in listing if row not in placed]
    if not listing:
        for visit in dict.fromkeys(row.visit for row in history if row.visit):
            if not any(names.same_visit(scan.visit, visit) for scan in scans):
                scans.append(Scan(None, visit, None, history))
    return scans or [Scan(None, "", None, history)], unlisted


def unordered(subject: str, visits: set[str]) -> InputError:
    return InputError(
        f"{subject}: the names of the visits {', '.join(sorted(visits))} do not tell their order; "
        "name one with `cohort.visit`"
    )


def _chronology(row: Row) -> tuple[bool, date, list[str]]:
    later = not names.same_visit(row.visit, names.BASELINE)
    return later, row.facts.get("date", date.max) if later else date.min, names.natural_order(row.visit)


def _scan_at_path(row: Row, history: list[Row], root: Path) -> Scan:
    path = row.path or ""
    image = describe(path.removeprefix(f"{root}/"), path)
    named = names.study_id(image.stem)
    if named and names.study_of(row.person) and named != row.subject:
        raise InputError(f"{row.place}: the image of {row.subject} is named for {named}; correct the ID or the path")
    visit, day = _when(image, row, history)
    found = os.path.isfile(path)  # noqa: PTH113 (pathlib raises on a name that is too long)
    return Scan(image if found else None, visit, row, history, day, assumed=not visit)


def _when(image: Image | None, own: Row | None, history: list[Row]) -> tuple[str, date | None]:
    """The visit that the image's row names, or else its file, or else the one nearest in time; and its day."""
    day = (image.day if image else None) or (own.facts.get("date") if own else None)
    visit = (own.visit if own else "") or names.visit_key(image.visit if image else "", history[0].person)
    dated = {row.facts["date"]: row.visit for row in history if row.visit and "date" in row.facts}
    if visit or not day or not dated:
        return visit, day
    nearest = min(dated, key=lambda other: (abs(other - day), other))
    # Screening may come months before the baseline visit.
    screening = day < nearest and names.same_visit(dated[nearest], names.BASELINE)
    return dated[nearest] if screening or abs(nearest - day).days <= DAYS_FROM_VISIT else day.isoformat(), day


def _likeliest_visit(rows: list[Row], named: str | None) -> str:
    """Of an image that nothing dates: the visit asked for, unless the person had none such, or else the first."""
    visits = {row.visit for row in rows if row.visit}
    if named and (not visits or any(names.same_visit(visit, named) for visit in visits)):
        return named
    first = names.end_visit(visits) if visits else ""
    if first is None:
        raise unordered(rows[0].subject, visits)
    return names.BASELINE if first == names.SCREENING else first
