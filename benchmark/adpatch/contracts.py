"""What a sampler, a network and a fusion are given, and what they return."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Shape = tuple[int, int, int]


class Settings(BaseModel):
    """Frozen options that refuse unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Patch(Settings):
    """A cuboid of the box, in voxels. In the default box, x runs to the left, y forwards and z upwards.

    Raises:
        pydantic.ValidationError: If the corner is negative or a size is less than 1.

    Example:
        ```python
        patch = adpatch.Patch(corner=(10, 20, 30), size=(32, 32, 32))
        voxels = train.volumes[0][patch.slices]
        ```
    """

    corner: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
    """The index of its first voxel along x, y and z."""
    size: tuple[PositiveInt, PositiveInt, PositiveInt]
    """Its length in voxels along x, y and z."""

    @property
    def slices(self) -> tuple[slice, ...]:
        """The three slices that cut it out of a volume."""
        return tuple(slice(start, start + length) for start, length in zip(self.corner, self.size, strict=True))

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether it lies inside a box.

        Args:
            shape: The box's length along x, y and z.
        """
        return all(span.stop <= length for span, length in zip(self.slices, shape, strict=True))

    def centre_mm(self, affine: np.ndarray) -> np.ndarray:
        """Its centre in MNI millimetres, of shape (3,).

        Args:
            affine: The box's matrix from voxel indices to millimetres, of shape (4, 4).
        """
        return (affine @ [*(self.corner + (np.array(self.size) - 1) / 2), 1])[:3]


class Training(Settings):
    """How one stage is trained: the suite's `training` for a network, and its `fusion_training` for a fusion.

    Example:
        ```python
        training = adpatch.Training(learning_rate=1e-3, epochs=50)
        ```
    """

    learning_rate: PositiveFloat = 1e-4
    """Adam's step size."""
    batch_size: PositiveInt = 24
    """Subjects in each step. With `share`, each patch of a subject counts as one."""
    epochs: PositiveInt = Field(200, le=100_000)
    """The most epochs to train for."""
    patience: PositiveInt | None = 20
    """Stop after this many epochs without a better validation loss; null never stops early."""
    class_weights: bool = True
    """Weigh each class by n / (2 n_class)."""
    weight_decay: NonNegativeFloat = 0
    """Each step shrinks every weight by this times the learning rate, as in AdamW."""


