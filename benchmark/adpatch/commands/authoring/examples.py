"""Made-up inputs for the contract checks, in which the classes differ plainly."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from adpatch.contracts import Crops, Encodings, Shape, TrainingSet, VolumeStack
from adpatch.suite.settings import Box


def training_set(repeat: int, count: int = 20) -> TrainingSet:
    """Ellipsoids in the paper's box, on an empty background. Patients have a hole, whose side depends on the repeat."""
    box, rng, labels = Box(), np.random.default_rng(repeat), _labels(count)
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in box.shape), indexing="ij", sparse=True)
    brain = x**2 + y**2 + z**2 < 0.9
    hole = (x - 0.4 * (-1) ** repeat) ** 2 + y**2 + (z + 0.3) ** 2 < 0.05
    volumes = rng.random((count, *box.shape), np.float32)
    volumes += 1
    volumes *= brain / np.float32(2)
    volumes[labels == 1] *= 1 - hole / np.float32(2)
    return TrainingSet(box.shape, box.affine, labels, _stack(volumes), repeat, "", _covariates(labels, rng))


def crops(shape: Shape, count: int, rng: np.random.Generator) -> Crops:
    """Patients have lost most of the grey matter in one half of the patch."""
    labels = _labels(count)
    volumes = rng.uniform(0.4, 0.8, (count, *shape)).astype(np.float32)
    volumes[labels == 1, : (shape[0] + 1) // 2] *= 0.3
    return Crops(_stack(volumes), _covariates(labels, rng), labels)


def encodings(sizes: Sequence[int], count: int, rng: np.random.Generator) -> Encodings:
    """Every patch has learned something."""
    labels = _labels(count)
    features = [
        (rng.random((count, size)) + (labels[:, None] != np.arange(size) % 2)).astype(np.float32) for size in sizes
    ]
    probabilities = 0.05 + 0.4 * labels[:, None] + rng.uniform(0, 0.5, (count, len(sizes)))
    return Encodings(features, probabilities, _covariates(labels, rng), labels)


def unlabelled(subjects: Crops | Encodings, rows: np.ndarray) -> Crops | Encodings:
    """Some of the subjects, as `predict` is given them."""
    covariates, labels = subjects.covariates.iloc[rows].reset_index(drop=True), subjects.labels[:0]
    if isinstance(subjects, Crops):
        return Crops(_stack(subjects.volumes[rows]), covariates, labels)
    return Encodings([each[rows] for each in subjects.features], subjects.probabilities[rows], covariates, labels)


def _labels(count: int) -> np.ndarray:
    return (np.arange(count) % 5 % 2).astype(np.int64)  # two patients in five


def _stack(volumes: np.ndarray) -> VolumeStack:
    return VolumeStack(volumes.__getitem__, len(volumes), volumes.shape[1:])


def _covariates(labels: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    count = len(labels)
    return pd.DataFrame(
        {
            "age": rng.normal(68 + 12 * labels, 3),
            "sex": np.where(rng.random(count) < 0.1 + 0.8 * labels, "F", "M"),
            "education": rng.normal(17 - 5 * labels, 1).round(),
            "mmse": rng.normal(28 - 7 * labels, 1).round().clip(0, 30),
            "site": np.where(rng.random(count) < 0.1 + 0.8 * labels, "north", "south"),
            "tiv": rng.normal(1550 - 200 * labels, 50),
        }
    )
