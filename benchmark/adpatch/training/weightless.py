"""Builds a model only to look at it."""

from collections.abc import Callable

import keras
from keras.src.backend.common import global_state


def weightless(build: Callable[[], keras.Model]) -> keras.Model:
    """The model with no weight allocated, however large it is."""
    try:
        with keras.StatelessScope(initialize_variables=False):
            return build()
    finally:
        global_state.set_global_attribute("uninitialized_variables", [])  # or Keras would allocate them later
