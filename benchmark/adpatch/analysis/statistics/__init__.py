"""Tests between arms. Differences are fractions, and whatever cannot be computed is None.

- `corrected_tests` gives the verdict on repeated splits of one cohort.
- `paper_test` gives the paper's ANOVA and Tukey tests, which hold for these subjects only.
- `bootstrap_tests` gives the verdict on a second cohort, where every repeat has the same test set.
"""

from adpatch.analysis.statistics.anova import Anova, TukeyPair, paper_test
from adpatch.analysis.statistics.bootstrap import bootstrap_tests
from adpatch.analysis.statistics.corrected import corrected_t, corrected_tests, holdout_ratios
from adpatch.analysis.statistics.paired import ALPHA, Difference

__all__ = [
    "ALPHA",
    "Anova",
    "Difference",
    "TukeyPair",
    "bootstrap_tests",
    "corrected_t",
    "corrected_tests",
    "holdout_ratios",
    "paper_test",
]
