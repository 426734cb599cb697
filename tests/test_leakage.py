"""Held-out subjects reach nothing that learns."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from adpatch.analysis.metrics import score
from adpatch.errors import InputError
from adpatch.fitting.fit import Methods
from toy_plugin import seen
from toy_study import BOX, TOY, assert_same_predictions

WHOLE = {"sampler": "whole", "network": "centroid", "fusion": "mean"}


def test_methods_learn_from_exactly_their_own_subjects(toy):
    toy.change(arms={"a": TOY, "whole": WHOLE, "half": TOY | {"train_fraction": 0.5}})
    results = toy.train()
    subjects = results.dataset.cohort.subjects
    name = dict(zip(seen(results.dataset.volumes), subjects["subject"], strict=True))
    label = dict(zip(subjects["subject"], subjects["label"], strict=True))
    parts = results.splits.groupby(["repeat", "part"])["subject"].apply(list)

    assert len(toy.events("sample")) == 4
    for event in toy.events("sample"):
        people = [name[volume] for volume in event["volumes"]]
        assert set(people) <= set(parts[event["repeat"], "train"])
        assert len(people) in (12 + 16, 6 + 8)
        assert event["labels"] == [label[person] for person in people]
    whole = [event for event in toy.events("network") if event["train"][0] in name]
    given = sorted([[name[volume] for volume in event[part]] for part in ("train", "validation")] for event in whole)
    assert given == sorted([parts[repeat, "train"], parts[repeat, "validation"]] for repeat in range(2))
    assert {event["subjects"] for event in toy.events("fusion")} == {28 + 4, 14 + 4}
    for (_, repeat), rows in results.predictions.groupby(["arm", "repeat"]):
        assert rows["subject"].tolist() == parts[repeat, "test"]


def test_test_subjects_voxels_change_no_trained_weight(toy, monkeypatch):
    from adpatch.training import trainer

    toy.change(repeats=1)
    first = toy.train()
    toy.write_maps(first.dataset)
    toy.change(data="maps/cohort.csv", max_epochs=3, arms={"a": {"sampler": {"name": "ttest", "size": 6, "count": 2}}})
    trained, fit = [], trainer.fit
    monkeypatch.setattr(trainer, "fit", lambda *arguments: trained.append(fit(*arguments)) or trained[-1])

    def weights_and_scores():
        trained.clear()
        job = toy.plan()[0].job
        methods = Methods.of(job)
        outputs = [methods.fit_network(each, job).outputs() for each in job.networks]
        fused = methods.fit_fusion(job.fusions[0], job, outputs).probabilities
        assert len(trained) == 3
        return np.concatenate([np.ravel(weight) for each in trained for weight in each.weights]), fused["test"]

    def alter(part):
        for subject in first.splits.query("part == @part")["subject"]:
            image = nib.load(toy.folder / "maps" / f"{subject}.nii", mmap=False)
            nib.save(nib.Nifti1Image(image.get_fdata() * 0.7, image.affine), image.get_filename())

    weights, scores = weights_and_scores()
    alter("test")
    same_weights, other_scores = weights_and_scores()
    np.testing.assert_array_equal(same_weights, weights)
    assert not np.array_equal(other_scores, scores)
    alter("train")
    assert not np.array_equal(weights_and_scores()[0], weights)


@pytest.mark.slow
def test_accuracy_is_chance_on_the_null_cohort_and_with_shuffled_labels(toy):
    cohort = {"positive": 150, "negative": 180}
    toy.change(synthetic=cohort, repeats=12, arms={"real": WHOLE, "shuffled": WHOLE | {"shuffle_labels": True}})
    accuracy = score(toy.train().predictions.query("matched")).groupby("arm")["acc"].mean()
    assert accuracy["real"] > 0.75
    assert accuracy["shuffled"] == pytest.approx(0.5, abs=0.12)

    cnn = {"sampler": "whole", "fusion": "none", "training": {"epochs": 8, "learning_rate": 1e-3}}
    toy.change(synthetic=cohort | {"effect": 0}, repeats=4, downsample=2, arms={"linear": WHOLE, "cnn": cnn})
    null = score(toy.train().predictions.query("matched")).groupby("arm")[["acc", "auc"]].mean()
    np.testing.assert_allclose(null, 0.5, atol=0.1)


@pytest.mark.slow
@pytest.mark.workers
def test_row_order_arm_order_and_worker_count_change_no_prediction(toy):
    table = toy.write_maps(toy.train().dataset)
    arms = {"cnn": {"sampler": "listed"}, "half": {"sampler": "listed", "train_fraction": 0.5}, "linear": TOY}
    toy.change(data="maps/cohort.csv", max_epochs=2, arms=arms)
    first = toy.train(jobs=1).predictions

    table.sample(frac=1, random_state=0).to_csv(toy.folder / "maps/cohort.csv", index=False)
    toy.change(arms=dict(reversed(arms.items())))
    toy.work = toy.folder / "fresh"
    assert_same_predictions(toy.train(jobs=2).predictions, first)


@pytest.mark.slow
def test_a_second_cohort_is_scored_and_changes_nothing_else(toy):
    alone = toy.train()
    toy.change(test_data="synthetic")
    both = toy.train()
    assert_same_predictions(both.predictions, alone.predictions)
    assert set(both.test_predictions.groupby(["arm", "repeat"]).size()) == {40}
    assert not set(both.test_dataset.digests) & set(both.dataset.digests)
    assert score(both.test_predictions)["auc"].mean() > 0.6


@pytest.mark.slow
@pytest.mark.parametrize("shared", ["ID", "image", "image saved as integers"])
def test_a_second_cohort_that_shares_a_person_is_refused(toy, shared):
    toy.change(test_data="synthetic", box=BOX | {"smooth_fwhm_mm": 0})
    results = toy.train()
    toy.write_maps(results.dataset)
    table = toy.write_maps(results.test_dataset if shared == "ID" else results.dataset, "other")
    for path in (toy.folder / "other").glob("*.nii") if "integers" in shared else ():
        image = nib.load(path, mmap=False)
        nib.save(nib.Nifti1Image(image.get_fdata(), image.affine, dtype=np.int16), path)
    names = table["subject"].str.replace("SYN", "NEW").where((table.index > 0) | (shared != "ID"), "sub-syn0001")
    table.assign(subject=names).to_csv(toy.folder / "other/cohort.csv", index=False)
    toy.change(data="maps/cohort.csv", test_data="other/cohort.csv")
    with pytest.raises(InputError, match=r"(?s):\d+: test_data: some of its people.*(NEW|syn)0001"):
        toy.train()


def test_a_second_cohort_with_text_for_a_number_is_refused_before_training(toy):
    table = toy.use_maps(APOE4=np.arange(40) % 3)
    table.assign(subject="B" + table["subject"], APOE4="carrier").to_csv(toy.folder / "maps/other.csv", index=False)
    covariates = {"covariates": ["APOE4"]}
    toy.change(test_data="maps/other.csv", cohort=covariates, test_cohort=covariates)
    with pytest.raises(InputError, match=r"other\.csv: APOE4 is text here, but a number in the main cohort"):
        toy.train()


@pytest.mark.slow
def test_a_second_cohort_that_was_smoothed_differently_is_flagged(toy):
    toy.change(test_data="synthetic")
    results = toy.train()
    assert not results.test_dataset.warnings
    toy.write_maps(results.dataset)
    table = toy.write_maps(results.test_dataset, "other")
    table.assign(subject="B" + table["subject"]).to_csv(toy.folder / "other/cohort.csv", index=False)
    toy.change(data="maps/cohort.csv", test_data="other/cohort.csv", test_cohort={"smoothed_fwhm_mm": 8})
    assert toy.cli() == 0
    assert "smoothing (8 mm) is not the training" in (toy.out / "report.md").read_text().replace("\\", "")


def test_learned_patches_replay_only_on_the_split_that_they_were_learned_on(toy, capsys):
    toy.change(arms={"a": TOY | {"sampler": {"name": "ttest", "size": 4, "count": 2}}})
    assert toy.cli() == 0
    learned = toy.private()
    toy.change(arms={"a": TOY | {"sampler": {"name": "file", "path": "out/patches.csv"}}})
    assert toy.train().predictions["probability"].tolist() == pytest.approx(learned["probability"].tolist())
    for change in ("seed=1", "split.test=0.3", "synthetic.positive=17"):
        assert toy.cli("--set", change, command="plan") == 2
        assert "may have been learned from our test subjects" in capsys.readouterr().err


def test_the_best_arm_is_chosen_by_validation_scores_in_each_repeat(toy):
    # This fusion reverses its answers for the test set, which is larger than the validation set.
    two_faced = WHOLE | {"fusion": {"name": "mean", "reverses_over": 20}}
    worse = WHOLE | {"fusion": {"name": "mean", "gain": -1, "reverses_over": 20}}
    toy.change(synthetic={"positive": 60, "negative": 70}, arms={"tests well": worse, "validates well": two_faced})
    toy.change(best_of={"best": ["tests well", "validates well"]}, tables={"t": {"arms": ["best"]}})
    results = toy.train()
    auc = score(results.predictions).groupby("arm")["auc"].mean()
    assert auc["tests well"] > 0.6 > 0.4 > auc["validates well"]
    assert results.choices["chosen"].tolist() == ["validates well"] * 2
    best, chosen = (results.predictions.query("arm == @arm").drop(columns="arm") for arm in ("best", "validates well"))
    pd.testing.assert_frame_equal(best.reset_index(drop=True), chosen.reset_index(drop=True))
