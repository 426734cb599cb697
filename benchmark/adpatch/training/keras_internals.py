"""The only code that reaches into `keras.src` and private attributes, which any release of Keras can change."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state


def weightless(build: Callable[[], keras.Model]) -> keras.Model:
    """Builds a model only to look at it. No weight is allocated, however large the model is."""
    try:
        with keras.StatelessScope(initialize_variables=False):
            return build()
    finally:
        global_state.set_global_attribute("uninitialized_variables", [])  # or Keras would allocate them later


def value_of(variable: keras.Variable) -> np.ndarray:
    """A variable's value, or zeros if its model was built `weightless`."""
    if variable._value is None:
        return np.zeros(variable.shape, variable.dtype)
    return np.asarray(keras.ops.copy(variable))  # this shares the variable's memory


def restart_names() -> None:
    """Makes Keras number its layers from the start again.

    TensorFlow caches a kernel for every variable name, so names that count upwards would leak memory with each fit.
    """
    global_state.set_global_attribute("object_name_uids", None)


def as_stack(model: keras.Model) -> list[tuple[Any, Any]]:
    """Each layer with its output, if every layer is called once, on the output of the one before and on nothing else.

    For any other model, the list is empty.
    """
    nodes = [node for _, level in sorted(model._nodes_by_depth.items(), reverse=True) for node in level]
    stacked = len(nodes) == len(model.operations) and all(
        list(map(id, node.arguments.args)) == list(map(id, before.outputs)) and not node.arguments.kwargs
        for before, node in pairwise(nodes)
    )
    return [(node.operation, node.outputs[0]) for node in nodes[1:]] if stacked else []
