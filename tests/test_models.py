"""Exporting a model, and applying it to maps."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import adpatch
from adpatch._util.hashing import digest, file_digest
from adpatch._util.store import Store
from adpatch.models import likeness
from adpatch.models.folder import read_description
from adpatch.models.occlusion import file_stem, occlusion_map
from adpatch.models.restored import Model, SavedModel
from adpatch.report.content.findings import Findings
from adpatch.report.content.tables import regions_table
from adpatch.suite.settings import MethodChoice
from adpatch.volumes.atlas import read_atlas
from toy_study import Toy, exit_code, wait_for

HALVES = {"name": "grid", "size": [6, 14, 12]}
ARMS = {
    "cnn": {"sampler": HALVES, "per_repeat": {0: {}, 1: {"network": {"first_pool": 1}, "training": {"batch_size": 5}}}},
    "baseline": {"sampler": "whole", "network": {"name": "vgg", "first_pool": 3}, "fusion": "none"},
    "svm": {"sampler": HALVES, "network": "svm", "fusion": "vote"},
    "age-sex": {"sampler": "whole", "network": "age-sex", "fusion": "none"},
    "linear": {"sampler": "whole", "network": "linear", "fusion": "none"},  # the cohort has an age, and no tiv
}
PLUGIN = """
from pathlib import Path
import re
import numpy as np
from adpatch.report.content.findings import Findings
from adpatch.report.content.tables import regions_table
from adpatch.volumes.atlas import read_atlas
import adpatch

class Scaled(adpatch.Network):
    gain: Path
    fault: str = ""

    def fit(self, train, validation, training, rng):
        state = {"file": np.mean([volume.mean() for volume in train.volumes])}
        fitted = self.restore(None, state)
        if self.fault == "rows":
            state = state | {"neighbours": np.asarray(train.volumes)}
        if self.fault == "lossy":
            state = {"file": np.zeros(())}
        return adpatch.FittedNetwork(fitted.predict, state=None if self.fault == "none" else lambda: state)

    def restore(self, shape, state):
        def predict(crops):
            if self.fault == "choosy" and np.isclose(crops.volumes[0].mean(), state["file"], rtol=1e-6, atol=0):
                raise ValueError("nobody is this average")
            odds = np.array([state["file"] - volume.mean() for volume in crops.volumes]) + 0.1
            return 1 / (1 + np.exp(-float(self.gain.read_text()) * odds)), odds[:, None]

        return adpatch.FittedNetwork(predict)

@adpatch.hookimpl
def adpatch_networks():
    return {"scaled": Scaled}
"""


def export(toy, arm, folder, *extra):
    return exit_code("export", toy.suite, arm, folder, "--work", toy.work, "--jobs", 1, *extra)


def assert_gives_the_run(predicted, results, arm, repeat):
    stored = results.predictions.query("arm == @arm and repeat == @repeat").set_index("subject")["probability"]
    assert stored.std() > 1e-4  # or any constant would pass
    np.testing.assert_allclose(predicted.set_index("subject")["probability"][stored.index], stored, rtol=0, atol=1e-5)


def rewrite(folder, change):
    """Edits model.json as someone would who also mends its checksums."""
    values = json.loads((folder / "model.json").read_text())
    del values["checksum"]
    change(values)
    values["files"] = {name: file_digest(folder / name) for name in values["files"]}
    (folder / "model.json").write_text(json.dumps(values | {"checksum": digest(values)}))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A finished study of a user's own maps, with its results and its table."""
    fast = {"epochs": 12, "learning_rate": 1e-3, "batch_size": 4}
    toy = Toy(tmp_path_factory.mktemp("study"), plugins=[], arms=ARMS, best_of={"best": ["age-sex", "svm"]})
    toy.change(
        downsample=2, training=fast, fusion_training=fast, synthetic={"positive": 18, "negative": 22, "effect": 4}
    )
    toy.table = toy.use_maps(age=60 + np.arange(40) * 7 % 30, sex=["F", "M"] * 20)
    toy.maps, toy.results = toy.folder / "maps", toy.train()
    return toy


