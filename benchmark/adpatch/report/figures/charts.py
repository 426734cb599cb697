"""Which figures a run gets, with their captions, and the drawing of those that show no brain."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from adpatch.analysis.metrics import ACCURACY, AUC
from adpatch.analysis.statistics import Difference
from adpatch.report.content.comparison import Comparison, against_chance, in_percent
from adpatch.report.content.document import Figure
from adpatch.report.content.findings import WHOLE_AUC, Findings, matched
from adpatch.report.content.phrases import listed
from adpatch.report.content.privacy import SMALLEST_GROUP
from adpatch.report.content.verdicts import turned
from adpatch.report.figures import brain
from adpatch.report.figures.canvas import BLUE, FAINT, INK, MUTED, ORANGE, WIDTH, encode, label, panels, pen

MOST_PAIRS = 15
CALIBRATION_BINS = 5
TRENDS = {WHOLE_AUC: "AUC (%)", ACCURACY.key: "Accuracy (%)"}
ROW = 0.24  # inches
ROC_GRID = np.linspace(0, 1, 101)


def opening_figures(findings: Findings, comparisons: Collection[Comparison]) -> Iterator[Figure]:
    """The arms in order of AUC, and their patches on the brain."""
    caption = "Each arm's mean AUC on the whole test set."
    if findings.has_two_aucs:
        caption += " The tables also give it on the matched test set, as the paper does, where it can differ."
    frames = [against_chance(each) for each in comparisons if each.finished]
    yield from _ranking(findings, frames, "ranking", "The arms, ranked by AUC", caption)
    caption = "Each arm's mean AUC on a cohort that training never saw."
    if findings.other_task:
        caption += f" It is another task: {findings.other_task}."
    frames = [against_chance(each, second_cohort=True) for each in comparisons if each.second_scores is not None]
    yield from _ranking(findings, frames, "second-cohort-ranking", "The arms on the second cohort", caption)
    if findings.layouts:
        caption = (
            "On the cohort's mean map, at MNI millimetres; L is the left hemisphere. One patch is picked out in "
            "orange, and dotted ones lie off the slice. Coverage is of the tissue in the box."
        )
        if roaming := [name for name, arm in findings.suite.arms.items() if arm.augment.shift == "anywhere"]:
            caption += f" For {listed(roaming)}, these patches were scored, but training drew its own from anywhere."
        if findings.moving:
            caption += f" The patches of {listed(findings.moving)} differ between repeats, and the first is drawn."
        drawing = brain.patches_figure(findings.results.dataset, findings.suite.box, findings.layouts)
        yield _figure(findings, "patches", "Each arm's patches", caption, drawing)


def _ranking(findings: Findings, frames: list[pd.DataFrame], name: str, title: str, caption: str) -> Iterator[Figure]:
    if frames:
        arms = pd.concat(frames).drop_duplicates("arm").dropna(subset="auc")
        if arms.low.notna().any():
            caption += (
                " The lines are 95% intervals. Two arms can differ although their intervals overlap, because the "
                "verdict compares them on the same people."
            )
        drawing = ranking_figure(arms.sort_values("auc", ascending=False, kind="stable"))
        yield _figure(findings, name, title, caption, drawing)


def auc_figures(comparison: Comparison) -> Iterator[Figure]:
    findings, arms, key = comparison.findings, comparison.finished, comparison.key
    if not arms:
        return
    caption = "Mean differences with 95% intervals from the verdict's test."
    yield from _differences(comparison, comparison.auc_tests.pairs, f"{key}-verdict", AUC.name, WHOLE_AUC, caption)

    predictions = dict(list(matched(findings.results.predictions).groupby("arm")))
    curves = {arm: mean_roc(predictions[arm]) for arm in arms}
    drawing = roc_figure(curves, {arm: findings.percent(arm, AUC.key).mean() for arm in arms})
    caption = f"On the {findings.test_set}. Sensitivity is averaged over repeats at each specificity."
    yield _figure(findings, f"{key}-roc", "ROC curves", caption, drawing)

    points = {arm: calibration(predictions[arm]) for arm in arms}
    if points := {arm: bins for arm, bins in points.items() if len(bins)}:
        caption = (
            f"On the {findings.test_set}, with all repeats pooled into {CALIBRATION_BINS} equal ranges of probability. "
            "On the diagonal, a probability can be taken at its word for a population with the same share of patients. "
            f"A range with fewer than {SMALLEST_GROUP} people is left out."
        )
        yield _figure(findings, f"{key}-calibration", "Calibration", caption, calibration_figure(points))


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
    drawing = accuracy_figure(percent, published)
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
        drawing = differences_figure(in_percent(pairs).sort_values("difference", ascending=False), measure)
        yield _figure(findings, name, f"Differences in {measure}", caption, drawing)


def accuracy_map_figures(findings: Findings, maps: Mapping[str, np.ndarray]) -> Iterator[Figure]:
    # One network on the whole box says nothing about where.
    if maps := {arm: accuracy for arm, accuracy in maps.items() if not findings.is_whole(arm)}:
        caption = (
            f"The accuracy that each patch gives alone on the {findings.test_set}, averaged over repeats and over the "
            "patches that hold a voxel. The palest blue is chance or worse, and grey lies in no patch. These are test "
            "scores, so patches chosen from them need new subjects to be tested on."
        )
        percent = {arm: 100 * accuracy for arm, accuracy in maps.items()}
        limits = 50, max(60, *map(np.nanmax, percent.values()))
        dataset, box = findings.results.dataset, findings.suite.box
        drawing = brain.map_figure(dataset, box, percent, "Accuracy (%)", limits, at_peak=False)
        yield _figure(findings, "patch-accuracy", "Each patch's own accuracy", caption, drawing)


def choice_figures(findings: Findings) -> Iterator[Figure]:
    if shares := {arm: 100 * findings.share_of_repeats(arm) for arm in findings.moving}:
        maps = {arm: np.where(share > 0, share, np.nan) for arm, share in shares.items()}
        caption = "The share of the repeats in which a voxel lay in a patch. Grey was never chosen."
        drawing = brain.map_figure(findings.results.dataset, findings.suite.box, maps, "Repeats (%)", (0, 100))
        yield _figure(findings, "patch-choice", "How often each place was chosen", caption, drawing)


def attention_figures(findings: Findings) -> Iterator[Figure]:
    if maps := findings.attention:
        caption = (
            "The weight that the network gave each patch, averaged over test subjects and repeats. An average patch "
            "has 1, a repeat with no patch at a place gives it 0, and grey never lay in a patch. A high weight shows "
            "what the network used, and does not prove disease. In an arm that is no better than chance, it is noise."
        )
        limits = 0, max(2, *map(np.nanmax, maps.values()))
        drawing = brain.map_figure(findings.results.dataset, findings.suite.box, maps, "Attention", limits)
        yield _figure(findings, "attention", "Where the attention fell", caption, drawing)


def trend_figures(findings: Findings) -> Iterator[Figure]:
    """Joins arms that are alike but for the size of their patches, or of their training set."""
    suite, counts = findings.suite, findings.results.counts
    by_size: dict[str, dict[str, float]] = {}
    by_training: dict[str, dict[str, float]] = {}
    for name in findings.finished(list(suite.arms)):
        arm, sizes = suite.arms[name], {patch.size for patch in findings.every_patch(name)}
        if len(sizes) == 1:
            family = arm.sampler.name + repr(arm.model_dump(exclude={"title", "sampler", "sweep"}))
            by_size.setdefault(family, {})[name] = float(np.cbrt(np.prod(sizes.pop())))
        family = repr(arm.model_dump(exclude={"title", "train_fraction", "sweep"}))
        subjects = (counts.train_positive + counts.train_negative)[counts.arm == name].mean()
        by_training.setdefault(family, {})[name] = subjects

    scored = f"Mean ± SD over repeats: AUC on the whole test set, and accuracy on the {findings.test_set}."
    if series := _series(findings, by_size):
        caption = (
            f"{scored} Coverage and the number of patches change along with their size. "
            "A patch that is no cube stands at the edge of a cube of its volume."
        )
        named = {f"{arms[0]} to {arms[-1]}": points for arms, points in series}
        drawing = trend_figure(named, "Patch edge (voxels)")
        yield _figure(findings, "patch-size", "Scores against patch size", caption, drawing)
    if series := _series(findings, by_training):
        caption = f"{scored} A line is named for its arm with the most subjects."
        drawing = trend_figure({arms[-1]: points for arms, points in series}, "Training subjects")
        yield _figure(findings, "training-size", "Scores against training size", caption, drawing)


def _series(findings: Findings, families: dict[str, dict[str, float]]) -> list[tuple[list[str], pd.DataFrame]]:
    series = []
    for places in families.values():
        if len(set(places.values())) > 1:
            arms = sorted(places, key=lambda arm: places[arm])
            scores = findings.scores[findings.scores.arm.isin(arms)].groupby("arm")[list(TRENDS)]
            points = 100 * scores.agg(["mean", "std"]).reindex(arms)
            series.append((arms, points.rename(index=places)))
    return series


def training_figures(findings: Findings, cost: pd.DataFrame) -> Iterator[Figure]:
    histories = findings.results.histories
    if len(histories):
        by_epoch = histories.groupby(["arm", "stage", "epoch"])
        medians = by_epoch[["loss", "validation_loss"]].median().assign(running=by_epoch.size()).reset_index()
        medians = medians[2 * medians.running >= medians.groupby(["arm", "stage"]).running.transform("max")]
        curves = {arm: medians[medians.arm == arm] for arm in findings.arms if (medians.arm == arm).any()}
        caption = "The median over an arm's patches and repeats, for as long as half of those fits were still training."
        yield _figure(findings, "learning-curves", "Learning curves", caption, learning_figure(curves))
    if len(cost):
        fits = findings.results.fits.query("stage == 'network'")
        networks = cost.arm.map(fits.groupby(["arm", "repeat"]).size().groupby("arm").first())
        parameters = networks * cost.network_parameters + cost.fusion_parameters
        caption = "Parameters are those of a repeat's networks and its fusion. An unknown count has no bar."
        yield _figure(findings, "cost", "Time, memory and parameters", caption, cost_figure(cost, parameters))


def _figure(findings: Findings, name: str, title: str, caption: str, drawing: Drawing) -> Figure:
    return Figure(name, title, caption, encode(drawing, synthetic=findings.synthetic))


def ranking_figure(arms: pd.DataFrame) -> Drawing:
    """`arms` is in order, and has the columns `arm`, `auc`, `low`, `high`, `repeats` and `one_class_repeats`."""
    figure, (axes,) = _rows([label(arm) for arm in arms.arm], right=2 if arms.one_class_repeats.any() else 0.6)
    axes.axvline(50, color=MUTED, linewidth=0.8, linestyle="--")
    axes.annotate("chance", (50, 1), (0, 3), axes.get_xaxis_transform(), "offset points", ha="center", color=MUTED)
    for number, arm in enumerate(arms.itertuples()):
        colour, text = BLUE, f"{arm.auc:.1f}"
        if arm.one_class_repeats:
            colour, text = ORANGE, f"{text} (one class in {arm.one_class_repeats} of {arm.repeats})"
        axes.plot([arm.low, arm.high], [number, number], color=colour, solid_capstyle="butt")
        axes.plot(arm.auc, number, "o", color=colour, markersize=5.5, clip_on=False)
        axes.annotate(text, (1, number), (8, 0), axes.get_yaxis_transform(), "offset points", va="center", color=colour)
    lowest = arms[["auc", "low"]].min(axis=None)
    axes.set(xlabel="AUC (%)", xlim=(max(0, min(48, lowest - 2)), 100))
    return figure


def accuracy_figure(percent: Mapping[str, pd.Series], published: Mapping[str, float]) -> Drawing:
    figure, (axes,) = _rows([label(arm) for arm in percent], row=0.34)
    for row, values in enumerate(percent.values()):
        # Accuracy takes few values, so ties are fanned out.
        ties = values.groupby(values.round(6))
        offsets = (ties.cumcount() - (ties.transform("size") - 1) / 2) * min(0.16, 0.6 / ties.size().max())
        axes.plot(
            values, row + offsets, "o", color=BLUE, alpha=0.6, markeredgewidth=0, label="" if row else "one repeat"
        )
    means = [values.mean() for values in percent.values()]
    axes.plot(means, range(len(means)), "|", color=INK, markersize=15, markeredgewidth=1.8, label="mean")
    if theirs := [(published[arm], row) for row, arm in enumerate(percent) if arm in published]:
        axes.plot(*zip(*theirs, strict=True), "D", color=ORANGE, fillstyle="none", ms=5.5, label="published mean")
    axes.set_xlabel("Accuracy (%)")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2, handletextpad=0.1)
    return figure


def differences_figure(pairs: pd.DataFrame, measure: str) -> Drawing:
    figure, (axes,) = _rows([f"{label(row.first, 28)} − {label(row.second, 28)}" for row in pairs.itertuples()])
    axes.axvline(0, color=INK, linewidth=0.8)
    for significant, colour, name in ((True, ORANGE, "differ"), (False, MUTED, "not distinguishable")):
        rows = np.flatnonzero(pairs.significant == significant)
        if len(rows):
            axes.hlines(rows, pairs.low.iloc[rows], pairs.high.iloc[rows], color=colour)
            axes.plot(pairs.difference.iloc[rows], rows, "s" if significant else "o", color=colour, label=name)
    axes.set_xlabel(f"Difference in {measure} (points)")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0.2, handletextpad=0.1)
    return figure


def mean_roc(predictions: pd.DataFrame) -> np.ndarray:
    """The sensitivity at each false-positive rate of `ROC_GRID`, averaged over repeats."""
    curves = []
    for _, rows in predictions.groupby("repeat"):
        false_positives, sensitivity, _ = roc_curve(rows.label, rows.probability)
        curves.append(np.interp(ROC_GRID, false_positives, sensitivity))
    return np.mean(curves, axis=0)


def roc_figure(curves: Mapping[str, np.ndarray], aucs: Mapping[str, float]) -> Drawing:
    figure, axes = _unit_square(len(curves), "1 − specificity", "Sensitivity")
    lines = [axes.plot([0, *ROC_GRID], [0, *curve], **pen(n))[0] for n, curve in enumerate(curves.values())]
    _legend(axes, lines, [f"{label(arm, 36)} (AUC {aucs[arm]:.1f})" for arm in curves])
    return figure


def calibration_figure(points: Mapping[str, pd.DataFrame]) -> Drawing:
    """Each arm's points have the columns `probability` and `label`, which is the share of patients."""
    figure, axes = _unit_square(len(points), "Predicted probability", "Share of patients")
    lines = [
        axes.plot(bins.probability, bins.label, marker="o", clip_on=False, **pen(number))[0]
        for number, bins in enumerate(points.values())
    ]
    _legend(axes, lines, [label(arm, 36) for arm in points])
    return figure


