"""Checks a Keras model, measures it, and chooses the steps that train it."""

import gc
import random
from collections.abc import Callable, Hashable, Iterator
from math import prod
from typing import Any

import keras
import numpy as np
from cachetools import LRUCache

from adpatch.contracts import Training
from adpatch.training import kernel_backend
from adpatch.training.backend import backend
from adpatch.training.keras_internals import reseeded, restart_names, weightless
from adpatch.training.layers import BatchNorm, Conv3D, ConvPool
from adpatch.training.loss import weighted_cross_entropy
from adpatch.training.trainer import Steps, check_bag_outputs

KEPT_PARAMETERS, KEPT_ARCHITECTURES = 25_000_000, 16
LARGE_MODEL = 10_000_000  # parameters: from here on, freeing a model's memory at once is worth a garbage collection

_compiled: dict[Hashable, Any] = {}  # the most recently used comes last
_stacks: LRUCache[Hashable, tuple[keras.Model, int]] = LRUCache(LARGE_MODEL, lambda built: built[0].count_params())


def with_features(model: keras.Model, shape: tuple[int, ...], layer: str | None) -> keras.Model:
    """Checks what a plugin built, and gives it the outputs (probabilities, the named layer's output)."""
    _check(model, shape, lambda: model.outputs)
    if layer and layer not in [each.name for each in model.layers]:
        raise ValueError(f"the model must have a layer named '{layer}', whose output goes to the fusion")
    (output,) = model.outputs
    return keras.Model(model.inputs[0], [output, model.get_layer(layer).output if layer else output])


def as_bag(model: keras.Model, shape: tuple[int, ...], own_loss: Callable[[Any, Any], Any]) -> keras.Model:
    """Checks what a bag network built, and gives it the outputs (probabilities, features, all outputs by name)."""

    def named() -> dict[str, Any]:
        return dict(model.output) if isinstance(model.output, dict) else {"probabilities": model.output}

    _check(model, shape, lambda: keras.tree.flatten(named().get("probabilities", [])))
    outputs = named()
    made_up = {name: keras.ops.full((3, *each.shape[1:]), 0.5) for name, each in outputs.items()}
    check_bag_outputs(made_up, own_loss(made_up, keras.ops.arange(3) % 2), 3, shape[0])
    probabilities = outputs["probabilities"]
    bag = keras.Model(model.inputs[0], [probabilities, outputs.get("features", probabilities), outputs])
    bag.own_loss, bag.weighs = own_loss, "weights" in outputs
    return bag


def _check(model: keras.Model, shape: tuple[int, ...], outputs: Callable[[], list[Any]]) -> None:
    if not isinstance(model, keras.Model) or not getattr(model, "inputs", None):
        raise ValueError("build() must return a keras.Model that starts at a keras.Input")
    if [tuple(tensor.shape) for tensor in model.inputs] != [(None, *shape)]:
        raise ValueError(f"the model must have one input of shape {shape}")
    if [tuple(tensor.shape) for tensor in outputs()] != [(None, 2)]:
        of_bag = ', or a dict that holds it as "probabilities"' if len(shape) == 5 else ""
        raise ValueError(f"the model must have one output, a softmax over 2 classes{of_bag}")
    if not _gives_probabilities(keras.Model(model.inputs[0], outputs()[0])):
        raise ValueError("the model's two outputs are not probabilities that sum to 1; end it with Dense(2, 'softmax')")


def _gives_probabilities(model: keras.Model) -> bool:
    if getattr(model.operations[-1], "activation", None) is keras.activations.softmax:
        return True
    # There are many other ways to write a softmax, so try the model. With weights of zero, two sigmoids would pass.
    rng = np.random.default_rng(0)
    weights = [rng.uniform(-1, 1, each.shape) / prod(each.shape[:-1]) ** 0.5 for each in model.trainable_variables]
    inputs = rng.random((3, *model.inputs[0].shape[1:]), np.float32)
    outputs = np.asarray(model.stateless_call(weights, model.non_trainable_variables, inputs)[0], float)
    return not ((outputs < 0).any() or (abs(outputs.sum(axis=1) - 1) > 0.01).any())


def normalises_one_value(build: Callable[[], keras.Model]) -> bool:
    """Whether one subject gives a batch normalisation one value for each channel, which it turns into a constant."""
    model = weightless(build)
    layers = [layer for layer in model.layers if layer.trainable and _has_batch_norm(layer)]
    if not layers:
        return False
    subject = keras.KerasTensor((1, *model.inputs[0].shape[1:]))
    inputs = keras.tree.flatten(keras.Model(model.inputs[0], [layer.input for layer in layers])(subject))
    shapes = [  # a `ConvPool` normalises after its convolution, and before its pooling
        Conv3D.compute_output_shape(layer, given.shape) if isinstance(layer, ConvPool) else given.shape
        for layer, given in zip(layers, inputs, strict=True)
    ]
    return any(set(shape[:-1]) == {1} for shape in shapes)


