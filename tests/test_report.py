"""What a report says."""

import json
import re
from dataclasses import replace
from itertools import product

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from adpatch import Patch
from adpatch.analysis.results import ArmSize
from adpatch.records.collect import as_table
from adpatch.registry import Registry
from adpatch.report.content import departures
from adpatch.report.content.findings import Findings
from adpatch.report.content.geometry import coverage, mean_distance, mean_map
from adpatch.report.content.methods_section import methods_paragraphs
from adpatch.report.content.overview import Overview
from adpatch.report.content.tables import cost_table, layouts_table
from adpatch.report.figures import brain, charts
from adpatch.report.figures.canvas import styled
from adpatch.report.render import format_cohort, format_report
from adpatch.report.write import write_report
from adpatch.suite.load import load_suite
from adpatch.suite.settings import Arm, Box, MethodChoice
from adpatch.volumes.synthetic import planted_loss
from made_up_results import contents, made_up_dataset, made_up_results, small_suite

FOREIGN_SLABS = """
import adpatch

class Slabs(adpatch.Sampler):
    def sample(self, train, rng):
        return []

@adpatch.hookimpl
def adpatch_samplers():
    return {"slabs": Slabs}
"""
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
    assert text.index("good has a higher AUC than every other arm") < text.index("|")
    assert text.count("**good**") == 2  # on the test set, and on the second cohort
    assert re.findall(r"\]\(figures/(.*)\.svg", text[: text.index("|")]) == [
        "ranking",
        "second-cohort-ranking",
        "patches",
    ]
    assert "**poor" not in text
    assert "chosen tried 2 arms" in text
    assert "The slab is thin." in text
    assert "Thanks to all." in text


def test_every_table_figure_and_map_of_a_synthetic_cohort_says_so(study):
    _, out, _ = study
    files = contents(out)
    figures = {"main-accuracy", "main-differences", "main-roc", "patches", "patch-accuracy", "patch-size"}
    figures |= {"training-size", "learning-curves", "cost", "ranking", "main-verdict", "main-calibration"}
    figures |= {"second-cohort-ranking"}
    assert {path.stem for path in out.glob("figures/*")} == figures
    assert sorted(files) == json.loads(files["manifest.json"])["files"]
    unmarked = [name for name, content in files.items() if b"SYNTHETIC" not in content]
    assert sorted(unmarked) == ["manifest.json", "maps/good-half.nii.gz", "maps/good.nii.gz", "maps/poor.nii.gz"]
    assert b"CN, pattern typical" in files["report.md"].partition(b"## Verdict")[0]
    assert b"SYNTHETIC" in nib.load(out / "maps/good.nii.gz").header["descrip"].item()


def test_the_page_opens_with_the_answer_and_folds_the_detail(study):
    page = (study[1] / "report.html").read_text()
    in_view = re.sub(r"<details.*?</details>", "", page, flags=re.DOTALL)
    files = re.findall(r'class="file">(?:figures/)?([\w-]+)', in_view)
    assert files == ["ranking", "second-cohort-ranking", "patches", "main", "main-second-cohort", "regions"]
    assert b"AUC (%)" in (study[1] / "figures/training-size.svg").read_bytes()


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
    assert list(resources.loc["good", 0]) == [9, 9, 36, 900, 13.5, 800, 53, 18, 0]
    assert resources.cached_fits["good", 1] == 0


def test_the_second_cohort_is_scored_by_balanced_accuracy(study):
    results, out, _ = study
    rows = results.test_predictions.query("arm == 'good-half'")
    balanced = ((rows.probability >= 0.5) == rows.label).groupby(rows.label).mean().mean()
    assert pd.read_csv(out / "main-second-cohort.csv").bacc_mean[2] == pytest.approx(100 * balanced)
    assert set(pd.read_csv(out / "main-second-cohort-pairs.csv").df) == {80 - 2}  # subjects, not repeats


