import numpy as np
import pandas as pd
import pytest

from adpatch.analysis.statistics import bootstrap_tests, corrected_tests, holdout_ratios, paper_test


def tidy(**arms):
    rows = [(arm, repeat, acc) for arm, values in arms.items() for repeat, acc in enumerate(values) if acc is not None]
    return pd.DataFrame(rows, columns=["arm", "repeat", "acc"])


def both_tests(scores, arms):
    return paper_test(scores, arms), corrected_tests(scores, arms, dict.fromkeys(scores.arm, 0.25))


@pytest.mark.parametrize(
    "arms",
    [
        {"a": [0.8], "b": [0.7]},
        {"a": [0.5, 0.5, 0.5], "b": [0.5, 0.5, 0.5]},
        {"a": [0.8, 0.7, 0.9], "b": [0.7, 0.6, 0.8]},
        {"a": [0.8, None], "b": [None, 0.7]},
        {"a": [0.8, 0.7], "b": []},
        {"a": [], "b": []},
    ],
    ids=["one repeat", "constant", "constant gap", "no shared repeat", "one arm unfinished", "nothing finished"],
)
def test_what_cannot_be_computed_is_undefined(arms):
    anova, (pair,) = both_tests(tidy(**arms), ["a", "b"])
    assert (anova.F, anova.p_reported, anova.tukey[0].p) == (None, None, None)
    assert (pair.p, pair.p_holm, pair.low, pair.significant) == (None, None, None, False)


def test_one_arm_has_nothing_to_test():
    anova, pairs = both_tests(tidy(a=[0.7, 0.8]), ["a"])
    assert (anova.F, anova.tukey, pairs) == (None, [], [])


def test_twin_arms_make_mauchly_undefined_and_still_count_for_holm():
    twin = [0.8, 0.7, 0.9, 0.75, 0.85]
    anova, pairs = both_tests(tidy(a=twin, b=twin, c=[0.5, 0.52, 0.55, 0.5, 0.6]), ["a", "b", "c"])
    assert anova.mauchly_p is None
    assert anova.p_reported == anova.p_gg > anova.p
    assert pairs[0].p_holm is None
    assert pairs[1].p_holm == pytest.approx(3 * pairs[1].p)


def test_a_huge_difference_has_a_tiny_tukey_p_and_not_zero():
    noise = np.random.default_rng(0).normal(0, 0.001, (3, 20))
    anova = paper_test(tidy(a=0.9 + noise[0], b=0.9 + noise[1], c=0.5 + noise[2]), ["a", "b", "c"])
    assert 0 < anova.tukey[1].p < 1e-50


def test_each_pair_uses_the_repeats_that_both_finished():
    scores = tidy(a=[0.9, 0.8, 0.7, 0.6], b=[None, 0.7, 0.7, 0.4], c=[0.5, 0.5, None, 0.5])
    anova, pairs = both_tests(scores.iloc[::-1], ["a", "b", "c"])
    assert [pair.repeats for pair in pairs] == [3, 3, 2]
    assert [pair.mean for pair in pairs] == pytest.approx([0.1, 0.8 / 3, 0.05])
    assert anova.repeats == 2


def test_the_ratio_is_that_of_the_smaller_class_and_the_smaller_training_set():
    counts = pd.DataFrame(
        [("full", 0, 131, 160, 37, 46), ("half", 0, 65, 80, 37, 46), ("few controls", 0, 1400, 14, 400, 5)],
        columns=["arm", "repeat", "train_positive", "train_negative", "test_positive", "test_negative"],
    )
    ratios = holdout_ratios(counts)
    assert ratios == pytest.approx({"full": 37 / 131, "half": 37 / 65, "few controls": 5 / 14})
    (pair,) = corrected_tests(tidy(full=[0.9, 0.8, 0.7], half=[0.7, 0.7, 0.7]), ["full", "half"], ratios)
    assert pair.t == pytest.approx(0.1 / np.sqrt((1 / 3 + 37 / 65) * 0.01))


def second_cohort(labels, **arms):
    """Each arm is given as whether it is right, by repeat and subject."""
    return pd.concat(
        pd.DataFrame(
            {"subject": np.arange(len(labels)), "label": labels, "probability": 1.0 * (labels == right)}
        ).assign(arm=arm, repeat=repeat)
        for arm, repeats in arms.items()
        for repeat, right in enumerate(repeats)
    )


def test_repeating_the_same_calls_on_a_second_cohort_adds_no_certainty():
    rng = np.random.default_rng(0)
    labels, a, b = np.arange(200) % 2, rng.random(200) < 0.8, rng.random(200) < 0.8
    (once,) = bootstrap_tests(second_cohort(labels, a=[a], b=[b]), ["a", "b"])
    (often,) = bootstrap_tests(second_cohort(labels, a=[a] * 20, b=[b] * 20), ["a", "b"])
    gains = 1.0 * a - b
    assert once.mean == pytest.approx(gains.mean())
    assert once.mean / once.t == pytest.approx(gains.std() / np.sqrt(200), rel=0.1)
    assert (often.repeats, often.p) == (20, pytest.approx(once.p))


def test_one_lucky_fit_wins_nothing_on_a_second_cohort():
    labels, half = np.arange(400) % 2, np.arange(400) < 200
    (pair,) = bootstrap_tests(second_cohort(labels, a=[half, half, np.ones(400)], b=[half] * 3), ["a", "b"])
    assert pair.mean == pytest.approx(0.5 / 3)
    assert not pair.significant


def test_the_bootstrap_finds_a_real_difference_and_leaves_the_rest_undefined():
    rng = np.random.default_rng(0)
    good, poor = rng.random((3, 200)) < 0.9, rng.random((2, 200)) < 0.6
    rows = second_cohort(np.arange(200) % 2, good=good, poor=poor, twin=poor)
    pairs = bootstrap_tests(rows, ["good", "poor", "twin", "unfinished"])
    assert [(pair.repeats, pair.significant) for pair in pairs[:4]] == [(2, True), (2, True), (0, False), (2, False)]
    assert pairs[0].low < 0.3 < pairs[0].high
    assert (pairs[2].mean, pairs[3].p) == (None, None)
    assert bootstrap_tests(rows.iloc[::-1], ["good", "poor", "twin", "unfinished"]) == pairs
    assert bootstrap_tests(rows.iloc[:0], ["good", "poor"])[0].mean is None


def test_balanced_accuracy_gives_no_credit_for_calling_the_larger_class():
    labels = (np.arange(100) < 10).astype(int)
    rows = second_cohort(labels, a=[labels == 0], b=[labels == 1])
    assert bootstrap_tests(rows, ["a", "b"])[0].mean == pytest.approx(0)
