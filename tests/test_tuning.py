import numpy as np
import pandas as pd
import pytest

import adpatch
from adpatch.errors import InputError
from adpatch.models.folder import read_description
from adpatch.study.planning import Planner
from adpatch.study.study import open_study
from adpatch.study.tuning import Candidate, _tuned_suite, _winners, tune_study
from toy_plugin import seen
from toy_study import TOY

GRID = {"folds": 2, "learning_rate": [1e-3, 1e30], "batch_size": [8], "dropout": [0.5], "epochs": [1, 12]}


def planned(toy, *settings):
    with open_study(toy.work / "toy-synthetic/tuned.yaml", None, toy.out, toy.work, settings) as study:
        return Planner(study, "cpu", "tensorflow").plan(study.suite.arms)


@pytest.mark.slow
def test_each_repeat_is_tuned_on_its_own_training_subjects(toy, capsys, monkeypatch):
    from adpatch.workers.engine import Engine

    arms = {"baseline": {"sampler": "whole", "fusion": "none"}, "cubes": {"sampler": "listed"}, "linear": TOY}
    training = {"learning_rate": 1e-8, "batch_size": 8, "epochs": 12}
    toy.change(arms=arms, tune=GRID, training=training, synthetic={"positive": 40, "negative": 40, "effect": 4})
    ran, execute = [], Engine.execute
    monkeypatch.setattr(Engine, "execute", lambda self, *given: ran.append(given) or execute(self, *given))

    assert toy.cli("--dry-run", command="tune") == 0
    assert "Cost: 12 fits" in capsys.readouterr().err
    assert not ran
    assert toy.cli("--jobs", 1, command="tune") == 0

    tuned = {(each.arm, each.repeat): each for each in planned(toy)}
    for job in ran[0][0]:
        train, held_out = (set(job.parts[part].rows) for part in job.parts)
        assert train | held_out == set(tuned["baseline", 0 if "repeat 0" in job.label else 1].job.parts["train"].rows)
        assert not train & held_out
    scores = pd.read_csv(toy.work / "toy-synthetic/tuning.csv").query("setting == 'learning_rate'")
    assert set(scores["value"]) == {1e-8, 1e-3, 1e30}  # the arm's own value competes, listed or not
    assert scores.query("value > 1")["accuracy"].isna().all()
    rates = {key: each.job.networks[0].recipe.training.learning_rate for key, each in tuned.items()}
    best = scores.loc[scores.groupby("repeat")["accuracy"].idxmax(), "value"].tolist()
    assert 1e-3 in best
    assert [rates[arm, repeat] for arm in arms for repeat in (0, 1)] == [*best, *best, 1e-8, 1e-8]

    for setting, message in (("seed=1", "tuned on another cohort or split"), ("repeats=3", "nothing for repeat 2")):
        with pytest.raises(InputError, match=message):
            planned(toy, setting)


def test_the_present_value_wins_a_tie_and_a_winner_keeps_its_type():
    tried = [("dropout", 0), ("dropout", 0.3), ("batch_size", 24), ("batch_size", 12), ("epochs", 9), ("epochs", 5)]
    candidates = [Candidate("a", 0, {("part", option): value}, []) for option, value in tried]
    winners = _winners(candidates, [0.6, 0.8, np.nan, 0.7, 0.3, 0.1 + 0.2])
    assert repr(list(winners["a"][0].values())) == "[0.3, 12, 9]"


def test_tuning_a_second_arm_leaves_the_first_as_it_was_tuned(toy):
    earlier = {"sampler": "whole", "fusion": "none", "per_repeat": {0: {"training": {"learning_rate": 0.5}}}}
    toy.change(arms={"earlier": earlier, "baseline": {"sampler": "whole", "fusion": "none"}}, training={"patience": 50})
    with toy.open() as study:
        arms = _tuned_suite(study.suite, {"baseline": {0: {("training", "learning_rate"): 0.1}}}, {0: "f00"})["arms"]
    assert arms["earlier"]["per_repeat"] == {0: {"training": {"learning_rate": 0.5}}}
    assert arms["baseline"]["per_repeat"][0]["training"] == {"learning_rate": 0.1}