def test_the_terminal_shows_only_comparisons_and_verdicts_and_repeats_no_warning(study):
    results, _, tables = study
    results = replace(results, dataset=replace(results.dataset, warnings=("Age differs between the classes.",)))
    text = format_report(results, tables)
    assert "Age differs" not in text + format_cohort(results.dataset, results.suite)
    assert "Age differs between the classes." in Overview(results).cautions()
    assert not any(title in text for title in ("The cohort", "Conv1", "Other studies"))
    assert text.endswith("say nothing about Alzheimer's disease.")
    assert "(89.6 ± 1.8)" in text
    assert "good has a higher AUC than every other arm" in text
    assert all(part in format_cohort(results.dataset, results.suite) for part in ("SYNTHETIC", "229", "One scan"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "missing", "says"),
    [
        ([], list(product("ab", range(4))), ["No arm has finished", "Missing: every repeat of a and b", "INCOMPLETE"]),
        (
            [],
            [("b", 0), ("b", 1), ("b", 3)],
            [
                "a is better than chance",
                "1 of 1 pair could not be tested",
                "repeats 0 to 1 and 3 of b (the loss was not",
            ],
        ),
        (
            ["repeats=1", "tables={t: {arms: [a]}}", "best_of={}"],
            [],
            ["There are scores, but no verdict", "needs 3 repeats or more"],
        ),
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
    assert overview.departures.standing.startswith("A reproduction of Shen et al. 2023:")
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
        ({"settings": ["arms.cubic48.share=true"]}, "in cubic48, share is true, not false"),
    ],
)
def test_any_departure_is_named_and_ends_the_reproduction(changes, reason):
    overview = Overview(paper_run(**changes))
    assert overview.departures.items == [reason]
    assert overview.departures.standing == f"Not comparable with the paper (Shen et al. 2023): {reason}."


def test_a_setting_that_arms_gain_later_is_a_departure_unasked():
    class Later(Arm):
        trick: int = 0

    results = paper_run()
    results.suite.arms["roi64"] = Later(**dict(results.suite.arms["roi64"]), trick=3)
    assert Overview(results).departures.items == ["in roi64, trick is 3, not null"]


def with_sampler(results, arm, choice, origin):
    arms = results.suite.arms | {arm: results.suite.arms[arm].model_copy(update={"sampler": choice})}
    methods = [{"kind": "sampler", "name": choice.name, "origin": origin, "citation": ""}]
    return replace(results, suite=results.suite.model_copy(update={"arms": arms}), environment={"methods": methods})


