"""The format of a model folder: `model.json`, and a NumPy archive for each network, the fusion and the mean map.

A folder may come from a stranger. So it holds only JSON and plain arrays, and it names no file.
"""

import json
import zipfile
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from adpatch._util.hashing import digest, file_digest
from adpatch.cohort.head_size import TivUnit
from adpatch.contracts import Patch, Settings
from adpatch.errors import InputError
from adpatch.fitting.cutting import Cutting, Layout
from adpatch.suite.cohort_settings import Modality
from adpatch.suite.settings import Box, Normalise
from adpatch.volumes.dataset import Dataset

FORMAT = 2  # what format 1 lacked has a default below
DESCRIPTION, FUSION, MEAN_MAP = "model.json", "fusion.npz", "mean-map.npz"
COPY_AGAIN = "copy the whole folder again, or export the model again"


class SavedMethod(Settings):
    """A network or a fusion, without its weights."""

    name: str
    plugin: str  # the name of its distribution, or of its single file
    version: str  # of the distribution
    options: dict[str, Any]
    withheld: list[str]  # options that could hold a path or an ID, which the user must give again


class Origin(Settings):
    """How a cohort's maps were made."""

    pipeline: str
    smoothing_fwhm_mm: float | None
    grid: str
    modality: Modality = "grey-matter"

    @classmethod
    def of(cls, dataset: Dataset) -> "Origin":
        cohort, fwhm_mm = dataset.cohort, dataset.smoothing_fwhm_mm
        return cls(pipeline=cohort.pipeline, smoothing_fwhm_mm=fwhm_mm, grid=dataset.grid, modality=cohort.modality)

    def in_words(self) -> dict[str, str]:
        smoothing = "unknown" if self.smoothing_fwhm_mm is None else f"{self.smoothing_fwhm_mm:g} mm FWHM"
        return {"pipeline": self.pipeline, "smoothing": smoothing, "grid": self.grid}


class Spread(Settings):
    """One of the figures of `likeness.py`, over the training maps."""

    mean: float
    sd: NonNegativeFloat


class Description(Settings):
    """What `model.json` holds, apart from its format and its checksums."""

    release: str
    created: date
    suite: str
    arm: str
    repeat: NonNegativeInt
    chosen_arm: str  # differs from `arm` only for a `best_of` arm
    labels: dict[Literal["positive", "negative"], list[str]] = Field(min_length=2)
    shuffled_labels: bool
    counts: dict[str, int]
    scores: dict[str, dict[str, float | None]]
    training_maps: Origin
    usual: dict[str, Spread] = {}
    credit: str
    box: Box
    downsample: PositiveInt
    layout: Layout = "separate"
    normalise: Normalise = Normalise()
    precision: str
    batch_size: PositiveInt = 24  # a network may give other answers in batches of another size
    covariates: list[str]  # the columns that the methods were given
    added_covariates: dict[str, Literal["number", "text"]] = {}  # those of them that `cohort.covariates` named
    tiv_unit: TivUnit | None = None
    network: SavedMethod
    fusion: SavedMethod
    patches: list[Patch] = Field(min_length=1)
    feature_lengths: list[NonNegativeInt]
    self_test: list[float] | None = None  # each network's and the fusion's probability for the mean map

    @property
    def files(self) -> list[str]:
        networks = range(len(self.cutting.groups(self.patches)))
        scalings = networks if self.normalise.learns else ()
        return [*map(network_file, networks), *map(scaling_file, scalings), FUSION, MEAN_MAP]

    @property
    def cutting(self) -> Cutting:
        return Cutting(box=self.box, downsample=self.downsample, layout=self.layout, normalise=self.normalise)

    @property
    def class_names(self) -> tuple[str, str]:
        """Of the positive and of the negative class."""
        return "/".join(self.labels["positive"]), "/".join(self.labels["negative"])


def network_file(number: int) -> str:
    return f"network-{number}.npz"


def scaling_file(number: int) -> str:
    """That of what `normalise` learned for a network's patches."""
    return f"scaling-{number}.npz"


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Like `numpy.savez`, which would take an array called "file" for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: is not an archive of plain arrays; {COPY_AGAIN}") from error


def write_description(folder: Path, description: Description) -> None:
    """Completes a folder that has all its arrays."""
    files = {name: file_digest(folder / name) for name in description.files}
    values = {"format": FORMAT, **description.model_dump(mode="json"), "files": files}
    (folder / DESCRIPTION).write_text(json.dumps(values | {"checksum": digest(values)}, indent=2) + "\n")


def read_description(folder: Path) -> Description:
    """Checks that every file of a model folder is as `export` wrote it.

    Raises:
        InputError: It is no model folder, or it is damaged, edited or of a later format.
    """
    path = folder / DESCRIPTION
    if not path.is_file():
        raise InputError(f"{folder}: has no {DESCRIPTION}; give a folder that `adpatch-bench export` wrote")
    try:
        values = json.loads(path.read_bytes())
        if values["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"{path}: has format {values['format']!r:.20}, and this release reads up to {FORMAT}; "
                "upgrade adpatch-bench"
            )
        if values.pop("checksum") != digest(values):
            raise InputError(f"{path}: was edited after the export, so it may not describe these weights; {COPY_AGAIN}")
        del values["format"]
        checksums = values.pop("files")
        description = Description.model_validate(values)
        expected = {folder / name: checksums[name] for name in description.files}
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: is damaged; {COPY_AGAIN}") from error
    if problems := [
        f"{file}: is {'damaged' if file.exists() else 'missing'}; {COPY_AGAIN}"
        for file, checksum in expected.items()
        if not file.is_file() or file_digest(file) != checksum
    ]:
        raise InputError(*problems)
    return description
