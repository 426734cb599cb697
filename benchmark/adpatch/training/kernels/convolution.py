"""A 3 x 3 x 3 convolution, max pooling and ReLU in one pass, and their gradients.

The convolved maps are never stored. The forward pass keeps the largest value of each pooling window, and notes which
voxel gave it: the window's *winner*. Only winners have a gradient, so the backward pass visits no other voxel.

Maps are (subjects, x, y, z, channels), and weights are (3, 3, 3, channels, filters), as in Keras.
"""

from math import ceil, prod
from typing import Any

import numpy as np
from numba import float32, int32, int64, intp

from adpatch.training.kernels.arrays import aligned, in_parts, widened
from adpatch.training.kernels.compiler import helper, kernel, reads, writes
from adpatch.training.kernels.geometry import geometry, pooled_shape
from adpatch.training.kernels.vectors import (
    LANES,
    REGISTER,
    ROWS,
    length,
    load,
    multiply_add,
    pointer,
    registers,
    repeat,
    store,
    where_larger,
    zeros,
)

NO_WINNER = -1  # of a window that ReLU sets to zero
VALUES_PER_PART = 2**17  # a thread takes as many subjects at a time as have this many input values
WINDOWS_PER_BLOCK = 24  # the backward pass takes so many at a time, and their voxels then stay in the cache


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

    in_parts(work_in_pairs if lanes < REGISTER else work, len(subjects), 2 * ceil(_subjects_per_part(maps) / 2))
    return np.ascontiguousarray(pooled[..., :filters]), np.ascontiguousarray(winners[..., :filters])


