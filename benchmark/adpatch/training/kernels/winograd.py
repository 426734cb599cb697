"""The forward pass for pooling of 2, with 64 multiplications for each window and channel in place of 216.

This is Winograd's method F(2, 3) along each axis, as in Lavin and Gray (2016), arXiv:1509.09308. Along one axis, sums
and differences turn four inputs into four *points*, and three weights likewise. The points are multiplied pair by pair,
and sums and differences of the four products are two neighbouring outputs. In three dimensions, that is one window.
"""

from functools import lru_cache, reduce
from math import prod
from typing import Any

import numpy as np
from numba import float32, int32

from adpatch.training.kernels.arrays import aligned
from adpatch.training.kernels.compiler import helper, kernel, reads, writes
from adpatch.training.kernels.dense import product
from adpatch.training.kernels.geometry import NO_WINNER, geometry, pooled_shape
from adpatch.training.kernels.vectors import (
    LANES,
    REGISTER,
    ROWS,
    distances,
    length,
    load,
    pointer,
    registers,
    repeat,
    store,
    where_larger,
    zeros,
)

CHANNELS = 8  # are transformed at a time
POINT = ROWS * CHANNELS  # the values of one point, for all the windows that are worked on together
BLOCK = 16 * ROWS  # vectors: a plane of 4 x 4 points for each of those windows
COST = 130  # of a window, with the sums and differences, in multiplications of the plain method
WEIGHTS_TO_POINTS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
OF_WEIGHTS = reduce(np.kron, [WEIGHTS_TO_POINTS] * 3)


def pays(shape: tuple[int, ...], channels: int, pool: int) -> bool:
    """Whether this method applies and is the faster one. On a small map, the plain one leaves out many taps."""
    taps = prod(3 * side - 2 for side in shape)
    return pool == 2 and channels % CHANNELS == 0 and COST * prod(pooled_shape(shape, 2)) < taps


def weight_points(weights: np.ndarray) -> np.ndarray:
    """Turns (27 x channels, filters) into (64, channels, filters)."""
    return product(OF_WEIGHTS, weights.reshape(27, -1)).reshape(64, -1, weights.shape[1])


