"""One labelled scan a person: joins the person's rows to their images, and chooses among the scans."""

import filecmp
import os
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from adpatch._util.tables import column_key, number
from adpatch.cohort import names
from adpatch.cohort.images import UNKNOWN, Image, compile_pattern, describe
from adpatch.cohort.rows import Row
from adpatch.errors import InputError
from adpatch.suite.cohort_settings import CohortSettings, Range

# ADNI's and OASIS's own words for a label. A group that names the narrower label outranks one that names the wider.
SYNONYMS = {"dementia": "AD", "demented": "AD", "nondemented": "CN", "nl": "CN"}
WIDER = {"emci": "mci", "lmci": "mci"}
KEPT, MISSING, FILTERED, UNLABELLED = "kept", "missing", "filtered", "unlabelled"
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


@dataclass
class Choice:
    """What became of one person."""

    subject: str
    state: str = FILTERED
    scan: Scan | None = None
    diagnosis: str = ""
    label: int | None = None
    exclusions: list[tuple[str, str]] = field(default_factory=list)


def choose(rows: list[Row], images: list[Image], root: Path, settings: CohortSettings) -> Choice:
    """The earliest visit that passes the filters and has a diagnosis, then the lowest image ID."""
    person = rows[0].person
    wanted = wanted_visit(person, settings)
    named = None if wanted in ("first", "last") else wanted
    scans, unlisted = join(rows, images, root, named)
    choice = Choice(min(row.subject for row in rows))
    reasons = {scan: reason for scan in scans if (reason := _filtered(scan, person, named, settings))}
    if labelled := [scan for scan in scans if scan not in reasons and scan.diagnoses()]:
        rivals = _at_one_visit(labelled, choice.subject, last=wanted == "last")
        best = choice.scan = min(rivals, key=lambda scan: (_precedence(scan), _name_order(scan)))
        choice.diagnosis = _diagnosis(labelled if not best.visit else rivals, choice.subject, person, settings)
        choice.label = group_of(choice.diagnosis, person, settings)
        if choice.label is None:
            choice.state, rest = UNLABELLED, f"the diagnosis '{choice.diagnosis}' is in neither group"
        elif best.image is None:
            choice.state, rest = MISSING, "the person's image is missing"
        else:
            _refuse_ties(best, rivals, choice.subject)
            choice.state, rest = KEPT, "another scan of this person is used"
    else:
        in_group = any(group_of(d, person, settings) is not None for s in scans for d in s.diagnoses().values())
        choice.state, rest = FILTERED if in_group else UNLABELLED, "no diagnosis"
    choice.exclusions = _left_out(scans, choice.scan if choice.state == KEPT else None, reasons, rest)
    choice.exclusions += [(image.name, "its image ID is not in the table") for image in unlisted]
    return choice


def wanted_visit(person: str, settings: CohortSettings) -> str:
    default = names.BASELINE if names.study_of(person) == "adni" else "first"
    return names.visit_key(settings.visit or default, person)


def group_of(diagnosis: str, person: str, settings: CohortSettings) -> int | None:
    groups = {
        names.label_key(plain_label(name, person)): label
        for label, group in enumerate((settings.negative, settings.positive))
        for name in group
    }
    key = names.label_key(plain_label(diagnosis, person))
    return groups.get(key, groups.get(WIDER.get(key, key)))


def plain_label(diagnosis: str, person: str) -> str:
    return SYNONYMS.get(names.label_key(diagnosis), diagnosis) if names.study_of(person) else diagnosis


def _left_out(scans: list[Scan], used: Scan | None, reasons: dict[Scan, str], rest: str) -> list[tuple[str, str]]:
    """Every image and row of a person but those of the scan that is used."""
    files: dict[str, str] = {}
    rows: dict[Row, str] = {}
    for scan in sorted(scans, key=lambda scan: scan in reasons):
        reason = reasons.get(scan, rest)
        rows = dict.fromkeys(scan.rows, reason) | rows
        if scan.image:
            files.setdefault(scan.image.name, reason)
    if used and used.image:
        del files[used.image.name]
    kept = used.rows if used else []
    unused = [row for row in scans[0].history if row not in kept]
    return [*files.items(), *((row.item, rows.get(row, "no scan from this visit is used")) for row in unused)]


