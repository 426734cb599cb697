import numpy as np
import pandas as pd
import pytest
from scipy import stats

from adpatch._util.store import Store
from adpatch.suite.settings import Box
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch.volumes import synthetic
from adpatch.volumes.generator import Generator, draw_people
from adpatch.volumes.synthetic import atrophy_map, synthetic_dataset

COARSE = Box(shape=(12, 15, 12), voxel_mm=12)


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


def test_it_is_made_once_unless_the_array_is_damaged(store, monkeypatch):
    first = make(store)
    intact = first.path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(synthetic, "Generator", None)
        assert make(store, effect=1).digests == first.digests
    first.path.write_bytes(intact[:-4] + b"\1\2\3\4")
    assert make(store).path.read_bytes() == intact
