"""The size of a Keras network, layer by layer."""

from math import prod
from typing import Any

import keras

from adpatch.training.keras_internals import weightless
from adpatch.training.methods import KerasNetwork


def summarise(network: KerasNetwork, shape: Any) -> dict[str, Any]:
    """As plain values. A layer's output is that after any pooling that follows it."""
    model = weightless(lambda: network.model(shape))
    layers = [{"name": "Input", "kernel": (), "stride": (), "output": shape, "parameters": 0}]
    activations = 0
    for layer in model.layers[1:]:
        output = keras.tree.flatten(layer.output)[0].shape[1:]
        activations += prod(output)
        size = output[:-1] if len(output) == 4 else output
        if layer.weights:
            window = {"kernel": getattr(layer, "kernel_size", ()), "stride": getattr(layer, "strides", ())}
            layers.append({"name": layer.name, **window, "output": size, "parameters": layer.count_params()})
        elif hasattr(layer, "pool_size") and len(layers) > 1:
            layers[-1]["output"] = size
    features = prod(model.outputs[1].shape[1:])
    return {"parameters": model.count_params(), "features": features, "activations": activations, "layers": layers}
