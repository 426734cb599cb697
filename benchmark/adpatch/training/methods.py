"""Networks and fusions that are Keras models. Keras is imported only when one is built."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from adpatch.contracts import Crops, Encodings, FittedFusion, FittedNetwork, Fusion, Network, Shape, Training
from adpatch.training import trainer

if TYPE_CHECKING:
    import keras


class KerasNetwork(Network):
    """A network that is a Keras model. You write `build`, and the harness trains what it returns.

    Training uses Adam, class weights and early stopping, as the suite's `training` settings say. The fields of your
    class are the network's options in a suite.

    On a CPU, the fastest model is a plain stack of `adpatch.layers.ConvPool`, `Flatten`, `Dense` and `Dropout` layers,
    with ReLU activations and at most L2 penalties. Such a model runs wholly on compiled kernels.

    Example:
        ```python
        class Shallow(adpatch.KerasNetwork):
            filters: int = 8

            def build(self, shape):
                import keras  # here, so that commands that train nothing start quickly

                inputs = keras.Input((*shape, 1))
                maps = adpatch.layers.ConvPool(self.filters, pool=4)(inputs)
                features = keras.layers.Flatten(name="features")(maps)
                return keras.Model(inputs, keras.layers.Dense(2, "softmax")(features))
        ```
    """

    @abstractmethod
    def build(self, shape: Shape) -> "keras.Model":
        """Makes a new, untrained model. The harness calls this for each fit, after it has set the random seed.

        Args:
            shape: The (x, y, z) of a patch, in voxels. It can be any shape, down to one voxel a side.

        Returns:
            A model with one input of shape (x, y, z, 1) and one output, a softmax over (negative, positive). One of its
            layers must be named "features", and that layer's output goes to the fusion. Do not compile the model.
            Only its weights are exported, so keep any value that differs between fits in a weight.
        """

    def model(self, shape: Shape) -> "keras.Model":
        """Builds the model, checks it, and gives it the two outputs (probabilities, features).

        Args:
            shape: The (x, y, z) of a patch, in voxels.

        Raises:
            ValueError: If the model is not as `build` describes.
        """
        return _with_features(self.build(shape), (*shape, 1), "features")

    def fit(self, train: Crops, validation: Crops, training: Training, rng: np.random.Generator) -> FittedNetwork:
        """Trains a new model on one patch, and keeps the weights of the epoch with the lowest validation loss.

        Args:
            train: The training subjects' volumes, of shape (subjects, x, y, z), and their labels.
            validation: The same for the validation subjects.
            training: The learning rate, the batch size and when to stop.
            rng: Decides the initial weights, the dropout masks and the order of the subjects.

        Raises:
            ValueError: If the model is not as `build` describes.
            DivergedError: If a loss is not finite.
        """
        steps = _steps(self, train.volumes.shape[1:], int(rng.integers(2**31)))
        data = (train.volumes, train.labels), (validation.volumes, validation.labels)
        return as_network(trainer.fit(steps, *data, training, rng))

    def restore(self, shape: Shape, state: Mapping[str, np.ndarray]) -> FittedNetwork:
        """Rebuilds a fitted network, without its history.

        Args:
            shape: The (x, y, z) of the patch that the network was trained on.
            state: What the fitted network's `state()` returned.

        Raises:
            ValueError: If the arrays do not fit the model.
        """
        return as_network(trainer.from_state(_steps(self, shape), state))


class KerasFusion(Fusion):
    """A fusion that is a Keras model. You write `build`, and the harness trains what it returns.

    Training uses Adam, class weights and early stopping, as the suite's `fusion_training` settings say. The fields of
    your class are the fusion's options in a suite.

    Example:
        ```python
        class Linear(adpatch.KerasFusion):
            def build(self, sizes):
                import keras

                inputs = keras.Input((sum(sizes),))
                return keras.Model(inputs, keras.layers.Dense(2, "softmax")(inputs))
        ```
    """

    @abstractmethod
    def build(self, sizes: Sequence[int]) -> "keras.Model":
        """Makes a new, untrained model. The harness calls this for each fit, after it has set the random seed.

        Args:
            sizes: The number of features of each patch, in the order of the patches.

        Returns:
            A model with one input of shape (sum(sizes),), which holds all patches' features one after the other. Its
            one output is a softmax over (negative, positive). Do not compile the model.
        """

    def model(self, sizes: Sequence[int]) -> "keras.Model":
        """Builds the model, checks it, and gives it the two outputs that training expects. Both are the probabilities.

        Args:
            sizes: The number of features of each patch.

        Raises:
            ValueError: If the model is not as `build` describes.
        """
        return _with_features(self.build(sizes), (sum(sizes),), None)

    def parameters(self, sizes: Sequence[int]) -> int:
        """Counts the model's weights, without allocating them.

        Args:
            sizes: The number of features of each patch.

        Raises:
            ValueError: If the model is not as `build` describes.
        """
        from adpatch.training.keras_internals import weightless

        return int(weightless(lambda: self.model(sizes)).count_params())

    def fit(
        self, train: Encodings, validation: Encodings, training: Training, rng: np.random.Generator
    ) -> FittedFusion:
        """Trains a new model, and keeps the weights of the epoch with the lowest validation loss.

        Args:
            train: The training subjects' features, of shape (subjects, size) for each patch, and their labels.
            validation: The same for the validation subjects.
            training: The learning rate, the batch size and when to stop.
            rng: Decides the initial weights, the dropout masks and the order of the subjects.

        Raises:
            ValueError: If the model is not as `build` describes.
            DivergedError: If a loss is not finite.
        """
        steps = _steps(self, [features.shape[1] for features in train.features], int(rng.integers(2**31)))
        data = (np.hstack(train.features), train.labels), (np.hstack(validation.features), validation.labels)
        return _as_fusion(trainer.fit(steps, *data, training, rng))

    def restore(self, sizes: Sequence[int], state: Mapping[str, np.ndarray]) -> FittedFusion:
        """Rebuilds a fitted fusion, without its history.

        Args:
            sizes: The number of features of each patch that the fusion was trained on.
            state: What the fitted fusion's `state()` returned.

        Raises:
            ValueError: If the arrays do not fit the model.
        """
        return _as_fusion(trainer.from_state(_steps(self, sizes), state))


def as_network(trained: trainer.Trained) -> FittedNetwork:
    """A fit of the training loop, as a network's `fit` returns it."""
    return FittedNetwork(lambda crops: trained.predict(crops.volumes), trained.history, trained.state)