def _filtered(scan: Scan, person: str, visit: str | None, settings: CohortSettings) -> str | None:
    """Why the scan is left out. What no table says is not held against it, and the cohort's notes say so."""
    modality = scan.own.facts.get("modality", "MRI") if scan.own else "MRI"
    if modality.upper() not in ("MRI", "MR"):
        return f"is {modality}, not structural MRI"
    listed = scan.own.path if scan.own else None
    if listed and settings.images and not compile_pattern(settings.images).search(listed):
        return "does not match cohort.images"
    if visit and scan.visit and not names.same_visit(scan.visit, visit):
        return f"visit {scan.visit} is not {visit} (cohort.visit)"
    if names.study_of(person) == "adni":
        phase, tesla, adni = scan.fact("phase"), scan.fact("field_strength"), settings.adni
        if phase and adni.phases and _phase_key(phase) not in map(_phase_key, adni.phases):
            return f"enrolled in {phase} (cohort.adni.phases)"
        if tesla and adni.field_strength and tesla != adni.field_strength:
            return f"scanned at {tesla:g} T (cohort.adni.field_strength)"
    for column, allowed in settings.where.items():
        cell = next(filter(None, (row.cells.get(column_key(column)) for row in scan.rows)), "")
        if not _allows(allowed, cell):
            return f"{column} is '{cell}' (cohort.where)"
    return None


def _phase_key(phase: str) -> str:
    return "".join(filter(str.isalnum, phase.casefold())).removeprefix("adni")


def _allows(allowed: Range | list[str], cell: str) -> bool:
    if not isinstance(allowed, Range):
        return names.label_key(cell) in map(names.label_key, allowed)
    value = number(cell.removesuffix("+"))
    if value is None:
        return False
    return (allowed.min is None or value >= allowed.min) and (allowed.max is None or value <= allowed.max)


def _at_one_visit(scans: list[Scan], subject: str, *, last: bool) -> list[Scan]:
    if last:  # tables go on after the last scan
        scans = [scan for scan in scans if scan.image] or scans
    visits = {scan.visit for scan in scans}
    visit = names.end_visit(visits, last=last)
    if visit is None:
        days = {scan.day: scan.visit for scan in scans if scan.day}
        if set(days.values()) != visits:
            raise unordered(subject, visits)
        visit = days[max(days) if last else min(days)]
    rivals = [scan for scan in scans if scan.visit == visit]
    dates = [scan.day for scan in rivals if scan.day]
    if len(dates) == len(rivals) and all(scan.assumed for scan in rivals):  # only dates can tell their visits apart
        return [scan for scan in rivals if scan.day == (max(dates) if last else min(dates))]
    return rivals


def _precedence(scan: Scan) -> tuple[int, ...]:
    image = scan.image
    if image is None:
        return (2,)
    # A processed image is numbered when it is made, but its series when it is scanned.
    series = image.series if scan.assumed and not scan.day else 0
    image_id = (scan.own.image_id if scan.own else None) or image.image_id
    return int(scan.assumed), series or 0, image_id or 0, image.run or 0


def _name_order(scan: Scan) -> list[str]:
    return names.natural_order(scan.image.name if scan.image else "")


def _diagnosis(scans: list[Scan], subject: str, person: str, settings: CohortSettings) -> str:
    said = {row: plain_label(label, person) for scan in scans for row, label in scan.diagnoses().items()}
    if len({group_of(label, person, settings) for label in said.values()}) > 1:
        places = " and ".join(f"'{label}' at {row.place}" for row, label in said.items())
        raise InputError(
            f"{subject}: one person has the diagnoses {places}, and nothing says which came first; correct the "
            "table, add a 'visit' column, or choose with `cohort.table` or `cohort.where`"
        )
    label = min(said.values())
    spellings = {names.label_key(name): name for name in (*settings.positive, *settings.negative)}
    return spellings.get(names.label_key(label), label)


def _refuse_ties(best: Scan, rivals: list[Scan], subject: str) -> None:
    """Files that differ in nothing that we can rank may be two kinds of map. Those that a table names are not."""
    if not best.image or (best.own and best.own.path):
        return
    for other in (scan.image for scan in rivals if scan is not best and _precedence(scan) == _precedence(best)):
        if other and other.path != f"{best.image.path}.gz" and not _same_content(best.image.path, other.path):
            raw = "; raw scans need `adpatch-bench prepare` first" if other.kind is UNKNOWN else ""
            raise InputError(
                f"{subject}: either {best.image.name} or {other.name} could be the map; "
                f"choose with `cohort.images`{raw}"
            )


def _same_content(one: str, other: str) -> bool:
    try:
        return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False
