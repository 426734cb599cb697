from . import layers
from ._util.tables import TextTable, read_table
from .contracts import (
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
from .errors import IncompleteError, InputError, OptionError
from .execution.runner import run
from .hooks import hookimpl
from .training.methods import KerasFusion, KerasNetwork
from .training.torch_network import TorchNetwork
from .volumes.nifti import read_image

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
    "TextTable",
    "TorchNetwork",
    "Training",
    "TrainingSet",
    "hookimpl",
    "layers",
    "read_image",
    "read_table",
    "run",
]
