"""One training step of a network, taken in a worker, and how far two such steps differ."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd

from adpatch.contracts import Crops, Training, VolumeStack
from adpatch.registry import Registry
from adpatch.registry.plugin import explain

SUBJECTS, SHAPE = 8, (24, 21, 18)  # sides that leave partial pooling windows

# Adam's first step follows only the gradient's sign, so one pooling window with another winner moves the update by a
# few percent. A wrong gradient moves it by 30% or more.
LOSS_TOLERANCE, UPDATE_TOLERANCE = 1e-3, 0.1


@dataclass(frozen=True)
class StepResult:
    loss: float
    update: np.ndarray  # how the step changed the features of the subjects that it trained on

    def differences(self, reference: "StepResult") -> tuple[float, float]:
        """The differences of the losses and of the updates, each relative to the reference's."""
        update = np.linalg.norm(self.update - reference.update) / np.linalg.norm(reference.update)
        return abs(self.loss / reference.loss - 1), float(update)

    def agrees_with(self, reference: "StepResult") -> bool:
        loss, update = self.differences(reference)
        return loss <= LOSS_TOLERANCE and update <= UPDATE_TOLERANCE


@dataclass(frozen=True)
class Step:
    """A worker's task: one step of a shipped network on random maps. It returns the result, or what went wrong.

    With `stock=True`, Keras's own operations take the place of our CPU kernels.
    """

    network: str
    stock: bool = False

    def __call__(self, _: Callable[[str], None]) -> StepResult | str:
        try:
            with ExitStack() as patches:
                if self.stock:
                    patches.enter_context(patch("adpatch.layers.ConvPool.suits_kernels", False))
                # A step too small to move any weight gives the starting point.
                (_loss, before), (loss, after) = self._train(1e-30), self._train(1e-4)
        except Exception as error:
            return explain(error, self.network)
        return StepResult(loss, after - before)

    def _train(self, learning_rate: float) -> tuple[float, np.ndarray]:
        registry = Registry(built_in_only=True)
        # Devices need not draw the same dropout masks.
        has_dropout = "dropout" in registry.find("network", self.network)[1].model_fields
        network = registry.create("network", self.network, {"dropout": 0} if has_dropout else {})
        maps = np.random.default_rng(0).random((SUBJECTS, *SHAPE), np.float32)
        people = pd.DataFrame(index=range(SUBJECTS))
        crops = Crops(VolumeStack(maps.__getitem__, SUBJECTS, SHAPE), people, np.arange(SUBJECTS) % 2)
        training = Training(learning_rate=learning_rate, batch_size=SUBJECTS, epochs=1)
        fitted = network.fit(crops, crops, training, np.random.default_rng(0))
        return fitted.history[0].loss, fitted.predict(crops)[1]
