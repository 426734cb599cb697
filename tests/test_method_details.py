"""What each method beyond the paper computes, against a reference or by hand."""

import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from sklearn.svm import SVC

import adpatch
from adpatch.contracts import VolumeStack
from adpatch_plugins.fusions.prune import Prune
from adpatch_plugins.fusions.vote import Vote
from adpatch_plugins.networks import svm
from adpatch_plugins.networks.conv4_fc3 import Conv4Fc3
from adpatch_plugins.samplers.multiscale import Multiscale
from adpatch_plugins.samplers.random import Random
from adpatch_plugins.samplers.ttest import TTest, t_map

LABELS = np.arange(30) % 3 // 2  # one patient in three


def rng(seed=0):
    return np.random.default_rng(seed)


def noise(shape=(12, 14, 10)):
    return rng().random((len(LABELS), *shape), np.float32)


def training_set(volumes, labels=LABELS):
    stack = VolumeStack(volumes.__getitem__, len(volumes), volumes.shape[1:])
    return adpatch.TrainingSet(volumes.shape[1:], np.eye(4), labels, stack)


def crops(volumes):
    return adpatch.Crops(training_set(volumes).volumes, None, LABELS)


def test_the_t_map_is_students_and_zero_without_variance():
    volumes = noise()
    expected = stats.ttest_ind(volumes[LABELS == 1].astype(float), volumes[LABELS == 0].astype(float)).statistic
    volumes[:, 0], volumes[:, 1], volumes[:, 2] = 0, 0.3, 0.1 + 0.7 * LABELS[:, None, None]
    expected[:3] = 0
    np.testing.assert_allclose(t_map(training_set(volumes)), expected, rtol=1e-9, atol=0)


def test_ttest_takes_the_strongest_differences_of_either_sign_in_order():
    volumes = noise()
    volumes[LABELS == 1, 7:10, 2:6, 5:7] -= 3
    volumes[LABELS == 1, 0:3, 10:14, 0:2] += 2
    patches = TTest(size=(3, 4, 2), count=2, overlap=0).sample(training_set(volumes), rng())
    assert [patch.corner for patch in patches] == [(7, 2, 5), (0, 10, 0)]


@pytest.mark.parametrize("sampler", [TTest, Random])
@pytest.mark.parametrize("overlap", [0, 0.25, 0.9])
def test_no_two_patches_overlap_more_than_allowed(sampler, overlap):
    patches = sampler(size=4, count=6, overlap=overlap).sample(training_set(noise()), rng())
    masks = np.zeros((6, 12, 14, 10), bool)
    for mask, patch in zip(masks, patches, strict=True):
        mask[patch.slices] = True
    assert max((a & b).sum() for a, b in combinations(masks, 2)) <= overlap * 64


def test_too_many_patches_to_place_are_refused():
    with pytest.raises(adpatch.OptionError, match="count: in repeat 0 there was room for only 1 patches"):
        TTest(size=10, count=2).sample(training_set(noise()), rng())


def test_random_follows_grey_matter_and_not_labels():
    volumes = np.zeros((30, 3, 1, 1), np.float32)
    volumes[:, 1], volumes[:, 2] = 1, 3
    draws = [Random(size=1, count=1).sample(training_set(volumes, None), rng(seed))[0].corner[0] for seed in range(400)]
    assert np.bincount(draws) / 400 == pytest.approx([0, 0.25, 0.75], abs=0.06)


def test_multiscale_is_its_grids_together():
    patches = Multiscale(sizes=[7, (12, 7, 10), 7]).sample(training_set(noise()), rng())
    assert [patch.size for patch in patches] == [(7, 7, 7)] * 8 + [(12, 7, 10)] * 2


def test_the_svm_is_scikit_learns_linear_one_in_blocks_of_any_size(monkeypatch):
    monkeypatch.setattr(svm, "BLOCK_BYTES", 4 * 30 * 14 * 10 * 5)
    volumes, unseen = noise(), rng(1).random((30, 12, 14, 10), np.float32)
    volumes[LABELS == 1, :4] += 0.1
    # Given no validation subjects, it cannot have used them.
    fitted = svm.Svm(c=[1]).fit(crops(volumes), None, adpatch.Training(), rng())
    flat = volumes.reshape(30, -1).astype(float)
    reference = SVC(kernel="linear", C=1 / flat.var(axis=0).sum(), class_weight="balanced").fit(flat, LABELS)
    odds = fitted.predict(crops(unseen))[1][:, 0]
    assert np.corrcoef(odds, reference.decision_function(unseen.reshape(30, -1)))[0, 1] > 0.9999


