"""From an image's grid to the box's: one linear map per axis resamples, smooths and crops."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import nibabel as nib
import numpy as np
from scipy import sparse

from adpatch.suite.settings import Box
from adpatch.volumes.nifti import Image

SIGMA_PER_FWHM = 1 / np.sqrt(8 * np.log(2))
SLACK = 1e-3  # in voxels: headers hold rounded numbers


@dataclass(frozen=True)
class Axis:
    """Evenly spaced voxel centres, in millimetres."""

    length: int
    first: float
    step: float

    @property
    def mm(self) -> np.ndarray:
        return self.first + self.step * np.arange(self.length)

    def index(self, mm: np.ndarray) -> np.ndarray:
        position = (mm - self.first) / self.step
        return np.where(np.abs(position - position.round()) < SLACK, position.round(), position)

    def holds(self, mm: np.ndarray) -> np.ndarray:
        return (self.index(mm) >= -0.5) & (self.index(mm) <= self.length - 0.5)


Axes = tuple[Axis, ...]


@dataclass(frozen=True)
class Upright:
    """An image whose axes run right, forwards and upwards, however it was saved."""

    voxels: np.ndarray
    grid: Axes
    tilt_degrees: float

    @classmethod
    def of(cls, image: Image) -> Self:
        orientation = nib.orientations.io_orientation(image.affine)
        voxels = nib.orientations.apply_orientation(image.voxels, orientation)
        affine = image.affine @ nib.orientations.inv_ornt_aff(orientation, image.voxels.shape)
        steps = nib.affines.voxel_sizes(affine)
        grid = tuple(
            Axis(length, round(float(first), 4), round(float(step), 6))
            for length, first, step in zip(voxels.shape, affine[:3, 3], steps, strict=True)
        )
        return cls(voxels, grid, float(np.degrees(np.arccos(np.minimum(np.diag(affine)[:3] / steps, 1))).max()))


def box_grid(box: Box) -> Axes:
    return tuple(Axis(n, box.affine[axis, 3], box.affine[axis, axis]) for axis, n in enumerate(box.shape))


def on_lattice(grid: Axes, box: Box) -> bool:
    """Whether the box's voxels are the image's own, so that none is interpolated."""
    return all(
        abs(source.step / box.voxel_mm - 1) < SLACK and not (source.index(target.mm) % 1).any()
        for source, target in zip(grid, box_grid(box), strict=True)
    )


def into_box(voxels: np.ndarray, grid: Axes, box: Box, fwhm_mm: float) -> np.ndarray:
    """Beyond the image lie zeros. Sparse products give the same bits whatever the image's orientation and extent."""
    for source, target in zip(reversed(grid), reversed(box_grid(box)), strict=True):
        # Each pass maps the last axis and makes it the first.
        lines = np.ascontiguousarray(voxels.transpose(2, 0, 1)).reshape(source.length, -1)
        voxels = (_weights(source, target, fwhm_mm) @ lines).reshape(-1, *voxels.shape[:2])
    return voxels


@lru_cache(maxsize=32)
def _weights(source: Axis, target: Axis, fwhm_mm: float) -> sparse.csr_array:
    sigma = fwhm_mm * SIGMA_PER_FWHM / abs(target.step)
    margin = int(4 * sigma + 0.5)
    kernel = np.exp(-0.5 * (np.arange(-margin, margin + 1) / sigma) ** 2) if margin else np.ones(1)

    # Linear interpolation, widened where the image is finer than the box so that every voxel counts.
    width = max(1.0, round(abs(target.step) / source.step, 3))
    position = source.index(target.first + target.step * np.arange(-margin, target.length + margin))[:, None]
    taps = np.floor(position) + np.arange(-np.ceil(width), np.ceil(width) + 1)
    total = np.maximum(width - np.abs(position - taps), 0).sum(axis=1, keepdims=True)
    resample = np.maximum(width - np.abs(position - np.arange(source.length)), 0) / total

    weights = sum(share * resample[shift : shift + target.length] for shift, share in enumerate(kernel / kernel.sum()))
    return sparse.csr_array(np.asarray(weights, np.float32))
