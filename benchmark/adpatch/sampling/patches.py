"""Asks a sampler for its patches, and cuts them out of the volumes."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice
from math import ceil, prod
from pathlib import Path

import numpy as np

from adpatch.contracts import Patch, Sampler, Shape, TrainingSet, VolumeStack
from adpatch.volumes.array import row_reader

MAX_PATCHES = 4096
REMEMBERED_BYTES = 16_000_000  # small crops are cut only once, since cutting them takes as long as training on them


def sample(sampler: Sampler, train: TrainingSet, rng: np.random.Generator) -> list[Patch]:
    """The sampler's patches, checked."""
    answer = sampler.sample(train, rng)
    if isinstance(answer, Patch) or not isinstance(answer, Iterable):
        raise ValueError(f"sample() must return a list of adpatch.Patch, not {type(answer).__name__}")
    patches = list(islice(answer, MAX_PATCHES + 1))
    if not patches:
        raise ValueError("yields no patch; change its options")
    if len(patches) > MAX_PATCHES:
        raise ValueError(f"yields over the limit of {MAX_PATCHES:,} patches an arm; use fewer or larger ones")
    for patch in patches:
        if not isinstance(patch, Patch):
            raise ValueError(f"sample() must return a list of adpatch.Patch, not of {type(patch).__name__}")
        if not patch.fits(train.shape):
            box = " x ".join(map(str, train.shape))
            raise ValueError(f"the patch at {patch.corner} of size {patch.size} leaves the box ({box})")
    return patches


def input_shape(patch: Patch, downsample: int) -> Shape:
    x, y, z = (ceil(length / downsample) for length in patch.size)
    return x, y, z


def crop(path: Path, rows: Sequence[int], patch: Patch, downsample: int = 1) -> VolumeStack:
    """One patch of some rows of a .npy file, read on demand."""
    read_row = row_reader(path, patch.slices)

    def read(index: int) -> np.ndarray:
        return block_average(read_row(int(rows[index])), downsample)

    shape = input_shape(patch, downsample)
    is_small = 4 * prod(shape) * len(rows) <= REMEMBERED_BYTES
    return VolumeStack(cache(read) if is_small else read, len(rows), shape)


def block_average(volume: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each block, partial ones at the far edges too."""
    for axis in range(3) if factor > 1 else ():
        volume = np.moveaxis(volume, axis, 0)
        sums = volume[::factor].copy()
        for offset in range(1, factor):
            layer = volume[offset::factor]
            sums[: len(layer)] += layer
        sums[:-1] /= factor
        sums[-1] /= (len(volume) - 1) % factor + 1
        volume = np.moveaxis(sums, 0, axis)
    return volume
