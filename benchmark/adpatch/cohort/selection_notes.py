"""What a report says of how a cohort was chosen. It is published, so it holds counts, and no cell or path."""

from collections import Counter
from collections.abc import Iterator

from adpatch.cohort import formats, names
from adpatch.cohort.images import OTHER_TISSUE
from adpatch.cohort.rows import Sheet
from adpatch.cohort.scans import FILTERED, KEPT, MISSING, UNLABELLED, Choice, Scan, group_of, wanted_visit
from adpatch.suite.cohort_settings import CohortSettings

OASIS_CREDIT = (
    "Data were provided by {}. Principal Investigators: D. Marcus, R. Buckner, J. Csernansky, J. Morris; P50 AG05681, "
    "P01 AG03991, P01 AG026276, R01 AG021910, P20 MH071616, U24 RR021382 (doi:{})."
)
CREDITS = {
    "adni": "Data were obtained from the Alzheimer's Disease Neuroimaging Initiative (ADNI) database "
    "(adni.loni.usc.edu), whose data use agreement says how a publication must acknowledge it.",
    "oasis1": OASIS_CREDIT.format("OASIS-1: Cross-Sectional", "10.1162/jocn.2007.19.9.1498"),
    "oasis2": OASIS_CREDIT.format("OASIS-2: Longitudinal", "10.1162/jocn.2009.21407"),
}
LEFT_OUT = {
    UNLABELLED: "in neither group",
    FILTERED: "with no scan that passes the filters",
    MISSING: "labelled but with no image",
}


def write_notes(choices: dict[str, Choice], sheets: list[Sheet], settings: CohortSettings) -> Iterator[str]:
    scans = {person: choice.scan for person, choice in choices.items() if choice.state == KEPT and choice.scan}
    forms = list(dict.fromkeys(sheet.form for sheet in sheets))
    visits = {wanted_visit(person, settings) for person in scans}
    yield (
        f"Tables read: {', '.join(form.name for form in forms)}. One scan a person: the "
        f"{' or '.join(sorted(visits))} visit, then the lowest image ID."
    )
    counts = Counter(choice.state for choice in choices.values())
    if left := [f"{counts[state]} {words}" for state, words in LEFT_OUT.items() if counts[state]]:
        yield f"People left out: {'; '.join(left)}."
    if settings.where:
        yield f"Scans were filtered by {', '.join(settings.where)}."
    dated = settings.visit or any(row.visit for sheet in sheets for row in sheet.rows)
    if assumed := sum(s.assumed for person, s in scans.items() if dated or names.study_of(person) == "adni"):
        yield f"The visit was not checked for {assumed} of {len(scans)} scans, because nothing names it."
    if adni := {person: scan for person, scan in scans.items() if names.study_of(person) == "adni"}:
        yield from _adni_notes(adni, settings)
    if formats.OASIS1 in forms and "diagnosis" not in settings.columns:
        yield (
            f"OASIS-1 has no diagnosis: AD is CDR above 0, and CN is CDR 0 at age {settings.oasis.control_age:g} or "
            "over. Its education is a level, not years, and is not reported."
        )
    if any("sex" in sheet.roles for sheet in sheets) and (unknown := sum(not s.fact("sex") for s in scans.values())):
        yield f"Sex is unknown for {unknown} of {len(scans)} people: only F, M, female and male are read."
    kinds = {scan.image.kind for scan in scans.values() if scan.image}
    if OTHER_TISSUE in kinds:
        yield f"By their names, the maps are {OTHER_TISSUE.name}."
    if any(kind.pipeline == "fmriprep" for kind in kinds):
        yield "fMRIPrep's maps are not modulated: they hold grey-matter probability, not volume."


def _adni_notes(scans: dict[str, Scan], settings: CohortSettings) -> Iterator[str]:
    total, adni = len(scans), settings.adni
    if adni.phases:
        unknown = sum(not scan.fact("phase") for scan in scans.values())
        yield f"ADNI phase asked for: {', '.join(adni.phases)}." + (
            f" It was not checked for {unknown} of {total} people, because no table gives it." if unknown else ""
        )
    if adni.field_strength:
        unknown = sum(not scan.fact("field_strength") for scan in scans.values())
        own = sum(bool(scan.own and "field_strength" in scan.own.facts) for scan in scans.values())
        note = f"Field strength asked for: {adni.field_strength:g} T."
        if unknown:
            note += f" It was not checked for {unknown} of {total} scans, because no table gives it."
        if by_visit := total - unknown - own:
            note += f" For {by_visit} of {total} scans it is the value recorded for the visit, not for the image."
        yield note
    changed = 0
    for person, scan in scans.items():
        labels = [*scan.diagnoses().values(), *filter(None, [scan.fact("enrolled")])]
        changed += len({group_of(label, person, settings) for label in labels}) > 1
    if changed:
        yield f"For {changed} of {total} people the diagnosis at the visit, which is used, is not that at screening."
