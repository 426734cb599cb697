import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from adpatch.analysis.metrics import METRICS, score


def predictions(labels, probabilities, arm="a", repeat=0):
    return pd.DataFrame({"arm": arm, "repeat": repeat, "label": labels, "probability": probabilities})


def test_agrees_with_scikit_learn_on_tied_and_interleaved_rows():
    rng = np.random.default_rng(0)
    groups = [
        predictions(rng.integers(2, size=40), rng.integers(11, size=40) / 10, arm, repeat)
        for arm in "ba"
        for repeat in range(3)
    ]
    scores = score(pd.concat(groups).sample(frac=1, random_state=0)).set_index(["arm", "repeat"])
    for group in groups:
        truth, called = group.label, group.probability >= 0.5
        expected = {
            "acc": metrics.accuracy_score(truth, called),
            "sen": metrics.recall_score(truth, called),
            "spe": metrics.recall_score(truth, called, pos_label=0),
            "f1": metrics.f1_score(truth, called),
            "auc": metrics.roc_auc_score(truth, group.probability),
            "ppv": metrics.precision_score(truth, called),
            "npv": metrics.precision_score(truth, called, pos_label=0),
            "bacc": metrics.balanced_accuracy_score(truth, called),
        }
        assert scores.loc[(group.arm[0], group["repeat"][0]), list(METRICS)].to_dict() == pytest.approx(expected)
    assert not scores.one_class.any()


def test_an_arm_that_calls_one_class_is_flagged_and_has_no_precision():
    row = score(predictions([0, 0, 1], [0.1, 0.2, 0.3])).iloc[0]
    assert row.one_class
    assert np.isnan(row.ppv)
    assert (row.f1, row.auc, row.n, row.tn, row.fn) == (0, 1, 3, 2, 1)


def test_a_test_set_of_one_class_has_no_auc():
    row = score(predictions([1, 1], [0.2, 0.9])).iloc[0]
    assert row[["auc", "spe", "bacc"]].isna().all()
    assert row.sen == 0.5


def test_groups_keep_their_order():
    rows = pd.concat([predictions([0, 1], [0, 1], arm) for arm in "zab"])
    assert score(rows).arm.tolist() == ["z", "a", "b"]


def test_no_predictions_give_no_scores():
    scores = score(pd.DataFrame(columns=["arm", "repeat", "label", "probability"]))
    assert scores.empty
    assert list(scores.columns[:10]) == ["arm", "repeat", *METRICS]


def test_a_missing_probability_is_not_called_negative():
    with pytest.raises(ValueError, match="no probability"):
        score(predictions([0, 1], [np.nan, 0.9]))
