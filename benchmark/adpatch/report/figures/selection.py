"""Which figures a run gets, from which numbers, with which captions."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Drawing

from adpatch.analysis.metrics import ACCURACY, AUC
from adpatch.analysis.statistics import Difference
from adpatch.report.content.comparison import Comparison
from adpatch.report.content.document import Figure
from adpatch.report.content.findings import WHOLE_AUC, Findings, matched
from adpatch.report.content.phrases import listed
from adpatch.report.content.privacy import SMALLEST_GROUP
from adpatch.report.content.significance import against_chance, in_percent
from adpatch.report.content.verdicts import turned
from adpatch.report.figures import brain, charts
from adpatch.report.figures.canvas import encode

MOST_PAIRS = 15
CALIBRATION_BINS = 5


def opening_figures(findings: Findings, comparisons: Collection[Comparison]) -> Iterator[Figure]:
    """The arms in order of AUC, and their patches on the brain."""
    if frames := [against_chance(comparison) for comparison in comparisons if comparison.finished]:
        arms = pd.concat(frames).drop_duplicates("arm").dropna(subset="auc")
        caption = "Each arm's mean AUC on the whole test set."
        if arms.low.notna().any():
            caption += (
                " The lines are 95% intervals. Two arms can differ although their intervals overlap, because the "
                "verdict compares them on the same people."
            )
        drawing = charts.ranking_figure(arms.sort_values("auc", ascending=False, kind="stable"))
        yield _figure(findings, "ranking", "The arms, ranked by AUC", caption, drawing)
    if findings.layouts:
        caption = (
            "On the cohort's mean map, at MNI millimetres; L is the left hemisphere. One patch is picked out in "
            "orange, and dotted ones lie off the slice. Coverage is of the grey matter in the box."
        )
        if findings.moving:
            caption += f" The patches of {listed(findings.moving)} differ between repeats, and the first is drawn."
        drawing = brain.patches_figure(findings.results.dataset, findings.suite.box, findings.layouts)
        yield _figure(findings, "patches", "Each arm's patches", caption, drawing)


def auc_figures(comparison: Comparison) -> Iterator[Figure]:
    findings, arms, key = comparison.findings, comparison.finished, comparison.key
    if not arms:
        return
    caption = "Mean differences with 95% intervals from the verdict's test."
    yield from _differences(comparison, comparison.auc_tests.pairs, f"{key}-verdict", AUC.name, WHOLE_AUC, caption)

    predictions = dict(list(matched(findings.results.predictions).groupby("arm")))
    curves = {arm: charts.mean_roc(predictions[arm]) for arm in arms}
    drawing = charts.roc_figure(curves, {arm: findings.percent(arm, AUC.key).mean() for arm in arms})
    caption = f"On the {findings.test_set}. Sensitivity is averaged over repeats at each specificity."
    yield _figure(findings, f"{key}-roc", "ROC curves", caption, drawing)

    points = {arm: calibration(predictions[arm]) for arm in arms}
    if points := {arm: bins for arm, bins in points.items() if len(bins)}:
        caption = (
            f"On the {findings.test_set}, with all repeats pooled into {CALIBRATION_BINS} equal ranges of probability. "
            "On the diagonal, a probability can be taken at its word for a population with the same share of patients. "
            f"A range with fewer than {SMALLEST_GROUP} people is left out."
        )
        yield _figure(findings, f"{key}-calibration", "Calibration", caption, charts.calibration_figure(points))


def calibration(predictions: pd.DataFrame) -> pd.DataFrame:
    """For each range of probability that holds enough people: the mean `probability`, and the share of patients."""
    ranges = np.minimum(predictions.probability * CALIBRATION_BINS // 1, CALIBRATION_BINS - 1)
    groups = predictions.groupby(ranges.to_numpy())
    return groups[["probability", "label"]].mean()[groups.subject.nunique() >= SMALLEST_GROUP]


def accuracy_figures(comparison: Comparison) -> Iterator[Figure]:
    findings, key, metric = comparison.findings, comparison.key, ACCURACY.key
    if not comparison.finished:
        return
    percent = {arm: findings.percent(arm) for arm in comparison.finished}
    published = {arm: figures[metric][0] for arm, figures in comparison.published.items() if metric in figures}
    drawing = charts.accuracy_figure(percent, published)
    yield _figure(findings, f"{key}-accuracy", "Accuracy per repeat", f"On the {findings.test_set}.", drawing)
    caption = "Mean differences with 95% intervals from the corrected t-test, which is not the verdict."
    yield from _differences(comparison, comparison.accuracy_tests, f"{key}-differences", ACCURACY.name, metric, caption)


def _differences(
    comparison: Comparison, tests: Sequence[Difference], name: str, measure: str, column: str, caption: str
) -> Iterator[Figure]:
    """`measure` is the metric's name, and `column` is where the scores hold it."""
    findings, pairs = comparison.findings, [pair for pair in tests if pair.p is not None]
    caption += (
        " The intervals are not adjusted for the number of pairs, so one may exclude 0 where the test, which is "
        "adjusted, finds no difference."
    )
    if not comparison.spec.reference:
        pairs = [turned(pair) for pair in pairs]
        if len(pairs) > MOST_PAIRS:
            leader = max(
                dict.fromkeys(pair.first for pair in pairs), key=lambda arm: findings.percent(arm, column).mean()
            )
            pairs = [pair for pair in pairs if leader in (pair.first, pair.second)]
            caption += " Only the pairs of the arm with the highest mean are drawn."
    if pairs:
        drawing = charts.differences_figure(in_percent(pairs).sort_values("difference", ascending=False), measure)
        yield _figure(findings, name, f"Differences in {measure}", caption, drawing)


