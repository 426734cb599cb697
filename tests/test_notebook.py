"""A study opened from Python."""

import numpy as np
import pandas as pd
import pytest

import adpatch
from adpatch_plugins.samplers.random import Random
from toy_plugin import seen
from toy_study import TOY


def test_a_study_shows_what_a_run_uses_and_finds(toy):
    drawn = {"name": "random", "size": 4, "count": 2}
    toy.change(repeats=3, arms={"a": TOY, "b": TOY | {"sampler": drawn}})
    study = adpatch.load_study(toy.suite, work=toy.work)
    assert len(study.cohort) == 40 and study.arms == ["a", "b"]
    train, mine = study.training_set(1), study.sample(Random(size=4, count=2), repeat=1)
    assert not toy.events("network") and not toy.out.exists()
    with pytest.raises(adpatch.IncompleteError, match="run the suite first"):
        study.scores  # noqa: B018

    adpatch.run(toy.suite, work=toy.work, out=toy.out, jobs=1)
    (given,) = [event for event in toy.events("sample") if event["repeat"] == 1]
    assert seen(train.volumes) == given["volumes"] and train.labels.tolist() == given["labels"]
    assert len(train.labels) == len(study.splits.query("repeat == 1 and part == 'train'"))
    cut = study.patches.query("arm == 'b' and repeat == 1")
    assert mine == study.sample("b", 1) and [patch.corner for patch in mine] == list(map(tuple, cut[[*"xyz"]].values))
    assert set(cut["tested_on"]) == {train.tested_on}

    np.testing.assert_allclose(study.predictions["probability"], toy.private()["probability"])
    np.testing.assert_allclose(study.scores["auc"], pd.read_csv(toy.out / "scores.csv")["auc"], atol=1e-4)
    written = pd.read_csv(toy.out / "comparison-verdict.csv")
    np.testing.assert_allclose(study.verdicts["comparison-verdict"]["difference"], written["difference"], atol=1e-2)
    copy = study.cohort
    copy["label"] = 0
    assert study.cohort["label"].any()
    assert study.plot_patches({"mine": mine})._repr_png_().startswith(b"\x89PNG")


def test_an_arm_s_sampler_runs_only_in_the_repeat_that_is_asked_for(toy):
    assert len(adpatch.load_study(toy.suite, work=toy.work).sample("a", 1)) == 2
    assert [event["repeat"] for event in toy.events("sample")] == [1]


def test_bad_arguments_are_named(toy):
    study = adpatch.load_study(toy.suite, work=toy.work)
    with pytest.raises(adpatch.InputError, match="numbered from 0 to 1"):
        study.training_set(-1)
    with pytest.raises(adpatch.InputError, match="choose from a, b"):
        study.sample("mine")
    with pytest.raises(adpatch.InputError, match="give an instance"):
        study.sample(Random)


def test_one_arm_needs_no_list(toy):
    toy.change(arms={"first": TOY, "second": TOY | {"train_fraction": 0.5}})
    adpatch.run(toy.suite, work=toy.work, out=toy.out, jobs=1, only="second")
    assert set(toy.private()["arm"]) == {"second"}
