"""The backward pass of `convolution.conv_pool`.

Of all the voxels of a pooling window, only the winner has a gradient. So this pass lists each filter's winners, and
visits no other voxel.
"""

from typing import Any

import numpy as np
from numba import float32, int32, intp

from adpatch.training.kernels.arrays import aligned
from adpatch.training.kernels.compiler import helper, kernel, reads, writes
from adpatch.training.kernels.convolution import by_subjects, with_border
from adpatch.training.kernels.geometry import NO_WINNER, geometry
from adpatch.training.kernels.vectors import (
    REGISTER,
    clear,
    distances,
    length,
    load,
    pointer,
    registers,
    repeat,
    store,
    zeros,
)

# The backward pass takes a block of windows at a time, whose voxels then stay in the cache. More channels mean fewer.
WINDOWS_PER_BLOCK, FEWEST_WINDOWS = 96, 12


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
    strips = aligned((filters, 9, 3 * channels + -3 * channels % lanes))
    strips[..., 3 * channels :] = 0
    _copy(weights.reshape(9, 3 * channels, filters), strips.transpose(1, 2, 0))
    maps_gradient = np.empty((len(subjects) if of_maps else 0, x, y, z, channels), np.float32)

    def work(part: slice) -> tuple[np.ndarray, np.ndarray]:
        padded = with_border(maps, subjects[part])
        padded_gradient = aligned((len(padded) if of_maps else 0, *padded.shape[1:]))
        gradients = aligned(strips.shape), np.empty(filters, np.float32)
        _backward(padded, corners, strips, lanes, winners[part], upstream[part], padded_gradient, *gradients)
        maps_gradient[part] = padded_gradient[:, 1 : x + 1, 1:-1, 1:-1]
        return gradients

    (strips_gradient, bias_gradient), *others = by_subjects(work, maps, subjects)
    for of_strips, of_bias in others:
        strips_gradient += of_strips
        bias_gradient += of_bias
    weights_gradient = np.empty(weights.shape, np.float32)
    _copy(strips_gradient[..., : 3 * channels].transpose(1, 2, 0), weights_gradient.reshape(9, -1, filters))
    return maps_gradient, weights_gradient, bias_gradient


@kernel(reads(float32, 3, "A"), writes(float32, 3, "A"))
def _copy(source: Any, target: Any) -> None:
    """Copies strip by strip, which keeps both in the cache. NumPy's order of copying takes a sixth of a small step."""
    for strip in range(len(source)):
        for row in range(source.shape[1]):
            for number in range(source.shape[2]):
                target[strip, row, number] = source[strip, row, number]


@helper
def _through_winners(
    padded: Any, padded_gradient: Any, strips: Any, strips_gradient: Any, found: Any, count: int, zero: Any
) -> Any:
    """Adds what some winners of one filter give to the gradients of its strips and of the maps.

    Returns:
        What they give to the gradient of its bias.
    """
    places, gradients = found
    (_, plane, line, _), span = distances(padded), strips.shape[1]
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
                vectors[strip] += gradient * load(start, distance, zero)
        for strip in range(9):
            store(pointer(strips_gradient, first), strip * span, vectors[strip])
        if len(padded_gradient):
            for strip in range(9):
                vectors[strip] = load(pointer(strips, first), strip * span, zero)
            for winner in range(count):
                start, gradient = pointer(padded_gradient, places[winner] + first), repeat(gradients[winner], zero)
                for strip in range(9):
                    distance = strip // 3 * plane + strip % 3 * line
                    store(start, distance, load(start, distance, zero) + gradient * vectors[strip])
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
    clear(padded_gradient)
    clear(strips_gradient)
    clear(bias_gradient)
    starts = registers(WINDOWS_PER_BLOCK, intp(0))
    places, gradients = registers(WINDOWS_PER_BLOCK, intp(0)), registers(WINDOWS_PER_BLOCK, float32(0))
    subject = window = 0
    size = min(max(2 * WINDOWS_PER_BLOCK // padded.shape[4], FEWEST_WINDOWS), WINDOWS_PER_BLOCK)
    for first in range(0, windows, size):
        block = min(size, windows - first)
        for row in range(block):
            starts[row] = subject * padded[0].size + corners[window]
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
