"""What a report says."""

import json
from dataclasses import replace
from itertools import product

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from adpatch import Patch
from adpatch.analysis.statistics import Difference
from adpatch.report.content.findings import Findings
from adpatch.report.content.geometry import accuracy_map, coverage, mean_distance
from adpatch.report.content.methods_section import methods_paragraphs
from adpatch.report.content.overview import Overview
from adpatch.report.content.verdicts import verdict, winner
from adpatch.report.figures import brain, charts
from adpatch.report.figures.canvas import styled
from adpatch.report.render.terminal import format_cohort, format_report
from adpatch.report.write import write_report
from adpatch.suite.load import load_suite
from adpatch.suite.settings import Box
from made_up_results import contents, made_up_dataset, made_up_results, small_suite

STUDY = """
notes: [The slab is thin.]
arms:
  good: {sampler: {name: grid, size: 10}}
  good-half: {sampler: {name: grid, size: 10}, train_fraction: 0.5}
  poor: {sampler: {name: grid, size: 16}}
best_of: {chosen: [good-half, poor]}
tables:
  people: {kind: cohort, published: {subjects: ["187", "229"]}}
  layers: {kind: architecture, arm: good, published: {Conv1: {output: [31, 39, 31], parameters: 225}}}
  main:
    arms: [poor, good, good-half, chosen]
    against: {good-half: good}
    published: {good: {acc: [89.6, 1.8]}, good-half: {acc: [85.5, 4.5]}}
    published_anova: {F: 8.247, p: "< 0.001"}
    published_distances_mm: {good: 47.63}
  others: {kind: literature, arm: good}
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    suite = small_suite(folder, STUDY, "repeats=10")
    results = made_up_results(
        suite,
        made_up_dataset(suite.box, 100, 140, source="synthetic"),
        skill={"good": 6, "good-half": 1, "poor": 0, "chosen": 0.5},
        second=made_up_dataset(suite.box, 20, 60, fingerprint="two"),
    )
    return results, folder / "out", write_report(results, folder / "out")


def accuracy(results, arm, matched=True):
    rows = results.predictions[results.predictions.arm == arm]
    rows = rows[rows.matched] if matched else rows
    return ((rows.probability >= 0.5) == rows.label).groupby(rows["repeat"]).mean()


def test_scores_are_on_the_matched_test_set_and_on_the_whole(study):
    results, out, _ = study
    scores = pd.read_csv(out / "scores.csv").query("arm == 'poor'")
    assert list(scores.columns[:10]) == ["arm", "repeat", "acc", "sen", "spe", "f1", "auc", "ppv", "npv", "bacc"]
    assert np.allclose(scores.acc, accuracy(results, "poor"))
    assert np.allclose(scores.acc_whole, accuracy(results, "poor", matched=False))
    assert not np.allclose(scores.acc, scores.acc_whole)


def test_tables_hold_the_runs_figures_beside_the_published(study):
    results, out, tables = study
    assert list(tables) == ["people", "layers", "main", "others"]
    main = pd.read_csv(out / "main.csv").set_index("arm")
    assert list(main.index) == ["poor", "good", "good-half", "chosen"]
    assert main.acc_mean["poor"] == pytest.approx(100 * accuracy(results, "poor").mean())
    assert main.acc_sd["poor"] == pytest.approx(100 * np.std(accuracy(results, "poor"), ddof=1))
    assert (main.published_acc_mean["good"], main.published_acc_sd["good"]) == (89.6, 1.8)
    assert list(tables["people"].iloc[0, :5]) == ["Subjects", "100", "140", "187", "229"]
    assert list(tables["layers"].iloc[1][["parameters", "published_parameters"]]) == [224, 225]
    assert tables["others"].acc.iloc[-1] == f"{main.acc_mean['good']:.1f}"


def test_the_loss_from_halving_uses_the_smaller_training_set(study):
    results, out, _ = study
    (loss,) = pd.read_csv(out / "main-loss.csv").itertuples()
    differences = 100 * (accuracy(results, "good") - accuracy(results, "good-half"))
    assert (loss.arm, loss.against, loss.published_loss) == ("good-half", "good", 4.1)
    assert loss.loss == pytest.approx(differences.mean())
    assert loss.t == pytest.approx(differences.mean() / np.sqrt((1 / 10 + 20 / 35) * differences.var()))


def test_the_verdict_comes_first_and_only_a_significant_winner_is_bold(study):
    text = (study[1] / "report.md").read_text()
    assert text.index("good is more accurate than every other arm") < text.index("|")
    assert text.count("**good**") == 2  # on the test set, and on the second cohort
    assert "**poor" not in text
    assert "chosen tried 2 arms" in text
    assert "The slab is thin." in text
    assert "Thanks to all." in text


def test_every_table_figure_and_map_of_a_synthetic_cohort_says_so(study):
    _, out, _ = study
    files = contents(out)
    figures = {"main-accuracy", "main-differences", "main-roc", "patches", "patch-accuracy", "patch-size"}
    figures |= {"training-size", "learning-curves", "cost"}
    assert {path.stem for path in out.glob("figures/*")} == figures
    assert sorted(files) == json.loads(files["manifest.json"])["files"]
    unmarked = [name for name, content in files.items() if b"SYNTHETIC" not in content]
    assert sorted(unmarked) == ["manifest.json", "maps/good-half.nii.gz", "maps/good.nii.gz", "maps/poor.nii.gz"]
    assert b"SYNTHETIC" in nib.load(out / "maps/good.nii.gz").header["descrip"].item()


def test_a_map_holds_each_patchs_accuracy_in_mni_space(study):
    results, out, _ = study
    image = nib.load(out / "maps/good.nii.gz")
    rows = results.patch_predictions.query("arm == 'good' and patch == 0 and matched")
    assert np.array_equal(image.affine, results.suite.box.affine)
    assert image.get_fdata()[0, 0, 0] == pytest.approx(((rows.probability >= 0.5) == rows.label).mean(), abs=1e-5)


def test_resources_have_a_row_per_arm_and_repeat(study):
    resources = pd.read_csv(study[1] / "resources.csv").set_index(["arm", "repeat"]).drop(columns="data")
    assert len(resources) == 30
    # Eight networks and a fusion.
    assert list(resources.loc["good", 0]) == [9, 9, 36, 900, 13.5, 800, 53]
    assert resources.cached_fits["good", 1] == 0


def test_the_second_cohort_is_scored_by_balanced_accuracy(study):
    results, out, _ = study
    rows = results.test_predictions.query("arm == 'good-half'")
    balanced = ((rows.probability >= 0.5) == rows.label).groupby(rows.label).mean().mean()
    assert pd.read_csv(out / "main-second-cohort.csv").bacc_mean[2] == pytest.approx(100 * balanced)
    assert set(pd.read_csv(out / "main-second-cohort-pairs.csv").df) == {80 - 2}  # subjects, not repeats


def test_the_terminal_shows_tables_and_verdicts(study):
    results, _, tables = study
    text = format_report(results, tables)
    assert "(89.6 ± 1.8)" in text
    assert "good is more accurate than every other arm" in text
    assert all(part in format_cohort(results.dataset, results.suite) for part in ("SYNTHETIC", "229", "One scan"))


@pytest.mark.parametrize(
    ("settings", "missing", "says"),
    [
        ([], list(product("ab", range(4))), ["No arm has finished", "Missing: every repeat of a and b", "INCOMPLETE"]),
        ([], [("b", 0), ("b", 1), ("b", 3)], ["cannot be tested", "repeats 0 to 1 and 3 of b (the loss was not"]),
        (["repeats=1", "tables={t: {arms: [a]}}", "best_of={}"], [], ["a has a mean accuracy of"]),
    ],
)
def test_any_amount_of_finished_work_gives_a_report(tmp_path, settings, missing, says):
    text = "arms: {a: {sampler: whole}}" if settings else ""
    results = made_up_results(small_suite(tmp_path, text, *settings), missing=missing)
    tables = write_report(results, tmp_path / "out")
    report = (tmp_path / "out/report.md").read_text()
    assert all(words in report for words in says)
    assert says[0] in format_report(results, tables)
    assert "nan" not in report.split()
    assert "SYNTHETIC" not in report
    assert json.loads((tmp_path / "out/manifest.json").read_text())["complete"] == (not missing)


def test_an_arm_that_predicts_one_class_is_flagged(tmp_path):
    results = made_up_results(small_suite(tmp_path))
    assert Overview(results).cautions() == []
    results.predictions.loc[(results.predictions.arm == "b") & (results.predictions["repeat"] < 3), "probability"] = 0.4
    (caution,) = Overview(results).cautions()
    assert "one class only: b in 3 of 4 repeats" in caution


def pair(first, second, mean, p):
    return Difference(first, second, 20, mean, mean - 0.03, mean + 0.03, mean / 0.015, 19, p, p)


def test_a_higher_mean_is_no_win():
    pairs = [pair("a", "b", -0.02, 0.2)]
    said = verdict("", {"a": 80, "b": 82}, pairs)
    assert winner(pairs) is None
    assert said.headline == "The 2 arms are not distinguishable in accuracy."
    assert "b leads a by 2.0 points (95% interval −1.0 to +5.0, Holm-adjusted p = 0.200" in said.detail


def test_a_winner_must_beat_every_arm_even_one_that_did_not_finish():
    beats_one = [pair("a", "b", -0.1, 0.01), Difference("a", "c", 0, None), Difference("b", "c", 0, None)]
    assert winner(beats_one) is None
    assert "b is more accurate than a." in verdict("", {"a": 70, "b": 80}, beats_one).detail
    assert winner([beats_one[0], pair("a", "c", 0, 1), pair("b", "c", 0.1, 0.01)]) == "b"


def paper_run(settings=(), positive=187, negative=229, source="adni", pipeline="cat12"):
    """The paper's suite and a cohort, with the other results of a run that is quicker to make up."""
    small = load_suite("paper", data="/", settings=[*settings, "repeats=1"])
    dataset = made_up_dataset(Box(shape=(2, 2, 2)), positive, negative, source=source, pipeline=pipeline)
    results = made_up_results(small, dataset, epochs=1)
    repeats = load_suite("paper", data="/", settings=settings).repeats
    return replace(results, suite=results.suite.model_copy(update={"repeats": repeats}))


