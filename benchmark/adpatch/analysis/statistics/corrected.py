"""The corrected resampled t-test (Nadeau and Bengio 2003, doi:10.1023/A:1024068626366)."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from adpatch.analysis.metrics import ACCURACY
from adpatch.analysis.statistics.paired import Difference, by_repeat, holm, pairs_of


def holdout_ratios(counts: pd.DataFrame) -> dict[str, float]:
    """Per arm of `Results.counts`, n_test / n_train within the smaller class.

    The smaller class limits what a network learns and, by matching, the size of the test set.
    """
    sizes = counts.drop(columns="repeat").groupby("arm", sort=False).mean()
    positive_is_smaller = sizes.train_positive + sizes.test_positive <= sizes.train_negative + sizes.test_negative
    positive, negative = sizes.test_positive / sizes.train_positive, sizes.test_negative / sizes.train_negative
    return positive.where(positive_is_smaller, negative).to_dict()


def corrected_t(first: str, second: str, differences: np.ndarray, ratio: float, limit: float = 1) -> Difference:
    """Tests one difference per repeat.

    `ratio` is n_test / n_train; 0 gives the plain paired t-test. The interval stays within -`limit` to `limit`.
    """
    repeats = len(differences)
    untested = Difference(first, second, repeats, float(differences.mean()) if repeats else None)
    if repeats < 2:
        return untested
    return untested.tested(float(np.sqrt((1 / repeats + ratio) * differences.var(ddof=1))), repeats - 1, limit)


def corrected_tests(
    scores: pd.DataFrame,
    arms: Sequence[str],
    ratios: Mapping[str, float],
    reference: str | None = None,
) -> list[Difference]:
    """Compares accuracy between every pair of `arms`, or each with `reference`, with Holm over these pairs.

    `scores` has `arm`, `repeat` and `acc`, and `ratios` comes from `holdout_ratios`. A pair is tested on the
    repeats that both arms finished, with the ratio of its smaller training set. An arm may have finished none.
    """
    table = by_repeat(scores, list(dict.fromkeys([*arms, reference])) if reference else arms, ACCURACY.key)
    family = []
    for first, second in pairs_of(arms, reference):
        differences = (table[first] - table[second]).dropna().to_numpy()
        ratio = max(ratios[first], ratios[second]) if len(differences) else 0
        family.append(corrected_t(first, second, differences, ratio))
    return holm(family)