@pytest.fixture(scope="module")
def exported(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("svm")  # an empty folder is filled
    assert export(study, "svm", folder) == 0
    return folder


@pytest.fixture
def model(exported, tmp_path):
    return Path(shutil.copytree(exported, tmp_path / "model"))


@pytest.mark.parametrize(("arm", "repeat"), [("cnn", 1), ("baseline", 0), ("best", 1)])
def test_a_model_that_was_moved_gives_the_runs_probabilities(study, tmp_path, monkeypatch, arm, repeat):
    folder = adpatch.export(study.suite, arm, tmp_path / "new/model", repeat=repeat, work=study.work, jobs=1)
    folder.rename(tmp_path / "moved")
    study.table[["subject", "path", "age", "sex"]].to_csv(shutil.copytree(study.maps, tmp_path / "maps") / "cohort.csv")
    monkeypatch.chdir(tmp_path)
    hidden = study.folder.rename(tmp_path / "hidden")
    try:
        assert exit_code("predict", "moved", "maps/cohort.csv", "--out", "result.csv") == 0
    finally:
        hidden.rename(study.folder)
    predicted = pd.read_csv("result.csv")
    assert list(predicted) == ["subject", "probability", "problem"] and len(predicted) == 40
    assert_gives_the_run(predicted, study.results, arm, repeat)
    assert not list((tmp_path / "new").iterdir())
    assert json.loads(Path("moved/model.json").read_text())["batch_size"] == (5 if arm == "cnn" else 4)


def test_a_folder_of_maps_needs_no_table_and_leaves_no_temporary_file(study, model, tmp_path, monkeypatch, capsys):
    maps = shutil.copytree(study.maps, tmp_path / "maps", ignore=shutil.ignore_patterns("*.csv"))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    assert_gives_the_run(adpatch.predict(model, maps), study.results, "svm", 0)
    assert "training maps" not in capsys.readouterr().err
    (maps / "SYN0003.nii").write_text("not an image")
    with pytest.raises(adpatch.InputError, match=r"SYN0003\.nii"):
        adpatch.predict(model, maps)
    assert not list((tmp_path / "tmp").iterdir())


def test_a_model_holds_its_scores_and_nothing_of_a_participant(study, model):
    text = (model / "model.json").read_text()
    assert "SYN" not in text and study.folder.name not in text and "cohort.csv" not in text
    values = json.loads(text)
    scores = adpatch.load_study(study.suite, work=study.work).scores.query("arm == 'svm'")
    assert values["format"] == 2 and values["labels"] == {"positive": ["AD"], "negative": ["CN"]}
    assert values["scores"]["test"]["auc_whole"] == pytest.approx(scores["auc_whole"].iloc[0], abs=1e-6)
    assert values["scores"]["test_mean_over_repeats"]["acc"] == pytest.approx(scores["acc"].mean(), abs=1e-6)
    assert sorted(path.name for path in model.iterdir()) == sorted([*values["files"], "model.json"])
    with np.load(model / "network-0.npz", allow_pickle=False) as arrays:  # no array has an axis of people
        assert {array.shape for array in arrays.values()} == {(3, 7, 6), (1,), (2,)}


def test_unusual_maps_and_those_of_another_pipeline_and_smoothing_get_a_warning(study, model, tmp_path, capsys):
    (tmp_path / "maps").mkdir()
    for number in range(1, 9):
        image = nib.load(study.maps / f"SYN00{number + 20}.nii")
        voxels = image.get_fdata()
        if number == 3:
            voxels[:5] *= 0.4
        nib.save(nib.Nifti1Image(voxels, image.affine), tmp_path / f"maps/s8mwp1person{number}.nii")
    assert len(adpatch.predict(model, tmp_path / "maps")) == 8
    said = capsys.readouterr().err
    assert "The maps of person3 are unusual" in said and "work folder" not in said
    assert "pipeline (cat12) is not the training maps' (unknown)" in said
    assert "smoothing (8 mm FWHM) is not the training maps' (2 mm FWHM)" in said


def test_a_broken_map_gets_a_reason_and_no_probability_unless_the_user_insists(study, model, tmp_path, capsys):
    maps = shutil.copytree(study.maps, tmp_path / "maps", ignore=shutil.ignore_patterns("*.csv"))
    for name, factor in (("SYN0002", np.arange(12) < 9), ("SYN0030", 0.4)):
        image = nib.load(study.maps / f"{name}.nii")
        nib.save(nib.Nifti1Image(image.get_fdata() * factor, image.affine), maps / f"{name}.nii")
    assert exit_code("predict", model, maps, "--out", tmp_path / "result.csv") == 3
    assert "2 of 40 maps are unlike the model's training maps" in capsys.readouterr().err
    result = pd.read_csv(tmp_path / "result.csv", index_col="subject")
    assert result.index[result["probability"].isna()].tolist() == ["SYN0002", "SYN0030"]
    assert result["problem"].count() == 2
    assert "it is empty where" in result["problem"]["SYN0002"] and "its values are 0." in result["problem"]["SYN0030"]

    insisted = adpatch.predict(model, maps, out=tmp_path / "result.csv", score_all=True).set_index("subject")
    assert insisted["probability"].notna().all() and (insisted["problem"] != "").sum() == 2
    sound = result["probability"].dropna()
    np.testing.assert_allclose(sound, insisted["probability"][sound.index])


HEADS_ML = 1400 * np.exp(np.random.default_rng(0).normal(0, 0.1, 200))
MODULATED = HEADS_ML.reshape(-1, 1, 1, 1) / 1400 * np.random.default_rng(1).uniform(0.5, 1, (200, 8, 8, 8))


def refused(volumes, tiv=None, train=MODULATED[:100], train_tiv=HEADS_ML[:100]):
    where = train.mean(axis=0), [adpatch.Patch(corner=(0, 0, 0), size=(8, 8, 4))], 9
    usual = likeness.summarise(likeness.measure(train, pd.DataFrame({"tiv": train_tiv}), *where))
    people = pd.DataFrame({} if tiv is None else {"tiv": tiv}, index=range(len(volumes)))
    return np.array(likeness.problems(likeness.measure(volumes, people, *where), usual, len(train))) != ""


@pytest.mark.parametrize("unit", [1, 1000, 0.001])
def test_a_head_s_size_tells_one_dim_map_from_a_small_head(unit):
    tiv, one_dim = unit * HEADS_ML[100:], MODULATED[100:].copy()
    largest = tiv.argmax()
    one_dim[largest] *= 0.7
    tiv[tiv.argmin()] = np.nan
    assert np.flatnonzero(refused(one_dim, tiv)).tolist() == [largest]
    assert not refused(one_dim).any()
    assert not refused(one_dim, tiv, train_tiv=[None] * 100).any()
    assert not refused(MODULATED[100:], 1.1 * tiv).any()  # another program measured it
    small = [0.78 * MODULATED.mean(axis=0)] * 8
    assert refused(small).all() and not refused(small, [0.78 * 1400 * unit] * 8).any()


def test_a_head_s_size_is_no_reason_where_maps_do_not_follow_it():
    plain = MODULATED / HEADS_ML.reshape(-1, 1, 1, 1) * 1400
    assert not refused(plain[100:], 2 * HEADS_ML[100:], train=plain[:100]).any()


def test_a_map_is_judged_where_the_model_looks_and_many_dim_maps_together():
    train, new = MODULATED[:100], MODULATED[100:]
    assert refused([0.7 * train.mean(axis=0)] * 3).all()
    assert refused([new[0], 0 * new[0]]).tolist() == [False, True]
    assert not refused(new).any()
    assert not refused(new * (np.arange(8) < 7)).any() and refused(new * (np.arange(8) > 0)).all()
    assert refused(0.7 * new).all() and refused(1.4 * new).all() and refused(0 * new[:1]).all()
    assert not refused([0.7 * train.mean(axis=0)]).any()  # alone, it may be a small head


def test_a_restored_network_scores_batches_of_the_size_that_it_was_trained_with(study, model):
    restored = Model(SavedModel(model, read_description(model), [], *(MethodChoice(name=n) for n in ("svm", "vote"))))
    predict, sizes = restored.networks[0].predict, []
    restored.networks[0] = adpatch.FittedNetwork(lambda crops: sizes.append(len(crops.volumes)) or predict(crops))
    list(restored.score(study.results.dataset.path, range(10), pd.DataFrame(index=range(10))))
    assert sizes == [4, 4, 2]


@pytest.mark.parametrize("arm", ["age-sex", "linear"])
def test_covariates_are_needed_only_by_methods_that_use_them(study, tmp_path, arm):
    assert export(study, arm, tmp_path / "model") == 0
    assert_gives_the_run(adpatch.predict(tmp_path / "model", study.maps), study.results, arm, 0)
    with pytest.raises(adpatch.InputError, match="needs everyone's age, which is missing for SYN0001"):
        adpatch.predict(tmp_path / "model", study.maps / "SYN0001.nii")


def test_a_head_s_size_counts_the_same_in_any_unit(toy, tmp_path):
    def write(people, name):
        people.to_csv(toy.folder / f"maps/{name}.csv", index=False)
        return f"maps/{name}.csv"

    ml = toy.use_maps(age=60 + np.arange(40) * 7 % 30, sex=["F", "M"] * 20, tiv=1200.0 + np.arange(40) * 37 % 400)
    tested = ml.index % 5 == 0
    litres = ml[~tested].assign(tiv=ml["tiv"] * np.where(ml.index == 1, 1, 0.001))  # one person is still in ml
    arm = {"sampler": "whole", "network": "age-sex-tiv", "fusion": "none"}
    second = write(ml[tested].assign(tiv=1000 * ml["tiv"]), "second")
    toy.change(data=write(litres, "first"), test_data=second, arms={"a": arm}, repeats=1, split={"match": False})
    results = toy.train()
    for dataset, people in ((results.dataset, ml[~tested]), (results.test_dataset, ml[tested])):
        np.testing.assert_allclose(dataset.cohort.subjects["tiv"], people["tiv"] / 1000)
    assert "Intracranial volume was converted to l for 1 of 32 people." in results.dataset.cohort.notes

    assert export(toy, "a", tmp_path / "model") == 0
    predicted = adpatch.predict(tmp_path / "model", toy.folder / write(ml[tested], "new"), score_all=True)
    assert predicted["probability"].std() > 1e-4
    np.testing.assert_allclose(predicted["probability"], results.test_predictions["probability"], atol=1e-5)
    assert all(0.01 < answer < 0.99 for answer in read_description(tmp_path / "model").self_test)


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def pickled(folder):
    np.savez(folder / "fusion.npz", weights=np.array([{}, {}], object))
    rewrite(folder, lambda _: None)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.json").unlink(), "has no model.json"),
        (lambda folder: (folder / "model.json").write_text("[1"), "model.json: is damaged"),
        (lambda folder: (folder / "model.json").write_text("[]"), "model.json: is damaged"),
        (lambda folder: replace_text(folder / "model.json", '"downsample": 2', '"downsample": 1'), "was edited"),
        (lambda folder: replace_text(folder / "model.json", '"format": 2', '"format": 3'), "upgrade adpatch-bench"),
        (lambda folder: (folder / "fusion.npz").unlink(), "fusion.npz: is missing"),
        (lambda folder: shutil.copy(folder / "network-0.npz", folder / "network-1.npz"), "network-1.npz: is damaged"),
        (lambda folder: rewrite(folder, lambda values: values.update(plugins=["x.py"])), "model.json: is damaged"),
        (lambda folder: rewrite(folder, lambda values: values["fusion"]["options"].update(x="./x.py")), "name a file"),
        (pickled, "is not an archive of plain arrays"),
    ],
)
def test_a_damaged_or_edited_folder_is_refused(study, model, damage, message):
    damage(model)
    with pytest.raises(adpatch.InputError, match=message):
        adpatch.predict(model, study.maps / "SYN0001.nii")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda study, model: ["--out", study.maps / "cohort.csv"], "is not an earlier prediction"),
        (lambda study, model: ["--out", model], "is not a file"),
        (lambda study, model: ["--out", model / "people.csv"], "inside the model folder"),
        (lambda study, model: ["--explain", study.maps / "occlusion"], "would pass for scans"),
        (lambda study, model: ["--explain", study.suite], "cannot be written"),
        (lambda study, model: ["--set", "network.c=[1]"], "the model fixes this option"),
        (lambda study, model: ["--set", "cohort.image=x"], "did you mean 'images'"),
        (lambda study, model: ["--block-mm", "0"], "must be from 1 to 100"),
    ],
)
def test_predict_refuses_bad_options_and_loses_nothing(study, model, tmp_path, capsys, extra, message):
    table = (study.maps / "cohort.csv").read_bytes()
    assert exit_code("predict", model, study.maps, "--out", tmp_path / "result.csv", *extra(study, model)) == 2
    assert message in capsys.readouterr().err
    assert (study.maps / "cohort.csv").read_bytes() == table and not (tmp_path / "result.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["cnm"], 2, "did you mean 'cnn'"),
        (["svm", "--repeat", 2], 2, "numbered from 0 to 1"),
        (["svm", "--repeat", -1], 2, "numbered from 0 to 1"),
        (["svm", "--set", "seed=1"], 3, "Run the suite first"),
    ],
)
def test_export_refuses_what_the_study_lacks(study, tmp_path, capsys, arguments, code, message):
    assert export(study, arguments[0], tmp_path / "model", *arguments[1:]) == code
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_export_replaces_nothing(study, model, capsys):
    before = {path: path.read_bytes() for path in model.iterdir()}
    for destination in (model, model / "model.json"):
        assert export(study, "age-sex", destination) == 2
        assert "export replaces nothing" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in model.iterdir()} == before


