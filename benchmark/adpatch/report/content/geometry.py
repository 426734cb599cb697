"""What follows from where patches lie."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from adpatch.analysis.metrics import ACCURACY
from adpatch.contracts import Patch

PLACE = ["x", "y", "z", "size_x", "size_y", "size_z"]


def patch_at(place: Sequence[int]) -> Patch:
    """From the values of the columns `PLACE`."""
    x, y, z, size_x, size_y, size_z = map(int, place)
    return Patch(corner=(x, y, z), size=(size_x, size_y, size_z))


def coverage(mean: np.ndarray, patches: Sequence[Patch]) -> float:
    """The share of a map's sum, such as the box's grey matter, that lies in some patch."""
    covered = np.zeros(mean.shape, bool)
    for patch in patches:
        covered[patch.slices] = True
    total = mean.sum(dtype=float)
    return float(mean[covered].sum(dtype=float) / total) if total > 0 else float("nan")


def mean_distance(patches: Sequence[Patch], voxel_mm: float) -> float:
    """In mm, between two voxels of a patch drawn at random: an exact sum over all offsets, averaged over patches."""
    total = 0.0
    for size, count in Counter(patch.size for patch in patches).items():
        # Along an axis of n voxels, n - d pairs lie d apart, each in two directions unless d is 0.
        x, y, z = (np.where(np.arange(n) == 0, 1, 2) * (n - np.arange(n)) / n**2 for n in size)
        distances = np.sqrt(sum(offsets**2 for offsets in np.indices(size, sparse=True)))
        total += count * float(distances @ z @ y @ x)
    return voxel_mm * total / len(patches)


def accuracy_map(shape: Sequence[int], patches: pd.DataFrame) -> np.ndarray:
    """Per voxel, the mean `acc` of the rows whose patch holds it; NaN where there is none."""
    total, count = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for place, row in patches.groupby(PLACE)[ACCURACY.key].agg(["sum", "count"]).iterrows():
        slices = patch_at(place).slices
        total[slices] += row["sum"]
        count[slices] += row["count"]
    return np.divide(total, count, out=np.full(shape, np.nan, np.float32), where=count > 0)