def trend_figure(series: Mapping[str, pd.DataFrame], xlabel: str) -> Drawing:
    """Each series is indexed by x, and has a `mean` and `std` under each of `TRENDS`."""
    figure, grid = panels(1, len(TRENDS), max(2.2, 0.19 * len(series)), right=2.5, gap=0.65)
    ticks = sorted({x for points in series.values() for x in points.index})
    dodge = (ticks[-1] - ticks[0]) * min(0.02, 0.12 / len(series))
    for axes, (metric, ylabel) in zip(grid, TRENDS.items(), strict=True):
        lines = []
        for number, points in enumerate(series.values()):
            x = points.index + (number - (len(series) - 1) / 2) * dodge
            mean, sd = points[metric].to_numpy().T
            axes.vlines(x, mean - sd, np.minimum(mean + sd, 100), color=pen(number)["color"], alpha=0.35)
            lines += axes.plot(x, mean, marker="o", **pen(number))
        if len(ticks) <= 5:
            axes.set_xticks(ticks, [f"{x:.0f}" for x in ticks])
        axes.set(xlabel=xlabel, ylabel=ylabel)
        axes.grid(axis="y")
    _legend(grid[-1], lines, [label(name, 30) for name in series])
    return figure


def learning_figure(curves: Mapping[str, pd.DataFrame]) -> Drawing:
    """Each arm's curves have the columns `stage`, `epoch`, `loss` and `validation_loss`."""
    columns = min(4, max(2, len(curves)))
    figure, grid = panels(-(-len(curves) // columns), columns, 1.0 if columns > 2 else 1.6, top=0.6)
    stages = {"network": BLUE, "fusion": ORANGE}
    for number, (axes, (arm, curve)) in enumerate(zip(grid, curves.items(), strict=False)):
        for stage, rows in curve.groupby("stage"):
            marker = "o" if len(rows) == 1 else ""
            axes.plot(rows.epoch, rows.loss, color=stages[stage], linestyle=":", marker=marker, fillstyle="none")
            axes.plot(rows.epoch, rows.validation_loss, color=stages[stage], marker=marker)
        axes.set_title(label(arm, 88 // columns), loc="left")
        if number + columns >= len(curves):
            axes.set_xlabel("Epoch")
        if number % columns == 0:
            axes.set_ylabel("Loss")
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(2, steps=[1, 2, 5, 10]))
    for axes in grid[len(curves) :]:
        axes.remove()
    keys = [Line2D([], [], color=colour, label=stage) for stage, colour in stages.items()]
    keys += [
        Line2D([], [], color=MUTED, ls=style, label=part) for part, style in (("validation", "-"), ("training", ":"))
    ]
    figure.legend(handles=keys, loc="upper left", ncols=4)
    return figure


def cost_figure(cost: pd.DataFrame, parameters: pd.Series) -> Drawing:
    amounts = {"Seconds a repeat": cost.seconds, "Peak memory (MB)": cost.peak_memory_mb}
    if parameters.any():
        amounts["Parameters (millions)"] = parameters / 1e6
    figure, grid = _rows([label(arm, 30) for arm in cost.arm], columns=len(amounts))
    for axes, (title, values) in zip(grid, amounts.items(), strict=True):
        axes.barh(range(len(cost)), np.asarray(values, float), 0.65, color=BLUE)
        axes.set(xlabel=title, xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    return figure


def _unit_square(arms: int, xlabel: str, ylabel: str) -> tuple[Drawing, Axes]:
    """Axes from 0 to 1 with their diagonal, and room for a legend of this many arms."""
    side = max(2.5, 0.19 * arms)
    figure, (axes,) = panels(1, 1, side, right=WIDTH - 0.6 - min(side, 3))
    axes.plot([0, 1], [0, 1], color=FAINT)
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1), ylim=(0, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return figure, axes


def _rows(names: list[str], columns: int = 1, row: float = ROW, right: float = 0.25) -> tuple[Drawing, np.ndarray]:
    """Panels with a named row for each of several things, from the top down."""
    left = 0.075 * max(map(len, names)) + 0.2  # inches
    figure, grid = panels(1, columns, row * len(names) + 0.1, left=left, right=right, gap=0.35)
    for axes in grid:
        axes.set(ylim=(len(names) - 0.5, -0.5), yticks=[])
        axes.spines.left.set_visible(False)
        axes.grid(axis="x")
    for number, name in enumerate(names):
        place = grid[0].get_yaxis_transform()
        grid[0].annotate(name, (0, number), (-6, 0), place, "offset points", ha="right", va="center")
    return figure, grid


def _legend(axes: Axes, lines: Sequence[Line2D], names: list[str]) -> None:
    axes.legend(lines, names, loc="center left", bbox_to_anchor=(1.03, 0.5))
