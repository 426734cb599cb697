"""The loss that the backends minimise."""

from typing import Any

import keras


def weighted_cross_entropy(targets: Any, probabilities: Any) -> Any:
    """Per subject. A row of `targets` holds the class's weight at the class's place, and 0 at the other."""
    # The weight is kept out of the labels: TensorFlow's gradient assumes that they sum to 1.
    entropy = keras.losses.categorical_crossentropy(keras.ops.sign(targets), probabilities)
    return keras.ops.sum(targets, axis=1) * entropy


def l2_strength(variable: keras.Variable) -> float:
    """The strength of a variable's plain L2 penalty, or 0. Its gradient is known, and needs no pass of its own."""
    return float(variable.regularizer.l2) if type(variable.regularizer) is keras.regularizers.L2 else 0.0
