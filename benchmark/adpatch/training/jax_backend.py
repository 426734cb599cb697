"""Compiled steps on JAX."""

from collections.abc import Callable
from typing import Any

import jax
import keras

from adpatch.training.loss import weighted_cross_entropy

ON_GPU = jax.default_backend() == "gpu"

put = jax.device_put


def pads_fast() -> bool:
    return True


def conv_pool(inputs: Any, kernel: Any, pool: int, plain: Callable[[Any, Any], Any]) -> Any:
    return plain(inputs, kernel)


class Steps:
    """A model that gives (probabilities, features), compiled once a batch size for any weights and learning rate."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.optimizer = keras.optimizers.Adam()
        self.optimizer.build(model.trainable_variables)
        self._train = jax.jit(self._step, donate_argnums=0)
        self._evaluate = jax.jit(self._forward)

    def start(self, fresh: keras.Model, learning_rate: float) -> None:
        self.optimizer.learning_rate = learning_rate
        groups = fresh.trainable_variables, fresh.non_trainable_variables, self.optimizer.variables
        self.state = [[variable.value.copy() for variable in group] for group in groups]

    def snapshot(self) -> list[Any]:
        return jax.tree.map(jax.numpy.copy, self.state[:2])  # a step reuses the memory of its state

    def restore(self, values: list[Any]) -> None:
        self.state = [*values, []]

    def train(self, inputs: Any, targets: Any, rows: Any) -> Any:
        self.state, loss = self._train(self.state, inputs, targets, rows)
        return loss

    def evaluate(self, inputs: Any, targets: Any) -> Any:
        return self._evaluate(self.state[:2], inputs, targets)

    def _step(self, state: list[Any], inputs: Any, targets: Any, rows: Any) -> Any:
        trainable, other, moments = state

        def objective(trainable: list[Any]) -> Any:
            (probabilities, _), updated, penalties = self.model.stateless_call(
                trainable, other, inputs[rows], training=True, return_losses=True
            )
            losses = weighted_cross_entropy(targets[rows], probabilities)
            return losses.mean() + sum(penalty.sum() for penalty in penalties), (losses.sum(), updated)

        gradients, (loss, other) = jax.grad(objective, has_aux=True)(trainable)
        trainable, moments = self.optimizer.stateless_apply(moments, gradients, trainable)
        return [trainable, other, moments], loss

    def _forward(self, weights: list[Any], inputs: Any, targets: Any) -> Any:
        (probabilities, features), _ = self.model.stateless_call(*weights, inputs, training=False)
        return weighted_cross_entropy(targets, probabilities), probabilities, features
