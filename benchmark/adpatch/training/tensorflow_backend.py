"""Compiled steps on TensorFlow."""

import os
from collections.abc import Callable
from math import prod
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from adpatch.training import cpu_convolution
from adpatch.training.loss import weighted_cross_entropy

ON_GPU = bool(tf.config.list_physical_devices("GPU"))
DETERMINISTIC = os.environ.get("TF_DETERMINISTIC_OPS") != "0"
if ON_GPU and DETERMINISTIC:
    tf.config.experimental.enable_op_determinism()
tf.config.experimental.enable_tensor_float_32_execution(os.environ.get("NVIDIA_TF32_OVERRIDE") != "0")

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-7  # Keras's Adam
LARGE_PATCH = 20_000  # voxels: from here on, a trace for each batch size pays

put = tf.constant


def pads_fast() -> bool:
    return ON_GPU or cpu_convolution.PADS_FAST


def conv_pool(inputs: Any, kernel: Any, pool: int, plain: Callable[[Any, Any], Any]) -> Any:
    return plain(inputs, kernel) if ON_GPU else cpu_convolution.conv_pool(inputs, kernel, pool, plain)


class Steps:
    """A model that gives (probabilities, features), traced once for any weights and learning rate."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.variables = [variable.value for variable in model.variables]
        self.trainable = [variable.value for variable in model.trainable_variables]
        self.moments = [[tf.Variable(tf.zeros_like(variable)) for _ in "mv"] for variable in self.trainable]
        self.learning_rate, self.count = tf.Variable(0.0), tf.Variable(0.0)
        # An L2 penalty's gradient is known, which spares several passes over a large kernel.
        self.decay = [_take_l2(variable) for variable in model.trainable_variables]
        self.shape = model.inputs[0].shape[1:]
        self.traces: dict[tuple[str, int | None], Any] = {}

    def train(self, inputs: Any, targets: Any, rows: Any) -> Any:
        return self._run(self._train, inputs, targets, rows)

    def evaluate(self, inputs: Any, targets: Any) -> Any:
        return self._run(self._evaluate, inputs, targets)

    def start(self, fresh: keras.Model, learning_rate: float) -> None:
        self.restore([variable.value for variable in fresh.variables])
        for pair in self.moments:
            for moment in pair:
                moment.assign(tf.zeros_like(moment))
        self.learning_rate.assign(learning_rate)
        self.count.assign(0.0)

    def snapshot(self) -> list[Any]:
        return [variable.read_value() for variable in self.variables]  # copied only when next written

    def restore(self, values: list[Any]) -> None:
        for variable, value in zip(self.variables, values, strict=True):
            variable.assign(value)

    def _run(self, step: Callable[..., Any], *tensors: Any) -> Any:
        if ON_GPU:
            return self._traced(step, None)(*tensors)
        if len(self.shape) == 4 and prod(self.shape) >= LARGE_PATCH:
            return self._traced(step, len(tensors[-1]))(*tensors)
        # Handing operations this small from thread to thread takes longer than doing them.
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return self._traced(step, None)(*tensors)

    def _traced(self, step: Callable[..., Any], batch: int | None) -> Any:
        key = step.__name__, batch
        if key not in self.traces:
            subjects, rows = (None, [tf.TensorSpec((batch,), tf.int64)]) if step == self._train else (batch, [])
            # XLA has no deterministic max-pool gradient on a GPU, and slow convolutions on a CPU.
            function = tf.function(step, autograph=False, jit_compile=ON_GPU and not DETERMINISTIC)
            specs = tf.TensorSpec((subjects, *self.shape)), tf.TensorSpec((subjects, 2)), *rows
            self.traces[key] = function.get_concrete_function(*specs)
        return self.traces[key]

    def _train(self, inputs: Any, targets: Any, rows: Any) -> Any:
        with tf.GradientTape() as tape:
            probabilities, _ = self.model(tf.gather(inputs, rows), training=True)
            losses = weighted_cross_entropy(tf.gather(targets, rows), probabilities)
            objective = sum((tf.reduce_sum(penalty) for penalty in self.model.losses), tf.reduce_mean(losses))
        gradients = tape.gradient(objective, self.trainable, unconnected_gradients="zero")
        count = self.count.assign_add(1.0)
        powers = BETA_1**count, BETA_2**count
        for variable, gradient, (m, v), decay in zip(self.trainable, gradients, self.moments, self.decay, strict=True):
            gradient = tf.convert_to_tensor(gradient)
            # Waiting for every gradient frees the kernels of readers, so that they are updated in place.
            with tf.control_dependencies(gradients):
                tf.raw_ops.ResourceApplyAdam(
                    var=variable.handle,
                    m=m.handle,
                    v=v.handle,
                    beta1_power=powers[0],
                    beta2_power=powers[1],
                    lr=self.learning_rate,
                    beta1=BETA_1,
                    beta2=BETA_2,
                    epsilon=EPSILON,
                    grad=gradient + np.float32(2 * decay) * variable if decay else gradient,
                )
        for variable in self.model.trainable_variables:
            if variable.constraint:
                variable.value.assign(variable.constraint(variable.value))
        return tf.reduce_sum(losses)

    def _evaluate(self, inputs: Any, targets: Any) -> Any:
        probabilities, features = self.model(inputs, training=False)
        return weighted_cross_entropy(targets, probabilities), probabilities, features


def _take_l2(variable: keras.Variable) -> float:
    if type(variable.regularizer) is not keras.regularizers.L2:
        return 0.0
    strength, variable.regularizer = variable.regularizer.l2, None
    return float(strength)
