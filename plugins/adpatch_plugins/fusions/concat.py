import random
from collections.abc import Sequence
from math import sqrt
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

import adpatch

if TYPE_CHECKING:
    import keras


class Concat(adpatch.KerasFusion):
    """The paper's subject-level network: all patches' features into three fully connected layers."""

    citation = "Shen et al. (2023), Brain Sciences 13:254, doi:10.3390/brainsci13020254"

    dropout: float = Field(0.5, ge=0, lt=1)
    l2: float = Field(1e-4, ge=0)
    """Times the sum of squares of the first two layers' kernels."""

    def build(self, sizes: Sequence[int]) -> "keras.Model":
        import keras

        x = inputs = keras.Input((sum(sizes),))
        for units in (2048, 512):
            penalty = keras.regularizers.L2(self.l2)
            x = keras.layers.Dense(units, "relu", kernel_initializer=glorot_uniform, kernel_regularizer=penalty)(x)
            x = keras.layers.Dropout(self.dropout)(x)
        return keras.Model(inputs, keras.layers.Dense(2, "softmax")(x))


def glorot_uniform(shape: tuple[int, int], dtype: str | None = None) -> np.ndarray:
    """Keras's default initialiser. On TensorFlow, that one takes three times the kernel's memory and never frees it."""
    weights = np.random.default_rng(random.getrandbits(64)).random(shape, np.float32)  # the harness seeds `random`
    weights -= 0.5
    weights *= 2 * sqrt(6 / sum(shape))
    return weights
