"""Finished work is used again exactly when nothing that could change it has changed."""

from importlib.metadata import version

import pytest

from adpatch._util.hashing import code_digest
from adpatch._util.store import Store
from adpatch.fitting.keys import software
from adpatch.study.planning import Planner
from toy_study import BOX, TOY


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


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("module", "kinds"),
    [
        ("training/trainer.py", {"fits"}),
        ("sampling/splits.py", {"matches"}),
        ("_util/hashing.py", {"fits", "patches"}),
    ],
)
def test_an_edit_to_the_code_behind_a_stored_result_changes_its_key(toy, edit_harness, module, kinds):
    def stored():
        toy.train()
        return set(Store(toy.work).root.glob("*/*.npz"))

    toy.change(repeats=1, arms={"a": TOY})
    before = stored()
    edit_harness(module)
    with toy.open() as study:
        study.matched()
        planned = Planner(study, "cpu", "tensorflow").plan(["a"])
        new = {path.parent.name for path in study.store.used - before}
        if not all(study.store.load("fits", fit.key) for fit in planned[0].job.fits):
            new.add("fits")
    assert new & {"fits", "patches", "matches"} == kinds


def test_a_fit_with_another_seed_has_another_key(toy, monkeypatch):
    from adpatch.study import planning

    def keys():
        return {fit.key for each in toy.plan() for fit in each.job.fits}

    before, digest = keys(), planning.digest
    is_seed = lambda parts: "network" in parts or "fusion" in parts  # noqa: E731
    monkeypatch.setattr(planning, "digest", lambda *parts: digest(*parts, 1) if is_seed(parts) else digest(*parts))
    assert not keys() & before


def test_code_that_has_moved_does_not_drop_out_of_a_key():
    with pytest.raises(ModuleNotFoundError, match="part of a key"):
        code_digest("adpatch.training.gone")


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("# twice", "# a better comment\n\n", False),
        ("A module.", "Other words,\n\non three lines.", False),
        ('    """A function."""\n', "", False),
        ('"""In voxels."""', "", False),
        ("2 * x", "(\n2*x\n)", False),
        ("2 * x", "2.0 * x", True),
        ("2 * x", "x * 2", True),
        ('"text"', '"other text"', True),
        ('"text"', '"text # no comment"', True),
        ("        x += 1", "        pass\n    x += 1", True),
        ("def f", "def (", True),
    ],
)
def test_code_counts_by_its_meaning_and_not_by_its_comments(tmp_path, monkeypatch, old, new, counts):
    text = (
        '"""A module."""\nSIZE = "text"\n"""In voxels."""\n'
        'def f(x):\n    """A function."""\n    if x:\n        x += 1\n    return 2 * x  # twice\n'
    )
    (tmp_path / "some_code.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    before = code_digest("some_code")
    assert old in text
    (tmp_path / "some_code.py").write_text(text.replace(old, new))
    assert (code_digest("some_code") != before) == counts


@pytest.mark.parametrize("library", ["numba", "scipy"])
def test_the_libraries_that_compile_kernels_and_smooth_patches_are_part_of_every_key(library):
    assert software("tensorflow")["library versions"][library] == version(library)
