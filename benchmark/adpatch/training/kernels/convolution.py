"""A 3 x 3 x 3 convolution, max pooling and ReLU in one pass.

The convolved maps are never stored. The forward pass keeps the largest value of each pooling window, and notes which
voxel gave it: the window's *winner*, which the backward pass needs.

Maps are (subjects, x, y, z, channels), and weights are (3, 3, 3, channels, filters), as in Keras.
"""

from collections.abc import Callable
from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np
from numba import float32, int32, int64, intp

from adpatch.training.kernels import winograd
from adpatch.training.kernels.arrays import aligned, in_parts, widened
from adpatch.training.kernels.compiler import helper, kernel, reads, writes
from adpatch.training.kernels.geometry import NO_WINNER, geometry, pooled_shape
from adpatch.training.kernels.vectors import (
    LANES,
    REGISTER,
    ROWS,
    length,
    load,
    pointer,
    registers,
    repeat,
    store,
    where_larger,
    zeros,
)

VALUES_PER_PART = 2**17  # of the input, which then stay in the cache
PARTS_FOR_THREADS = 6  # on fewer, waking another thread costs about what it gains


def conv_pool(
    maps: np.ndarray, subjects: np.ndarray, weights: np.ndarray, bias: np.ndarray, pool: int
) -> tuple[np.ndarray, np.ndarray]:
    """Convolves and pools `maps[subjects]`, without copying them.

    Returns:
        The pooled maps, and the winner of each of their values. Of equal voxels, the first wins.
    """
    shape, channels, filters = maps.shape[1:4], maps.shape[4], len(bias)
    tables = geometry(shape, channels, pool)
    lanes = next((lanes for lanes in (REGISTER // 2, REGISTER) if filters <= lanes), LANES)
    weights, bias = widened(weights.reshape(27 * channels, filters), lanes), widened(bias, lanes)
    size = (len(subjects), *pooled_shape(shape, pool), len(bias))
    pooled, winners = aligned(size), aligned(size, np.int32)

    def work(part: slice) -> None:
        _forward(maps, subjects[part], *tables[:4], weights, bias, pooled[part], winners[part])

    def work_in_pairs(part: slice) -> None:
        """When the filters fill only half a register, two subjects take turns in its lanes."""
        count = ceil(len(subjects[part]) / 2)
        pairs = aligned((count, *shape, 2 * channels))
        outputs = [aligned((count, *size[1:4], REGISTER), dtype) for dtype in (np.float32, np.int32)]
        _interleave(maps, subjects[part], pairs)
        twice = widened(weights.repeat(2, -1), REGISTER), bias.repeat(2)
        _forward_in_pairs(pairs.view(np.int64), np.arange(count), *tables[:4], *twice, *outputs)
        _separate(outputs[0].view(np.int32), pooled[part].view(np.int32))
        _separate(outputs[1], winners[part])

    def work_by_winograd(points: np.ndarray, part: slice) -> None:
        padded = with_border(maps, subjects[part])
        winograd.forward(shape, padded, tables.corners, points, bias, pooled[part], winners[part])

    if lanes < REGISTER:
        by_subjects(work_in_pairs, maps, subjects, multiple=2)
    elif winograd.pays(shape, channels, pool):
        by_subjects(partial(work_by_winograd, winograd.weight_points(weights)), maps, subjects)
    else:
        by_subjects(work, maps, subjects)
    return np.ascontiguousarray(pooled[..., :filters]), np.ascontiguousarray(winners[..., :filters])


def with_border(maps: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """`maps[subjects]` in a border of zeros. Two more planes follow, since a kernel may read past what it needs."""
    _, x, y, z, channels = maps.shape
    padded = aligned((len(subjects), x + 4, y + 2, z + 2, channels))
    _pad(maps, subjects, padded)
    return padded


def by_subjects(work: Callable[[slice], Any], maps: np.ndarray, subjects: np.ndarray, multiple: int = 1) -> list[Any]:
    """Calls `work` on slices of the subjects, each as long as some multiple of `multiple`."""
    values = prod(maps.shape[1:])
    size = multiple * ceil(VALUES_PER_PART / values / multiple)
    return in_parts(work, len(subjects), size, threaded=len(subjects) * values >= PARTS_FOR_THREADS * VALUES_PER_PART)


@helper
def _convolve_region(
    maps: Any, subjects: Any, windows: Any, voxels: Any, taps: Any, weights: Any, bias: Any, outputs: Any, zero: Any
) -> None:
    """Takes ROWS windows at a time, with a vector of filters for each."""
    pooled, winners = outputs
    map_size, pooled_size, filters = maps[0].size, pooled[0].size, len(bias)
    no_winner = repeat(int32(NO_WINNER), zero)
    sums, largest, labels = registers(ROWS, zero), registers(ROWS, zero), registers(ROWS, no_winner)
    sources, targets = registers(ROWS, pointer(maps, 0)), registers(ROWS, intp(0))
    subject = window = 0
    for _ in range(0, len(subjects) * len(windows), ROWS):
        for row in range(ROWS):
            corner, number = pointer(windows, 2 * window)[0], pointer(windows, 2 * window)[1]
            sources[row] = pointer(maps, subjects[subject] * map_size + corner)
            targets[row] = subject * pooled_size + number * filters
            # After the very last window, the remaining rows compute that window again.
            if window + 1 < len(windows):
                window += 1
            elif subject + 1 < len(subjects):
                subject, window = subject + 1, 0
        for first in range(0, filters, length(zero)):
            for row in range(ROWS):
                largest[row], labels[row] = zero, no_winner  # to start from zero is to apply ReLU
            for voxel in range(len(voxels)):
                for row in range(ROWS):
                    sums[row] = load(pointer(bias, first), 0, zero)
                its_taps = pointer(taps, 2 * voxels[voxel, 2])
                for tap in range(voxels[voxel, 3] - voxels[voxel, 2]):
                    distance = voxels[voxel, 0] + its_taps[2 * tap]
                    weight = load(pointer(weights, first), its_taps[2 * tap + 1] * filters, zero)
                    for row in range(ROWS):
                        sums[row] += repeat(sources[row][distance], zero) * weight
                for row in range(ROWS):
                    labels[row] = where_larger(sums[row], largest[row], repeat(voxels[voxel, 1], zero), labels[row])
                    largest[row] = where_larger(sums[row], largest[row], sums[row], largest[row])
            for row in range(ROWS):
                store(pointer(pooled, first), targets[row], largest[row])
                store(pointer(winners, first), targets[row], labels[row])


def _convolve(
    maps: Any,
    subjects: Any,
    regions: Any,
    windows: Any,
    voxels: Any,
    taps: Any,
    weights: Any,
    bias: Any,
    pooled: Any,
    winners: Any,
) -> None:
    for region in regions:
        tables = windows[region[0] : region[1]], voxels[region[2] : region[3]], taps
        arguments = maps, subjects, *tables, weights, bias, (pooled, winners)
        if len(bias) == REGISTER:
            _convolve_region(*arguments, zeros(REGISTER))
        else:
            _convolve_region(*arguments, zeros(LANES))


_TABLES, _PARAMETERS = [reads(int32, 2)] * 4, [reads(float32, 2), reads(float32, 1)]
_forward, _forward_in_pairs = (
    kernel(reads(values, 5), reads(intp, 1), *_TABLES, *_PARAMETERS, writes(float32, 5), writes(int32, 5))(_convolve)
    for values in (float32, int64)  # an int64 holds the values of two subjects
)


@kernel(reads(float32, 5), reads(intp, 1), writes(float32, 5))
def _interleave(maps: Any, subjects: Any, pairs: Any) -> None:
    """Lets the values of two subjects alternate. The last of an odd number is paired with itself."""
    for number in range(len(pairs)):
        first, second = subjects[2 * number], subjects[min(2 * number + 1, len(subjects) - 1)]
        one, other, target = pointer(maps[first], 0), pointer(maps[second], 0), pointer(pairs[number], 0)
        for index in range(maps[0].size):
            target[2 * index], target[2 * index + 1] = one[index], other[index]


@kernel(reads(int32, 5), writes(int32, 5))
def _separate(pairs: Any, maps: Any) -> None:
    """Undoes `_interleave`."""
    for number in range(len(maps)):
        source, target = pointer(pairs[number // 2], number % 2), pointer(maps[number], 0)
        for index in range(maps[0].size):
            target[index] = source[2 * index]


@kernel(reads(float32, 5), reads(intp, 1), writes(float32, 5))
def _pad(maps: Any, subjects: Any, padded: Any) -> None:
    _, x, y, z, channels = maps.shape
    padded.fill(0)
    for number, subject in enumerate(subjects):
        for i in range(x):
            for j in range(y):
                source, target = pointer(maps[subject, i, j], 0), pointer(padded[number, i + 1, j + 1], channels)
                for index in range(z * channels):
                    target[index] = source[index]
