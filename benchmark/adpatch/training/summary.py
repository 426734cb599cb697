"""The size of a Keras network, layer by layer."""

from math import prod
from typing import Any

import keras

from adpatch.training.methods import KerasNetwork
from adpatch.training.weightless import weightless


def summarise(network: KerasNetwork, shape: Any) -> dict[str, Any]:
    """`layers` holds (name, kernel, stride, output, parameters), with the output after any pooling that follows."""
    model = weightless(lambda: network.model(shape))
    layers, activations = [["Input", (), (), shape, 0]], 0
    for layer in model.layers[1:]:
        output = keras.tree.flatten(layer.output)[0].shape[1:]
        activations += prod(output)
        size = output[:-1] if len(output) == 4 else output
        if layer.weights:
            kernel = getattr(layer, "kernel_size", None) or ()
            layers.append([layer.name, kernel, getattr(layer, "strides", ()), size, layer.count_params()])
        elif hasattr(layer, "pool_size") and len(layers) > 1:
            layers[-1][3] = size
    features = prod(model.outputs[1].shape[1:])
    return {"parameters": model.count_params(), "features": features, "activations": activations, "layers": layers}
