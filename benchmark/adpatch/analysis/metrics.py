"""The table of classification metrics, and how predictions are scored by them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import sklearn
from sklearn.metrics import auc, roc_curve

THRESHOLD = 0.5
RUN = ["arm", "repeat"]  # the columns that say which model made a prediction


@dataclass(frozen=True)
class Metric:
    """One row of `METRIC_TABLE`."""

    key: str  # its column in tables of scores
    label: str  # for the head of a table
    name: str  # for a sentence
    formula: str  # for `DataFrame.eval`, over the counts tp, fn, tn and fp, and the area under the ROC curve
    in_paper: bool = False  # Shen et al. give it


ACCURACY = Metric("acc", "ACC", "accuracy", "(tp + tn) / (tp + fn + tn + fp)", in_paper=True)
SENSITIVITY = Metric("sen", "SEN", "sensitivity", "tp / (tp + fn)", in_paper=True)
SPECIFICITY = Metric("spe", "SPE", "specificity", "tn / (tn + fp)", in_paper=True)
F1 = Metric("f1", "F1", "F1 score", "2 * tp / (2 * tp + fp + fn)", in_paper=True)
AUC = Metric("auc", "AUC", "AUC", "area", in_paper=True)
PPV = Metric("ppv", "PPV", "positive predictive value", "tp / (tp + fp)")
NPV = Metric("npv", "NPV", "negative predictive value", "tn / (tn + fn)")
BALANCED_ACCURACY = Metric("bacc", "BACC", "balanced accuracy", "(tp / (tp + fn) + tn / (tn + fp)) / 2")

METRIC_TABLE = {row.key: row for row in (ACCURACY, SENSITIVITY, SPECIFICITY, F1, AUC, PPV, NPV, BALANCED_ACCURACY)}
METRICS = tuple(METRIC_TABLE)


def is_correct(predictions: pd.DataFrame) -> pd.Series:
    """Whether each row is classified rightly. A probability of 0.5 or more calls the positive class."""
    return (predictions["probability"] >= THRESHOLD) == (predictions["label"] == 1)


def score(predictions: pd.DataFrame) -> pd.DataFrame:
    """Scores each repeat of each arm by every metric.

    Args:
        predictions: Has `arm`, `repeat`, `label` (1 is positive) and `probability`. All rows are scored, so for
            the matched test set pass its rows alone.

    Returns:
        A row per arm and repeat, in order of appearance. Its further columns are `METRICS` as fractions (NaN where
        undefined), `one_class` (every subject got the same call), and the counts `n`, `tp`, `fn`, `tn` and `fp`.

    Raises:
        ValueError: A probability is missing.
    """
    if predictions["probability"].isna().any():
        raise ValueError("a prediction has no probability")
    positive, correct = (predictions["label"] == 1).to_numpy(), is_correct(predictions).to_numpy()
    calls = {"tp": positive & correct, "fn": positive & ~correct, "tn": ~positive & correct, "fp": ~positive & ~correct}
    groups = predictions[RUN].assign(**calls).groupby(RUN, sort=False, observed=True)
    counts = groups.sum()
    probability = predictions["probability"].to_numpy(float)
    # scikit-learn's checks of its arguments would take longer than the scoring of thousands of patch networks.
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        areas = [_area(positive[groups.indices[key]], probability[groups.indices[key]]) for key in counts.index]
    terms = counts.assign(area=np.array(areas))
    scores = pd.DataFrame({metric.key: terms.eval(metric.formula) for metric in METRIC_TABLE.values()})
    scores["one_class"] = counts.eval("tp + fp == 0 or tn + fn == 0")
    return scores.assign(n=counts.sum(axis="columns"), **counts).reset_index()


def _area(positive: np.ndarray, probability: np.ndarray) -> float:
    if positive.all() or not positive.any():
        return np.nan
    return min(auc(*roc_curve(positive, probability, drop_intermediate=False)[:2]), 1.0)  # a sum may round above 1
