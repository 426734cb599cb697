"""The tables that compare no arms."""

import pandas as pd

from adpatch.cohort.model import Cohort
from adpatch.report import wording
from adpatch.report.document import NOTHING, Row, Table
from adpatch.report.findings import Findings
from adpatch.report.privacy import SMALLEST_GROUP
from adpatch.results import Layer
from adpatch.suite.cohort_settings import CohortSettings
from adpatch.suite.tables import ArchitectureTable, CohortTable, LiteratureTable, Study

CHARACTERISTICS = {"subjects": "Subjects", "age": "Age", "sex": "Sex (M/F)", "education": "Education", "mmse": "MMSE"}
WITHHELD = "withheld"


def class_names(cohort: Cohort) -> tuple[str, str]:
    """The positive class, then the negative."""
    subjects = cohort.subjects
    positive, negative = (" or ".join(sorted(set(subjects.diagnosis[subjects.label == label]))) for label in (1, 0))
    return positive, negative


def class_sizes(cohort: Cohort) -> tuple[int, int]:
    positive = int(cohort.subjects.label.sum())
    return positive, len(cohort.subjects) - positive


def cohort_table(cohort: Cohort, name: str, spec: CohortTable, key: str = "") -> Table:
    classes = [cohort.subjects[cohort.subjects.label == label] for label in (1, 0)]
    published: dict[str, tuple[str, str]] = {str(row): cells for row, cells in spec.published.items()}
    header, columns = ["Characteristic", *class_names(cohort)], ["characteristic", "positive", "negative"]
    if published:
        papers = (*CohortSettings().positive, *CohortSettings().negative)
        header += [f"Published {word}" for word in (papers if class_names(cohort) == papers else columns[1:])]
        columns += ["published_positive", "published_negative"]
    rows = []
    for row, title in CHARACTERISTICS.items():
        cells = [_characteristic(subjects, row) for subjects in classes]
        if row in published or set(cells) != {NOTHING}:
            rows.append([title, *cells, *(published.get(row, (NOTHING, NOTHING)) if published else ())])
    note = "Counts, or mean ± SD."
    if any(WITHHELD in row for row in rows):
        note += f" A figure for fewer than {SMALLEST_GROUP} people is withheld."
    frame = pd.DataFrame(rows, columns=columns)
    return Table(name, spec.title or "The cohort", header, [Row(row) for row in rows], frame, note, key=key)


def _characteristic(subjects: pd.DataFrame, column: str) -> str:
    if column == "subjects":
        return str(len(subjects))
    known = subjects[column].dropna() if column in subjects else pd.Series()
    if len(known) < SMALLEST_GROUP:
        return WITHHELD if len(known) else NOTHING
    if column == "sex":
        return f"{(known == 'M').sum()}/{(known == 'F').sum()}"
    return wording.mean_and_sd(known.mean(), known.std(), ".2f") + f" (n = {len(known)})" * (len(known) < len(subjects))


def architecture_table(findings: Findings, key: str, spec: ArchitectureTable) -> Table:
    layers = findings.results.architectures.get(spec.arm, [])
    header = ["Layer", "Kernel", "Stride", "Output size", "Parameters"]
    columns = ["layer", "kernel", "stride", "output", "parameters"]
    records: list[list[str | int | None]] = [
        [layer.name, wording.size(layer.kernel), _stride(layer), wording.size(layer.output), layer.parameters]
        for layer in layers
    ]
    total: list[str | int | None] = ["Total", "", "", "", sum(layer.parameters for layer in layers)]
    if spec.published:
        header += ["Published output", "Published parameters"]
        columns += ["published_output", "published_parameters"]
        for record, layer in zip(records, layers, strict=True):
            theirs = spec.published.get(layer.name)
            record += [wording.size(theirs.output), theirs.parameters] if theirs else ["", None]
        total += ["", sum(layer.parameters for layer in spec.published.values())]
    shown = [*records, total] if records else []
    rows = [Row([f"{cell:,}" if isinstance(cell, int) else cell or NOTHING for cell in record]) for record in shown]
    frame = pd.DataFrame(records, columns=columns).convert_dtypes()
    note = (
        f"The network of {spec.arm}, built at full size. Output sizes are after pooling."
        if layers
        else f"The network of {spec.arm} was not built, or has no layers."
    )
    return Table(key, spec.title or f"The network of {spec.arm}", header, rows, frame, note, key=key)


def _stride(layer: Layer) -> str:
    return wording.size(layer.stride[:1] if len(set(layer.stride)) == 1 else layer.stride)


def literature_table(findings: Findings, key: str, spec: LiteratureTable) -> Table:
    cohort, arm = findings.results.dataset.cohort, findings.suite.arms.get(spec.arm)
    ours = Study(
        article=f"This run ({spec.arm})",
        model=arm.network.name if arm else findings.description(spec.arm),
        patch_size=findings.patch_size(spec.arm),
        sample_size=", ".join(f"{name}: {n}" for name, n in zip(class_names(cohort), class_sizes(cohort), strict=True)),
        modality="synthetic" if cohort.source == "synthetic" else "sMRI",
        acc=wording.number(findings.percent(spec.arm).mean()),
    )
    frame = pd.DataFrame([study.model_dump() for study in [*spec.published, ours]])
    header = ["Study", "Model", "Patch size", "Sample size", "Modality", "ACC (%)"]
    note = "Only the last row is from this run. The studies differ in subjects and protocol, so this is no ranking."
    rows = [Row(list(cells)) for cells in frame.to_numpy()]
    return Table(key, spec.title or "Other studies", header, rows, frame, note, 5, key=key)


def choices_table(findings: Findings) -> Table:
    choices = findings.results.choices
    records = [
        (arm, candidate, int(((choices.arm == arm) & (choices.chosen == candidate)).sum()))
        for arm, candidates in findings.suite.best_of.items()
        for candidate in candidates
    ]
    tried = [f"{arm} tried {wording.count(len(arms), 'arm')}." for arm, arms in findings.suite.best_of.items()]
    note = f"{' '.join(tried)} The choice is made in each repeat, on validation subjects alone."
    rows = [Row([arm, candidate, str(times)]) for arm, candidate, times in records]
    frame = pd.DataFrame(records, columns=["arm", "candidate", "times_chosen"])
    return Table("choices", "What was chosen", ["Arm", "Candidate", "Times chosen"], rows, frame, note, 2)


def cost_table(findings: Findings) -> Table:
    by_arm, sizes = findings.resources.groupby("arm", sort=False), findings.results.sizes
    frame = by_arm.agg(fits=("fits", "mean"), seconds=("seconds", "mean"), peak_memory_mb=("peak_memory_mb", "max"))
    frame.insert(1, "epochs_per_fit", by_arm.epochs.sum() / by_arm.fits.sum())
    frame["network_parameters"] = [sizes[arm].network_parameters if arm in sizes else None for arm in frame.index]
    frame["fusion_parameters"] = [sizes[arm].fusion_parameters if arm in sizes else None for arm in frame.index]
    formats = ["g", ".1f", ",.1f", ",.0f", ",.0f", ",.0f"]
    rows = [Row([arm, *map(wording.number, values, formats)]) for arm, *values in frame.itertuples()]
    header = ["Arm", "Fits", "Epochs a fit", "Seconds", "Peak memory (MB)", "Parameters, network", "Parameters, fusion"]
    note = (
        "Fits and seconds are means per repeat, and a fit that arms share counts towards each. Memory is the most that "
        "a worker held. The network is one first-stage network."
    )
    return Table("cost", "Cost per arm", header, rows, frame.reset_index(), note, folded=True)