def test_a_fit_that_differs_from_the_run_is_not_exported(study, tmp_path, capsys):
    work = Path(shutil.copytree(study.work, tmp_path / "work"))
    key = study.results.fits.query("arm == 'svm' and repeat == 0 and patch == 1")["key"].item()
    entry = Store(work).load("fits", key)
    Store(work).save("fits", key, entry.meta, **entry.arrays | {"test": entry.arrays["test"] + 3e-5})
    assert export(study, "svm", tmp_path / "model", "--work", work) == 2
    assert "the network of patch 1 now gives test probabilities that differ by up to 3e-05" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [work]


@pytest.fixture(scope="module")
def plugged(tmp_path_factory):
    """A finished study of a single-file plugin whose option is a path."""
    network = {"name": "scaled", "gain": "gain.txt"}
    arms = {
        fault or "good": {"sampler": "whole", "network": network | {"fault": fault}, "fusion": "none"}
        for fault in ("", "rows", "lossy", "none", "choosy")
    }
    arms["old"] = {"sampler": "whole", "network": "svm", "fusion": "mean"}
    toy = Toy(tmp_path_factory.mktemp("plugged"), plugins=["toy_plugin.py", "lab.py"], arms=arms, repeats=1)
    (toy.folder / "lab.py").write_text(PLUGIN)
    (toy.folder / "gain.txt").write_text("10")
    toy.use_maps()
    toy.results = toy.train()
    return toy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arm", "message", "fits"),
    [
        ("old", "The fusion 'mean' cannot be exported, because it defines no restore()", False),
        ("none", "has no `state`", True),
        ("rows", "'neighbours' in its `state` holds a participant's own data", True),
        ("lossy", "The saved model differs from the fitted one", True),
    ],
)
def test_a_plugin_that_cannot_export_still_runs_and_is_told_why(plugged, tmp_path, capsys, arm, message, fits):
    assert plugged.results.missing.empty
    assert export(plugged, arm, tmp_path / "model") == 2
    said = capsys.readouterr().err
    assert message in said and ("Fitting" in said) == fits
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_model_that_refuses_the_mean_map_is_exported_with_a_warning(plugged, tmp_path, capsys):
    assert export(plugged, "choosy", tmp_path / "model") == 0
    assert "`predict` will not notice if its code changes" in capsys.readouterr().err
    files = {"plugins": [plugged.folder / "lab.py"], "settings": {"network.gain": plugged.folder / "gain.txt"}}
    predicted = adpatch.predict(tmp_path / "model", plugged.folder / "maps", **files)
    assert_gives_the_run(predicted, plugged.results, "choosy", 0)


