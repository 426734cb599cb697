"""A 3x3x3 convolution and its max pooling on TensorFlow, arranged to suit a CPU."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
import tensorflow as tf

VALUES_PER_CHUNK = 1_500_000
NARROW = 8  # channels, which fill only half a vector register
STRIDES = (1, 1, 1, 1, 1)
# Without AVX-512, oneDNN's filter gradient has only a slow reference kernel for its own padding.
PADS_FAST = not {"AVX512_SKX", "X86_V4"}.isdisjoint(np.show_config("dicts")["SIMD Extensions"].get("found", ()))


def conv_pool(inputs: Any, kernel: Any, pool: int, plain: Callable[[Any, Any], Any]) -> Any:
    """What `plain(inputs, kernel)` gives."""
    batch, *shape, channels = inputs.shape
    function = plain
    if min(shape) >= 3 and channels <= NARROW:
        function = partial(_with_narrow_output if kernel.shape[-1] <= NARROW else _with_narrow_input, pool=pool)
    chunks = min(batch * prod(shape) * kernel.shape[-1] // VALUES_PER_CHUNK, batch) if batch else 1
    if chunks < 2:
        return function(inputs, kernel)
    # A few subjects at a time stay in the cache, and idle cores can take chunks without changing any sum's order.
    sizes = [(batch + chunk) // chunks for chunk in range(chunks)]
    kernels = tf.unstack(tf.broadcast_to(kernel, [chunks, *kernel.shape]))
    return tf.concat([function(*chunk) for chunk in zip(tf.split(inputs, sizes), kernels, strict=True)], 0)


def _with_narrow_output(inputs: Any, kernel: Any, pool: int) -> Any:
    pairs = _max_pool(_in_pairs(inputs, kernel), (pool, pool, 1))
    return _max_pool(_unpaired(pairs, inputs.shape[3]), (1, 1, pool))


def _with_narrow_input(inputs: Any, kernel: Any, pool: int) -> Any:
    return _max_pool(_convolution(inputs, tf.convert_to_tensor(kernel)), (pool, pool, pool))


@tf.custom_gradient
def _convolution(inputs: Any, kernel: Any) -> Any:
    """The gradient of the inputs is itself a convolution, by the mirrored kernel, and has a narrow output."""

    def gradients(upstream: Any) -> tuple[Any, Any]:
        mirrored = tf.transpose(tf.reverse(kernel, (0, 1, 2)), (0, 1, 2, 4, 3))
        maps, padding = _padded(inputs, beyond_z=1)
        of_kernel = tf.raw_ops.Conv3DBackpropFilterV2(
            input=maps, filter_sizes=kernel.shape, out_backprop=upstream, strides=STRIDES, padding=padding
        )
        return _unpaired(_in_pairs(upstream, mirrored), inputs.shape[3]), of_kernel

    return tf.nn.conv3d(inputs, kernel, STRIDES, "SAME"), gradients


def _in_pairs(inputs: Any, kernel: Any) -> Any:
    """Convolves two neighbours along z as the channels of one voxel, which fills the register."""
    shifted = tf.concat([tf.pad(kernel, [(0, 0), (0, 0), (z, 1 - z), (0, 0), (0, 0)]) for z in (0, 1)], -1)
    maps, padding = _padded(inputs, beyond_z=1 + inputs.shape[3] % 2)
    return tf.nn.conv3d(maps, shifted, (1, 1, 1, 2, 1), padding)


def _padded(inputs: Any, beyond_z: int) -> tuple[Any, str]:
    """The maps to convolve, and the padding that is left to TensorFlow."""
    if PADS_FAST:
        return inputs, "SAME"
    _, x, y, z, channels = inputs.shape
    rows = tf.reshape(inputs, (-1, x, y, z * channels))
    rows = tf.pad(rows, [(0, 0), (1, 1), (1, 1), (channels, beyond_z * channels)])
    return tf.reshape(rows, (-1, x + 2, y + 2, z + 1 + beyond_z, channels)), "VALID"


def _unpaired(pairs: Any, z: int) -> Any:
    _, x, y, count, channels = pairs.shape
    rows = tf.reshape(pairs, (-1, count * channels))  # slicing five axes would outlast the convolution
    return tf.reshape(rows[:, : -channels // 2] if z % 2 else rows, (-1, x, y, z, channels // 2))


def _max_pool(maps: Any, window: tuple[int, int, int]) -> Any:
    return tf.nn.max_pool3d(maps, window, window, "SAME")
