"""Keras layers that compute what the stock ones do, faster. Import them inside `build`."""

from math import ceil
from typing import Any

import keras

from adpatch.training.backend import backend


class Conv3D(keras.layers.Conv3D):
    """A same-padded convolution that stays fast on maps under 3 voxels wide, and on a CPU without AVX-512."""

    def __init__(self, filters: int, kernel_size: Any = 3, padding: str = "same", **options: Any) -> None:
        super().__init__(filters, kernel_size, padding=padding, **options)

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        fast = min(inputs.shape[1:4]) >= 3 and backend.pads_fast()
        if fast or self.padding != "same" or set(self.dilation_rate) != {1}:
            return super().convolution_op(inputs, kernel)
        # Here TensorFlow's own padding would make the filter gradient 20 or more times slower.
        padding, taps = [], []
        for length, size, stride in zip(inputs.shape[1:4], self.kernel_size, self.strides, strict=True):
            total = max((ceil(length / stride) - 1) * stride + size - length, 0)
            # On a single voxel, all taps but one see only padding.
            padding.append((0, 0) if length == 1 else (total // 2, total - total // 2))
            taps.append(slice(total // 2, total // 2 + 1) if length == 1 else slice(None))
        padded = keras.ops.pad(inputs, [(0, 0), *padding, (0, 0)])
        return keras.ops.conv(padded, kernel[tuple(taps)], strides=self.strides, padding="valid")


class ConvPool(Conv3D):
    """A 3x3x3 convolution, ReLU and max pooling, all same-padded.

    Pooling commutes with the bias and with ReLU, so it goes first and leaves them a fraction of the voxels.
    """

    def __init__(self, filters: int, pool: int = 2, **options: Any) -> None:
        super().__init__(filters, **options)
        self.pool = pool

    def call(self, inputs: Any) -> Any:
        kernel = keras.ops.convert_to_tensor(self.kernel)
        pooled = backend.conv_pool(inputs, kernel, self.pool, self._conv_pool)
        return keras.ops.relu(pooled + self.bias)

    def _conv_pool(self, inputs: Any, kernel: Any) -> Any:
        return keras.ops.max_pool(self.convolution_op(inputs, kernel), self.pool, self.pool, padding="same")

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (input_shape[0], *(ceil(length / self.pool) for length in input_shape[1:4]), self.filters)
