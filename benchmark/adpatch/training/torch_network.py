"""Networks that are PyTorch modules. PyTorch is imported only when one is built."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from adpatch.contracts import Crops, FittedNetwork, Network, Shape, Training
from adpatch.errors import OptionError
from adpatch.training import trainer
from adpatch.training.methods import as_network

if TYPE_CHECKING:
    import torch

    from adpatch.training.torch_steps import TorchSteps


class TorchNetwork(Network):
    """A network that is a PyTorch module, such as one of MONAI's. You write `build`, and the harness trains it.

    Training uses the same loop as for a Keras network: Adam, class weights and early stopping, as the suite's
    `training` settings say. The fields of your class are the network's options in a suite. It needs the `torch` extra.

    Attributes:
        feature_layer: The submodule whose output goes to the fusion, named as in `module.named_modules()`.

    Example:
        ```python
        class Linear(adpatch.TorchNetwork):
            feature_layer = "1"

            def build(self, shape):
                from torch import nn  # here, so that commands that train nothing start quickly

                return nn.Sequential(nn.Conv3d(1, 8, 3, stride=2, padding=1), nn.Flatten(), nn.LazyLinear(2))
        ```
    """

    feature_layer: ClassVar[str] = "features"

    @abstractmethod
    def build(self, shape: Shape) -> "torch.nn.Module":
        """Makes a new, untrained module. The harness calls this for each fit, after it has set the random seed.

        Args:
            shape: The (x, y, z) of a patch, in voxels. Raise a `ValueError` if the module cannot take it.

        Returns:
            A module on the CPU that takes a float32 tensor of shape (subjects, 1, x, y, z), with the channel first. It
            returns logits of shape (subjects, 2), for (negative, positive). Do not end it with a softmax: the harness
            applies one. Only its `state_dict` is exported.
        """

    def fit(self, train: Crops, validation: Crops, training: Training, rng: np.random.Generator) -> FittedNetwork:
        """Trains a new module on one patch, and keeps the weights of the epoch with the lowest validation loss.

        Args:
            train: The training subjects' volumes, of shape (subjects, x, y, z), and their labels.
            validation: The same for the validation subjects.
            training: The learning rate, the batch size and when to stop.
            rng: Decides the initial weights, the dropout masks and the order of the subjects.

        Raises:
            ValueError: If PyTorch is not installed, or the module is not as `build` describes.
            DivergedError: If a loss is not finite.
        """
        steps = steps_for(self, train.volumes.shape[1:], int(rng.integers(2**31)))
        data = (train.volumes, train.labels), (validation.volumes, validation.labels)
        return as_network(trainer.fit(steps, *data, training, rng))

    def restore(self, shape: Shape, state: Mapping[str, np.ndarray]) -> FittedNetwork:
        """Rebuilds a fitted network, without its history.

        Args:
            shape: The (x, y, z) of the patch that the network was trained on.
            state: What the fitted network's `state()` returned.

        Raises:
            ValueError: If the arrays do not fit the module.
        """
        return as_network(trainer.from_state(steps_for(self, shape), state))


def steps_for(network: TorchNetwork, shape: Sequence[int], seed: int = 0) -> "TorchSteps":
    """Steps that hold a new module's initial weights."""
    if find_spec("torch") is None:
        raise OptionError(
            "name", "this network needs PyTorch, which is not installed; install adpatch-bench with its `torch` extra"
        )
    from adpatch.training.torch_steps import TorchSteps

    x, y, z = shape
    return TorchSteps(lambda: network.build((x, y, z)), (x, y, z), network.feature_layer, seed)
