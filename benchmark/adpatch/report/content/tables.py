"""The tables that test nothing: layers, other studies, choices, layouts, cost, scores by group, and regions."""

from collections.abc import Callable, Iterator
from functools import cache
from statistics import fmean

import numpy as np
import pandas as pd

from adpatch.analysis.metrics import AUC, BALANCED_ACCURACY, SENSITIVITY, SPECIFICITY, is_correct
from adpatch.analysis.results import Layer
from adpatch.contracts import Patch
from adpatch.report.content import phrases
from adpatch.report.content.demographics import class_names, class_sizes, is_synthetic
from adpatch.report.content.document import NOTHING, Row, Table
from adpatch.report.content.findings import Findings, ranked_pairs
from adpatch.report.content.geometry import centrality, coverage, mean_distance
from adpatch.report.content.privacy import SMALLEST_GROUP, WITHHELD, Censor
from adpatch.suite.table_settings import ArchitectureTable, LiteratureTable, PublishedStudy
from adpatch.volumes.atlas import CREDIT, Atlas
from adpatch.volumes.synthetic import planted_loss

MOST_VALUES = 5  # a covariate with more different numbers is cut into thirds
AGE_GROUPS = {"under 70": 70, "70 to 79": 80, "80 and over": np.inf}  # each with the age at which it ends
METRICS = (AUC, BALANCED_ACCURACY, SENSITIVITY, SPECIFICITY)
NEARLY_ALL = 85  # percent: patches that cover this much of the regions have chosen no place
REGIONS_SHOWN = 4  # regions of each arm on the page
REGION_COLUMNS = ["arm", "region", "covered", "repeats_covered", "repeats", "centrality", "attention"]


def architecture_table(findings: Findings, key: str, spec: ArchitectureTable) -> Table:
    layers = findings.results.architectures.get(spec.arm, [])
    header = ["Layer", "Kernel", "Stride", "Output size", "Parameters"]
    columns = ["layer", "kernel", "stride", "output", "parameters"]
    records: list[list[str | int | None]] = [
        [layer.name, phrases.size(layer.kernel), _stride(layer), phrases.size(layer.output), layer.parameters]
        for layer in layers
    ]
    total: list[str | int | None] = ["Total", "", "", "", sum(layer.parameters for layer in layers)]
    if spec.published:
        header += ["Published output", "Published parameters"]
        columns += ["published_output", "published_parameters"]
        for record, layer in zip(records, layers, strict=True):
            theirs = spec.published.get(layer.name)
            record += [phrases.size(theirs.output), theirs.parameters] if theirs else ["", None]
        total += ["", sum(layer.parameters for layer in spec.published.values())]
    shown = [*records, total] if records else []
    rows = [Row([f"{cell:,}" if isinstance(cell, int) else cell or NOTHING for cell in record]) for record in shown]
    frame = pd.DataFrame(records, columns=columns).convert_dtypes()
    takes = " for all of a subject's patches at once" if findings.is_bag(spec.arm) else ""
    note = (
        f"The network of {spec.arm}, built at full size{takes}. Output sizes are after pooling."
        if layers
        else f"The network of {spec.arm} was not built, or has no layers."
    )
    return Table(key, spec.title or f"The network of {spec.arm}", header, rows, frame, note, key=key)


def _stride(layer: Layer) -> str:
    return phrases.size(layer.stride[:1] if len(set(layer.stride)) == 1 else layer.stride)


