"""Patches from a mask or an atlas, on any grid."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import adpatch
from adpatch_plugins.samplers.layout import Triple, around, require_few

SPECK = 0.1  # of an atlas region's largest piece


def read_regions(
    path: Path, train: adpatch.TrainingSet, size: Triple | None, wanted: Sequence[int]
) -> list[adpatch.Patch]:
    """A patch for each connected piece of each region, so that one label for both hippocampi gives two."""
    image = adpatch.read_image(path)
    values = np.nan_to_num(image.voxels, posinf=0, neginf=0)
    labels = np.round(values)
    if np.abs(values - labels).max() > 0.01 or labels.min() < 0:
        raise adpatch.InputError(f"{path}: holds fractions or negative values, so it is no mask or atlas; threshold it")
    present, numbered = np.unique(labels, return_inverse=True)
    present = present.astype(int).tolist()
    is_atlas = np.count_nonzero(present) > 1
    regions = list(dict.fromkeys(wanted)) or [label for label in present if label]
    if absent := [label for label in regions if not label or label not in present]:
        raise adpatch.OptionError("regions", f"{path.name} has no region {', '.join(map(str, absent))}")
    require_few(len(regions), "path")

    from scipy import ndimage

    bounds = dict(zip(present, ndimage.find_objects(numbered + 1), strict=True))
    to_box = np.linalg.solve(train.affine, image.affine)[:3]
    patches: list[adpatch.Patch] = []
    for label in regions:
        start = [span.start for span in bounds[label]]
        pieces = [piece + start for piece in _pieces(labels[bounds[label]] == label, SPECK if is_atlas else 0)]
        found = [patch for piece in pieces if (patch := _patch(piece, to_box, train.shape, size))]
        if wanted and not found:
            raise adpatch.OptionError("regions", f"region {label} of {path.name} lies outside the box; remove it")
        patches += sorted(found, key=lambda patch: (patch.corner, patch.size))
        require_few(len(patches), "path")
    if not patches:
        raise adpatch.InputError(f"{path}: marks nothing inside the box; give a mask or an atlas in MNI space")
    return patches


def _pieces(mask: np.ndarray, least_share: float) -> Iterator[np.ndarray]:
    """The voxel indices of each connected piece."""
    from scipy import ndimage

    numbered, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    counts = np.bincount(numbered[mask])
    kept = np.flatnonzero(counts >= max(least_share * counts.max(), 1))
    require_few(len(kept), "path")
    indices = ndimage.value_indices(numbered, ignore_value=0)
    return (np.column_stack(indices[number]) for number in kept)


def _patch(piece: np.ndarray, to_box: np.ndarray, shape: Sequence[int], size: Triple | None) -> adpatch.Patch | None:
    voxels = (piece @ to_box[:, :3].T + to_box[:, 3]).round(4)
    last = np.subtract(shape, 1)
    voxels = voxels[np.all((voxels >= -0.5) & (voxels <= last + 0.5), axis=1)]
    if not len(voxels):
        return None
    if size:
        return around(voxels.mean(axis=0).round(4), size, shape)
    # The voxels of the box whose centres the piece covers, and at least the nearest.
    reach = np.maximum(np.abs(to_box[:, :3]).sum(axis=1).round(4) / 2, 0.5)
    low = np.ceil(voxels.min(axis=0) - reach).clip(0, last).astype(int)
    high = np.floor(voxels.max(axis=0) + reach).clip(0, last).astype(int)
    return adpatch.Patch(corner=low.tolist(), size=(high - low + 1).tolist())
