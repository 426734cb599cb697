"""A benchmark of patch sampling strategies. These names are all that a plugin or a script needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from adpatch import layers
    from adpatch.contracts import (
        Crops,
        Encodings,
        Epoch,
        FittedFusion,
        FittedNetwork,
        Fusion,
        Network,
        Patch,
        Sampler,
        Training,
        TrainingSet,
    )
    from adpatch.errors import IncompleteError, InputError, OptionError
    from adpatch.hooks import hookimpl
    from adpatch.runner import run
    from adpatch.tabular import read_table
    from adpatch.training.methods import KerasFusion, KerasNetwork
    from adpatch.volumes.nifti import read_image

__all__ = [
    "Crops",
    "Encodings",
    "Epoch",
    "FittedFusion",
    "FittedNetwork",
    "Fusion",
    "IncompleteError",
    "InputError",
    "KerasFusion",
    "KerasNetwork",
    "Network",
    "OptionError",
    "Patch",
    "Sampler",
    "Training",
    "TrainingSet",
    "hookimpl",
    "layers",
    "read_image",
    "read_table",
    "run",
]

_HOMES = {
    "IncompleteError": "errors",
    "InputError": "errors",
    "OptionError": "errors",
    "hookimpl": "hooks",
    "read_image": "volumes.nifti",
    "read_table": "tabular",
    "run": "runner",
    "KerasFusion": "training.methods",
    "KerasNetwork": "training.methods",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` need not wait for NumPy, let alone Keras.
    if name not in __all__:
        raise AttributeError(f"module 'adpatch' has no attribute {name!r}")
    if name == "layers":
        return import_module("adpatch.layers")
    return getattr(import_module(f"adpatch.{_HOMES.get(name, 'contracts')}"), name)
