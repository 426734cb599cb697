"""From people's maps to what a network sees. `run`, `export` and `predict` all cut their patches here."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from math import ceil, prod
from pathlib import Path
from threading import Lock
from typing import Literal

import numpy as np
import pandas as pd
from cachetools import LRUCache, cached

from adpatch.contracts import Crops, Patch, Settings, VolumeStack
from adpatch.fitting.normalise import Reader, Regression, Scaling
from adpatch.suite.settings import Augment, Box, Normalise
from adpatch.volumes.array import row_reader

REMEMBERED_BYTES = 256_000_000  # of smoothed or averaged patches, which take longer to cut than to train on
MARGIN_BYTES = 1_500_000_000  # patches with margins are read anew for each step if they take more
FWHM = np.sqrt(8 * np.log(2))  # in SDs
NO_LABELS = np.empty(0, int)

Slices = tuple[slice, ...]
Layout = Literal["separate", "shared", "bag"]  # a network for each patch, one for all, or one that takes all at once


@cached(LRUCache(REMEMBERED_BYTES, lambda array: array.nbytes + 500), lambda key, _: key, Lock())
def _remembered(key: Hashable, make: Callable[[], np.ndarray]) -> np.ndarray:
    """The key must name all that the array is made from, since it outlives a repeat."""
    return make()


@dataclass(frozen=True)
class People:
    """Some people's maps, wherever they are kept."""

    reader: Callable[[Slices], Reader]  # of a part of the box
    level: Callable[[int], float]  # a person's mean over the box
    covariates: pd.DataFrame  # a row for each person, even where there is no column
    names: Sequence[Hashable] = ()  # of maps that never change, whose patches may be remembered

    def __len__(self) -> int:
        return len(self.covariates)

    @classmethod
    def stored(cls, array: Path, rows: Sequence[int], covariates: pd.DataFrame) -> "People":
        """Some rows of an array in the store."""
        names, read = [(str(array), int(row)) for row in rows], cache(partial(row_reader, array))

        def reader(slices: Slices) -> Reader:
            opened = cache(lambda: row_reader(array, slices))
            return lambda person: opened()(rows[person])

        def level(person: int) -> float:
            return float(_remembered(names[person], lambda: read()(rows[person]).mean(dtype=float)))

        return cls(reader, level, covariates, names)

    @classmethod
    def alone(cls, volume: np.ndarray, covariates: pd.DataFrame) -> "People":
        """One person, whose map fills the box."""
        level = cache(lambda: volume.mean(dtype=float))
        return cls(lambda slices: lambda _: volume[slices], lambda _: level(), covariates)


