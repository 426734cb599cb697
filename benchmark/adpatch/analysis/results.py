"""All that a run found, as tidy tables. Scores, statistics and reports are pure functions of this."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from adpatch.suite.settings import Suite
from adpatch.volumes.dataset import Dataset


@dataclass(frozen=True)
class Layer:
    name: str
    kernel: tuple[int, ...]  # empty where there is none, as is `stride`
    stride: tuple[int, ...]
    output: tuple[int, ...]  # after pooling, without the channels of a map
    parameters: int


@dataclass(frozen=True)
class ArmSize:
    network_parameters: int | None  # of one first-stage network; None (0 in older records) if it has its own `fit`
    fusion_parameters: int | None  # None where only fitting tells the length of the features


@dataclass(frozen=True)
class Results:
    """Anything with a `subject` column is private, and so are the suite's paths."""

    suite: Suite  # resolved: only arms that run, sweeps expanded, every option and training setting filled in
    dataset: Dataset
    splits: pd.DataFrame  # repeat, subject, part
    # arm, repeat, train_positive, train_negative, test_positive, test_negative (the whole test set)
    counts: pd.DataFrame
    # arm, repeat, patch, x, y, z, size_x, size_y, size_z, centre_x_mm, centre_y_mm, centre_z_mm, tested_on,
    # patches_in_arm
    patches: pd.DataFrame
    predictions: pd.DataFrame  # arm, repeat, subject, label, probability, matched: finished repeats' test subjects
    patch_predictions: pd.DataFrame  # the same, with `patch`
    # arm, repeat, stage (network or fusion), patch (-1 for a fusion), key (equal where arms share a fit), epochs,
    # best_epoch, samples (subjects x epochs), seconds, peak_memory_mb, cached (served from the store),
    # calibration_gflops (a fixed workload's speed, timed beside the fit), work_gflop, warm_up_fits
    fits: pd.DataFrame
    histories: pd.DataFrame  # arm, repeat, stage, patch, epoch (from 1), loss, validation_loss, validation_accuracy
    missing: pd.DataFrame  # arm, repeat, reason (may be published)
    choices: pd.DataFrame  # arm, repeat, chosen: for the suite's `best_of` arms, which also have counts and predictions
    sizes: dict[str, ArmSize]
    architectures: dict[str, list[Layer]]  # of the arms of architecture tables, at full size, from the input on
    # Publishable: device (cpu or gpu), backend, hardware, workers, versions, sources (hashes), methods (kind, name,
    # origin, citation, covariates, bag, framework, libraries and source hash of each), optional_covariates (by arm)
    environment: dict[str, Any]
    calibration_gflops: float | None = None  # a fixed workload's speed, timed between this run's fits
    test_dataset: Dataset | None = None
    test_predictions: pd.DataFrame | None = None  # arm, repeat, subject, label, probability, on the second cohort
    pretrain_dataset: Dataset | None = None  # where an arm has `pretraining`; its mean map is blank
    # arm, repeat, patch, weight: a bag network's mean weight on the test subjects
    patch_weights: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["arm", "repeat", "patch", "weight"])
    )
    warnings: list[str] = field(default_factory=list)  # may be published
