"""Finds each synthetic pattern's strength: the one at which the whole-box SVM has an AUC of 0.8. No sampler takes part.

The SVM trains on 200 people, as in the `planted` suite. The cohorts have other seeds than that suite's.
"""

import numpy as np
import pandas as pd
import typer
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score

import adpatch
from adpatch.contracts import VolumeStack
from adpatch.suite.settings import Box
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch.volumes.generator import Generator, draw_people
from adpatch.volumes.patterns import STRENGTHS, find_pattern
from adpatch_plugins.networks.svm import Svm

BOX = Box(shape=(46, 58, 46), voxel_mm=3)
SEEDS = (11, 12, 13)
EACH_CLASS, TRAINING_EACH_CLASS = 300, 100
TARGET = 0.8


class Cohort:
    """One cohort at any strength. A map's logarithm is linear in the strength, so each person is drawn only twice."""

    def __init__(self, pattern: str, seed: int) -> None:
        people = draw_people(SyntheticSettings(positive=EACH_CLASS, negative=EACH_CLASS, seed=seed))
        self.labels = np.array([person.label for person in people])
        generators = [Generator(BOX, find_pattern(pattern, seed, strength)) for strength in (0, 1)]
        self.healthy, ill = (np.stack([generator.draw(person) for person in people]) for generator in generators)
        self.log_ratio = np.log(np.divide(ill, self.healthy, out=np.ones_like(ill), where=ill > 0))

    def auc(self, strength: float) -> float:
        """The mean over three training sets that do not overlap, each tested on everyone else."""
        volumes = self.healthy * np.exp(np.float32(strength) * self.log_ratio)

        def crops(rows: np.ndarray) -> adpatch.Crops:
            stack = VolumeStack(lambda row: volumes[rows[row]], len(rows), BOX.shape)
            return adpatch.Crops(stack, pd.DataFrame(), self.labels[rows])

        folds, scores = np.arange(len(volumes)) % (EACH_CLASS // TRAINING_EACH_CLASS), []
        for fold in np.unique(folds):
            train, test = crops(np.flatnonzero(folds == fold)), crops(np.flatnonzero(folds != fold))
            fitted = Svm().fit(train, train, adpatch.Training(), np.random.default_rng(0))
            scores.append(roc_auc_score(test.labels, fitted.predict(test)[0]))
        return float(np.mean(scores))


def find_strength(pattern: str, seed: int) -> float:
    cohort = Cohort(pattern, seed)
    return float(brentq(lambda strength: cohort.auc(strength) - TARGET, 0.02, 0.4, rtol=0.02))


def main(only: str = "") -> None:
    """Takes about 2 CPU-minutes a pattern, and 4 GB of memory."""
    for pattern in [only] if only else STRENGTHS:
        found = [find_strength(pattern, seed) for seed in SEEDS]
        each = ", ".join(f"{strength:.3f}" for strength in found)
        print(f"{pattern}: {np.mean(found):.2g} (the mean of {each}); {STRENGTHS[pattern]} is in use", flush=True)


if __name__ == "__main__":
    typer.run(main)