def forward(
    shape: tuple[int, ...], pool: int, weights: np.ndarray, bias: np.ndarray, padded: np.ndarray, *outputs: np.ndarray
) -> None:
    """Fills the pooled maps and their winners, given the weights' points and padded maps of this shape."""
    channels = padded.shape[-1]
    points = aligned((channels // CHANNELS, 64, POINT))
    _forward(padded, geometry(shape, channels, pool).corners, _in_map(shape), points, weights, bias, *outputs)


@lru_cache(maxsize=64)
def _in_map(shape: tuple[int, ...]) -> np.ndarray:
    """For each window, which of its 8 voxels exist."""
    return reduce(np.kron, [np.int32(np.arange(side + side % 2) < side).reshape(-1, 2) for side in shape])


@helper
def to_points(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any, Any]:
    """The four points that four inputs give."""
    return a - c, b + c, c - b, b - d


@helper
def from_points(products: Any, start: int, step: int) -> tuple[Any, Any]:
    """The two outputs that four products give."""
    a, b, c, d = products[start], products[start + step], products[start + 2 * step], products[start + 3 * step]
    return a + b + c, b - c - d


@helper
def _line_points(one: Any, other: Any, sign: Any, at: int, step: int) -> tuple[Any, Any, Any, Any]:
    """The points of four voxels along z, in the sum or the difference of two planes."""
    voxels = registers(4, sign)
    for z in range(4):
        voxels[z] = load(one, at + z * step, sign) + sign * load(other, at + z * step, sign)
    return to_points(voxels[0], voxels[1], voxels[2], voxels[3])


@helper
def _transform_window(padded: Any, corner: int, points: Any, row: int) -> None:
    """Turns the 4 x 4 x 4 voxels around a window into its 64 points: along x, then z, then y.

    Along x and y, `to_points` is spelt out in an order that needs few registers.
    """
    _, plane, line, channels = distances(padded)
    for group in range(len(points)):
        source = corner + group * CHANNELS
        for x, (first, second, factor) in enumerate(((0, 2, -1), (1, 2, 1), (2, 1, -1), (1, 3, -1))):
            sign = repeat(float32(factor), zeros(CHANNELS))
            planes = pointer(padded, source + first * plane), pointer(padded, source + second * plane), sign
            target = pointer(points, (64 * group + 16 * x) * POINT + row * CHANNELS)
            b, c = _line_points(*planes, line, channels), _line_points(*planes, 2 * line, channels)
            for z in range(4):
                store(target, (4 + z) * POINT, b[z] + c[z])
                store(target, (8 + z) * POINT, c[z] - b[z])
            a = _line_points(*planes, 0, channels)
            for z in range(4):
                store(target, z * POINT, a[z] - c[z])
            d = _line_points(*planes, 3 * line, channels)
            for z in range(4):
                store(target, (12 + z) * POINT, b[z] - d[z])


@helper
def _convolve(points: Any, weights: Any, first: int, voxels: Any, zero: Any) -> None:
    """Fills `voxels[16 * row:]` with each window's 2 x 2 voxels at its 4 points along x, for filters from `first`."""
    _, channels, filters = weights.shape
    sums, products, lines = registers(ROWS, zero), registers(BLOCK, zero), registers(8, zero)
    for x in range(4):
        for place in range(16):
            for row in range(ROWS):
                sums[row] = zero
            for group in range(len(points)):
                values = pointer(points, (64 * group + 16 * x + place) * POINT)
                its_weights = pointer(weights, ((16 * x + place) * channels + group * CHANNELS) * filters + first)
                for channel in range(CHANNELS):
                    weight = load(its_weights, channel * filters, zero)
                    for row in range(ROWS):
                        sums[row] += repeat(values[row * CHANNELS + channel], zero) * weight
            for row in range(ROWS):
                products[16 * row + place] = sums[row]
        for start in range(0, BLOCK, 16):
            for y in range(4):
                lines[y], lines[4 + y] = from_points(products, start + 4 * y, 1)
            for z in range(2):
                voxels[start + 4 * x + z], voxels[start + 4 * x + z + 2] = from_points(lines, 4 * z, 1)


@helper
def _conv_pool(
    padded: Any, corners: Any, in_map: Any, points: Any, weights: Any, bias: Any, outputs: Any, zero: Any
) -> None:
    pooled, winners = outputs
    volume, plane, line, channels = distances(padded)
    count, voxels, values = len(padded) * len(corners), registers(BLOCK, zero), registers(8, zero)
    for top in range(0, count, ROWS):
        for row in range(ROWS):
            subject, window = divmod(min(top + row, count - 1), len(corners))
            _transform_window(padded, subject * volume + corners[window], points, row)
        for first in range(0, len(bias), length(zero)):
            _convolve(points, weights, first, voxels, zero)
            for row in range(min(ROWS, count - top)):
                exists = pointer(in_map, (top + row) % len(corners) * 8)
                largest, labels = zero, repeat(int32(NO_WINNER), zero)
                for place in range(4):
                    values[place], values[4 + place] = from_points(voxels, 16 * row + place, 4)
                for voxel in range(8):
                    if exists[voxel]:
                        value = values[voxel] + load(pointer(bias, first), 0, zero)
                        label = int32(voxel // 4 * plane + voxel // 2 % 2 * line + voxel % 2 * channels)
                        labels = where_larger(value, largest, repeat(label, zero), labels)
                        largest = where_larger(value, largest, value, largest)
                store(pointer(pooled, first), (top + row) * len(bias), largest)
                store(pointer(winners, first), (top + row) * len(bias), labels)


@kernel(
    reads(float32, 5),
    reads(int32, 1),
    reads(int32, 2),
    writes(float32, 3),
    reads(float32, 3),
    reads(float32, 1),
    writes(float32, 5),
    writes(int32, 5),
)
def _forward(
    padded: Any, corners: Any, in_map: Any, points: Any, weights: Any, bias: Any, pooled: Any, winners: Any
) -> None:
    arguments = padded, corners, in_map, points, weights, bias, (pooled, winners)
    if len(bias) == REGISTER:
        _conv_pool(*arguments, zeros(REGISTER))
    else:
        _conv_pool(*arguments, zeros(LANES))
