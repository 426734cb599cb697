"""Choosing patches by a map of scores."""

from abc import abstractmethod

import numpy as np
from pydantic import Field

import adpatch
from adpatch_plugins.samplers.layout import MOST_PATCHES, Size, by, require_fit


class Greedy(adpatch.Sampler):
    """Takes the best-scoring place, then the best that does not overlap it too much, and so on."""

    size: Size = (24, 24, 24)
    """In voxels: one number, or three."""
    count: int = Field(8, ge=1, le=MOST_PATCHES)
    overlap: float = Field(0.25, ge=0, lt=1)
    """The largest share of its voxels that a patch may have in common with any one other."""

    @abstractmethod
    def scores(self, train: adpatch.TrainingSet, rng: np.random.Generator) -> np.ndarray:
        """A score for each corner that a patch can have."""

    def sample(self, train: adpatch.TrainingSet, rng: np.random.Generator) -> list[adpatch.Patch]:
        require_fit(self.size, train.shape)
        scores = self.scores(train, rng)
        patches: list[adpatch.Patch] = []
        while len(patches) < self.count:
            corner = np.unravel_index(scores.argmax(), scores.shape)
            if scores[corner] == -np.inf:
                raise adpatch.OptionError(
                    "count",
                    f"in repeat {train.repeat} there was room for only {len(patches)} patches of {by(self.size)}; "
                    "ask for fewer or smaller ones, or allow more overlap",
                )
            patches.append(adpatch.Patch(corner=corner, size=self.size))
            x, y, z = (
                np.maximum(p - np.abs(np.arange(n) - start), 0)
                for p, n, start in zip(self.size, scores.shape, corner, strict=True)
            )
            scores[x[:, None, None] * y[:, None] * z > self.overlap * np.prod(self.size)] = -np.inf
        return patches

    def patch_sums(self, volume: np.ndarray) -> np.ndarray:
        """The sum over the patch at each corner."""
        for p in self.size:  # each pass sums along the first axis and makes it the last
            total = np.pad(volume, ((1, 0), (0, 0), (0, 0))).cumsum(axis=0, dtype=np.float64)
            volume = np.moveaxis(total[p:] - total[:-p], 0, -1)
        return np.ascontiguousarray(volume)
