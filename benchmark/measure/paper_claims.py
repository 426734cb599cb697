"""Recomputes what docs/evidence.md says about the paper, from its published figures and our `explanations`."""

import json
from itertools import pairwise
from math import prod, sqrt
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from nibabel.affines import from_matvec
from nilearn.image import resample_img

from adpatch import Patch
from adpatch.analysis.statistics import Difference, corrected_t
from adpatch.report.content.geometry import coverage, mean_distance
from adpatch.suite.settings import Box
from adpatch.volumes.nifti import template_path

SUITE = Path(__file__).parents[2] / "suites/paper.yaml"
LAYOUTS = Path(__file__).parents[2] / "tests/cases/layouts.json"
EXPLANATIONS = Path(__file__).parents[2] / "reports/published/explanations/scores.csv"
CAT12_GRID, CORNER = (121, 145, 121), (15, 17, 8)  # and the default box's corner in it
FUSION_WIDTHS = 12 * 64 * 3**3, 2048, 512  # the features of 12 cubes, and the two layers with a penalty
REPEATS = 20
TRAIN, TEST = 131, 37  # patients per repeat; matching adds as many controls to the test set


def figures(tables: dict[str, Any], names: list[str], which: int) -> pd.DataFrame:
    """In percent, by arm and metric: the means (0) or the SDs (1)."""
    rows = {arm: row for name in names for arm, row in tables[name]["published"].items()}
    return pd.DataFrame(rows).T.map(lambda pair: pair[which])


def span(values: pd.Series) -> str:
    return f"{values.min():.2f} to {values.max():.2f}"


def columns(means: pd.DataFrame, sds: pd.DataFrame) -> None:
    excess = (means.sen + means.spe) / 2 - means.acc
    print(f"(SEN + SPE)/2 - ACC over {len(means)} rows: {span(excess)} points, mean {excess.mean():.3f}")
    # If the columns are really PPV and NPV, on a balanced set with accuracy a = 1/2 + e, each repeat has
    # (PPV + NPV)/2 - a = g^2 / e to second order, where g is half the gap between the two.
    # The variance of g over repeats follows from the SDs, since the average of the two varies as ACC does.
    gap_variance = (sds.sen**2 + sds.spe**2) / 2 - sds.acc**2
    mean_square = ((means.sen - means.spe) / 2) ** 2 + gap_variance * (REPEATS - 1) / REPEATS
    predicted = mean_square / (means.acc - 50)
    print(f"  predicted if they are PPV and NPV: mean {predicted.mean():.3f}, r = {predicted.corr(excess):.2f}")
    print(f"|AUC - ACC|: {span((means.auc - means.acc).abs())} points")


def improvement(table: dict[str, Any]) -> None:
    accuracy = pd.Series({arm: row["acc"][0] for arm, row in table["published"].items()})
    gain = accuracy["cubic48"] - accuracy["baseline"]
    print(
        f"cubic48 over baseline: {gain:.1f} points, {gain / accuracy['baseline']:.1%} relative, "
        f"{gain / 100 * 2 * TEST:.1f} test subjects"
    )
    ms_error = REPEATS * accuracy.var() / table["published_anova"]["F"]
    for name, ratio in (("37/131, the smaller class", TEST / TRAIN), ("74/291, whole sets", 74 / 291)):
        error = sqrt((1 / REPEATS + ratio) * 2 * ms_error)
        test = Difference("cubic48", "baseline", REPEATS, gain).tested(error, REPEATS - 1, limit=100)  # in points
        print(f"  corrected t with {name}: interval {test.low:.1f} to {test.high:.1f}, p = {test.p:.2f} before Holm")


def geometry() -> None:
    box = Box()
    grey = resample_img(template_path("gm"), box.affine, box.shape, interpolation="linear").get_fdata()
    layouts = {
        arm: [Patch(corner=tuple(corner), size=tuple(layout["size"])) for corner in layout["corners"]]
        for arm, layout in json.loads(LAYOUTS.read_text(encoding="utf-8")).items()
    }
    for arm, patches in layouts.items():
        print(
            f"{arm}: {prod(patches[0].size) / 48**3:.2f} times the volume of a cubic48 patch, mean distance "
            f"{mean_distance(patches, box.voxel_mm):.2f} mm, leaves {1 - coverage(grey, patches):.1%} of grey matter"
        )


def box_position() -> None:
    box = Box()
    grid = box.affine @ from_matvec(np.eye(3), np.negative(CORNER))
    grey = resample_img(template_path("gm"), grid, CAT12_GRID, interpolation="linear").get_fdata()
    for name, corner in (("Our box", CORNER), ("A centred crop", np.subtract(CAT12_GRID, box.shape) // 2)):
        inside = coverage(grey, [Patch(corner=tuple(corner), size=box.shape)])
        print(f"{name} cuts off {1 - inside:.1%} of grey matter")


def first_penalty() -> None:
    """Glorot's weights have a variance of 2 / (inputs + outputs)."""
    squares = sum(2 * inputs * outputs / (inputs + outputs) for inputs, outputs in pairwise(FUSION_WIDTHS))
    print(f"With an L2 strength of 0.01, cubic48's fusion starts with a penalty of {0.01 * squares:.0f}")


def small_patches() -> None:
    """Do small cubes lose the least AUC on half the training set?

    The verdict compares two arms, and this compares two differences. So it gets a paired t-test over the repeats, which
    leaves out the luck of the cohort, and can only be too ready to find a difference.
    """
    auc = 100 * pd.read_csv(EXPLANATIONS).pivot(index="repeat", columns="arm", values="auc_whole")
    losses = pd.DataFrame({arm: auc[arm] - auc[f"{arm}-half"] for arm in ("small", "grid", "large")})
    print(f"Points of AUC lost on half the people: {losses.mean().round(1).to_dict()}")
    test = corrected_t("large", "small", (losses["large"] - losses["small"]).to_numpy(), ratio=0, limit=100)
    print(f"  large less small: {test.mean:.1f} ({test.low:.1f} to {test.high:.1f})")


def main() -> None:
    tables = yaml.safe_load(SUITE.read_text(encoding="utf-8"))["tables"]
    means, sds = (figures(tables, ["table3", "table4", "table5"], which) for which in (0, 1))
    columns(means, sds)
    improvement(tables["table3"])
    full = figures(tables, ["table3", "table4"], 1).acc
    binomial = np.sqrt(means.acc * (100 - means.acc) / (2 * TEST))[full.index]
    print(f"SD of ACC in Tables 3 and 4: {span(full)}")
    print(f"  binomial for 74 subjects: {span(binomial)}; drawn from a fixed 187 a class: ", end="")
    print(span(binomial * sqrt((187 - TEST) / (187 - 1))))
    geometry()
    box_position()
    first_penalty()
    small_patches()


if __name__ == "__main__":
    main()