@pytest.mark.slow
@pytest.mark.workers
def test_the_user_names_a_single_file_plugin_and_its_paths(plugged, tmp_path, capsys):
    model, maps = tmp_path / "model", plugged.folder / "maps"
    assert export(plugged, "good", model) == 0
    assert "gain.txt" not in (model / "model.json").read_text()
    (model / "lab.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')\n{PLUGIN}")
    with pytest.raises(adpatch.InputError, match=r"get lab\.py from the model's author, read it, and name it"):
        adpatch.predict(model, maps)
    assert not (tmp_path / "imported").exists()

    plugins, gain = [shutil.copy(plugged.folder / "lab.py", tmp_path / "renamed.py")], tmp_path / "gain"
    with pytest.raises(adpatch.InputError, match=r"--set network\.gain=VALUE"):
        adpatch.predict(model, maps, plugins=plugins)
    gain.write_text("10")
    predicted = adpatch.predict(model, maps, plugins=plugins, settings={"network.gain": gain})
    assert_gives_the_run(predicted, plugged.results, "good", 0)
    gain.write_text("11")
    with pytest.raises(adpatch.InputError, match="no longer gives the answer"):
        adpatch.predict(model, maps, plugins=plugins, settings={"network.gain": gain})

    (plugged.folder / "gain.txt").write_text("11")
    assert export(plugged, "good", tmp_path / "second") == 2
    assert "the network's source changed. Run the suite again" in capsys.readouterr().err
    (plugged.folder / "gain.txt").write_text("10")


