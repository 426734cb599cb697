from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from pydantic import Field

import adpatch

if TYPE_CHECKING:
    import keras


class Attention(adpatch.KerasFusion):
    """Gated attention pooling: a mean of the patches' embeddings, with weights that differ by subject."""

    citation = "After Ilse, Tomczak and Welling (2018), ICML, arXiv:1802.04712"

    width: int = Field(128, ge=1, le=4096)
    """The length of an embedding."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """Before the last layer."""

    def build(self, sizes: Sequence[int]) -> "keras.Model":
        import keras
        from keras.layers import Dense, Dropout, Softmax

        inputs = keras.Input((sum(sizes),))
        # Each patch has its own network, so their features share no meaning until each has its own projection.
        parts = [inputs[:, end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]
        patches = keras.ops.stack([Dense(self.width, "relu")(part) for part in parts], axis=1)
        gated = Dense(self.width, "tanh")(patches) * Dense(self.width, "sigmoid")(patches)
        weights = Softmax(axis=1)(Dense(1, use_bias=False)(gated)) if len(sizes) > 1 else 1.0
        subject = keras.ops.sum(patches * weights, axis=1)
        return keras.Model(inputs, Dense(2, "softmax")(Dropout(self.dropout)(subject)))
