import numpy as np

import adpatch
from adpatch_plugins.samplers.greedy import Greedy


class TTest(Greedy):
    """The patches in which the classes differ most: those with the largest mean squared voxelwise t."""

    citation = "After Liu et al. (2018), Medical Image Analysis 43:157-168, doi:10.1016/j.media.2017.10.005"

    def scores(self, train: adpatch.TrainingSet, rng: np.random.Generator) -> np.ndarray:
        return self.patch_sums(t_map(train) ** 2)


def t_map(train: adpatch.TrainingSet) -> np.ndarray:
    """Student's t of positive against negative, in one pass. It is 0 where neither class varies."""
    means, counts, residual = [], [], np.zeros(train.shape)
    for label in (0, 1):
        rows = np.flatnonzero(train.labels == label)
        # Measured from one subject, so that a constant voxel has a variance of exactly 0.
        first = train.volumes[rows[0]].astype(np.float64)
        total, squares, step = np.zeros((3, *train.shape))
        for row in rows[1:]:
            np.subtract(train.volumes[row], first, out=step)
            total += step
            squares += np.square(step, out=step)
        residual += np.maximum(squares - total**2 / len(rows), 0)
        means.append(first + total / len(rows))
        counts.append(len(rows))
    error = np.sqrt(residual / max(sum(counts) - 2, 1) * (1 / counts[0] + 1 / counts[1]))
    return np.divide(means[1] - means[0], error, out=np.zeros(train.shape), where=error > 0)
