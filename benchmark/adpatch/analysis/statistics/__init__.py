"""Tests between arms. Differences are fractions, and whatever cannot be computed is None.

- `auc_verdict` and `second_cohort_verdict` give the verdict, which is a test on AUC.
- `forecast` estimates before training what that test could find.
- `corrected_tests` compares accuracy over repeated splits, and `bootstrap_tests` does so on one fixed test set.
- `paper_test` gives the paper's ANOVA and Tukey tests, which hold for these subjects only.
"""

from adpatch.analysis.statistics.anova import Anova, paper_test
from adpatch.analysis.statistics.bootstrap import bootstrap_tests
from adpatch.analysis.statistics.corrected import corrected_t, corrected_tests, holdout_ratios
from adpatch.analysis.statistics.design import Design, Kind
from adpatch.analysis.statistics.paired import ALPHA, Difference
from adpatch.analysis.statistics.power import forecast
from adpatch.analysis.statistics.verdict import CHANCE, SMALL_GAP, AucVerdict, auc_verdict, second_cohort_verdict

__all__ = [
    "ALPHA",
    "CHANCE",
    "SMALL_GAP",
    "Anova",
    "AucVerdict",
    "Design",
    "Difference",
    "Kind",
    "auc_verdict",
    "bootstrap_tests",
    "corrected_t",
    "corrected_tests",
    "forecast",
    "holdout_ratios",
    "paper_test",
    "second_cohort_verdict",
]
