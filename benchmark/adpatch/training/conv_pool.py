"""The CPU kernel for `ConvPool`, as an operation that TensorFlow and JAX can compile and differentiate."""

from functools import partial
from typing import Any

import keras
import numpy as np

from adpatch.training import kernels
from adpatch.training.backend import backend
from adpatch.training.kernels.geometry import pooled_shape


def conv_pool(maps: Any, weights: Any, bias: Any, pool: int) -> Any:
    """The convolved, rectified and pooled maps."""

    def forward(maps: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> Any:
        return kernels.conv_pool(maps, np.arange(len(maps)), weights, bias, pool)

    def backward(
        maps: np.ndarray, weights: np.ndarray, winners: np.ndarray, upstream: np.ndarray, of_maps: bool = True
    ) -> Any:
        gradients = kernels.conv_pool_gradients(
            maps, np.arange(len(maps)), weights, pool, winners, upstream, of_maps=of_maps
        )
        return gradients if of_maps else gradients[1:]

    @keras.ops.custom_gradient
    def operation(*arguments: Any) -> Any:
        maps, weights, _ = arguments
        shape = (maps.shape[0], *pooled_shape(tuple(maps.shape[1:4]), pool), weights.shape[-1])
        pooled, winners = backend.call_numpy(forward, arguments, [(shape, "float32"), (shape, "int32")])

        def gradients(upstream: Any) -> Any:
            given, results = (maps, weights, winners, upstream), [(each.shape, "float32") for each in arguments]
            of_maps, *others = backend.call_numpy(backward, given, results)
            if maps.shape[-1] == 1:  # probably the model's input, so let the compiler drop the call above as unused
                others = backend.call_numpy(partial(backward, of_maps=False), given, results[1:])
            return of_maps, *others

        return pooled, gradients

    return operation(maps, keras.ops.copy(weights), keras.ops.copy(bias))  # a custom gradient takes no variables
