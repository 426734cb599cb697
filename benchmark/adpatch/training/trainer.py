"""Trains many models of one architecture on one set of compiled steps."""

import gc
import random
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from math import inf, isfinite, prod
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state

from adpatch.contracts import Epoch, Training, VolumeStack
from adpatch.errors import DivergedError
from adpatch.training.backend import backend

Inputs = np.ndarray | VolumeStack

RESIDENT_BYTES = 1_500_000_000  # larger sets are read a batch at a time
KEPT_PARAMETERS, KEPT_ARCHITECTURES = 25_000_000, 16

_compiled: dict[Hashable, Any] = {}


@dataclass(frozen=True)
class Trained:
    """The best weights of a fit. It stays valid when its steps go on to train another model."""

    steps: Any
    weights: list[Any]
    batch_size: int
    history: list[Epoch]

    def predict(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """The positive class's probability, and the features."""
        self.steps.restore(self.weights)
        unknown = np.zeros((len(inputs), 2), np.float32)
        outputs = [self.steps.evaluate(*batch) for batch in _batches(self.steps, inputs, unknown, self.batch_size)]
        probabilities, features = (np.concatenate([output[i] for output in outputs]) for i in (1, 2))
        return probabilities[:, 1], features.reshape(len(inputs), -1)


def fit(
    architecture: Hashable,
    build: Callable[[], keras.Model],
    train: tuple[Inputs, np.ndarray],
    validation: tuple[Inputs, np.ndarray],
    training: Training,
    rng: np.random.Generator,
) -> Trained:
    """Fits a new model, which gives (probabilities, features), to (inputs, labels)."""
    steps = _steps(architecture, build)
    # Initialisers and dropout draw their seeds from `random`. Keras's own seeding would also empty TensorFlow's caches.
    random.seed(int(rng.integers(2**31)))
    # TensorFlow caches a kernel for every variable name, so names that count upwards would leak memory with each fit.
    global_state.set_global_attribute("object_name_uids", None)
    steps.start(build(), training.learning_rate)

    labels = train[1]
    weights = len(labels) / (2 * np.bincount(labels, minlength=2)) if training.class_weights else np.ones(2)
    targets = np.diag(weights).astype(np.float32)  # a weighted one-hot row per class
    train_epoch = _trainer(steps, train[0], targets[labels], training.batch_size)
    validate = _validator(steps, validation[0], targets[validation[1]], training.batch_size)

    history: list[Epoch] = []
    best_loss, best_epoch, best_weights = inf, 0, []
    for number in range(1, training.epochs + 1):
        epoch = Epoch(train_epoch(rng.permutation(len(labels))), *validate())
        if not all(map(isfinite, epoch)):
            raise DivergedError(
                f"the loss is not finite in epoch {number}; lower learning_rate ({training.learning_rate:g})"
            )
        history.append(epoch)
        if epoch.validation_loss < best_loss:
            best_loss, best_epoch, best_weights = epoch.validation_loss, number, steps.snapshot()
        elif training.patience and number - best_epoch >= training.patience:
            break
    return Trained(steps, best_weights, training.batch_size, history)


def _steps(architecture: Hashable, build: Callable[[], keras.Model]) -> Any:
    steps = _compiled.pop(architecture, None)
    while len(_compiled) >= KEPT_ARCHITECTURES or _kept_parameters() > KEPT_PARAMETERS:
        del _compiled[max(_compiled, key=lambda kept: _compiled[kept].model.count_params())]
        gc.collect()
    _compiled[architecture] = steps or backend.Steps(build())
    return _compiled[architecture]


def _kept_parameters() -> int:
    return sum(steps.model.count_params() for steps in _compiled.values())


def _fits_on_device(inputs: Inputs) -> bool:
    return 4 * prod(inputs.shape) <= RESIDENT_BYTES


def _put(steps: Any, inputs: np.ndarray) -> Any:
    return backend.put(np.asarray(inputs, np.float32).reshape(-1, *steps.model.inputs[0].shape[1:]))


def _batches(steps: Any, inputs: Inputs, targets: np.ndarray, size: int) -> Iterator[tuple[Any, Any]]:
    for start in range(0, len(inputs), size):
        yield _put(steps, inputs[start : start + size]), backend.put(targets[start : start + size])


def _trainer(steps: Any, inputs: Inputs, targets: np.ndarray, size: int) -> Callable[[np.ndarray], float]:
    resident = (_put(steps, inputs[:]), backend.put(targets)) if _fits_on_device(inputs) else None

    def step(rows: np.ndarray) -> Any:
        if resident:
            return steps.train(*resident, backend.put(rows))
        return steps.train(_put(steps, inputs[rows]), backend.put(targets[rows]), backend.put(np.arange(len(rows))))

    def epoch(order: np.ndarray) -> float:
        # Losses stay on the device until the epoch ends, so that no step waits for the host.
        losses = [step(order[start : start + size]) for start in range(0, len(order), size)]
        return sum(map(float, losses)) / len(order)

    return epoch


def _validator(steps: Any, inputs: Inputs, targets: np.ndarray, size: int) -> Callable[[], tuple[float, float]]:
    resident = list(_batches(steps, inputs, targets, size)) if _fits_on_device(inputs) else None

    def validate() -> tuple[float, float]:
        outputs = [steps.evaluate(*batch)[:2] for batch in resident or _batches(steps, inputs, targets, size)]
        losses, probabilities = (np.concatenate(column) for column in zip(*outputs, strict=True))
        return float(losses.mean()), float(np.mean((probabilities[:, 1] >= 0.5) == (targets[:, 1] > 0)))

    return validate
