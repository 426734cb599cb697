"""Simulated studies on synthetic scans, for false_positives.py.

Each cohort goes through the product's generator, splits, samplers, matching, scores and tests. The synthetic brain is
symmetric, so an arm that sees the left hemisphere and one that sees the mirrored right are equally good, and they
share no voxel. The next cohort serves as the second cohort.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np
import pandas as pd
from scipy import linalg, special

import adpatch
from adpatch._util.hashing import seeded
from adpatch.analysis.metrics import AUC, score
from adpatch.analysis.statistics import (
    ALPHA,
    auc_verdict,
    bootstrap_tests,
    corrected_tests,
    paper_test,
    second_cohort_verdict,
)
from adpatch.contracts import VolumeStack
from adpatch.sampling.patches import sample
from adpatch.sampling.splits import match, split
from adpatch.suite.settings import Box, SplitSettings
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch.volumes.generator import Generator, draw_people

# Both temporal lobes. It is symmetric about the midline, and each half is 12 voxels wide.
BOX = Box(shape=(24, 12, 8), first_voxel_mm=(69, -60, -36), voxel_mm=6)
LEFT_HALF = np.array([[-6, 0, 0, -3], [0, 6, 0, -60], [0, 0, 6, -36], [0, 0, 0, 1]])  # voxels to millimetres


@dataclass(frozen=True)
class Arm:
    """One patch of one hemisphere."""

    side: str
    sampler: adpatch.Sampler


class Ridge(adpatch.Network):
    """Ridge regression on a patch's voxels, so that thousands of fits take seconds."""

    def fit(
        self, train: adpatch.Crops, validation: adpatch.Crops, training: adpatch.Training, rng: np.random.Generator
    ) -> adpatch.FittedNetwork:
        voxels = _flat(train)
        covariance = np.cov(voxels.T)
        positive, negative = (voxels[train.labels == label].mean(axis=0) for label in (1, 0))
        weights = linalg.solve(covariance + covariance.diagonal().mean() * np.eye(len(positive)), positive - negative)

        def predict(crops: adpatch.Crops) -> tuple[np.ndarray, np.ndarray]:
            odds = (_flat(crops) - (positive + negative) / 2) @ weights
            return special.expit(odds), odds[:, None]

        return adpatch.FittedNetwork(predict)


def _flat(crops: adpatch.Crops) -> np.ndarray:
    return crops.volumes[:].reshape(len(crops.volumes), -1)


class Scans:
    """One synthetic cohort."""

    def __init__(self, generator: Generator, settings: SyntheticSettings) -> None:
        people = draw_people(settings)
        self.seed = settings.seed
        self.labels = np.array([person.label for person in people])
        self.volumes = np.stack([generator.draw(person) for person in people])
        self.sides = {"left": self.volumes[:, 12:], "right": self.volumes[:, 11::-1]}

    def crops(self, side: str, patch: adpatch.Patch, rows: np.ndarray) -> adpatch.Crops:
        volumes = self.sides[side][:, *patch.slices][rows]
        return adpatch.Crops(VolumeStack(volumes.__getitem__, len(rows), patch.size), pd.DataFrame(), self.labels[rows])


@dataclass(frozen=True)
class Experiment:
    """Arms to train on each cohort, and the sets of them to compare."""

    cohort: SyntheticSettings
    arms: dict[str, Arm]
    comparisons: dict[str, Sequence[str]]
    network: adpatch.Network
    training: adpatch.Training
    repeats: int

    def studies(self, cohorts: int) -> Iterator[dict[str, str | float]]:
        """For each cohort and comparison, what the product's tests declared."""
        generator = Generator(BOX)
        scans = (Scans(generator, self.cohort.model_copy(update={"seed": seed})) for seed in count())
        for _, (first, second) in zip(range(cohorts), pairwise(scans), strict=False):
            yield from self._test(first, *self._train(first, second))

    def _train(self, scans: Scans, second: Scans) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """The splits, and the predictions on the test sets and on the second cohort."""
        splits: list[tuple[int, int, str]] = []
        inside: list[pd.DataFrame] = []
        outside: list[pd.DataFrame] = []
        for repeat in range(self.repeats):
            parts = split(scans.labels, SplitSettings(), scans.seed, repeat)
            splits += [(repeat, row, part) for part in ("train", "validation", "test") for row in getattr(parts, part)]
            matched = match(scans.volumes, scans.labels, parts.test)
            for name, arm in self.arms.items():
                rng, seen = seeded(scans.seed, repeat, name), scans.sides[arm.side][parts.train]
                volumes = VolumeStack(seen.__getitem__, len(seen), seen.shape[1:])
                train = adpatch.TrainingSet(seen.shape[1:], LEFT_HALF, scans.labels[parts.train], volumes, repeat)
                (patch,) = sample(arm.sampler, train, rng)
                fitted = self.network.fit(
                    scans.crops(arm.side, patch, parts.train),
                    scans.crops(arm.side, patch, parts.validation),
                    self.training,
                    rng,
                )
                everybody = np.arange(len(second.labels))
                for frames, cohort, rows in ((inside, scans, parts.test), (outside, second, everybody)):
                    columns = {"arm": name, "repeat": repeat, "subject": rows, "label": cohort.labels[rows]}
                    probability = fitted.predict(cohort.crops(arm.side, patch, rows))[0]
                    frames.append(
                        pd.DataFrame(columns | {"probability": probability, "matched": np.isin(rows, matched)})
                    )
        return pd.DataFrame(splits, columns=["repeat", "subject", "part"]), pd.concat(inside), pd.concat(outside)

    def _test(
        self, scans: Scans, splits: pd.DataFrame, inside: pd.DataFrame, outside: pd.DataFrame
    ) -> Iterator[dict[str, str | float]]:
        labels, scores = pd.Series(scans.labels), score(inside[inside["matched"]])
        patients = splits.loc[splits["subject"].map(labels) == 1, "part"].value_counts()  # the smaller class
        ratios = dict.fromkeys(self.arms, patients["test"] / patients["train"])
        for name, arms in self.comparisons.items():
            verdict = auc_verdict(inside, splits, labels, SplitSettings(), arms)
            families = {
                "verdict": verdict.pairs,
                "accuracy": corrected_tests(scores, arms, ratios),
                "second verdict": second_cohort_verdict(outside, labels, arms).pairs,
                "second accuracy": bootstrap_tests(outside[outside["arm"].isin(arms)], arms),
            }
            p = paper_test(scores, arms).p_reported
            yield {
                "case": name,
                AUC.key: 0.5 + (verdict.chance[0].mean or 0),
                "gap": verdict.pairs[0].mean or 0,
                "anova": p is not None and p < ALPHA,
                **{test: any(pair.significant for pair in pairs) for test, pairs in families.items()},
            }
