"""Tells whether a new map is like those that a model was trained on. A model scores any map with confidence.

Each map is summed up in a few figures. The model keeps their mean and SD over its training set, and nothing else.
"""

from collections.abc import Iterable, Sequence
from math import exp, log, pi, sqrt

import numpy as np
import pandas as pd

from adpatch.cohort.head_size import USUAL_TIV, in_unit
from adpatch.contracts import Patch
from adpatch.fitting.cutting import block_average
from adpatch.models.folder import Spread

BLOCK_MM = 9
EMPTY = 0.05  # a block with less than this share of the mean map's tissue has lost it
TINY = 1e-6  # keeps the logarithm of an empty map finite
SOUND_MAPS_REFUSED = 1e-4  # by each figure, if it is normally distributed
# Whatever the SD, a map passes within these distances from the mean. All but `lost` are logarithms of ratios.
# `for_head` leaves room for a `tiv` that another program measured.
ALWAYS_NEAR = {"brightness": log(1.15), "for_head": log(1.2), "amount": log(1.5), "lost": 0.02}
LONG_TAIL = 3  # `lost` is near 0 in most sound maps and far higher in a few, so it gets so many times the SDs
FEWEST_SDS = 2.0  # for the median of however many maps, since a group may differ in sex or in health


def measure(
    volumes: Iterable[np.ndarray], people: pd.DataFrame, mean: np.ndarray, patches: Sequence[Patch], voxel_mm: float
) -> pd.DataFrame:
    """A row of figures for each map. `people` has a row for each too.

    `brightness` is the typical value inside tissue, which atrophy changes little and a wrong scale changes fully.
    Modulation multiplies a map by its head's size, so only `for_head`, which divides by `tiv`, tells the two apart.
    `amount` is the tissue in the patches. `lost` is the share of the mean map's tissue in the patches that lies where
    this map is empty. Tissue is grey matter, or whatever is bright in a T1 scan, such as the scalp.
    """
    seen, factor = np.zeros(mean.shape, np.float32), max(1, round(BLOCK_MM / voxel_mm))
    for patch in patches:
        seen[patch.slices] = 1
    expected = block_average(mean.clip(0) * seen, factor)

    def figures(volume: np.ndarray) -> tuple[float, float, float]:
        tissue = volume.clip(0)
        blocks = block_average(tissue * seen, factor)
        return (
            log(TINY + np.square(tissue).sum() / (TINY + tissue.sum())),
            log(TINY + blocks.sum()),
            expected[blocks < EMPTY * expected].sum() / (TINY + expected.sum()),
        )

    table = pd.DataFrame(map(figures, volumes), columns=["brightness", "amount", "lost"], dtype=float)
    tiv_ml = in_unit(people.reindex(columns=["tiv"])["tiv"].to_numpy(float, na_value=np.nan), "ml")
    return table.assign(for_head=table["brightness"] - np.log(tiv_ml / USUAL_TIV["ml"]))


def summarise(figures: pd.DataFrame) -> dict[str, Spread]:
    """`for_head` is kept only where it helps, which is in modulated maps of people who nearly all have a `tiv`."""
    for_head = figures["for_head"]
    if not (for_head.notna().mean() >= 0.9 and for_head.std() < figures["brightness"].std()):
        figures = figures.drop(columns="for_head")
    return {name: Spread(mean=figures[name].mean(), sd=figures[name].std()) for name in figures.columns}


def problems(figures: pd.DataFrame, usual: dict[str, Spread], trained_on: int) -> list[str]:
    """For each map, why it is unlike the training maps. The text is empty for a map that is like them."""
    from scipy.special import stdtrit

    def limit(name: str, maps: int = 1) -> float:
        """A prediction interval for the median of some maps. It is wider where few training maps gave the SD."""
        variance = pi / (2 * maps + pi - 2) + 1 / trained_on  # the first term is within a quarter of the exact one
        sds = max(stdtrit(trained_on - 1, 1 - SOUND_MAPS_REFUSED / 2) * sqrt(variance), FEWEST_SDS)
        return max(sds * usual[name].sd * (LONG_TAIL if name == "lost" else 1), ALWAYS_NEAR[name])

    found: list[list[str]] = [[] for _ in figures.index]
    for name, spread in usual.items():
        for row in np.flatnonzero((figures[name] - spread.mean).abs() > limit(name)):
            found[row].append(_in_words(name, figures[name][row], spread))
    # One dim map may be a small head. Several dim maps have another scale.
    scale = "for_head" if "for_head" in usual and figures["for_head"].notna().all() else "brightness"
    gap, together = figures[scale].median() - usual[scale].mean, ""
    if len(figures) > 2 and abs(gap) > limit(scale, len(figures)):  # of two, one alone could move the median
        together = f"these maps' values are typically {exp(gap):.2f} times the training maps', so their scale differs"
    return ["; ".join(each) or together for each in found]


def _in_words(name: str, value: float, usual: Spread) -> str:
    if name == "lost":
        return f"it is empty where the training maps have {value:.0%} of the tissue that the model looks at"
    what = {
        "brightness": "its values are",
        "for_head": "for a head with its `tiv`, its values are",
        "amount": "the tissue that the model looks at is",
    }[name]
    return f"{what} {exp(value - usual.mean):.2f} times the training maps', which vary by {exp(usual.sd) - 1:.0%}"
