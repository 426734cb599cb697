"""What a sampler, a network and a fusion are given, and what they return."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

Shape = tuple[int, int, int]


class Settings(BaseModel):
    """Frozen options that refuse unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Patch(Settings):
    """A cuboid of the box, in voxels."""

    corner: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
    size: tuple[PositiveInt, PositiveInt, PositiveInt]

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + length) for start, length in zip(self.corner, self.size, strict=True))

    def fits(self, shape: Sequence[int]) -> bool:
        return all(span.stop <= length for span, length in zip(self.slices, shape, strict=True))


class Training(Settings):
    """How one stage is trained."""

    learning_rate: PositiveFloat = 1e-4
    """Adam's step size."""
    batch_size: PositiveInt = 24
    epochs: PositiveInt = Field(200, le=100_000)
    """The most epochs to train for."""
    patience: PositiveInt | None = 20
    """Stop after this many epochs without a better validation loss; null never stops early."""
    class_weights: bool = True
    """Weigh each class by n / (2 n_class)."""


class VolumeStack:
    """Read-only volumes (subjects, x, y, z), read as they are indexed. `numpy.asarray` loads them all."""

    dtype = np.dtype(np.float32)
    ndim = 4

    def __init__(self, read: Callable[[int], np.ndarray], count: int, shape: Sequence[int]) -> None:
        self._read = read
        self.shape = (count, *shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if not (first is not Ellipsis and first is not None and all(isinstance(i, slice | int) for i in rest)):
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
    """An arm's training subjects of one repeat, and nobody else, in the box at full resolution."""

    shape: Shape
    affine: np.ndarray  # voxel indices to MNI millimetres
    labels: np.ndarray  # 1 is positive
    volumes: VolumeStack
    repeat: int = 0
    tested_on: str = ""  # a fingerprint of the test set, which names nobody
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass(frozen=True)
class Crops:
    """One patch of some subjects."""

    volumes: VolumeStack
    covariates: pd.DataFrame  # those of age, sex, education, mmse, site and tiv that the cohort has
    labels: np.ndarray  # empty when predicting


@dataclass(frozen=True)
class Encodings:
    """What every patch's network made of some subjects."""

    features: Sequence[np.ndarray]  # per patch, (subjects, any length)
    probabilities: np.ndarray  # (subjects, patches)
    covariates: pd.DataFrame
    labels: np.ndarray  # empty when predicting


class Epoch(NamedTuple):
    loss: float
    validation_loss: float
    validation_accuracy: float


@dataclass(frozen=True)
class FittedNetwork:
    """`predict` gives the probability of the positive class (subjects,) and features (subjects, any length)."""

    predict: Callable[[Crops], tuple[np.ndarray, np.ndarray]]
    history: Sequence[Epoch] = ()
    state: Callable[[], Mapping[str, np.ndarray]] | None = None


@dataclass(frozen=True)
class FittedFusion:
    """`predict` gives the probability of the positive class (subjects,)."""

    predict: Callable[[Encodings], np.ndarray]
    history: Sequence[Epoch] = ()
    state: Callable[[], Mapping[str, np.ndarray]] | None = None


class Method(Settings):
    """A method's fields are its options in a suite, and its docstring is its description."""

    citation: ClassVar[str] = ""


class Sampler(Method):
    """Chooses where to cut."""

    @abstractmethod
    def sample(self, train: TrainingSet, rng: np.random.Generator) -> Sequence[Patch]: ...


class Network(Method):
    """Learns from one patch."""

    covariates: ClassVar[tuple[str, ...]] = ()  # those that every subject must have

    @abstractmethod
    def fit(self, train: Crops, validation: Crops, training: Training, rng: np.random.Generator) -> FittedNetwork: ...

    def restore(self, shape: Shape, state: Mapping[str, np.ndarray]) -> FittedNetwork:
        """The fitted network whose `state()` gave these arrays."""
        raise NotImplementedError


class Fusion(Method):
    """Learns from what all patches' networks give."""

    covariates: ClassVar[tuple[str, ...]] = ()  # those that every subject must have

    @abstractmethod
    def fit(
        self, train: Encodings, validation: Encodings, training: Training, rng: np.random.Generator
    ) -> FittedFusion: ...

    def restore(self, sizes: Sequence[int], state: Mapping[str, np.ndarray]) -> FittedFusion:
        """The fitted fusion whose `state()` gave these arrays."""
        raise NotImplementedError

    def parameters(self, sizes: Sequence[int]) -> int:
        """The size of the network trained on features of these lengths, or 0 if there is none.

        Called before any training, so this is also the place to refuse an arm with a `ValueError`.
        """
        return 0