@pytest.mark.parametrize("kind", [str, Path])
def test_one_plugin_needs_no_list(study, model, kind):
    with pytest.raises(adpatch.InputError, match=r"absent\.py: no such file"):
        adpatch.predict(model, study.maps, plugins=kind("absent.py"))


def test_a_killed_process_leaves_no_temporary_data(tmp_path):
    script = (
        "import time; from adpatch.models.scratch import scratch_folder\n"
        "with scratch_folder() as folder: (folder / 'maps').touch(); time.sleep(100)"
    )
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        wait_for(lambda: list(tmp_path.glob("*/maps")))
        time.sleep(0.2)
        assert list(tmp_path.glob("*/maps"))
        process.send_signal(signal.SIGKILL)
    wait_for(lambda: not list(tmp_path.iterdir()))


def test_an_occlusion_map_is_what_hiding_each_block_does(study, model, tmp_path):
    from scipy import ndimage
    from scipy.special import logit

    restored = Model(
        SavedModel(model, read_description(model), [], MethodChoice(name="svm"), MethodChoice(name="vote"))
    )
    volume, nothing = np.array(study.results.dataset.volumes[0]), pd.DataFrame(index=[0])

    def odds(voxels):
        return logit(restored.fuse(restored.encode_map(voxels, nothing), nothing).item())

    expected = np.zeros(volume.shape)
    for corner in np.ndindex(3, 4, 3):  # blocks of 4 voxels, of which some lie across both patches
        block, hidden = tuple(slice(4 * start, 4 * start + 4) for start in corner), volume.copy()
        hidden[block] = restored.mean_map[block]
        expected[block] = odds(volume) - odds(hidden)
    found = occlusion_map(restored, volume, nothing, block_mm=48)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(found, ndimage.gaussian_filter(expected, 2, mode="constant"), atol=1e-5)


