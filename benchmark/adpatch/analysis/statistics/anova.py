"""The paper's test: repeated-measures ANOVA, Mauchly, Greenhouse-Geisser and Tukey.

It treats the repeats as independent, which overlapping splits are not, so it holds for these subjects only.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
from scipy import linalg, stats

from adpatch.analysis.metrics import ACCURACY
from adpatch.analysis.statistics.paired import ALPHA, ZERO, by_repeat


@dataclass(frozen=True)
class TukeyPair:
    first: str
    second: str
    q: float | None = None
    p: float | None = None


@dataclass(frozen=True)
class Anova:
    """With under two arms or repeats, or no residual variance, `F` and all that follows from it is None."""

    repeats: int  # that every arm finished
    df1: int
    df2: int
    ms_error: float | None = None
    F: float | None = None
    p: float | None = None
    mauchly_W: float | None = None  # None for two arms, for fewer repeats than arms, and for singular contrasts
    mauchly_chi2: float | None = None
    mauchly_p: float | None = None  # as R computes it
    mauchly_p_first_order: float | None = None  # the plain chi-square tail
    gg_epsilon: float | None = None
    p_gg: float | None = None
    gg_applied: bool = False  # sphericity is violated, or cannot be tested
    p_reported: float | None = None  # `p_gg` if `gg_applied`, else `p`
    tukey: list[TukeyPair] = field(default_factory=list)  # in the order of `itertools.combinations`


def paper_test(scores: pd.DataFrame, arms: Sequence[str]) -> Anova:
    """Tests `arms` on the repeats that all of them finished. `scores` has `arm`, `repeat` and `acc`."""
    values = by_repeat(scores, arms, ACCURACY.key).dropna().to_numpy()
    n, k = values.shape
    df1 = max(k - 1, 0)
    df2 = df1 * max(n - 1, 0)
    anova = Anova(n, df1, df2, tukey=[TukeyPair(*pair) for pair in combinations(arms, 2)])
    if df2 == 0:
        return anova

    means = values.mean(axis=0)
    # The variances along the principal axes of the orthonormal contrasts, which are all equal under sphericity.
    variances = linalg.svdvals((values - means) @ linalg.helmert(k).T) ** 2 / (n - 1)
    ms_error = float(variances.sum() / df1)
    if np.sqrt(ms_error) < ZERO:
        return replace(anova, ms_error=0.0)

    if 2 < k <= n and np.sqrt(variances.min()) >= ZERO:
        anova = _with_mauchly(anova, variances)
    f = float(n * means.var(ddof=1) / ms_error)
    epsilon = float(variances.sum() ** 2 / (df1 * (variances**2).sum()))
    p, p_gg = float(stats.f.sf(f, df1, df2)), float(stats.f.sf(f, epsilon * df1, epsilon * df2))
    gg_applied = k > 2 and (anova.mauchly_p is None or anova.mauchly_p < ALPHA)
    ranges = [float(abs(a - b) / np.sqrt(ms_error / n)) for a, b in combinations(means, 2)]
    return replace(
        anova,
        ms_error=ms_error,
        F=f,
        p=p,
        gg_epsilon=epsilon,
        p_gg=p_gg,
        gg_applied=gg_applied,
        p_reported=p_gg if gg_applied else p,
        tukey=[replace(pair, q=q, p=_tukey_p(q, k, df2)) for pair, q in zip(anova.tukey, ranges, strict=True)],
    )


def _with_mauchly(anova: Anova, variances: np.ndarray) -> Anova:
    d, df = len(variances), anova.repeats - 1
    log_w = float(np.log(variances / variances.mean()).sum())
    rho = 1 - (2 * d**2 + d + 2) / (6 * d * df)
    chi2, chi2_df = -df * rho * log_w, d * (d + 1) // 2 - 1
    tail, next_tail = (float(stats.chi2.sf(chi2, chi2_df + extra)) for extra in (0, 4))
    # Box's second-order term. Textbooks have 3d where R has 3(d + 1); readers will check us against R.
    weight = (d + 2) * (d - 1) * (d - 2) * (2 * d**3 + 6 * d**2 + 3 * (d + 1) + 2) / (288 * (df * d * rho) ** 2)
    p = min(tail + weight * (next_tail - tail), 1.0)
    return replace(anova, mauchly_W=float(np.exp(log_w)), mauchly_chi2=chi2, mauchly_p=p, mauchly_p_first_order=tail)


def _tukey_p(q: float, k: int, df: int) -> float:
    # The quadrature is only noise far out in the tail, where one pair's p and Bonferroni's bound it.
    single = 2 * stats.t.sf(q / np.sqrt(2), df)
    return float(np.clip(stats.studentized_range.sf(q, k, df), single, comb(k, 2) * single))