@pytest.mark.parametrize("changes", [{}, {"positive": 169, "negative": 251, "settings": ["seed=7", "max_epochs=300"]}])
def test_the_papers_protocol_on_the_papers_data_is_a_reproduction(changes):
    overview = Overview(paper_run(**changes))
    assert overview.standing().startswith("A reproduction of Shen et al. 2023:")
    assert overview.departures.items == []


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"positive": 168}, "168 + 229 subjects is not within 10% of its 187 + 229"),
        ({"source": "oasis1"}, "the cohort is not ADNI"),
        ({"pipeline": "ants"}, "the maps are not CAT12's"),
        ({"settings": ["cohort.adni.field_strength=3"]}, "the scans are not limited to ADNI-1 at baseline and 1.5 T"),
        ({"settings": ["repeats=5"]}, "repeats is 5, not 20"),
        ({"settings": ["split.match=false"]}, "split.match is false, not true"),
        ({"settings": ["max_epochs=200"]}, "every stage stops after at most 200 epochs"),
        ({"settings": ["training.batch_size=8"]}, "training.batch_size is 8, not 24"),
        ({"settings": ["arms.baseline.training.epochs=200"]}, "in baseline, training.epochs is 200, not 300"),
        ({"settings": ["arms.roi64.network={name: vgg, dropout: 0.3}"]}, "in roi64, network.dropout is 0.3, not 0.5"),
        ({"settings": ["arms.cuboid.fusion=vote"]}, "in cuboid, fusion.name is vote, not concat"),
    ],
)
def test_any_departure_is_named_and_ends_the_reproduction(changes, reason):
    overview = Overview(paper_run(**changes))
    assert overview.departures.items == [reason]
    assert overview.standing() == f"Not comparable with the paper (Shen et al. 2023): {reason}."