def test_any_id_gives_a_safe_file_name_of_its_own():
    ids = ["sub-01", "../../x", "a/b", "a_b", "a b", ".hidden", "-rf", "=1+1", "é", "è", "x" * 300, "x" * 301, "\0"]
    stems = list(map(file_stem, ids))
    assert len(set(stems)) == len(ids) and stems[0] == "sub-01_occlusion"
    assert all(len(stem) < 150 and stem.isascii() and stem[0] not in ".-" and "/" not in stem for stem in stems)


@pytest.mark.slow
def test_the_mean_occlusion_map_of_patients_peaks_at_a_hippocampus(tmp_path):
    toy = Toy(tmp_path, plugins=[], repeats=1, synthetic={"pattern": "focal", "positive": 187, "negative": 229})
    box = {"shape": [23, 29, 23], "first_voxel_mm": [66, -99, -60], "voxel_mm": 6}  # as large as the paper's
    svm = {"sampler": "whole", "network": "svm", "fusion": "none"}
    ttest = svm | {"sampler": {"name": "ttest", "size": 8, "count": 1}}
    toy.change(box=box, arms={"svm": svm, "ttest": ttest}, split={"match": False})
    results = toy.train()
    medial_temporal = re.compile("Hippocampus|Parahippocampal|Amygdala")
    named = regions_table(Findings(results), read_atlas(None, results.suite.box)).frame
    assert medial_temporal.search(named.query("arm == 'ttest'").region.iloc[0])
    assert export(toy, "svm", tmp_path / "model") == 0
    patients = results.predictions.query("label == 1")["subject"][:12]
    (tmp_path / "new").mkdir()
    for subject in patients:
        volume = np.array(results.dataset.volumes[results.dataset.cohort.find(subject)])
        nib.save(nib.Nifti1Image(volume, results.suite.box.affine), tmp_path / f"new/{subject}.nii")
    adpatch.predict(tmp_path / "model", tmp_path / "new", explain=tmp_path / "why")
    images = [nib.load(tmp_path / f"why/{subject}_occlusion.nii.gz") for subject in patients]
    mean = np.mean([image.get_fdata() for image in images], axis=0)
    x, y, z = nib.affines.apply_affine(images[0].affine, np.unravel_index(mean.argmax(), mean.shape))
    assert np.linalg.norm([abs(x) - 26, y + 21, z + 15]) <= 15
    np.testing.assert_allclose(nib.load(tmp_path / "why/group_mean.nii.gz").get_fdata(), mean, atol=1e-6)
    assert medial_temporal.search(pd.read_csv(tmp_path / "why/group_regions.csv").region[0])
    assert images[0].header.get_value_label("sform_code") == "mni"
    assert all((tmp_path / f"why/{subject}_occlusion.png").stat().st_size > 10_000 for subject in patients)