def test_any_options_of_any_arms_are_tuned_by_auc_on_one_budget_and_without_held_out_people(toy, monkeypatch, capsys):
    monkeypatch.setenv("TOY_FOLDER", str(toy.folder))
    inherited = {0: {"training": {"learning_rate": 0.5}}}
    search = {
        "a": {"fusion": {"gain": [1, -2]}, "sampler": {"size": [5]}},
        "b": {"sampler": {"size": [2, 3, 4]}, "normalise": {"smooth_mm": [10, 20], "standardise": [True]}},
    }
    toy.change(
        arms={"a": TOY | {"fusion": {"name": "mean", "gain": -1}, "per_repeat": inherited}, "b": TOY, "c": TOY},
        tune={"search": search, "budget": 2, "score": "auc", "folds": 2},
        synthetic={"positive": 18, "negative": 22, "effect": 6},
        repeats=1,
    )
    assert toy.cli("--jobs", 1, command="tune") == 0
    assert "b: trying 2 of 6 combinations" in capsys.readouterr().err
    scores = toy.private("tuning.csv")
    assert scores["arm"].tolist() == [*"aaabbb"]
    assert scores["value"][:3].str.lstrip("'").tolist() == ["-1.0, 6", "1.0, 5", "-2.0, 5"]
    assert scores["auc"][1] == pytest.approx(1 - scores["auc"][2])
    assert scores["auc"][1] > 0.7

    samples = [set(event["volumes"]) for event in toy.events("sample")]
    a, b, c = planned(toy)
    everyone = np.load(a.job.parts["train"].volumes)
    assert set().union(*samples) == set(seen(everyone[a.job.parts["train"].rows]))
    assert sorted(set(map(len, samples))) == [12, 28]  # a fold's own training subjects, and the repeat's
    assert (a.patches[0].size[0], a.job.fusions[0].recipe.options["gain"]) == (5, 1)
    assert a.job.networks[0].recipe.training.learning_rate == 0.5
    own = b.job.cutting.normalise
    best = scores["value"][scores["auc"][3:].idxmax()]
    assert f"{b.patches[0].size[0]}, {own.smooth_mm}, {own.standardise}" == best
    assert c.job.networks[0].key == toy.plan()[2].job.networks[0].key
    with pytest.raises(InputError, match="tuned on another cohort or split"):
        planned(toy, "seed=1")


@pytest.mark.slow
@pytest.mark.figures
def test_repeats_with_their_own_patches_and_scaling_are_reported_and_exported(toy):
    own = {"sampler": {"size": 4, "corners": [[1, 1, 1]] * 3}, "normalise": {"adjust_for": ["age"]}}
    arm = TOY | {"network": "transfer", "fusion": "vote", "pretraining": {}, "per_repeat": {0: {}, 1: own}}
    toy.change(arms={"a": arm})
    assert toy.cli("--jobs", 1) == 0
    text = " ".join((toy.out / "report.md").read_text().replace("\\", "").split())
    assert "Those settings were normalise.adjust_for, sampler.corners and sampler.size" in text
    assert "the methods declared were age" in text
    model = read_description(adpatch.export(toy.suite, "a", toy.folder / "model", repeat=1, work=toy.work, jobs=1))
    assert ([patch.size[0] for patch in model.patches], model.normalise.adjust_for) == ([4] * 3, ["age"])


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({"score": "auc"}, "for `auc`, list the values in `search`"),
        ({"search": {"aa": {}}}, r"tune\.search\.aa: no arm 'aa' runs"),
        ({"search": {"a": {"sampler": {"sise": [1]}}}}, r"tune\.search\.a\.sampler\.sise: .*size"),
        ({"search": {"a": {"training": {"epochs": [0]}}}}, r"tune\.search\.a\.training\.epochs: "),
        ({"search": {"a": {"network": {"name": ["vgg"]}}}}, "use `best_of`"),
        ({"search": {"a": {"pretraining": {"epochs": [1]}}}}, "'a' does not pre-train"),
    ],
)
def test_a_search_that_cannot_work_is_refused(toy, tune, message):
    toy.change(tune=tune)
    with pytest.raises(InputError, match=message), toy.open() as study:
        tune_study(study)


def test_a_repeats_own_options_are_read_and_guarded_like_the_arms(toy):
    (toy.folder / "model").mkdir()
    (toy.folder / "model/mean-map.npz").touch()
    with (toy.folder / "toy_plugin.py").open("a") as plugin:
        plugin.write("\n\nclass Transfer(Centroid):\n    start: Path | None = None\n")
    toy.change(repeats=1, arms={"a": TOY | {"network": "transfer", "per_repeat": {0: {"network": {"start": "model"}}}}})
    with pytest.raises(InputError, match="is an exported model"):
        toy.plan()
