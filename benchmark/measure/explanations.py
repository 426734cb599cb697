"""Tests whether small cubes lose the least AUC on half the training set, from the published report of `explanations`.

The verdict compares two arms, and this question compares two differences. So it gets a paired t-test over the repeats,
with Holm's adjustment. That test leaves out the luck of the cohort, and can only be too ready to find a difference.
"""

from pathlib import Path

import pandas as pd

from adpatch.analysis.statistics import corrected_t
from adpatch.analysis.statistics.paired import holm

SCORES = Path(__file__).resolve().parents[2] / "reports/published/explanations/scores.csv"


def main() -> None:
    auc = pd.read_csv(SCORES).pivot(index="repeat", columns="arm", values="auc_whole")
    losses = pd.DataFrame({arm: auc[arm] - auc[f"{arm}-half"] for arm in ("small", "grid", "large")})
    print(f"Points of AUC lost:\n{(100 * losses).round(1)}\n")
    tests = [corrected_t(arm, "small", (losses[arm] - losses["small"]).to_numpy(), 0) for arm in ("grid", "large")]
    for test in holm(tests):
        assert test.mean is not None and test.low is not None and test.high is not None
        interval = f"{100 * test.low:.1f} to {100 * test.high:.1f}"
        print(f"{test.first} loses {100 * test.mean:.1f} points more than small ({interval}), p = {test.p_holm:.3f}")


if __name__ == "__main__":
    main()