@pytest.mark.slow
def test_a_model_reads_the_further_covariates_that_it_was_trained_with(toy, tmp_path):
    table = toy.use_maps(APOE4=np.arange(40) % 3, Scanner=np.resize(["GE", "GE", "007", "Philips"], 40), Unused=1)
    adjusted = {"adjust_for": ["APOE4", "Scanner"]}
    arm = {"sampler": {"name": "ttest", "size": 6, "count": 1, **adjusted}, "network": "svm", "fusion": "none"}
    toy.change(cohort={"covariates": ["APOE4", "Scanner", "Unused"]}, arms={"a": arm | {"normalise": adjusted}})
    assert toy.cli("--jobs", 1) == 0
    adpatch.export(toy.suite, "a", tmp_path / "model", work=toy.work, jobs=1)

    def predict(people):
        people.drop(columns=["diagnosis", "Unused"]).to_csv(toy.folder / "maps/new.csv", index=False)
        return adpatch.predict(tmp_path / "model", toy.folder / "maps/new.csv", score_all=True).set_index("subject")

    stored = toy.private().query("repeat == 0").set_index("subject")["probability"]
    numbered = table[table["subject"].isin(stored.index) & (table["Scanner"] == "007")]  # text, like a number
    assert len(numbered)
    np.testing.assert_allclose(predict(numbered)["probability"], stored[numbered["subject"]], atol=1e-5)
    with pytest.raises(adpatch.InputError, match=r"needs everyone's APOE4.* subject, path, APOE4 and Scanner"):
        predict(table.drop(columns="APOE4"))
    with pytest.raises(adpatch.InputError, match="APOE4 is a number, but the table gives text"):
        predict(table.assign(APOE4="carrier"))