def literature_table(findings: Findings, key: str, spec: LiteratureTable) -> Table:
    dataset, arm = findings.results.dataset, findings.suite.arms[spec.arm]
    classes = zip(class_names(dataset.cohort), class_sizes(dataset.cohort), strict=True)
    ours = PublishedStudy(
        article=f"This run ({spec.arm})",
        model=arm.network.name,
        patch_size=findings.patch_size(spec.arm),
        sample_size=", ".join(f"{name}: {n}" for name, n in classes),
        modality="synthetic" if is_synthetic(dataset) else "sMRI",
        acc=phrases.number(findings.percent(spec.arm).mean()),
    )
    frame = pd.DataFrame([study.model_dump() for study in [*spec.published, ours]])
    header = ["Article", "Model", "Patch size", "Sample size", "Modality", "ACC (%)"]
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
    tried = [f"{arm} tried {phrases.count(len(arms), 'arm')}." for arm, arms in findings.suite.best_of.items()]
    note = f"{' '.join(tried)} The choice is made in each repeat, by AUC on its validation subjects."
    rows = [Row([arm, candidate, str(times)]) for arm, candidate, times in records]
    frame = pd.DataFrame(records, columns=["arm", "candidate", "times_chosen"])
    return Table("choices", "What was chosen", ["Arm", "Candidate", "Times chosen"], rows, frame, note, 2)


def layouts_table(findings: Findings) -> Table:
    mean, voxel_mm = findings.results.dataset.mean, findings.suite.box.voxel_mm
    records = [
        (arm, phrases.patch_sizes(first), len(first), 100 * coverage(mean, first), mean_distance(first, voxel_mm))
        for arm, first in findings.layouts.items()
    ]
    frame = pd.DataFrame(records, columns=["arm", "patch_size", "patches", "coverage", "distance_mm"])
    rows = [Row([arm, size, str(n), phrases.number(share), f"{mm:.2f}"]) for arm, size, n, share, mm in records]
    header = ["Arm", "Patch size", "Patches", "Coverage (%)", "Mean distance (mm)"]
    note = (
        "In each arm's first repeat. Coverage is of the tissue in the box, and the distance is between two "
        "voxels of one patch."
    )
    planted = findings.suite.synthetic  # a report must not need the user's own maps of loss, which may be gone
    if not (is_synthetic(findings.results.dataset) and planted.effect) or planted.maps:
        return Table("layouts", "Coverage per arm", header, rows, frame, note, 2)
    frame["planted_loss_covered"] = shares = _planted_loss_covered(findings)
    rows = [Row([*row.cells, phrases.number(share)]) for row, share in zip(rows, shares, strict=True)]
    note += " The last column is the share of the patients' planted loss that lies in a patch, averaged over repeats."
    return Table("layouts", "Coverage per arm", [*header, "Planted loss covered (%)"], rows, frame, note, 2)


def _planted_loss_covered(findings: Findings) -> list[float]:
    """In percent, for each arm of `layouts`."""
    loss = planted_loss(findings.suite.synthetic, findings.suite.box)
    covered = cache(lambda patches: 100 * coverage(loss, patches))
    return [fmean(map(covered, layouts)) for layouts in findings.every_layout.values()]


def cost_table(findings: Findings) -> Table:
    by_arm, sizes = findings.resources.groupby("arm", sort=False), findings.results.sizes
    frame = by_arm.agg(fits=("fits", "mean"), seconds=("seconds", "mean"), peak_memory_mb=("peak_memory_mb", "max"))
    frame.insert(1, "epochs_per_fit", by_arm.epochs.sum() / by_arm.fits.sum())
    frame["network_parameters"] = pd.to_numeric([sizes[arm].network_parameters or None for arm in frame.index])
    frame["fusion_parameters"] = pd.to_numeric([sizes[arm].fusion_parameters for arm in frame.index])
    formats = ["g", ".1f", ",.1f", ",.0f", ",.0f", ",.0f"]
    rows = []
    for arm, *values in frame.itertuples():
        cells = list(map(phrases.number, [value or None for value in values], formats))
        counts = ["unknown" if pd.isna(count) else cell for count, cell in zip(values[4:], cells[4:], strict=True)]
        rows.append(Row([arm, *cells[:4], *counts]))
    header = ["Arm", "Fits", "Epochs a fit", "Seconds", "Peak memory (MB)", "Parameters, network", "Parameters, fusion"]
    note = (
        "Fits and seconds are means per repeat, and a fit that arms share counts towards each. A fusion that trains no "
        "weights is no fit. Memory is the most that a worker held. Parameters are counted for one network, and are "
        "unknown for a method that has its own training code."
    )
    if findings.results.pretrain_dataset:
        note += " Seconds include pre-training, but epochs and the learning curves do not."
    return Table("cost", "Cost per arm", header, rows, frame.reset_index(), note)