class Cutting(Settings):
    """How an arm's patches reach its networks."""

    box: Box
    downsample: int = 1
    layout: Layout = "separate"
    normalise: Normalise = Normalise()
    augment: Augment = Augment()

    def groups(self, patches: Sequence[Patch]) -> list[tuple[Patch, ...]]:
        """The patches of each network."""
        return [(patch,) for patch in patches] if self.layout == "separate" else [tuple(patches)]

    def size(self, patch: Patch) -> tuple[int, ...]:
        """A patch's shape after `downsample`."""
        return tuple(ceil(length / self.downsample) for length in patch.size)

    def reach(self, patch: Patch) -> Slices:
        """The part of the box that a patch is smoothed from."""
        return tuple(span for span, _ in self._filters(patch)) if self.normalise.smooth_mm else patch.slices

    def reader(self, people: People, patch: Patch) -> Reader:
        """Reads a patch, with all that needs no training set: `relative`, `smooth_mm` and `downsample`."""
        read, relative = people.reader(self.reach(patch)), self.normalise.relative
        if self.downsample == 1 and not (relative or self.normalise.smooth_mm):
            return read
        matrices = [matrix for _, matrix in self._filters(patch)] if self.normalise != Normalise() else []

        def cut(person: int) -> np.ndarray:
            voxels = _filtered(read(person), *matrices) if matrices else block_average(read(person), self.downsample)
            return voxels / np.float32(people.level(person)) if relative else voxels

        how = patch.corner, patch.size, self.downsample, self._sigma, relative, bool(matrices)
        return (lambda person: _remembered((people.names[person], how), lambda: cut(person))) if people.names else cut

    def source(self, patch: Patch, mirrored: bool) -> Patch:
        """The part of the box that `augment` draws a patch from.

        Raises:
            ValueError: If the patch's mirror image is not in the box.
        """
        corner, room = np.array(patch.corner), np.subtract(self.box.shape, patch.size)
        if self.augment.shift == "anywhere":
            return self.box.whole
        if mirrored:
            wanted = round(2 * self.box.first_voxel_mm[0] / self.box.voxel_mm) - (corner[0] + patch.size[0] - 1)
            corner[0] = np.clip(wanted, 0, room[0])
            if abs(corner[0] - wanted) > 1:
                raise ValueError(f"the mirror image of the patch at {patch.corner} lies outside the box")
        # In whole blocks, so that a shift of 0 gives the patch that is scored.
        factor, blocks = self.downsample, ceil(self.augment.shift / self.downsample)
        before, after = (factor * np.minimum(blocks, free // factor) for free in (corner, room - corner))
        return Patch(corner=(corner - before).tolist(), size=(before + patch.size + after).tolist())

    @property
    def _sigma(self) -> float:
        return self.normalise.smooth_mm / FWHM / self.box.voxel_mm

    def _filters(self, patch: Patch) -> list[tuple[slice, np.ndarray]]:
        axes = zip(self.box.shape, patch.corner, patch.size, strict=True)
        return [_filter(*axis, self._sigma, self.downsample) for axis in axes]


@dataclass(frozen=True)
class Cutter:
    """Makes the input of one network. Where `normalise` learns something, `trained` gives the cutter to use."""

    cutting: Cutting
    patches: Sequence[Patch]
    scaling: Scaling | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one row of the input."""
        size = self.cutting.size(self.patches[0])
        return (len(self.patches), *size) if self.cutting.layout == "bag" else size

    @property
    def rows_each(self) -> int:
        """The rows of the input that one person gives."""
        return len(self.patches) if self.cutting.layout == "shared" else 1

    def trained(self, train: People, labels: Sequence[int]) -> "Cutter":
        cutting = self.cutting
        if not cutting.normalise.learns:
            return self
        regression = Regression(cutting.normalise, train.covariates, np.array(labels))
        reader = partial(cutting.reader, train)
        of_box = []
        if cutting.normalise.standardise:
            key = tuple(train.names), regression.design.tobytes(), cutting.model_dump_json()
            of_box = _remembered(key, lambda: regression.floor_and_gain(reader(cutting.box.whole))).tolist()
        return replace(self, scaling=regression.scaling(reader, *of_box))

    def crops(self, people: People) -> Crops:
        """These people's input, without labels. It is read on demand."""
        readers, each = [self._reader(people, patch) for patch in self.patches], self.rows_each
        is_bag = self.cutting.layout == "bag"

        def read(row: int) -> np.ndarray:
            return np.stack([patch(row) for patch in readers]) if is_bag else readers[row % each](row // each)

        subjects = np.arange(len(people)).repeat(each)
        centres = np.reshape([patch.centre_mm(self.cutting.box.affine) for patch in self.patches if is_bag], (-1, 3))
        covariates = people.covariates.iloc[subjects].reset_index(drop=True)
        return Crops(VolumeStack(read, len(subjects), self.shape), covariates, NO_LABELS, subjects, centres)

    def augmented(self, crops: Crops, people: People) -> Crops:
        """These people's `crops`, with volumes whose `draw` follows `augment`."""
        cutting, augment, each = self.cutting, self.cutting.augment, self.rows_each
        if augment == Augment():
            return crops
        sources = [[cutting.source(patch, side) for patch in self.patches] for side in (False, augment.mirror)]
        readers = {source: self._reader(people, source) for source in {*sources[0], *sources[1]}}
        if 4 * len(people) * sum(prod(cutting.size(source)) for source in readers) <= MARGIN_BYTES:
            readers = {source: cache(read) for source, read in readers.items()}
        reads = [[readers[source] for source in side] for side in sources]
        size = x, y, z = cutting.size(self.patches[0])
        room = np.array([[cutting.size(source) for source in side] for side in sources]) - size
        noise = _Noise(augment.noise, size)

        def draw(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            places = rows[:, None] % each + np.arange(len(self.patches) // each)
            sides = rng.integers(1 + augment.mirror, size=len(rows))  # a bag is mirrored as a whole
            starts = rng.integers(room[sides[:, None], places] + 1).tolist()
            drawn = np.empty((*places.shape, *size), np.float32)
            for row, (person, side) in enumerate(zip((rows // each).tolist(), sides.tolist(), strict=True)):
                for out, place, (i, j, k) in zip(drawn[row], places[row].tolist(), starts[row], strict=True):
                    voxels = reads[side][place](person)[i : i + x, j : j + y, k : k + z]
                    noise.add(voxels[::-1] if side else voxels, out, rng)
            return drawn.reshape(len(rows), *self.shape)

        return replace(crops, volumes=VolumeStack(crops.volumes.__getitem__, len(crops.volumes), self.shape, draw))

    def _reader(self, people: People, patch: Patch) -> Reader:
        read = self.cutting.reader(people, patch)
        return self.scaling.applied(read, patch, people.covariates) if self.scaling else read


class _Noise:
    """Normal noise, as random stretches of one long draw. Drawing every voxel anew would take a third of a step."""

    def __init__(self, sd: float, shape: tuple[int, ...]) -> None:
        self.sd, self.shape, self.pool = np.float32(sd), shape, np.empty(0, np.float32)

    def add(self, voxels: np.ndarray, out: np.ndarray, rng: np.random.Generator) -> None:
        if not self.sd:
            out[...] = voxels
            return
        if not self.pool.size:
            self.pool = self.sd * rng.standard_normal(out.size + 2**18, np.float32)
        start = int(rng.random() * 2**18)
        np.add(voxels, self.pool[start : start + out.size].reshape(self.shape), out=out)


def block_average(volume: np.ndarray, factor: int, axes: Sequence[int] = (0, 1, 2)) -> np.ndarray:
    """The mean of each block, partial ones at the far edges too."""
    for axis in axes if factor > 1 else ():
        volume = np.moveaxis(volume, axis, 0)
        sums = volume[::factor].copy()
        for offset in range(1, factor):
            layer = volume[offset::factor]
            sums[: len(layer)] += layer
        sums[:-1] /= factor
        sums[-1] /= (len(volume) - 1) % factor + 1
        volume = np.moveaxis(sums, 0, axis)
    return volume


@lru_cache(1024)
def _filter(length: int, start: int, size: int, sigma: float, factor: int) -> tuple[slice, np.ndarray]:
    """Along one axis, smoothing, cutting and averaging are one matrix. Returns the voxels that it needs, and it."""
    from scipy.ndimage import gaussian_filter

    matrix = block_average(gaussian_filter(np.eye(length), (sigma, 0))[start : start + size], factor, [0])
    first, last = np.flatnonzero(matrix.any(0))[[0, -1]].tolist()
    return slice(first, last + 1), matrix[:, first : last + 1].astype(np.float32)


def _filtered(voxels: np.ndarray, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    return y @ (x @ voxels.reshape(len(voxels), -1)).reshape(-1, *voxels.shape[1:]) @ z.T
