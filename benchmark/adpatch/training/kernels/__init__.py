"""Compiled loops that train on a CPU. They take and return NumPy arrays, and know nothing of Keras.

Importing this package compiles them, once for all sizes, or loads them from the cache.
"""

from adpatch.training.kernels.convolution import conv_pool, conv_pool_gradients
from adpatch.training.kernels.dense import Parameter, adam, adam_on_product, adam_step_size, product
from adpatch.training.kernels.dropout import dropout_factors

__all__ = [
    "Parameter",
    "adam",
    "adam_on_product",
    "adam_step_size",
    "conv_pool",
    "conv_pool_gradients",
    "dropout_factors",
    "product",
]
