"""A model folder, made into networks and a fusion again. Only a worker does this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adpatch.cohort.head_size import in_unit
from adpatch.contracts import Patch
from adpatch.fitting.cutting import Cutter, People
from adpatch.fitting.fit import Outputs, encode, encodings, fuse
from adpatch.fitting.normalise import Scaling
from adpatch.models.folder import FUSION, MEAN_MAP, Description, network_file, read_arrays, scaling_file
from adpatch.registry import Registry
from adpatch.suite.settings import MethodChoice

BATCH = 48  # about so many people's features are held at once
MADE_UP_PERSON = {"age": 75.0, "sex": "F", "education": 15.0, "mmse": 27.0, "site": "none", "tiv": 1450.0}


@dataclass(frozen=True)
class SavedModel:
    """All that a worker needs to restore a model. The user names the plugin files, and the folder never does."""

    folder: Path
    description: Description
    plugins: list[Path]
    network: MethodChoice
    fusion: MethodChoice


class Model:
    """The fitted networks and their fusion."""

    def __init__(self, saved: SavedModel) -> None:
        self.description = description = saved.description
        registry = Registry(saved.plugins)
        network = registry.create("network", saved.network.name, saved.network.options)
        fusion = registry.create("fusion", saved.fusion.name, saved.fusion.options)
        cutting, self.cutters = description.cutting, []
        for number, patches in enumerate(cutting.groups(description.patches)):
            state = read_arrays(saved.folder / scaling_file(number)) if cutting.normalise.learns else None
            self.cutters.append(Cutter(cutting, patches, Scaling.restore(state, patches) if state else None))
        self.networks = [
            network.restore(cutter.shape, read_arrays(saved.folder / network_file(number)))
            for number, cutter in enumerate(self.cutters)
        ]
        self.fusion = fusion.restore(description.feature_lengths, read_arrays(saved.folder / FUSION))
        self.mean_map = read_arrays(saved.folder / MEAN_MAP)["mean"]

    def encode(self, network: int, people: People, patches: Sequence[Patch] = ()) -> Outputs:
        """One network's outputs. A shared network can take some of its patches alone."""
        cutter = replace(self.cutters[network], patches=patches or self.cutters[network].patches)
        return encode(self.networks[network], cutter.crops(people), self.description.batch_size)

    def encode_all(self, people: People) -> list[Outputs]:
        return [self.encode(network, people) for network in range(len(self.networks))]

    def encode_map(self, volume: np.ndarray, covariates: pd.DataFrame) -> list[Outputs]:
        """Every network's outputs for one person, whose map fills the box."""
        return self.encode_all(People.alone(volume, covariates))

    def fuse(self, outputs: Sequence[Outputs], covariates: pd.DataFrame) -> np.ndarray:
        """The probability of the positive class for each row of `covariates`."""
        return fuse(self.fusion, encodings(outputs, covariates))

    def score(self, array: Path, rows: Sequence[int], covariates: pd.DataFrame) -> Iterator[float]:
        """Yields the probability for some rows of a stored array. `covariates` has a row for each of them."""
        step = self.description.batch_size * ceil(BATCH / self.description.batch_size)
        for start in range(0, len(rows), step):
            people = People.stored(array, rows[start : start + step], covariates.iloc[start : start + step])
            yield from self.fuse(self.encode_all(people), people.covariates)

    def self_test(self) -> list[float]:
        """Each network's probability, and then the fusion's, for a made-up person who has the mean map."""
        added = {name: 0.0 if kind == "number" else "none" for name, kind in self.description.added_covariates.items()}
        person: dict[str, Any] = {name: [(MADE_UP_PERSON | added).get(name)] for name in self.description.covariates}
        if unit := self.description.tiv_unit:  # in another unit, every answer could be 0 or 1, whatever the code
            person["tiv"] = in_unit(person["tiv"], unit)
        covariates = pd.DataFrame(person, index=[0])
        outputs = self.encode_map(self.mean_map, covariates)
        return [
            *np.concatenate([scores.ravel() for scores, _ in outputs]).tolist(),
            self.fuse(outputs, covariates).item(),
        ]