def accuracy_map_figures(findings: Findings, maps: Mapping[str, np.ndarray]) -> Iterator[Figure]:
    # One network on the whole box says nothing about where.
    if maps := {arm: accuracy for arm, accuracy in maps.items() if not findings.is_whole(arm)}:
        caption = (
            f"The accuracy of each patch's own network on the {findings.test_set}, averaged over repeats and over the "
            "patches that hold a voxel. Grey lies in no patch. These are test scores, so patches chosen from them "
            "need new subjects to be tested on. NIfTI files of these are in maps/."
        )
        drawing = brain.accuracy_figure(findings.results.dataset, findings.suite.box, maps)
        yield _figure(findings, "patch-accuracy", "Each patch's own accuracy", caption, drawing)


def trend_figures(findings: Findings) -> Iterator[Figure]:
    """Joins arms that are alike but for the size of their patches, or of their training set."""
    suite, counts = findings.suite, findings.results.counts
    by_size: dict[str, dict[str, float]] = {}
    by_training: dict[str, dict[str, float]] = {}
    for name in findings.finished(list(suite.arms)):
        arm, sizes = suite.arms[name], {patch.size for patch in findings.layouts.get(name, [])}
        if len(sizes) == 1:
            family = arm.sampler.name + repr(arm.model_dump(exclude={"title", "sampler", "sweep"}))
            by_size.setdefault(family, {})[name] = float(np.cbrt(np.prod(sizes.pop())))
        family = repr(arm.model_dump(exclude={"title", "train_fraction", "sweep"}))
        subjects = (counts.train_positive + counts.train_negative)[counts.arm == name].mean()
        by_training.setdefault(family, {})[name] = subjects

    if series := _series(findings, by_size):
        caption = (
            "Mean ± SD over repeats. Coverage and the number of patches change along with their size. "
            "A patch that is no cube stands at the edge of a cube of its volume."
        )
        named = {f"{arms[0]} to {arms[-1]}": points for arms, points in series}
        drawing = charts.trend_figure(named, "Patch edge (voxels)")
        yield _figure(findings, "patch-size", "Accuracy against patch size", caption, drawing)
    if series := _series(findings, by_training):
        caption = "Mean ± SD over repeats. A line is named for its arm with the most subjects."
        drawing = charts.trend_figure({arms[-1]: points for arms, points in series}, "Training subjects")
        yield _figure(findings, "training-size", "Accuracy against training size", caption, drawing)


def _series(findings: Findings, families: dict[str, dict[str, float]]) -> list[tuple[list[str], pd.DataFrame]]:
    series = []
    for places in families.values():
        if len(set(places.values())) > 1:
            arms = sorted(places, key=lambda arm: places[arm])
            points = [(places[arm], findings.percent(arm).mean(), findings.percent(arm).std()) for arm in arms]
            series.append((arms, pd.DataFrame(points, columns=["x", "mean", "sd"])))
    return series


def training_figures(findings: Findings, cost: pd.DataFrame) -> Iterator[Figure]:
    histories = findings.results.histories
    if len(histories):
        by_epoch = histories.groupby(["arm", "stage", "epoch"])
        medians = by_epoch[["loss", "validation_loss"]].median().assign(running=by_epoch.size()).reset_index()
        medians = medians[2 * medians.running >= medians.groupby(["arm", "stage"]).running.transform("max")]
        curves = {arm: medians[medians.arm == arm] for arm in findings.arms if (medians.arm == arm).any()}
        caption = "The median over an arm's patches and repeats, for as long as half of those fits were still training."
        yield _figure(findings, "learning-curves", "Learning curves", caption, charts.learning_figure(curves))
    if len(cost):
        networks = [len(findings.layouts[arm]) for arm in cost.arm]
        parameters = networks * cost.network_parameters + cost.fusion_parameters
        caption = "Parameters count neural networks only: the first patch's times the patches, plus the fusion's."
        yield _figure(findings, "cost", "Time, memory and parameters", caption, charts.cost_figure(cost, parameters))


def _figure(findings: Findings, name: str, title: str, caption: str, drawing: Drawing) -> Figure:
    return Figure(name, title, caption, encode(drawing, synthetic=findings.synthetic))
