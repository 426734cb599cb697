"""Classification metrics from a table of predictions."""

from collections.abc import Sequence

import pandas as pd

THRESHOLD = 0.5
METRICS = ("acc", "sen", "spe", "f1", "auc", "ppv", "npv", "bacc")


def is_correct(predictions: pd.DataFrame) -> pd.Series:
    """Per row, whether it is classified rightly. A probability of 0.5 or more calls the positive class."""
    return (predictions["probability"] >= THRESHOLD) == (predictions["label"] == 1)


def score(predictions: pd.DataFrame, by: Sequence[str] = ("arm", "repeat")) -> pd.DataFrame:
    """Scores all the rows given, which have `label` (1 is positive), `probability` and the columns `by`.

    Returns a row per group, in order of appearance, with the columns `by`, then `METRICS` as fractions (NaN where
    undefined), `one_class` (every subject got the same call), and the counts `n`, `tp`, `fn`, `tn` and `fp`.
    For the matched test set, pass its rows alone.
    """
    if predictions["probability"].isna().any():
        raise ValueError("a prediction has no probability")
    predictions = predictions.reset_index(drop=True)
    groups = [predictions[column] for column in by]
    positive, correct = predictions["label"] == 1, is_correct(predictions)
    ranks = predictions["probability"].astype(float).groupby(groups, observed=True).rank()
    outcomes = {
        "tp": positive & correct,
        "fn": positive & ~correct,
        "tn": ~positive & correct,
        "fp": ~positive & ~correct,
        "positive_ranks": ranks * positive,
    }
    sums = pd.DataFrame(outcomes).groupby(groups, sort=False, observed=True).sum()
    tp, fn, tn, fp = sums["tp"], sums["fn"], sums["tn"], sums["fp"]
    positives, negatives = tp + fn, tn + fp
    sen, spe = tp / positives, tn / negatives
    scores = {
        "acc": (tp + tn) / (positives + negatives),
        "sen": sen,
        "spe": spe,
        "f1": 2 * tp / (2 * tp + fp + fn),
        # Mann-Whitney's U over the number of pairs is the area under the ROC curve, ties counting half.
        "auc": (sums["positive_ranks"] - positives * (positives + 1) / 2) / (positives * negatives),
        "ppv": tp / (tp + fp),
        "npv": tn / (tn + fn),
        "bacc": (sen + spe) / 2,
        "one_class": (tp + fp == 0) | (tn + fn == 0),
        "n": positives + negatives,
    }
    return pd.DataFrame(scores).join(sums[["tp", "fn", "tn", "fp"]]).reset_index()