def _as_fusion(trained: trainer.Trained) -> FittedFusion:
    def predict(encodings: Encodings) -> np.ndarray:
        return trained.predict(np.hstack(encodings.features))[0]

    return FittedFusion(predict, trained.history, trained.state)


def _steps(method: KerasNetwork | KerasFusion, sizes: Sequence[int], seed: int | None = None) -> trainer.Steps:
    """Without a seed, the steps are for weights that will be restored."""
    from adpatch.training.keras_steps import steps_for, steps_to_restore

    shape: Any = tuple(sizes)
    model = (type(method), repr(method.model_dump()), shape), lambda: method.model(shape)
    return steps_to_restore(*model) if seed is None else steps_for(*model, seed)


def _with_features(model: "keras.Model", shape: tuple[int, ...], layer: str | None) -> "keras.Model":
    import keras

    if not isinstance(model, keras.Model) or not getattr(model, "inputs", None):
        raise ValueError("build() must return a keras.Model that starts at a keras.Input")
    if [tuple(tensor.shape) for tensor in model.inputs] != [(None, *shape)]:
        raise ValueError(f"the model must have one input of shape {shape}")
    output, *others = model.outputs
    if others or tuple(output.shape) != (None, 2):
        raise ValueError("the model must have one output, a softmax over 2 classes")
    if layer and layer not in [each.name for each in model.layers]:
        raise ValueError(f"the model must have a layer named '{layer}', whose output goes to the fusion")
    return keras.Model(model.inputs[0], [output, model.get_layer(layer).output if layer else output])
