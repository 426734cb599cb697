"""The `ttest` sampler's adjustment for covariates."""

import numpy as np
import pandas as pd
import pytest

import adpatch
from adpatch.contracts import VolumeStack
from adpatch_plugins.samplers.ttest import TTest, t_map

LABELS = np.arange(60) % 2


def training_set(volumes, **covariates):
    stack = VolumeStack(volumes.__getitem__, len(volumes), volumes.shape[1:])
    return adpatch.TrainingSet(volumes.shape[1:], np.eye(4), LABELS, stack, covariates=pd.DataFrame(covariates))


def test_the_adjusted_t_is_that_of_least_squares():
    rng = np.random.default_rng(0)
    volumes = rng.random((60, 2, 3, 2), np.float32)
    age, site = rng.normal(70 + 5 * LABELS, 6), rng.choice(["a", "b", "c"], 60).astype(object)
    age[3], site[5] = np.nan, None
    columns = np.column_stack([age, site == "a", site == "b"])
    columns[5, 1:] = np.nan
    design = np.column_stack([LABELS, np.ones(60), np.where(np.isnan(columns), np.nanmean(columns, axis=0), columns)])
    slopes, residual, *_ = np.linalg.lstsq(design, volumes.reshape(60, -1))
    expected = slopes[0] / np.sqrt(residual / (60 - 5) * np.linalg.inv(design.T @ design)[0, 0])
    train = training_set(volumes, age=age, site=site, sex=["F"] * 60)
    np.testing.assert_allclose(t_map(train, ["age", "site", "sex"]).ravel(), expected, rtol=1e-7)


def test_adjusting_for_age_moves_the_patch_from_ageing_to_the_disease():
    rng = np.random.default_rng(0)
    volumes, age = rng.normal(1, 0.1, (60, 8, 2, 2)).astype(np.float32), rng.normal(70 + 10 * LABELS, 5)
    volumes[:, :2] -= 0.05 * (age[:, None, None, None] - 75)
    volumes[LABELS == 1, 6:] -= 0.1
    train = training_set(volumes, age=age)
    corners = [TTest(size=2, count=1, adjust_for=names).sample(train, rng)[0].corner for names in ([], ["age"])]
    assert corners == [(0, 0, 0), (6, 0, 0)]


@pytest.mark.parametrize(("name", "said"), [("tiv", "has no tiv"), ("age", "has no age"), ("site", "fully predict")])
def test_a_covariate_that_cannot_be_used_is_refused(name, said):
    train = training_set(np.ones((60, 2, 2, 2), np.float32), site=np.where(LABELS, "a", "b"), age=[np.nan] * 60)
    with pytest.raises(adpatch.OptionError, match=f"adjust_for: .*{said}"):
        t_map(train, [name])
