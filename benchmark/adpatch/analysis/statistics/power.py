"""Before any training: roughly how large a difference in AUC a study could find."""

from dataclasses import dataclass
from math import sqrt

from scipy import special, stats

from adpatch.analysis.statistics.design import MIN_REPEATS, MIN_SITES
from adpatch.analysis.statistics.paired import Difference

ASSUMED_AUC = 0.85
ASSUMED_CORRELATION = 0.7  # between two arms' placements of the same people


@dataclass(frozen=True)
class Forecast:
    """What a planned study can be expected to find."""

    detectable: float | None  # as a fraction; None where the study will have no verdict
    sentence: str  # the figure with its assumption, or why there will be no verdict


def forecast(positive: int, negative: int, test_fraction: float, repeats: int, by_site: bool = False) -> Forecast:
    """Estimates the difference in AUC between two arms that a study has an 80% chance to find.

    Args:
        positive: The number of patients in the cohort.
        negative: The number of controls.
        test_fraction: The share of the cohort in one repeat's test set.
        repeats: The number of repeats. The estimate assumes that their test sets differ.
        by_site: Each repeat holds out one site.
    """
    if by_site and repeats < MIN_SITES:
        return Forecast(None, f"There will be scores but no verdict, which needs {MIN_SITES} held-out sites or more.")
    if repeats < MIN_REPEATS:
        return Forecast(None, f"There will be scores but no verdict, which needs {MIN_REPEATS} repeats or more.")
    # The variance of one arm's placements, if its outputs are normal and equally spread in both classes.
    variance = ASSUMED_AUC * (1 - ASSUMED_AUC) - 2 * special.owens_t(stats.norm.ppf(ASSUMED_AUC), sqrt(1 / 3))
    per_cohort = 2 * (1 - ASSUMED_CORRELATION) * variance * (1 / positive + 1 / negative)
    standard_error = sqrt(2 * per_cohort + per_cohort / (test_fraction * repeats))
    df = repeats - 1 if by_site else max(positive + negative - 2, 1)
    test = Difference("", "", repeats, 0).tested(standard_error, df)
    detectable = min(test.detectable or 1, 1)
    last = "steady training, and sites that are alike and of one size" if by_site else "and steady training"
    return Forecast(
        detectable,
        f"This study has an 80% chance to find a difference of roughly {100 * detectable:.0f} points of AUC between "
        f"two arms. That assumes AUCs near {ASSUMED_AUC}, arms that mostly agree on who is hard to classify "
        f"(correlation {ASSUMED_CORRELATION}), {last}.",
    )