def subgroup_tables(findings: Findings, censor: Censor) -> Iterator[Table]:
    """A table for each of site, sex, age, head size and added covariates that divides the people who were tested."""
    subjects = findings.results.dataset.cohort.subjects.set_index("subject")
    subjects = subjects[subjects.index.isin(findings.results.predictions.subject.unique())]
    groupings = {}
    if "site" in subjects:
        groupings["site"] = _named(subjects.site, censor.is_public_name)
    if "sex" in subjects:
        groupings["sex"] = subjects.sex.astype("category")
    if "age" in subjects:
        groupings["age"] = pd.cut(subjects.age, [-np.inf, *AGE_GROUPS.values()], right=False, labels=list(AGE_GROUPS))
    for name in ["tiv", *findings.results.dataset.cohort.added_covariates]:
        if name in subjects:
            groupings[name] = _groups(subjects[name], censor)
    for name, groups in groupings.items():
        if groups.nunique() > 1:
            yield _table(findings, name, groups)


def _groups(values: pd.Series, censor: Censor) -> pd.Series:
    """Each value is a group, but many numbers are cut into thirds. No limit is shown: it would be somebody's value."""
    if not pd.api.types.is_numeric_dtype(values):
        return _named(values, lambda name: censor.text(name) == name)  # a genotype such as 3/4 is no path
    if values.nunique() <= MOST_VALUES:
        return values.astype("category").cat.rename_categories(phrases.setting)
    return pd.cut(values.rank(pct=True), [0, 1 / 3, 2 / 3, 1], labels=["lowest third", "middle third", "highest third"])


def _named(values: pd.Series, is_public: Callable[[str], bool]) -> pd.Series:
    """In sorted order. A name that looks like a path or an ID gives way to its place in that order."""
    groups = values.astype("category")
    names = enumerate(map(str, groups.cat.categories), 1)
    return groups.cat.rename_categories([name if is_public(name) else f"{WITHHELD} {n}" for n, name in names])


def _table(findings: Findings, name: str, groups: pd.Series) -> Table:
    scores = _scores(findings, groups)
    few_positive, few_negative = scores.positive < SMALLEST_GROUP, scores.negative < SMALLEST_GROUP
    hidden = dict.fromkeys([AUC.key, BALANCED_ACCURACY.key], few_positive | few_negative)
    hidden |= dict.fromkeys(["positive", SENSITIVITY.key], few_positive)
    hidden |= dict.fromkeys(["negative", SPECIFICITY.key], few_negative)
    frame = scores.assign(**{column: scores[column].mask(few) for column, few in hidden.items()})
    frame = frame.astype({"positive": "Int64", "negative": "Int64"})[~(few_positive & few_negative)]

    rows = []
    for record in frame.to_dict("records"):
        counts = [phrases.number(record[column], ",.0f") for column in ("positive", "negative")]
        figures = [phrases.number(record[metric.key]) for metric in METRICS]
        rows.append(Row([record["arm"], record["group"], *counts, *figures]))
    note = (
        "People tested, and percent on the whole test set over all repeats. AUC compares people of one group in one "
        "repeat. These are descriptions, and no difference between groups was tested. A figure that rests on fewer "
        f"than {SMALLEST_GROUP} people of a class is withheld ({NOTHING})."
    )
    if left_out := scores.group.nunique() - frame.group.nunique():
        note += f" Groups that are too small to show at all: {left_out}."
    words = "head size" if name == "tiv" else name
    classes = class_names(findings.results.dataset.cohort)
    header = ["Arm", words[0].upper() + words[1:], *classes, *(metric.label for metric in METRICS)]
    title = "On each held-out site" if name == findings.suite.split.by == "site" else f"By {words}"
    frame = frame if name in frame else frame.rename(columns={"group": name})
    return Table(f"by-{name}", title, header, rows, frame, note, 2)