def _has_batch_norm(layer: Any) -> bool:
    if isinstance(layer, ConvPool):
        return layer.norm is not None
    return isinstance(layer, BatchNorm | keras.layers.BatchNormalization)


def summarise(build: Callable[[], keras.Model]) -> dict[str, Any]:
    """What `Network.summarise` returns. A layer's output is that after any pooling that follows it."""
    model = weightless(build)
    patches, shape = prod(model.inputs[0].shape[1:-4]), model.inputs[0].shape[-4:-1]
    layers = [{"name": "Input", "kernel": (), "stride": (), "output": shape, "parameters": 0}]
    activations = 0
    for layer in _layers(model):
        output = keras.tree.flatten(layer.output)[0].shape[1:]
        hidden = 2 * layer.pool**3 if isinstance(layer, ConvPool) and layer.norm else 0  # its maps before pooling
        activations += prod(output) * (1 + hidden) * (patches if len(output) == 4 else 1)  # a bag has maps for each
        size = output[:-1] if len(output) == 4 else output
        if layer.weights:
            window = {"kernel": getattr(layer, "kernel_size", ()), "stride": getattr(layer, "strides", ())}
            layers.append({"name": layer.name, **window, "output": size, "parameters": layer.count_params()})
        elif hasattr(layer, "pool_size") and len(layers) > 1:
            layers[-1]["output"] = size
    features = prod(model.outputs[1].shape[1:])
    return {"parameters": model.count_params(), "features": features, "activations": activations, "layers": layers}


def _layers(model: keras.Model) -> Iterator[Any]:
    for layer in model.layers:
        if isinstance(layer, keras.Model) and getattr(layer, "inputs", None):
            yield from _layers(layer)
        elif not isinstance(layer, keras.layers.InputLayer):
            yield layer


def steps_for(architecture: Hashable, build: Callable[[], keras.Model], seed: int | None, fixed: bool = False) -> Steps:
    """Steps that hold a new model's initial weights.

    Args:
        architecture: Equal for models that can probably share their compiled steps.
        build: Returns a model whose outputs are (probabilities, features).
        seed: Decides the initial weights and the dropout masks. It is None if the weights are known already.
        fixed: Whether `build` always makes the same model, apart from its initial weights.
    """
    if architecture in _stacks:
        model, built_with = _stacks[architecture]
        again = kernel_backend.Steps(model)
        if seed is not None:
            again.restore(reseeded(model, built_with, seed))
        return again
    if seed is None:  # drawing a large model's initial weights would take seconds
        restart_names()
        if not backend.ON_GPU and kernel_backend.can_train(model := weightless(build)):
            return kernel_backend.Steps(model)
    # Initialisers and dropout draw their seeds from `random`. Keras's own seeding would also empty TensorFlow's caches.
    random.seed(seed or 0)
    restart_names()
    model = build()
    if backend.ON_GPU or not kernel_backend.can_train(model):
        return _compiled_steps(architecture, model)
    steps, large = kernel_backend.Steps(model), model.count_params() > LARGE_MODEL
    if fixed and model.count_params() <= _stacks.maxsize:  # building takes longer than a short fit
        _stacks[architecture] = model, seed or 0
    del model
    if large:
        gc.collect()
    return steps


def _compiled_steps(architecture: Hashable, model: keras.Model) -> Steps:
    """Compiling takes longer than training a small network. So an earlier model's steps take this one's weights."""
    penalties = [repr(getattr(variable.regularizer, "__dict__", None)) for variable in model.variables]
    key = architecture, *penalties, *((variable.shape, variable.trainable) for variable in model.variables)
    steps = _compiled.pop(key, None)
    if steps is None or not _computes_the_same(steps, model):
        steps = backend.Steps(model)
    while len(_compiled) >= KEPT_ARCHITECTURES or _kept_parameters() > KEPT_PARAMETERS:
        del _compiled[next(iter(_compiled))]
        gc.collect()
    _compiled[key] = steps
    steps.restore([variable.value for variable in model.variables])
    return steps


def _kept_parameters() -> int:
    return sum(steps.model.count_params() for steps in _compiled.values())


def _computes_the_same(steps: Steps, model: keras.Model) -> bool:
    """False if `build` gave this model other constants, such as a mask, than the one that the steps were made for."""
    inputs = np.random.default_rng(0).random((2, *model.inputs[0].shape[1:]), np.float32)
    targets = np.eye(2, dtype=np.float32)
    batch = steps.put(inputs), steps.put(targets)
    variables = model.trainable_variables, model.non_trainable_variables
    (in_training, *_), _ = model.stateless_call(*variables, batch[0], training=True)
    expected = *model(batch[0], training=False)[:2], keras.ops.sum(weighted_cross_entropy(targets, in_training))
    steps.restore([variable.value for variable in model.variables])
    steps.start(Training())
    found = *steps.evaluate(*batch)[1:3], steps.train(*batch, steps.put(np.arange(2)))
    return all(np.allclose(one, other, rtol=1e-4, atol=1e-6) for one, other in zip(found, expected, strict=True))
