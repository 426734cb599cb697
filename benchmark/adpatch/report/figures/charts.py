"""The figures that show no brain."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from adpatch.report.figures.canvas import BLUE, FAINT, INK, MUTED, ORANGE, WIDTH, label, label_width, panels, pen

ROW = 0.24  # inches
ROC_GRID = np.linspace(0, 1, 101)


def ranking_figure(arms: pd.DataFrame) -> Figure:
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


def accuracy_figure(percent: Mapping[str, pd.Series], published: Mapping[str, float]) -> Figure:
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


def differences_figure(pairs: pd.DataFrame, measure: str) -> Figure:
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


def roc_figure(curves: Mapping[str, np.ndarray], aucs: Mapping[str, float]) -> Figure:
    figure, axes = _unit_square(len(curves), "1 − specificity", "Sensitivity")
    lines = [axes.plot([0, *ROC_GRID], [0, *curve], **pen(n))[0] for n, curve in enumerate(curves.values())]
    _legend(axes, lines, [f"{label(arm, 36)} (AUC {aucs[arm]:.1f})" for arm in curves])
    return figure


def calibration_figure(points: Mapping[str, pd.DataFrame]) -> Figure:
    """Each arm's points have the columns `probability` and `label`, which is the share of patients."""
    figure, axes = _unit_square(len(points), "Predicted probability", "Share of patients")
    lines = [
        axes.plot(bins.probability, bins.label, marker="o", clip_on=False, **pen(number))[0]
        for number, bins in enumerate(points.values())
    ]
    _legend(axes, lines, [label(arm, 36) for arm in points])
    return figure


def trend_figure(series: Mapping[str, pd.DataFrame], xlabel: str) -> Figure:
    """Each series has the columns `x`, `mean` and `sd`."""
    figure, (axes,) = panels(1, 1, max(2.2, 0.19 * len(series)), right=3)
    ticks = sorted({x for points in series.values() for x in points.x})
    dodge = (ticks[-1] - ticks[0]) * min(0.015, 0.1 / len(series))
    lines = []
    for number, points in enumerate(series.values()):
        x = points.x + (number - (len(series) - 1) / 2) * dodge
        axes.vlines(x, points["mean"] - points.sd, points["mean"] + points.sd, color=pen(number)["color"], alpha=0.35)
        lines += axes.plot(x, points["mean"], marker="o", **pen(number))
    if len(ticks) <= 8:
        axes.set_xticks(ticks, [f"{x:.0f}" for x in ticks])
    axes.set(xlabel=xlabel, ylabel="Accuracy (%)")
    axes.grid(axis="y")
    _legend(axes, lines, [label(name, 36) for name in series])
    return figure


def learning_figure(curves: Mapping[str, pd.DataFrame]) -> Figure:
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


def cost_figure(cost: pd.DataFrame, parameters: pd.Series) -> Figure:
    amounts = {"Seconds a repeat": cost.seconds, "Peak memory (MB)": cost.peak_memory_mb}
    if parameters.any():
        amounts["Parameters (millions)"] = parameters / 1e6
    figure, grid = _rows([label(arm, 30) for arm in cost.arm], columns=len(amounts))
    for axes, (title, values) in zip(grid, amounts.items(), strict=True):
        axes.barh(range(len(cost)), np.asarray(values, float), 0.65, color=BLUE)
        axes.set(xlabel=title, xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    return figure


def _unit_square(arms: int, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    """Axes from 0 to 1 with their diagonal, and room for a legend of this many arms."""
    side = max(2.5, 0.19 * arms)
    figure, (axes,) = panels(1, 1, side, right=WIDTH - 0.6 - min(side, 3))
    axes.plot([0, 1], [0, 1], color=FAINT)
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1), ylim=(0, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return figure, axes


def _rows(names: list[str], columns: int = 1, row: float = ROW, right: float = 0.25) -> tuple[Figure, np.ndarray]:
    """Panels with a named row for each of several things, from the top down."""
    figure, grid = panels(1, columns, row * len(names) + 0.1, left=label_width(names) + 0.2, right=right, gap=0.35)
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