def test_the_svm_keeps_a_subjects_patches_in_one_inner_fold():
    subjects = np.repeat(np.arange(12), 3)
    shared = adpatch.Crops(np.zeros((36, 1, 1, 1)), None, subjects % 2, subjects)
    folds = svm.inner_folds(shared, rng())
    assert sorted(np.concatenate([held_out for _, held_out in folds])) == list(range(36))
    assert not any(set(subjects[fitted]) & set(subjects[held_out]) for fitted, held_out in folds)


def test_a_shared_svm_refuses_too_many_patches_before_it_reads_one():
    subjects = np.repeat(np.arange(300), 72)
    shared = adpatch.Crops(VolumeStack(None, len(subjects), (24, 24, 24)), None, subjects % 2, subjects)
    with pytest.raises(adpatch.InputError, match="21,600 patches, and the limit is 10,000; use fewer patches"):
        svm.Svm().fit(shared, None, adpatch.Training(), rng())


def test_the_svms_limit_is_only_for_shared_patches(monkeypatch):
    monkeypatch.setattr(svm, "MOST_SHARED_ROWS", len(LABELS) - 1)
    train = crops(noise((2, 2, 2)))
    assert svm.Svm(c=[1]).fit(train, None, adpatch.Training(), rng()).predict(train)[0].shape == LABELS.shape


def test_the_svm_gives_a_half_on_an_empty_patch():
    empty = crops(np.zeros((30, 2, 2, 2), np.float32))
    assert svm.Svm().fit(empty, None, adpatch.Training(), rng()).predict(empty)[0] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    "work",
    [
        lambda volumes: TTest(size=4).sample(training_set(volumes, np.arange(300) % 2), rng()),
        lambda volumes: Random(size=4).sample(training_set(volumes), rng()),
        lambda volumes: svm.centred_gram(crops(volumes)),
    ],
)
def test_methods_never_hold_the_cohort(work, monkeypatch):
    monkeypatch.setattr(svm, "BLOCK_BYTES", 2**20)
    volumes = rng().random((300, 32, 32, 32), np.float32)
    tracemalloc.start()
    work(volumes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < volumes.nbytes / 4


# Balanced accuracies of 1, 1/2 and 5/6; plain ones would be 1, 3/4 and 3/4.
VALIDATION = adpatch.Encodings(
    [np.zeros((4, 1))] * 3,
    np.array([[0.9, 0.1, 0.8], [0.1, 0.1, 0.6], [0.2, 0.1, 0.2], [0.3, 0.1, 0.2]]),
    None,
    np.array([1, 0, 0, 0]),
)


@pytest.mark.parametrize(("least", "weights"), [(0, [6, 3, 5]), (0.7, [6, 0, 5]), (1, [1, 0, 0])])
def test_votes_are_weighted_by_balanced_validation_accuracy(least, weights):
    fitted = Vote(min_accuracy=least).fit(None, VALIDATION, adpatch.Training(), rng())
    assert fitted.predict(adpatch.Encodings([], np.eye(3), None, None)) == pytest.approx(
        np.divide(weights, sum(weights))
    )


def test_pruning_keeps_the_patches_that_validate_best():
    assert Prune().choose(None, VALIDATION) == [0, 2]
    assert Prune(keep=1).choose(None, VALIDATION) == [0]
    with pytest.raises(adpatch.OptionError, match="keep: the sampler gives only 3 patches"):
        Prune(keep=4).parameters([1, 1, 1])


def test_conv4_fc3_has_the_published_sizes_on_a_patch_of_50():
    model = Conv4Fc3().build((50, 50, 50))
    kernels = [tuple(layer.kernel.shape[-2:]) for layer in model.layers if hasattr(layer, "kernel")]
    assert kernels == [(1, 15), (15, 25), (25, 50), (50, 50), (400, 50), (50, 40), (40, 2)]


def test_a_block_that_would_normalise_one_voxel_of_one_subject_is_refused():
    from adpatch.errors import FitError
    from adpatch.training.keras_steps import normalises_one_value

    train = crops(noise((12, 12, 12)))  # the last convolution gives one voxel
    with pytest.raises(FitError, match="cannot learn from one subject at a time; raise batch_size"):
        Conv4Fc3().fit(train, train, adpatch.Training(batch_size=1, epochs=1), rng())
    assert not normalises_one_value(lambda: Conv4Fc3().model((12, 12, 46)))  # it gives two, which are pooled into one


def test_batch_normalisation_is_kerass_in_training_and_right_after_one_step():
    import keras

    batch, layer = 0.1 * noise((3, 3, 3, 2)) + 0.5, adpatch.layers.BatchNorm()
    expected = keras.layers.BatchNormalization(epsilon=1e-5)(batch, training=True)
    np.testing.assert_allclose(layer(batch, training=True), expected, atol=1e-3)
    np.testing.assert_allclose(layer(batch, training=False), expected, atol=1e-3)