class VolumeStack:
    """Read-only float32 volumes of shape (subjects, x, y, z). A subject is read from disk when it is indexed.

    Loop over it to hold one volume at a time. `numpy.asarray` loads them all. For a bag network, the shape is
    (subjects, patches, x, y, z).

    Args:
        read: Returns one subject's volume, given its index.
        count: The number of subjects.
        shape: The shape of one volume.
        draw: Does the work of the method `draw`, where the volumes are augmented.

    Attributes:
        shape: The number of subjects, and then the shape of one volume.
        augmented: Whether `draw` gives other volumes than indexing does.

    Example:
        ```python
        mean = sum(volume for volume in train.volumes) / len(train.volumes)
        ```
    """

    dtype = np.dtype(np.float32)

    def __init__(
        self,
        read: Callable[[int], np.ndarray],
        count: int,
        shape: Sequence[int],
        draw: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None,
    ) -> None:
        self._read, self._draw = read, draw
        self.shape = (count, *shape)
        self.ndim = len(self.shape)
        self.augmented = draw is not None

    def draw(self, rows: Sequence[int] | np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The volumes for one training step, shifted, mirrored and noised anew as the arm's `augment` says.

        Indexing always gives the fixed patches. So a network with a training loop of its own must call this.

        Args:
            rows: The indices of the step's subjects.
            rng: The source of the random changes. Nothing is drawn from it where the arm has no `augment`.
        """
        return self._draw(np.asarray(rows), rng) if self._draw else self[np.asarray(rows)]

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if first is Ellipsis or first is None or not all(isinstance(each, slice | int) for each in rest):
            return self[:][index]
        rows = np.arange(len(self))[first]
        # Always a copy: a view's `base` would lead to other subjects.
        volumes = np.empty(rows.shape + np.broadcast_to(0, self.shape[1:])[*rest].shape, self.dtype)
        for position, row in np.ndenumerate(rows):
            volumes[position] = self._read(int(row))[*rest]
        volumes.flags.writeable = False
        return volumes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype=dtype, copy=copy or None)


@dataclass(frozen=True)
class TrainingSet:
    """What a sampler is given: one repeat's training subjects, and nobody else, in the box at full resolution.

    Attributes:
        shape: The box's length in voxels along x, y and z.
        affine: The matrix from voxel indices to MNI millimetres, of shape (4, 4).
        labels: Of shape (subjects,). 1 is the positive class, and 0 the negative.
        volumes: The grey-matter maps, of shape (subjects, x, y, z).
        repeat: The repeat's number, from 0.
        tested_on: A fingerprint of the test set, which names nobody.
        covariates: A row for each subject, with those of `age`, `sex`, `education`, `mmse`, `site` and `tiv` that the
            cohort has, and the columns that `cohort.covariates` names. An unknown value is NaN.

    Example:
        ```python
        patients = train.volumes[train.labels == 1].mean(axis=0)
        ```
    """

    shape: Shape
    affine: np.ndarray
    labels: np.ndarray
    volumes: VolumeStack
    repeat: int = 0
    tested_on: str = ""
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass(frozen=True)
class Crops:
    """What a network is given: one patch of some subjects.

    With `share`, each patch of each subject is a row of its own. A bag network gets all of a subject's patches in one
    row.

    Attributes:
        volumes: Of shape (rows, x, y, z), or (rows, patches, x, y, z) for a bag, after `downsample` and `normalise`.
        covariates: Those of each row's subject, as in `TrainingSet`.
        labels: Of shape (rows,), where 1 is positive. It is empty when the network predicts.
        subjects: Of shape (rows,): a number for each row's subject, from 0. Keep a subject's rows in one inner fold.
        centres_mm: For a bag, the centres of its patches in MNI millimetres, of shape (patches, 3).

    Example:
        ```python
        rows = np.asarray(crops.volumes).reshape(len(crops.volumes), -1)
        ```
    """

    volumes: VolumeStack
    covariates: pd.DataFrame
    labels: np.ndarray
    subjects: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    centres_mm: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))

    def __post_init__(self) -> None:
        if len(self.subjects) != len(self.volumes):  # not given, so each row is a subject
            object.__setattr__(self, "subjects", np.arange(len(self.volumes)))


@dataclass(frozen=True)
class Encodings:
    """What a fusion is given: the outputs of every patch's network for some subjects.

    Attributes:
        features: An array for each patch, of shape (subjects, any length).
        probabilities: Each network's probability of the positive class, of shape (subjects, patches).
        covariates: A row for each subject, as in `TrainingSet`.
        labels: Of shape (subjects,), where 1 is positive. It is empty when the fusion predicts.

    Example:
        ```python
        all_features = np.hstack(encodings.features)
        ```
    """

    features: Sequence[np.ndarray]
    probabilities: np.ndarray
    covariates: pd.DataFrame
    labels: np.ndarray


class Epoch(NamedTuple):
    """One point of a learning curve.

    Attributes:
        loss: The mean loss on the training set.
        validation_loss: The mean loss on the validation set. The epoch with the lowest counts as the best.
        validation_accuracy: From 0 to 1.

    Example:
        ```python
        history.append(adpatch.Epoch(loss=0.61, validation_loss=0.65, validation_accuracy=0.7))
        ```
    """

    loss: float
    validation_loss: float
    validation_accuracy: float


@dataclass(frozen=True)
class FittedNetwork:
    """What `Network.fit` returns.

    Attributes:
        predict: Given `Crops`, returns the probability of the positive class, of shape (subjects,), and the features
            for the fusion, of shape (subjects, any length). A subject's score must not depend on who else is in the
            batch.
        history: An `Epoch` for each epoch, if it has epochs.
        state: Returns all that it learned as arrays of numbers, for `Network.restore` and `Network.fine_tune`.
        weigh: For a bag network, if it can tell: given `Crops`, returns how much each patch counted, of shape
            (subjects, patches). The report draws the test subjects' mean on the brain.

    Example:
        ```python
        return adpatch.FittedNetwork(predict, state=lambda: {"weights": weights})
        ```
    """

    predict: Callable[[Crops], tuple[np.ndarray, np.ndarray]]
    history: Sequence[Epoch] = ()
    state: Callable[[], Mapping[str, np.ndarray]] | None = None
    weigh: Callable[[Crops], np.ndarray] | None = None


@dataclass(frozen=True)
class FittedFusion:
    """What `Fusion.fit` returns.

    Attributes:
        predict: Given `Encodings`, returns the probability of the positive class, of shape (subjects,).
        history: An `Epoch` for each epoch, if it has epochs.
        state: Returns all that it learned as arrays of numbers, for `Fusion.restore`. Only `export` needs it.

    Example:
        ```python
        return adpatch.FittedFusion(lambda encodings: encodings.probabilities.mean(axis=1))
        ```
    """

    predict: Callable[[Encodings], np.ndarray]
    history: Sequence[Epoch] = ()
    state: Callable[[], Mapping[str, np.ndarray]] | None = None


class Method(Settings):
    """A method's fields are its options in a suite, and its docstring is its description."""

    citation: ClassVar[str] = ""
    """The work to cite for this method. Reports print it."""

    def load_framework(self) -> None:
        """Imports what fitting needs, if that takes seconds. It is called before a fit's clock starts."""


class Sampler(Method):
    """Chooses where to cut. Its fields are its options in a suite.

    Example:
        ```python
        class Centre(adpatch.Sampler):
            size: int = 32

            def sample(self, train, rng):
                corner = [(length - self.size) // 2 for length in train.shape]
                return [adpatch.Patch(corner=corner, size=[self.size] * 3)]
        ```
    """

    by_rule: ClassVar[bool] = False
    """Whether a rule places its patches, as on a grid, so that no score can have chosen them. It is not inherited."""

    @abstractmethod
    def sample(self, train: TrainingSet, rng: np.random.Generator) -> Sequence[Patch]:
        """Chooses the patches of one repeat. It must keep nothing for the next call.

        Args:
            train: This repeat's training subjects.
            rng: The source of any random numbers. The suite's seed and the repeat decide it.

        Returns:
            From 1 to 4,096 patches, all inside `train.shape`.

        Raises:
            OptionError: If an option cannot work, such as a size that is larger than the box.
        """


class Network(Method):
    """Learns from one patch. For a neural network, subclass `KerasNetwork` or `TorchNetwork`, which do the training.

    Example:
        ```python
        class MeanGrey(adpatch.Network):
            def fit(self, train, validation, training, rng):
                def means(crops):
                    return np.array([[volume.mean()] for volume in crops.volumes])

                model = LogisticRegression().fit(means(train), train.labels)
                return adpatch.FittedNetwork(lambda crops: (model.predict_proba(means(crops))[:, 1], means(crops)))
        ```
    """

    covariates: ClassVar[tuple[str, ...]] = ()
    """The covariates that every subject must have. A cohort that lacks one is refused before any training."""
    bag: ClassVar[bool] = False
    """Whether one network takes all of a subject's patches at once. They must then all have one size."""

    @property
    def optional_covariates(self) -> tuple[str, ...]:
        """Those that it uses where the cohort has them. If it was trained with one, `predict` needs that one too."""
        return ()

    @abstractmethod
    def fit(self, train: Crops, validation: Crops, training: Training, rng: np.random.Generator) -> FittedNetwork:
        """Learns from one patch in one repeat. It must keep nothing for the next call.

        An exception fails this arm's repeat, and the other arms go on.

        Args:
            train: The training subjects, with their labels.
            validation: Other subjects with labels, for early stopping and for choosing settings.
            training: The arm's learning rate, batch size, epochs and so on.
            rng: The source of any random numbers. The suite's seed, the repeat and the patch decide it.

        Returns:
            The fitted network, which will score subjects that it has not seen.
        """

    def fine_tune(
        self,
        state: Mapping[str, np.ndarray],
        train: Crops,
        validation: Crops,
        training: Training,
        rng: np.random.Generator,
    ) -> FittedNetwork:
        """Like `fit`, but starts from an earlier fit. Only an arm with `pretraining` needs it.

        Args:
            state: What the earlier fit's `state()` returned. It had the same patches, and other subjects.
            train: The training subjects, with their labels.
            validation: Other subjects with labels.
            training: The arm's learning rate, batch size, epochs and so on.
            rng: The source of any random numbers.

        Raises:
            NotImplementedError: If the network cannot be pre-trained.
        """
        raise NotImplementedError

    def restore(self, shape: Shape, state: Mapping[str, np.ndarray]) -> FittedNetwork:
        """Makes a fitted network again. Only `export` and `predict` need it.

        Args:
            shape: The shape of one subject's patch, after any `downsample`. For a bag, it is (patches, x, y, z).
            state: What the fitted network's `state()` returned.

        Raises:
            NotImplementedError: If the network cannot be exported.
        """
        raise NotImplementedError

    def summarise(self, shape: Shape) -> dict[str, Any] | None:
        """The network's size before any training, or None if only fitting tells. The neural base classes define it.

        Args:
            shape: As for `restore`.

        Returns:
            Plain values: the numbers of `parameters`, of `features` and of one subject's `activations`, and `layers`.

        Raises:
            ValueError: To refuse an arm, such as one whose patches are too small.
        """
        return None


class Fusion(Method):
    """Combines the outputs of all patches' networks into one probability. For a Keras model, subclass `KerasFusion`.

    Example:
        ```python
        class Highest(adpatch.Fusion):
            def fit(self, train, validation, training, rng):
                return adpatch.FittedFusion(lambda encodings: encodings.probabilities.max(axis=1))
        ```
    """

    covariates: ClassVar[tuple[str, ...]] = ()
    """The covariates that every subject must have. A cohort that lacks one is refused before any training."""

    @abstractmethod
    def fit(
        self, train: Encodings, validation: Encodings, training: Training, rng: np.random.Generator
    ) -> FittedFusion:
        """Learns from the frozen networks of one repeat. It must keep nothing for the next call.

        An exception fails this arm's repeat, and the other arms go on.

        Args:
            train: The networks' outputs for the subjects that they were trained on, with labels.
            validation: Their outputs for the validation subjects, with labels.
            training: The arm's `fusion_training`.
            rng: The source of any random numbers. The suite's seed and the repeat decide it.

        Returns:
            The fitted fusion, which will score subjects that it has not seen.
        """

    def restore(self, sizes: Sequence[int], state: Mapping[str, np.ndarray]) -> FittedFusion:
        """Makes a fitted fusion again. Only `export` and `predict` need it.

        Args:
            sizes: The length of each patch's features.
            state: What the fitted fusion's `state()` returned.

        Raises:
            NotImplementedError: If the fusion cannot be exported.
        """
        raise NotImplementedError

    def parameters(self, sizes: Sequence[int]) -> int:
        """The size of the network that it trains, or 0 if there is none. It is called before any training.

        Args:
            sizes: The length of each patch's features.

        Raises:
            ValueError: To refuse an arm, such as one with too many patches.
        """
        return 0