def conv_pool_gradients(
    maps: np.ndarray,
    subjects: np.ndarray,
    weights: np.ndarray,
    pool: int,
    winners: np.ndarray,
    upstream: np.ndarray,
    *,
    of_maps: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Takes the gradient of the pooled maps, `upstream`, back through `conv_pool`.

    Returns:
        The gradients of `maps[subjects]`, of the weights and of the bias. The first is empty without `of_maps`.
    """
    _, x, y, z, channels = maps.shape
    filters = weights.shape[-1]
    corners = geometry((x, y, z), channels, pool).corners
    lanes = 4 if channels == 1 else REGISTER if channels % REGISTER == 0 else 8
    # A filter is nine strips. Each holds the channels of three neighbours along z, which are contiguous in a map too.
    strips = widened(weights.reshape(9, 3 * channels, filters).transpose(2, 0, 1), lanes)
    maps_gradient = np.empty((len(subjects) if of_maps else 0, x, y, z, channels), np.float32)

    def work(part: slice) -> tuple[np.ndarray, np.ndarray]:
        count = len(subjects[part])
        # One more plane, since the last vector of a strip can reach past the strip's end.
        padded = aligned((count, x + 3, y + 2, z + 2, channels))
        padded_gradient = aligned((count if of_maps else 0, *padded.shape[1:]))
        gradients = aligned(strips.shape), np.empty(filters, np.float32)
        _pad(maps, subjects[part], padded)
        _backward(padded, corners, strips, lanes, winners[part], upstream[part], padded_gradient, *gradients)
        maps_gradient[part] = padded_gradient[:, 1:-2, 1:-1, 1:-1]
        return gradients

    (strips_gradient, bias_gradient), *others = in_parts(work, len(subjects), _subjects_per_part(maps))
    for of_strips, of_bias in others:
        strips_gradient += of_strips
        bias_gradient += of_bias
    weights_gradient = np.ascontiguousarray(strips_gradient[..., : 3 * channels].transpose(1, 2, 0))
    return maps_gradient, weights_gradient.reshape(weights.shape), bias_gradient


def _subjects_per_part(maps: np.ndarray) -> int:
    return ceil(VALUES_PER_PART / prod(maps.shape[1:]))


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
                        sums[row] = multiply_add(repeat(sources[row][distance], zero), weight, sums[row])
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


_ARGUMENTS = (
    reads(intp, 1),
    *[reads(int32, 2)] * 4,
    reads(float32, 2),
    reads(float32, 1),
    writes(float32, 5),
    writes(int32, 5),
)
_forward, _forward_in_pairs = (kernel(reads(dtype, 5), *_ARGUMENTS)(_convolve) for dtype in (float32, int64))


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
    """Copies each subject's map into a border of zeros."""
    _, x, y, z, channels = maps.shape
    padded.fill(0)
    for number, subject in enumerate(subjects):
        for i in range(x):
            for j in range(y):
                source, target = pointer(maps[subject, i, j], 0), pointer(padded[number, i + 1, j + 1], channels)
                for index in range(z * channels):
                    target[index] = source[index]


@helper
def _through_winners(
    padded: Any, padded_gradient: Any, strips: Any, strips_gradient: Any, found: Any, count: int, zero: Any
) -> Any:
    """Adds what some winners of one filter give to the gradients of its strips and of the maps.

    Returns:
        What they give to the gradient of its bias.
    """
    places, gradients = found
    line, plane, span = padded.strides[2] // 4, padded.strides[1] // 4, strips.shape[1]
    vectors = registers(9, zero)
    for first in range(0, span, length(zero)):
        for strip in range(9):
            vectors[strip] = load(pointer(strips_gradient, first), strip * span, zero)
        total = float32(0)
        for winner in range(count):
            total += gradients[winner]  # costs nothing here, beside the longer sums
            start, gradient = pointer(padded, places[winner] + first), repeat(gradients[winner], zero)
            for strip in range(9):
                distance = strip // 3 * plane + strip % 3 * line
                vectors[strip] = multiply_add(gradient, load(start, distance, zero), vectors[strip])
        for strip in range(9):
            store(pointer(strips_gradient, first), strip * span, vectors[strip])
        if len(padded_gradient):
            for strip in range(9):
                vectors[strip] = load(pointer(strips, first), strip * span, zero)
            for winner in range(count):
                start, gradient = pointer(padded_gradient, places[winner] + first), repeat(gradients[winner], zero)
                for strip in range(9):
                    distance = strip // 3 * plane + strip % 3 * line
                    store(start, distance, multiply_add(gradient, vectors[strip], load(start, distance, zero)))
    return total


@kernel(
    reads(float32, 5),
    reads(int32, 1),
    reads(float32, 3),
    intp,
    reads(int32, 5),
    reads(float32, 5),
    writes(float32, 5),
    writes(float32, 3),
    writes(float32, 1),
)
def _backward(
    padded: Any,
    corners: Any,
    strips: Any,
    lanes: int,
    winners: Any,
    upstream: Any,
    padded_gradient: Any,
    strips_gradient: Any,
    bias_gradient: Any,
) -> None:
    filters, windows = len(strips), len(padded) * len(corners)
    padded_gradient.fill(0)
    strips_gradient.fill(0)
    bias_gradient.fill(0)
    starts = registers(WINDOWS_PER_BLOCK, intp(0))
    places, gradients = registers(WINDOWS_PER_BLOCK, intp(0)), registers(WINDOWS_PER_BLOCK, float32(0))
    subject = window = 0
    for first in range(0, windows, WINDOWS_PER_BLOCK):
        block = min(WINDOWS_PER_BLOCK, windows - first)
        for row in range(block):
            starts[row] = subject * (padded.strides[0] // 4) + corners[window]
            subject, window = (subject, window + 1) if window + 1 < len(corners) else (subject + 1, 0)
        for number in range(filters):
            labels, values = pointer(winners, first * filters + number), pointer(upstream, first * filters + number)
            count = 0
            for row in range(block):  # lists the winners without an `if`, which the processor could not predict
                label, value = labels[row * filters], values[row * filters]
                places[count], gradients[count] = starts[row] + label, value
                count += label != NO_WINNER
            arguments = padded, padded_gradient, strips[number], strips_gradient[number], (places, gradients), count
            if lanes == 4:
                bias_gradient[number] += _through_winners(*arguments, zeros(4))
            elif lanes == 8:
                bias_gradient[number] += _through_winners(*arguments, zeros(8))
            else:
                bias_gradient[number] += _through_winners(*arguments, zeros(REGISTER))
