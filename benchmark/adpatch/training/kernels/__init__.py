"""Compiled loops that train on a CPU. They take and return NumPy arrays, and know nothing of Keras.

Importing this package compiles them, once for all sizes, or loads them from the cache.
"""

from adpatch.training.kernels.convolution import conv_pool
from adpatch.training.kernels.dense import Parameter, adam, adam_on_product, adam_step_size, product
from adpatch.training.kernels.dropout import dropout_factors
from adpatch.training.kernels.gradients import conv_pool_gradients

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
