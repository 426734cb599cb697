"""Reads, checks, smooths and crops a cohort's images, into one array."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np

from adpatch._util.console import progress
from adpatch._util.store import Store
from adpatch.suite.settings import Box
from adpatch.volumes.array import StoredArray, row_reader, write_array
from adpatch.volumes.copies import find_copies
from adpatch.volumes.grid import Upright, into_box, on_lattice
from adpatch.volumes.nifti import ImageError, read_image
from adpatch.volumes.plausibility import NotAMapError, check_map
from adpatch.volumes.survey import Reading, Refusal, Survey
from adpatch.volumes.threads import in_threads

# SPM's smoothing adds `conv(8,8,8)` to a header's description, and DARTEL writes `Smoothed (8x8x8)`.
SPM_SMOOTHING = re.compile(r"(?:conv|Smoothed )\((\d+(?:\.\d+)?)[,x]([\d.]+)[,x]([\d.]+)\)")
MOST_COPIES = 8  # that are remembered for one image, so that many copies of one scan take little room


def read_maps(
    paths: Sequence[Path], smoothed: Sequence[float | None], box: Box, store: Store, key: str
) -> tuple[StoredArray, Survey]:
    """`smoothed` is the FWHM that each file's name or table admits to."""
    images: list[Reading | Refusal] = []

    def volumes() -> Iterator[np.ndarray]:
        with progress("Reading images", len(paths)) as advance:
            for image, volume in in_threads(lambda row: _read_map(paths[row], smoothed[row], box), range(len(paths))):
                images.append(image)
                if volume is not None:
                    yield volume
                advance()

    array = write_array(store, key, box.shape, volumes())
    _compare(array, [image for image in images if isinstance(image, Reading)])
    return array, Survey(images=images)


def _read_map(path: Path, smoothed: float | None, box: Box) -> tuple[Reading | Refusal, np.ndarray | None]:
    try:
        image = read_image(path)
        upright = Upright.of(image)
        voxels, odd = check_map(upright, box)
    except ImageError as error:
        return Refusal(cause=error.cause, passing=bool(getattr(error.__cause__, "errno", None))), None
    except NotAMapError as error:
        return Refusal(cause=str(error)), None
    if kernels := SPM_SMOOTHING.findall(image.description):
        round_kernels = all(len(set(kernel)) == 1 for kernel in kernels)
        smoothed = math.hypot(*(float(kernel[0]) for kernel in kernels)) if round_kernels else None
    volume = into_box(voxels, upright.grid, box, box.smooth_fwhm_mm if smoothed == 0 else 0)
    if volume.max() <= 0:
        return Refusal(cause="it is empty inside the box; check the image, and the suite's `box`"), None
    reading = Reading(
        grid=tuple(map(astuple, upright.grid)),
        resampled=not on_lattice(upright.grid, box),
        smoothed_fwhm_mm=smoothed,
        odd=odd,
    )
    return reading, volume


def _compare(array: StoredArray, readings: list[Reading]) -> None:
    """Fills in how each image relates to the others."""
    if not readings:
        return
    read, mean = row_reader(array.path), array.mean - array.mean.mean()
    mean_norm = np.sqrt((mean**2).sum())

    def correlate(row: int) -> float:
        centred = read(row)
        centred -= centred.mean()
        scale = mean_norm * np.sqrt((centred**2).sum())
        return float((centred * mean).sum() / scale) if scale else 0.0

    for reading, correlation in zip(readings, in_threads(correlate, range(len(readings))), strict=True):
        reading.correlation = round(correlation, 5)
    for row, earlier in find_copies([array]):
        readings[row].copy_of = earlier[:MOST_COPIES]