def _scores(findings: Findings, groups: pd.Series) -> pd.DataFrame:
    """A row per arm and group: how many people of each class were tested, and the `METRICS` in percent."""
    rows = findings.results.predictions
    rows = rows.assign(
        arm=pd.Categorical(rows.arm, findings.arms),
        group=groups.reindex(rows.subject).array,
        correct=is_correct(rows),
    ).dropna(subset="group")
    # A small group often lacks a class in a repeat, so its AUC is the share of rightly ranked pairs in all repeats.
    ranked = ranked_pairs(rows, ["arm", "group", "repeat"]).groupby(["arm", "group"], observed=True).sum()
    positive, negative = (rows[rows.label == label].groupby(["arm", "group"], observed=True) for label in (1, 0))
    sensitivity, specificity = 100 * positive.correct.mean(), 100 * negative.correct.mean()
    scores = {
        "positive": positive.subject.nunique(),
        "negative": negative.subject.nunique(),
        AUC.key: 100 * ranked.right / ranked.pairs,
        BALANCED_ACCURACY.key: (sensitivity + specificity) / 2,
        SENSITIVITY.key: sensitivity,
        SPECIFICITY.key: specificity,
    }
    frame = pd.DataFrame(scores).reindex(ranked.index)
    return frame.fillna({"positive": 0, "negative": 0}).reset_index().astype({"arm": str, "group": str})


def regions_table(findings: Findings, atlas: Atlas) -> Table:
    """The page shows each arm's first few regions, and the CSV file has them all."""
    sizes, frames, rows, everywhere = np.bincount(atlas.regions), [], [], []

    @cache
    def measure(patches: tuple[Patch, ...]) -> tuple[np.ndarray, np.ndarray]:
        central = centrality(findings.suite.box.shape, patches)
        return 100 * atlas.means(central > 0), atlas.means(central)

    for arm, layouts in findings.every_layout.items():
        covered, central = np.stack([measure(layout) for layout in layouts], axis=1)
        attention = atlas.means(np.nan_to_num(findings.attention[arm])) if arm in findings.attention else np.nan
        values = arm, atlas.names, covered.mean(0), (covered >= 50).sum(0), len(layouts), central.mean(0), attention
        frame = pd.DataFrame(dict(zip(REGION_COLUMNS, values, strict=True))).query("covered > 0")
        frames.append(frame.sort_values(["attention", "centrality"], ascending=False))
        if arm not in findings.attention and covered.mean(0) @ sizes >= NEARLY_ALL * sizes.sum():
            everywhere.append(arm)
            continue
        if frame.empty:
            rows.append([arm, "none", "", "", ""])
        for place, row in enumerate(frames[-1].head(REGIONS_SHOWN).itertuples()):
            figures = f"{row.covered:.0f}", f"{row.repeats_covered} of {row.repeats}", phrases.number(row.attention)
            rows.append(["" if place else arm, row.region, *figures])
    if everywhere:
        rows.append([phrases.listed(everywhere), "none is singled out", "", "", ""])
    header = ["Arm", "Region", "Covered (%)", "Repeats", "Attention"][: 5 if findings.attention else 4]
    note = (
        "The regions nearest to the middle of a patch come first. Covered is the share of a region's part of the box "
        "that lies in a patch, averaged over repeats: it shows what an arm was given, and not what it used. "
        "Repeats counts those that covered half of it or more."
    )
    if everywhere:
        note += f" Patches that cover {NEARLY_ALL}% of the atlas or more single out no region."
    if findings.attention:
        note += (
            " Where a network weighs its patches, the regions are in order of attention. That is a region's mean "
            "weight, where an average patch has 1 and a place in no patch has 0."
        )
    note += " Regions are those of the suite's atlas." if findings.suite.atlas else f" {CREDIT}"
    shown = [Row(row[: len(header)]) for row in rows]
    return Table("regions", "Regions by name", header, shown, pd.concat(frames, ignore_index=True), note, 2)
