"""Networks and fusions that are Keras models. Keras is imported only when one is built."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from adpatch.contracts import Crops, Encodings, FittedFusion, FittedNetwork, Fusion, Network, Shape, Training

if TYPE_CHECKING:
    import keras


class KerasNetwork(Network):
    """A network that is trained with Adam, class weights and early stopping."""

    @abstractmethod
    def build(self, shape: Shape) -> "keras.Model":
        """A model from (x, y, z, 1) to a 2-class softmax, with a layer named "features" for the fusion."""

    def model(self, shape: Shape) -> "keras.Model":
        """The built model, checked, with (probabilities, features) as its outputs."""
        return _with_features(self.build(shape), (*shape, 1), "features")

    def fit(self, train: Crops, validation: Crops, training: Training, rng: np.random.Generator) -> FittedNetwork:
        from adpatch.training import trainer

        _, x, y, z = train.volumes.shape
        trained = trainer.fit(
            (type(self), repr(self.model_dump()), (x, y, z)),
            lambda: self.model((x, y, z)),
            (train.volumes, train.labels),
            (validation.volumes, validation.labels),
            training,
            rng,
        )
        return FittedNetwork(lambda crops: trained.predict(crops.volumes), trained.history)


class KerasFusion(Fusion):
    """A fusion that is trained with Adam, class weights and early stopping."""

    @abstractmethod
    def build(self, sizes: Sequence[int]) -> "keras.Model":
        """A model from all patches' features, concatenated, to a 2-class softmax."""

    def model(self, sizes: Sequence[int]) -> "keras.Model":
        return _with_features(self.build(sizes), (sum(sizes),), None)

    def parameters(self, sizes: Sequence[int]) -> int:
        from adpatch.training.weightless import weightless

        return int(weightless(lambda: self.model(sizes)).count_params())

    def fit(
        self, train: Encodings, validation: Encodings, training: Training, rng: np.random.Generator
    ) -> FittedFusion:
        from adpatch.training import trainer

        sizes = tuple(features.shape[1] for features in train.features)
        trained = trainer.fit(
            (type(self), repr(self.model_dump()), sizes),
            lambda: self.model(sizes),
            (np.hstack(train.features), train.labels),
            (np.hstack(validation.features), validation.labels),
            training,
            rng,
        )
        return FittedFusion(lambda encodings: trained.predict(np.hstack(encodings.features))[0], trained.history)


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
