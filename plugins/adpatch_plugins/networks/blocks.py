"""Layers that the normalised networks share. This imports Keras, so import it inside `build`."""

from typing import Any

import keras
from keras import ops

import adpatch

MOMENTUM, EPSILON = 0.9, 1e-5


class BatchNorm(keras.layers.Layer):
    """Batch normalisation whose running statistics are right from the first step.

    Keras's start at a variance of 1 and take hundreds of steps to forget it. An epoch here has a dozen, so
    early stopping would judge, and the fusion would be fed by, a network unlike the one being trained.
    """

    def build(self, shape: tuple[int, ...]) -> None:
        channels = shape[-1:]
        self.scale = self.add_weight(channels, "ones")
        self.offset = self.add_weight(channels, "zeros")
        self.mean = self.add_weight(channels, "zeros", trainable=False)
        self.variance = self.add_weight(channels, "ones", trainable=False)
        self.seen = self.add_weight((), "zeros", trainable=False)

    def call(self, inputs: Any, training: bool = False) -> Any:
        mean, variance = self.mean, self.variance
        if training:
            mean, variance = ops.moments(inputs, axes=(0, 1, 2, 3))
            # Batches count by their size, since an epoch's last may hold one subject.
            subjects = ops.cast(ops.shape(inputs)[0], self.seen.dtype)
            seen = MOMENTUM * self.seen + subjects
            self.seen.assign(seen)
            self.mean.assign(self.mean + subjects / seen * (mean - self.mean))
            self.variance.assign(self.variance + subjects / seen * (variance - self.variance))
        gain = self.scale * ops.rsqrt(variance + EPSILON)
        return inputs * gain + (self.offset - mean * gain)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape


def convolve(x: Any, filters: int, size: int = 3, **options: Any) -> Any:
    """Without a bias, which normalisation would remove."""
    return adpatch.layers.Conv3D(filters, size, use_bias=False, **options)(x)


def activate(x: Any) -> Any:
    return keras.layers.ReLU()(BatchNorm()(x))


def halve(x: Any) -> Any:
    return keras.layers.MaxPooling3D(2, padding="same")(x)


def classify(x: Any, dropout: float) -> Any:
    """Each channel's mean over the patch is a feature."""
    features = keras.layers.GlobalAveragePooling3D(name="features")(x)
    return keras.layers.Dense(2, "softmax")(keras.layers.Dropout(dropout)(features))
