from pathlib import Path
from typing import Any, Literal

import numpy as np

import adpatch
from adpatch_plugins.samplers.coordinates import read_patches
from adpatch_plugins.samplers.layout import Size, require_fit
from adpatch_plugins.samplers.regions import read_regions

IMAGES = (".nii", ".nii.gz", ".hdr", ".img", ".mgh", ".mgz")


class File(adpatch.Sampler):
    """Patches from a file: a table of coordinates, a report's patches.csv, or a NIfTI mask or atlas."""

    path: Path
    """A CSV, TSV or xlsx table, or an image in MNI space."""
    size: Size | None = None
    """In voxels: one number, or three. By default a table's own sizes, or each region's bounding box."""
    coordinates: Literal["mm", "corners"] | None = None
    """What a table's x, y and z hold: centres in MNI millimetres, or first corners in voxels of the box."""
    arm: str | None = None
    """Whose rows to take from a table with an arm column."""
    regions: tuple[int, ...] = ()
    """The labels to take from an atlas; by default all."""

    @classmethod
    def example_options(cls, folder: Path) -> dict[str, Any]:
        path = folder / "hippocampi.csv"
        path.write_text("x,y,z\n-25,-22,-14\n27,-21,-15\n")
        return {"path": path, "coordinates": "mm", "size": 32}

    def sample(self, train: adpatch.TrainingSet, rng: np.random.Generator) -> list[adpatch.Patch]:
        is_image = self.path.name.lower().endswith(IMAGES)
        for option in ("arm", "coordinates") if is_image else ("regions",):
            if getattr(self, option):
                raise adpatch.OptionError(option, f"does not apply to {self.path.name}; remove it")
        if self.size:
            require_fit(self.size, train.shape)
        if is_image:
            patches = read_regions(self.path, train, self.size, self.regions)
        else:
            patches = read_patches(self.path, train, self.size, self.coordinates, self.arm)
        return list(dict.fromkeys(patches))
