"""The ICBM152 2009a symmetric templates that come with nilearn."""

from importlib.metadata import distribution
from pathlib import Path
from typing import Literal


def template_path(kind: Literal["t1", "gm", "wm"]) -> Path:
    """A 1 mm, RAS image with values from 0 to 255. Found without importing nilearn, which takes seconds."""
    name = f"nilearn/datasets/data/mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
    return Path(str(distribution("nilearn").locate_file(name)))
