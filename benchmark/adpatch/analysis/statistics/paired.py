"""What the tests share: scores paired by repeat, a difference between two arms, and Holm's adjustment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

ALPHA = 0.05
ZERO = 1e-12  # a spread below this is rounding error


@dataclass(frozen=True)
class Difference:
    """`first` minus `second`. With no variance to test against, all from `low` on is None."""

    first: str
    second: str
    repeats: int  # that both arms finished
    mean: float | None  # None where they share no repeat
    low: float | None = None  # the 95% interval, not adjusted for the number of pairs
    high: float | None = None
    t: float | None = None
    df: int | None = None
    p: float | None = None  # two-sided
    p_holm: float | None = None

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA

    def tested(self, standard_error: float, df: int) -> "Difference":
        """This difference with its t-test and interval."""
        if self.mean is None or standard_error < ZERO:
            return self
        t, margin = self.mean / standard_error, float(stats.t.isf(ALPHA / 2, df)) * standard_error
        p = float(2 * stats.t.sf(abs(t), df))
        return replace(self, low=self.mean - margin, high=self.mean + margin, t=t, df=df, p=p)


def by_repeat(scores: pd.DataFrame, arms: Sequence[str], metric: str) -> pd.DataFrame:
    """A row per repeat and a column per arm, NaN where an arm did not finish."""
    return scores.pivot(index="repeat", columns="arm", values=metric).reindex(columns=list(arms)).astype(float)


def holm(family: list[Difference]) -> list[Difference]:
    """Fills in `p_holm`. A pair that could not be tested still counts towards the size of the family."""
    if not family:
        return []
    adjusted = multipletests([1 if pair.p is None else pair.p for pair in family], method="holm")[1]
    return [
        pair if pair.p is None else replace(pair, p_holm=float(p)) for pair, p in zip(family, adjusted, strict=True)
    ]