def test_the_methods_say_what_ran(tmp_path):
    suite = small_suite(tmp_path, "", "downsample=2", "max_epochs=7", "arms.b.training.learning_rate=0.01")
    overview = Overview(made_up_results(suite))
    text = " ".join(methods_paragraphs(overview.findings, overview.censor))
    assert "into 49 for training, 7 for validation and 14 for testing" in text
    assert "which left 12" in text
    assert "block-averaged by a factor of 2" in text
    assert "learning rate 0.01, batch size 24, at most 7 epochs, patience 20 and balanced class weights for b" in text
    assert "in b, training.learning_rate is 0.01, not 0.0001" in overview.departures.items


def test_mean_distances_are_exact():
    cube, slab, tiny = (Patch(corner=(0, 0, 0), size=size) for size in [(48, 48, 48), (91, 25, 91), (2, 3, 4)])
    assert (round(mean_distance([cube], 1.5), 2), round(mean_distance([slab], 1.5), 2)) == (47.63, 73.26)
    voxels = np.argwhere(np.ones(tiny.size))
    assert mean_distance([tiny], 1) == pytest.approx(np.linalg.norm(voxels[:, None] - voxels, axis=-1).mean())


def test_overlapping_patches_cover_once_and_average_their_accuracy():
    patches = [Patch(corner=(x, 0, 0), size=(2, 1, 1)) for x in (0, 1)]
    assert coverage(np.array([1.0, 2, 3, 4]).reshape(4, 1, 1), patches) == pytest.approx(0.6)
    rows = pd.DataFrame({"x": [0, 1], "y": 0, "z": 0, "size_x": 2, "size_y": 1, "size_z": 1, "acc": [0.5, 1]})
    assert np.array_equal(accuracy_map((4, 1, 1), rows).ravel(), [0.5, 0.75, 1, np.nan], equal_nan=True)


