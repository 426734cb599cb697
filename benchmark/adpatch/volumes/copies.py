"""Finds one image under two names, also when saving it as another type has rounded its values."""

from collections.abc import Callable

import numpy as np

BLOCKS = 8  # along each axis
FLOAT_ERROR = 2e-6


def sketch(volume: np.ndarray) -> np.ndarray:
    """Block means. Two volumes differ somewhere by at least as much as their sketches do."""
    for axis in range(3):
        blocks = np.array_split(volume, min(BLOCKS, volume.shape[axis]), axis)
        volume = np.stack([block.mean(axis, dtype=float) for block in blocks], axis)
    return volume.ravel()


def find_copies(read: Callable[[int], np.ndarray], sketches: np.ndarray, precisions: np.ndarray) -> dict[int, int]:
    """Maps each copy's row to the first row with its voxels."""
    from scipy.spatial import KDTree

    tolerances = precisions + FLOAT_ERROR
    tree = KDTree(sketches)
    copies: dict[int, int] = {}
    for row in range(len(sketches)):
        if row in copies:
            continue
        for other in tree.query_ball_point(sketches[row], tolerances.max(), p=np.inf):
            if other > row and other not in copies:
                tolerance = max(tolerances[row], tolerances[other])
                near = np.abs(sketches[row] - sketches[other]).max() <= tolerance
                if near and np.abs(read(row) - read(other)).max() <= tolerance:
                    copies[other] = row
    return copies
