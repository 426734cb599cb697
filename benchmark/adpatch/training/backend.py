"""The module that holds what is particular to the Keras backend in use."""

from importlib import import_module

import keras

backend = import_module(f"adpatch.training.{keras.backend.backend()}_backend")