def test_the_mean_roc_curve_has_the_mean_auc_under_it_also_with_ties():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"repeat": np.repeat([0, 1], 200), "label": np.tile([0, 1], 200)})
    rows["probability"] = np.round(rng.random(400) + 0.4 * rows.label, 1)
    auc = np.mean([roc_auc_score(part.label, part.probability) for _, part in rows.groupby("repeat")])
    assert np.trapezoid(charts.mean_roc(rows), charts.ROC_GRID) == pytest.approx(auc, abs=0.005)


def test_the_left_hemisphere_and_its_patch_are_drawn_at_the_mark_l():
    box = Box(shape=(10, 10, 10), first_voxel_mm=(45, -45, -45), voxel_mm=10)
    left = Patch(corner=(7, 0, 0), size=(3, 10, 10))
    assert (box.affine @ [*left.corner, 1])[0] < 0
    dataset = made_up_dataset(box)
    dataset.mean[:] = 0
    dataset.mean[left.slices] = 1
    with styled():
        (axes,) = brain.patches_figure(dataset, box, {"a": [left]}).axes
    coronal, picked = axes.images[1], axes.collections[7].get_paths()[0].vertices
    start = coronal.get_extent()[0]
    assert next(text for text in axes.texts if text.get_text() == "L").get_position()[0] == start
    assert list(np.flatnonzero(coronal.get_array()[0, :, 0] < 255)) == [0, 1, 2]
    assert (picked[:, 0].min(), picked[:, 0].max()) == pytest.approx((start, start + 3))


def test_patches_that_differ_between_repeats_are_known(tmp_path):
    results = made_up_results(small_suite(tmp_path))
    assert Findings(results).moving == []
    results.patches.loc[0, "x"] += 1
    assert Findings(results).moving == ["a"]


def test_the_box_and_the_patches_are_drawn_in_the_format_of_the_suffix(tmp_path):
    box = Box(shape=(20, 2, 20))
    dataset = made_up_dataset(box, source="synthetic")
    brain.draw_box(dataset, box, tmp_path / "new/box.png")
    brain.draw_patches(dataset, box, {"all": [Patch(corner=(0, 0, 0), size=box.shape)]}, tmp_path / "patches.svg")
    assert (tmp_path / "new/box.png").read_bytes().startswith(b"\x89PNG")
    assert all(words in (tmp_path / "patches.svg").read_text() for words in ("SYNTHETIC", "covers 100.0%"))
