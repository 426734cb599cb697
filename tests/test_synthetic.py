from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from adpatch._util.store import Store
from adpatch.suite.settings import Box
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch.volumes import synthetic
from adpatch.volumes.generator import Generator, draw_people
from adpatch.volumes.patterns import find_pattern
from adpatch.volumes.synthetic import atrophy_map, planted_loss, synthetic_dataset

COARSE = Box(shape=(12, 15, 12), voxel_mm=12)
PATTERNS = ("typical", "focal", "diffuse", "subtypes", "hidden")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "work")


def make(store, box=COARSE, **settings):
    return synthetic_dataset(SyntheticSettings(**{"positive": 3, "negative": 4, **settings}), box, store)


def t_map(dataset):
    labels, brain = dataset.cohort.subjects["label"].to_numpy(), dataset.mean > 0.2
    voxels = dataset.volumes[:, brain]
    return stats.ttest_ind(voxels[labels == 0], voxels[labels == 1]).statistic, brain


def test_the_cohort_is_labelled_and_sorted(store):
    dataset = make(store)
    subjects = dataset.cohort.subjects
    assert subjects["subject"].tolist() == [f"SYN000{number}" for number in range(1, 8)]
    assert subjects.groupby("diagnosis")["label"].sum().to_dict() == {"AD": 3, "CN": 0}
    assert (dataset.cohort.source, dataset.cohort.pipeline) == ("synthetic", "synthetic")
    assert (dataset.volumes.shape, dataset.volumes.dtype) == ((7, *COARSE.shape), np.float32)
    np.testing.assert_allclose(dataset.mean, dataset.volumes.mean(axis=0), atol=1e-6)


def test_a_person_depends_on_the_seed_and_on_nobody_else(store):
    small = make(store)
    assert set(small.digests) < set(make(store, positive=5, negative=6).digests)
    other = make(store, seed=1)
    assert not set(small.digests) & set(other.digests)
    assert other.fingerprint != small.fingerprint


def test_a_person_is_the_same_in_any_box(store):
    part = Box(shape=(3, 1, 4), first_voxel_mm=(67.5 - 24, -100.5 + 72, -60 + 36), voxel_mm=12)
    expected = make(store).volumes[:, 2:5, 6:7, 3:7]
    assert expected.max() > 0.3
    np.testing.assert_allclose(make(store, part).volumes, expected, atol=1e-6)


def test_patients_lose_grey_matter_where_it_was_planted(store):
    t, brain = t_map(make(store, positive=60, negative=60))
    assert np.corrcoef(t, atrophy_map(COARSE)[brain])[0, 1] > 0.7


def test_nothing_follows_the_label_in_a_null_cohort(store):
    t, _ = t_map(make(store, positive=60, negative=60, effect=0))
    assert np.abs(t).max() < 4.5
    people = pd.DataFrame(draw_people(SyntheticSettings(positive=1500, negative=1500, effect=0)))
    people["sex"] = people["sex"] == "F"
    assert not people["disease"].any()
    assert people[["age", "sex", "education", "mmse", "burden"]].corrwith(people["label"]).abs().max() < 0.06


def test_some_patients_keep_their_hippocampus():
    hippocampus = Generator(Box(shape=(3, 3, 3), first_voxel_mm=(29, -24, -18), voxel_mm=3))
    people = draw_people(SyntheticSettings())
    grey = pd.DataFrame(people).assign(grey=[hippocampus.draw(person).mean() for person in people])
    grey["spared"] = grey["subtype_draw"] < 0.15
    controls, patients = grey[grey["label"] == 0], grey[grey["label"] == 1]
    assert 0.08 < patients["spared"].mean() < 0.22
    kept = patients.groupby("spared")["grey"].mean() / controls["grey"].mean()
    assert kept[False] < 0.75 < 0.85 < kept[True]


def test_the_typical_cohort_is_the_one_that_stored_baselines_hold(store):
    dataset = make(store, pattern="typical")
    assert dataset.fingerprint == "16c0f8c0b4415cc324fccd716af44a35"
    sums_in_first_release = [528.118, 563.699, 577.131, 575.178, 596.813, 581.637, 585.504]
    assert dataset.volumes.sum(axis=(1, 2, 3), dtype=float) == pytest.approx(sums_in_first_release, abs=2e-3)


def test_each_pattern_is_a_cohort_of_its_own(store):
    assert len({make(store, pattern=pattern).fingerprint for pattern in PATTERNS}) == len(PATTERNS)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_planted_loss_is_what_the_disease_takes_from_the_patients(pattern):
    settings = SyntheticSettings(positive=120, pattern=pattern, effect=1.5, seed=2)
    generator = Generator(COARSE, find_pattern(pattern, settings.seed))
    patients = draw_people(settings)[: settings.positive]
    lost = np.mean([generator.draw(replace(person, disease=0)) - generator.draw(person) for person in patients], axis=0)
    expected = planted_loss(settings, COARSE)
    assert np.linalg.norm(lost - expected) < 0.2 * np.linalg.norm(expected)
    assert not planted_loss(settings.model_copy(update={"effect": 0}), COARSE).any()


def test_each_patient_of_subtypes_loses_one_region_on_both_sides():
    pattern = find_pattern("subtypes", 0)
    generator = Generator(COARSE, pattern)
    cores = [[blob > 0.5 * blob.max() for blob in region.blobs(COARSE)] for region in pattern.regions]
    struck = []
    for person in draw_people(SyntheticSettings(positive=30))[:30]:
        ill, well = generator.draw(replace(person, disease=1)), generator.draw(replace(person, disease=0))
        struck.append([[ill[core].sum() < 0.97 * well[core].sum() for core in sides] for sides in cores])
    assert (np.sort(np.sum(struck, axis=2)) == [0, 0, 2]).all()
    assert np.any(struck, axis=0).all()


def test_hidden_places_follow_the_seed_and_avoid_the_hippocampi():
    layouts = {tuple(region.centre_mm for region in find_pattern("hidden", seed).regions) for seed in range(100)}
    assert len(layouts) == 100
    for centres in layouts:
        assert len(centres) == 3
        points = np.array([*centres, (26, -21, -15), (-26, -21, -15)])
        assert min(np.linalg.norm(a - b) for a, b in combinations(points, 2)) >= 50


def test_a_second_cohort_has_the_same_hidden_places(store):
    settings = SyntheticSettings(positive=40, negative=40, pattern="hidden", effect=5)
    t, brain = t_map(synthetic_dataset(settings, COARSE, store, second=True))
    assert np.corrcoef(t, planted_loss(settings, COARSE)[brain])[0, 1] > 0.6


def test_it_is_made_once_unless_the_array_is_damaged(store, monkeypatch):
    first = make(store)
    intact = first.path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(synthetic, "Generator", None)
        assert make(store, effect=1).digests == first.digests
    first.path.write_bytes(intact[:-4] + b"\1\2\3\4")
    assert make(store).path.read_bytes() == intact
