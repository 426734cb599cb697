"""Builds a Keras model, and chooses the steps that train it."""

import gc
import random
from collections.abc import Callable, Hashable
from typing import Any

import keras
import numpy as np

from adpatch.training import kernel_backend
from adpatch.training.backend import backend
from adpatch.training.keras_internals import restart_names, weightless
from adpatch.training.loss import weighted_cross_entropy
from adpatch.training.trainer import Steps

KEPT_PARAMETERS, KEPT_ARCHITECTURES = 25_000_000, 16
LARGE_MODEL = 10_000_000  # parameters: from here on, freeing a model's memory at once is worth a garbage collection

_compiled: dict[Hashable, Any] = {}  # the most recently used comes last


def steps_for(architecture: Hashable, build: Callable[[], keras.Model], seed: int) -> Steps:
    """Steps that hold a new model's initial weights.

    Args:
        architecture: Equal for models that can probably share their compiled steps.
        build: Returns a model whose outputs are (probabilities, features).
        seed: Decides the initial weights and the dropout masks.
    """
    # Initialisers and dropout draw their seeds from `random`. Keras's own seeding would also empty TensorFlow's caches.
    random.seed(seed)
    restart_names()
    model = build()
    if backend.ON_GPU or not kernel_backend.can_train(model):
        return _compiled_steps(architecture, model)
    steps, large = kernel_backend.Steps(model), model.count_params() > LARGE_MODEL
    del model
    if large:
        gc.collect()
    return steps


def steps_to_restore(architecture: Hashable, build: Callable[[], keras.Model]) -> Steps:
    """Steps for weights that are known already. Drawing a large model's initial weights would take seconds."""
    restart_names()
    if not backend.ON_GPU and kernel_backend.can_train(model := weightless(build)):
        return kernel_backend.Steps(model)
    return steps_for(architecture, build, 0)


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
    (in_training, _), _ = model.stateless_call(*variables, batch[0], training=True)
    expected = *model(batch[0], training=False), keras.ops.sum(weighted_cross_entropy(targets, in_training))
    steps.restore([variable.value for variable in model.variables])
    steps.start(learning_rate=0)
    found = *steps.evaluate(*batch)[1:], steps.train(*batch, steps.put(np.arange(2)))
    return all(np.allclose(one, other, rtol=1e-4, atol=1e-6) for one, other in zip(found, expected, strict=True))
