"""How a study's test sets were drawn, which decides how much of a difference between arms can be luck."""

from dataclasses import dataclass
from enum import StrEnum

import pandas as pd

from adpatch.suite.settings import SplitSettings

CLASSES = (1, 0)  # every pair of counts here has the positive class first
Counts = tuple[float, float]


class Kind(StrEnum):
    """The kinds of split that have a test of their own."""

    RANDOM = "random"  # each repeat draws its test set afresh from the whole cohort
    GIVEN = "given"  # the user's splits, such as k-fold
    SITES = "sites"  # each site is held out in turn
    FIXED = "fixed"  # every repeat has the same test set


@dataclass(frozen=True)
class Design:
    """What the test on AUC needs to know about the splits."""

    kind: Kind
    tested: Counts  # how many independent people the test sets amount to
    trained: Counts  # how many people the training sets were drawn from
    people: int  # in the whole study


def random_design(positive: int, negative: int) -> Design:
    """Random splits of a cohort with these counts."""
    return Design(Kind.RANDOM, (positive, negative), (positive, negative), positive + negative)


def design_of(splits: pd.DataFrame, labels: pd.Series, settings: SplitSettings) -> Design:
    """The design of a study.

    Args:
        splits: The columns `repeat`, `subject` and `part` (train, validation or test).
        labels: Each subject's class (1 or 0), indexed by subject.
        settings: The suite's `split`.
    """
    members = labels.loc[splits["subject"].unique()]
    if settings.file is None and settings.by is None:
        return random_design(*class_counts(members))
    splits = splits.assign(label=splits["subject"].map(labels))
    trained = class_counts(splits[splits["part"] != "test"].drop_duplicates("subject")["label"])
    kind = Kind.SITES if settings.by else Kind.GIVEN
    return given_design(splits[splits["part"] == "test"], trained, len(members), kind)


def given_design(tests: pd.DataFrame, trained: Counts, people: int, kind: Kind = Kind.GIVEN) -> Design:
    """The design of splits that were not drawn at random. `tests` has `repeat`, `subject` and `label`, once each."""
    if len(tests) == tests["subject"].nunique() * tests["repeat"].nunique():
        kind = Kind.FIXED
    return Design(kind, (_effective(tests, 1), _effective(tests, 0)), trained, people)


def class_counts(labels: pd.Series) -> tuple[int, int]:
    """How many of `labels` are positive, and how many negative."""
    return int((labels == 1).sum()), int((labels == 0).sum())


def _effective(tests: pd.DataFrame, label: int) -> float:
    """Kish's effective sample size of one class.

    People who are tested often, or in small test sets, weigh more in the mean over repeats. With k-fold all weigh the
    same, and this is the size of the class.
    """
    rows = tests[tests["label"] == label]
    weights = (1 / rows.groupby("repeat")["subject"].transform("size")).groupby(rows["subject"]).sum()
    return float(weights.sum() ** 2 / (weights**2).sum()) if len(rows) else 0
