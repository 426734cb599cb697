"""The size of a PyTorch network, layer by layer."""

from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from adpatch.contracts import Network, Shape
from adpatch.training.methods import KerasNetwork
from adpatch.training.torch_network import TorchNetwork, steps_for

if TYPE_CHECKING:
    from torch import nn


def summarise_network(network: Network, shape: Any) -> dict[str, Any] | None:
    """Any network's parameters, features, activations and layers as plain values, or None if only fitting tells."""
    if isinstance(network, KerasNetwork):
        from adpatch.training.summary import summarise

        return summarise(network, shape)
    return _summarise(network, shape) if isinstance(network, TorchNetwork) else None


def _summarise(network: TorchNetwork, shape: Shape) -> dict[str, Any]:
    """A layer's output is that after any pooling that follows it."""
    steps = steps_for(network, shape)
    layers: list[dict[str, Any]] = [{"name": "Input", "kernel": (), "stride": (), "output": shape, "parameters": 0}]
    activations = 0

    def record(name: str, layer: "nn.Module", arguments: Any, output: Any) -> None:
        nonlocal activations
        if not hasattr(output, "shape") or len(output.shape) < 2:
            return
        activations += output[0].numel()
        size = tuple(output.shape[2:] if output.ndim == 5 else output.shape[1:])
        if parameters := sum(each.numel() for each in layer.parameters()):
            window = {"kernel": getattr(layer, "kernel_size", ()), "stride": getattr(layer, "stride", ())}
            window = {key: value if isinstance(value, tuple) else (value,) for key, value in window.items()}
            layers.append({"name": name, **window, "output": size, "parameters": parameters})
        elif "Pool" in type(layer).__name__ and len(layers) > 1:
            layers[-1]["output"] = size

    with ExitStack() as hooks:
        for name, layer in steps.module.named_modules():
            if not list(layer.children()):
                hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        steps.outputs(steps.example())
    parameters = sum(each.numel() for each in steps.module.parameters())
    return {"parameters": parameters, "features": steps.feature_count, "activations": activations, "layers": layers}