def test_another_plugins_method_of_the_same_name_neither_stops_the_report_nor_is_the_papers(tmp_path, monkeypatch):
    results = paper_run()
    (tmp_path / "lab_slabs.py").write_text(FOREIGN_SLABS)
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    (tmp_path / "lab-1.dist-info/entry_points.txt").write_text("[adpatch]\nlab = lab_slabs\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "the sampler 'slabs' is defined by" in Registry().problems()[0]
    departures._paper.cache_clear()
    departures._built_in.cache_clear()

    options = results.suite.arms["cuboid"].sampler.options
    ours = with_sampler(results, "cuboid", MethodChoice(name="adpatch-bench:slabs", **options), "adpatch-bench 0.7")
    assert Overview(ours).departures.items == []
    for name in ("lab:slabs", "slabs"):
        theirs = with_sampler(results, "cuboid", MethodChoice(name=name, **options), "lab 1")
        assert Overview(theirs).departures.items == ["in cuboid, sampler.name is lab:slabs, not slabs"]


def test_options_that_an_old_study_did_not_record_have_their_defaults():
    results = paper_run()
    bare = MethodChoice(name="grid", size=24)
    (departure,) = Overview(with_sampler(results, "cubic24", bare, "adpatch-bench 0.1.0")).departures.items
    assert departure == "in cubic24, sampler.corners is keep, not drop"
    assert Overview(with_sampler(results, "cubic48", MethodChoice(name="grid"), "adpatch-bench")).departures.items == []


@pytest.mark.slow
@pytest.mark.parametrize("arms_with_patches", [[], ["good"]])
def test_a_study_that_recorded_only_its_predictions_gives_the_same_scores(study, tmp_path, arms_with_patches):
    results, out, _ = study
    empty = {name: pd.DataFrame(columns=getattr(results, name).columns) for name in ("fits", "histories", "patches")}
    if arms_with_patches:
        empty["patches"] = results.patches[results.patches.arm.isin(arms_with_patches)]
    old = replace(
        results,
        **empty,
        dataset=replace(results.dataset, digests=()),
        sizes={},
        architectures={},
        calibration_gflops=None,
        environment={"versions": {"adpatch-bench": "0.1.0"}, "methods": []},
        warnings=["Release 0.1.0 did not record its fits."],
    )
    assert "good has a higher AUC" in format_report(old, write_report(old, tmp_path))
    for name in ("scores.csv", "main-verdict.csv", "main-pairs.csv", "by-sex.csv"):
        assert (tmp_path / name).read_bytes() == (out / name).read_bytes()
    text = (tmp_path / "report.md").read_text()
    assert all(words in text for words in ("made by adpatch-bench 0.1.0", "did not record its fits", "which framework"))
    assert "nan" not in text.split()
    assert "tested_on" in pd.read_csv(tmp_path / "patches.csv")


def test_each_arms_own_framework_and_libraries_are_stated(tmp_path):
    results = made_up_results(small_suite(tmp_path, "", "arms.b.network=resnet", "arms.b.fusion=none"))
    methods = {method["name"]: method for method in results.environment["methods"]}
    methods["resnet"] |= {"framework": "torch", "libraries": {"torch": "2.9", "monai": "1.5"}}
    methods["none"] |= {"framework": "", "libraries": {}}
    overview = Overview(results)
    text = methods_paragraphs(overview)[-1]
    assert "keras on tensorflow for a; torch for b. Installed at the time: keras 3, monai 1.5, torch 2.9." in text
    assert overview.findings.software["b"].libraries == {"monai": "1.5", "torch": "2.9"}
    assert "made by adpatch-bench 0.7" in text
    assert overview.findings.software["b"].frameworks == ["torch"]


def test_a_fusion_that_trains_nothing_is_no_fit(tmp_path):
    results = made_up_results(small_suite(tmp_path, "", "arms.b.fusion=none"))
    results.fits.loc[(results.fits.arm == "b") & (results.fits.stage == "fusion"), "epochs"] = 0
    results.sizes["b"] = ArmSize(1000, 0)
    cost = cost_table(Findings(results)).frame
    assert (list(cost.fits), list(cost.epochs_per_fit)) == ([9, 1], [4, 4])


@pytest.mark.parametrize("recorded", [None, 0], ids=["today", "by 0.2.0"])
def test_a_network_with_its_own_fit_has_an_unknown_size(tmp_path, recorded):
    results = made_up_results(small_suite(tmp_path))
    results.sizes["b"] = ArmSize(recorded, 0)
    cost = cost_table(Findings(results))
    assert list(cost.frame.network_parameters.isna()) == [False, True]
    assert cost.rows[1].cells[-2:] == ["unknown", "–"]


def test_the_share_of_the_planted_loss_is_averaged_over_repeats(tmp_path):
    suite = small_suite(tmp_path, "", "synthetic.pattern=focal")
    results = made_up_results(suite, made_up_dataset(suite.box, source="synthetic"))
    results.patches.loc[(results.patches.arm == "b") & (results.patches["repeat"] == 3), "size_x"] = 8
    loss = planted_loss(suite.synthetic, suite.box)
    right = loss[:8].sum() / loss.sum()
    assert 0.3 < right < 0.7  # one hippocampus of two
    assert list(layouts_table(Findings(results)).frame.planted_loss_covered) == pytest.approx([100, 75 + 25 * right])
    assert "planted_loss_covered" not in layouts_table(Findings(made_up_results(suite))).frame


def test_patches_keep_their_test_set_and_have_their_own_auc(study):
    results, out, _ = study
    rows = results.patch_predictions.query("arm == 'poor' and repeat == 2 and patch == 1 and matched")
    (patch,) = pd.read_csv(out / "patches.csv").query("arm == 'poor' and repeat == 2 and patch == 1").itertuples()
    assert (patch.tested_on, patch.auc) == ("f00", pytest.approx(roc_auc_score(rows.label, rows.probability), abs=1e-6))


def test_patches_can_be_plotted_from_python():
    box = Box(shape=(10, 10, 10))
    dataset, patch = made_up_dataset(box, source="synthetic"), Patch(corner=(0, 0, 0), size=(5, 5, 5))
    figure = brain.plot_patches(dataset, box, [patch])
    assert [text.get_text() for text in figure.texts] == ["SYNTHETIC"]
    assert len(brain.plot_patches(dataset, box, {"a": [patch], "b": [patch, patch]}).axes[0].images) == 6
    with pytest.raises(ValueError, match="no patches"):
        brain.plot_patches(dataset, box, [])
    with pytest.raises(ValueError, match="does not fit the box"):
        brain.plot_patches(dataset, box, [Patch(corner=(6, 0, 0), size=(5, 5, 5))])


def test_the_methods_say_what_ran(tmp_path):
    suite = small_suite(tmp_path, "", "downsample=2", "max_epochs=7", "arms.b.training.learning_rate=0.01")
    overview = Overview(made_up_results(suite))
    text = " ".join(methods_paragraphs(overview))
    assert "into 49 for training, 7 for validation and 14 for testing" in text
    assert "which left 12" in text
    assert "For a, a separate network was fitted on each patch." in text
    assert "Accuracy on the matched test set was also compared" in text
    assert "block-averaged by a factor of 2" in text
    assert "learning rate 0.01, batch size 24, at most 7 epochs, patience 20 and balanced class weights for b" in text
    assert "in b, training.learning_rate is 0.01, not 0.0001" in overview.departures.items


def test_the_methods_claim_no_test_that_one_repeat_cannot_give(tmp_path):
    text = methods_paragraphs(Overview(made_up_results(small_suite(tmp_path, "", "repeats=1"))))[2]
    assert "No test on AUC was made" in text
    assert "Accuracy" not in text


NEW_KINDS = """
arms:
  plain: {sampler: whole}
  scaled: {sampler: whole, normalise: {relative: true, smooth_mm: 8, adjust_for: [tiv], standardise: true}}
  shared: {sampler: {name: grid, size: 10}, share: true, augment: {shift: anywhere, mirror: true}}
  bag: {sampler: {name: grid, size: 10}, network: resnet, fusion: none, training: {weight_decay: 0.01}}
"""


def test_arms_that_normalise_share_augment_or_take_a_bag_are_described(tmp_path):
    results = made_up_results(small_suite(tmp_path, NEW_KINDS, "repeats=1"))
    next(method for method in results.environment["methods"] if method["name"] == "resnet")["bag"] = True
    results.dataset.cohort.subjects["tiv"] = 1400
    overview = Overview(results)
    text = methods_paragraphs(overview)[1]
    for words in (
        "For scaled, the map that a network saw was divided by its own mean, then smoothed by a further 8 mm",
        "For plain and scaled, one network was given the whole box.",
        "For shared, one network was shared by all patches",
        "For bag, one network took all of a subject's patches at once",
        "For shared, in each training step, and never for scoring, patches were moved to any place and mirrored",
        "learning rate 0.0001, weight decay 0.01,",
        "tiv for scaled",
    ):
        assert words in text
    listed = {"in shared, share is true, not false", "in scaled, normalise.adjust_for is [tiv], not []"}
    assert listed | {"in bag, training.weight_decay is 0.01, not 0"} <= set(overview.departures.items)
    assert overview.findings.description("shared") == "8 of 10 × 10 × 10, shared, augmented"
    assert overview.censor.settings()["arms"]["scaled"]["normalise"]["adjust_for"] == ["tiv"]


def test_pretraining_and_its_cohort_are_described(tmp_path):
    results = made_up_results(small_suite(tmp_path, "", "repeats=1", "arms.b.pretraining={epochs: 9}"))
    first = replace(made_up_dataset(results.suite.box, 11, 12), warnings=("Age follows the diagnosis.",))
    write_report(replace(results, pretrain_dataset=first), tmp_path / "out")
    text = (tmp_path / "out/report.md").read_text()
    for words in (
        "the networks of b were first trained on 11 AD and 12 CN other subjects",
        "pre-training, which had learning rate 0.0001, batch size 24, at most 9 epochs",
        "Pre-training cohort: Age follows the diagnosis.",
        "whole box, pre-trained",
        "in b, pretraining is {learning_rate: 0.0001",
        "Seconds include pre-training",
    ):
        assert words in text
    assert pd.read_csv(tmp_path / "out/pre-training-cohort.csv").positive[0] == "11"


def test_the_methods_hold_for_synthetic_pretraining_by_site_a_converting_second_cohort_and_coarse_shifts(tmp_path):
    text = "test_cohort: {positive: pMCI, negative: sMCI, conversion: {months: 24}}\ndownsample: 4"
    suite = small_suite(tmp_path, text, "arms.b.pretraining={}", "arms.a.augment.shift=3", "split.by=site", "repeats=4")
    results = made_up_results(suite, second=made_up_dataset(suite.box, fingerprint="two"))
    overview = Overview(replace(results, pretrain_dataset=made_up_dataset(suite.box, 11, 12, source="synthetic")))
    text = " ".join(methods_paragraphs(overview))
    assert "In the second cohort, MCI was divided by the rule of Wen" in text
    assert "11 AD and 12 CN SYNTHETIC subjects, less those of the held-out site and a part" in text
    assert "shifted by up to 4 voxels" in text
    assert overview.notices() == []  # those who are scored are real


def test_an_arm_is_described_by_the_patches_of_all_its_repeats(tmp_path):
    results = made_up_results(small_suite(tmp_path, "", "repeats=2", "arms.b.per_repeat={0: {}, 1: {}}"))
    results.patches.loc[(results.patches.arm == "b") & (results.patches["repeat"] == 1), "size_x"] = 8
    assert Findings(results).description("b") == "1 of 2 sizes, tuned"


def test_a_study_of_bags_alone_scores_no_single_patch(tmp_path):
    results = made_up_results(small_suite(tmp_path, "", "repeats=1"))
    assert Findings(replace(results, patch_predictions=as_table("patch_predictions", []))).patches.acc.isna().all()


def test_mean_distances_are_exact():
    cube, slab, tiny = (Patch(corner=(0, 0, 0), size=size) for size in [(48, 48, 48), (91, 25, 91), (2, 3, 4)])
    assert (round(mean_distance([cube], 1.5), 2), round(mean_distance([slab], 1.5), 2)) == (47.63, 73.26)
    voxels = np.argwhere(np.ones(tiny.size))
    assert mean_distance([tiny], 1) == pytest.approx(np.linalg.norm(voxels[:, None] - voxels, axis=-1).mean())


def test_overlapping_patches_cover_once_and_average_their_accuracy():
    patches = [Patch(corner=(x, 0, 0), size=(2, 1, 1)) for x in (0, 1)]
    assert coverage(np.array([1.0, 2, 3, 4]).reshape(4, 1, 1), patches) == pytest.approx(0.6)
    rows = pd.DataFrame({"x": [0, 1], "y": 0, "z": 0, "size_x": 2, "size_y": 1, "size_z": 1, "acc": [0.5, 1]})
    assert np.array_equal(mean_map((4, 1, 1), rows, "acc").ravel(), [0.5, 0.75, 1, np.nan], equal_nan=True)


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
