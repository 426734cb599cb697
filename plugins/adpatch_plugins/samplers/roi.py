import numpy as np
from pydantic import Field

import adpatch
from adpatch_plugins.samplers.layout import MOST_PATCHES, Size, around, is_inside, require_fit, to_voxels


class Roi(adpatch.Sampler):
    """A patch on each of some points, moved as little as keeps it in the box."""

    citation = "Shen et al. (2023), Brain Sciences 13:254, doi:10.3390/brainsci13020254"

    size: Size = (64, 64, 64)
    """In voxels: one number, or three."""
    centres_mm: tuple[tuple[float, float, float], ...] = Field(
        ((-25, -22, -14), (27, -21, -15)), min_length=1, max_length=MOST_PATCHES
    )
    """MNI coordinates; by default the left and the right hippocampus."""

    def sample(self, train: adpatch.TrainingSet, rng: np.random.Generator) -> list[adpatch.Patch]:
        require_fit(self.size, train.shape)
        centres = [to_voxels(train.affine, mm) for mm in self.centres_mm]
        outside = [mm for mm, voxel in zip(self.centres_mm, centres, strict=True) if not is_inside(voxel, train.shape)]
        if outside:
            points = ", ".join("({:g}, {:g}, {:g})".format(*mm) for mm in outside)
            raise adpatch.OptionError("centres_mm", f"outside the box: {points}; give MNI millimetres, not voxels")
        return list(dict.fromkeys(around(centre, self.size, train.shape) for centre in centres))
