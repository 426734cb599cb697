"""One labelled scan a person."""

import filecmp
from dataclasses import dataclass, field
from pathlib import Path

from adpatch._util.tables import column_key, number
from adpatch.cohort import names
from adpatch.cohort.images import UNKNOWN, Image, compile_pattern
from adpatch.cohort.rows import Row
from adpatch.cohort.scans import Scan, join, unordered
from adpatch.errors import InputError
from adpatch.suite.cohort_settings import CohortSettings, Range

# ADNI's and OASIS's own words for a label. A group that names the narrower label outranks one that names the wider.
SYNONYMS = {"dementia": "AD", "demented": "AD", "nondemented": "CN", "nl": "CN"}
WIDER = {"emci": "mci", "lmci": "mci"}
KEPT, MISSING, FILTERED, UNLABELLED = "kept", "missing", "filtered", "unlabelled"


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
