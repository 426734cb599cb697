"""Finished work is used again exactly when nothing that could change it has changed."""

import pytest

from adpatch._util.store import Store
from toy_study import BOX, TOY, assert_same_predictions, exit_code


def retrained(toy, **settings):
    """The networks and the fusions that a change makes the next run fit."""
    toy.forget()
    toy.change(**settings)
    toy.train()
    return len(toy.events("network")), len(toy.events("fusion"))


def test_only_what_changed_is_trained(toy):
    assert retrained(toy, arms={"a": TOY}) == (4, 2)
    assert retrained(toy) == (0, 0)
    assert retrained(toy, name="other", arms={"renamed": TOY, "twin": TOY}) == (0, 0)
    assert retrained(toy, repeats=3) == (2, 1)
    assert retrained(toy, arms={"a": TOY | {"fusion": {"name": "mean", "gain": 2}}}) == (0, 3)
    moved = {"name": "listed", "corners": [[0, 0, 0], [5, 4, 4]]}
    assert retrained(toy, arms={"a": TOY | {"sampler": moved}}) == (3, 3)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"downsample": 2},
        {"split": {"validation": 0.2}},
        {"training": {"learning_rate": 0.5}},
        {"precision": "tensorfloat32"},
        {"box": BOX | {"smooth_fwhm_mm": 20}},
        {"arms": {"a": TOY | {"shuffle_labels": True}}},
        {"arms": {"a": TOY | {"network": {"name": "centroid", "fault": "none"}}}},
    ],
    ids=str,
)
def test_a_stale_result_is_never_served(toy, change):
    retrained(toy, repeats=1, arms={"a": TOY})
    assert retrained(toy, **change) == (2, 1)


def test_an_edited_plugin_is_retrained_with_the_reason_given_and_nothing_deleted(toy, capsys):
    toy.change(repeats=1, arms={"a": TOY})
    assert toy.cli() == 0
    first, plugin = toy.private(), toy.folder / "toy_plugin.py"
    source = plugin.read_text()
    plugin.write_text(source.replace("uniform(2, 3)", "uniform(3, 4)"))
    assert toy.cli() == 0
    assert "no longer counts for a, because the network's source" in capsys.readouterr().err
    assert not first.equals(toy.private())
    plugin.write_text(source)
    assert retrained(toy) == (0, 0)


def test_prune_keeps_the_last_run_and_waits_for_none(toy, capsys):
    toy.change(seed=1)
    toy.train()
    toy.change(seed=0)
    assert toy.cli() == 0
    before, fits = toy.private(), Store(toy.work).root / "fits"
    with Store(toy.work).in_use():
        assert exit_code("prune", "--work", toy.work, "--yes") == 2
    assert "a run is using this store" in capsys.readouterr().err
    assert exit_code("prune", "--work", toy.work) == 0
    assert len(list(fits.iterdir())) == 24
    assert exit_code("prune", "--work", toy.work, "--yes", "--features") == 0
    assert len(list(fits.iterdir())) == 12
    assert retrained(toy) == (0, 0)
    assert_same_predictions(toy.train().predictions, before)
    assert retrained(toy, arms={"a": TOY | {"fusion": {"name": "mean", "gain": 2}}}) == (4, 2)
