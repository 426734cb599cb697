"""Times `adpatch-bench prepare` on real scans, and asks whether the AOMIC map resembles its owner's most."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import typer

from adpatch.suite.model import Box
from adpatch.volumes.grid import Upright, into_box
from adpatch.volumes.nifti import read_image

AOMIC_GRID = Box(shape=(91, 109, 91), first_voxel_mm=(90, -126, -72), voxel_mm=2)
SCANS = ("aomic_sub-0001_orig.mgz", "studyforrest-dicom.tar.gz")


def smoothed(path: Path) -> np.ndarray:
    image = Upright.of(read_image(path))
    return into_box(image.voxels, image.grid, AOMIC_GRID, fwhm_mm=4)


def correlations(made: Path, references: Path) -> str:
    maps = np.array([smoothed(path) for path in sorted(references.glob("sub-*.nii.gz"))])
    inside = maps.mean(axis=0) > 0.1
    own, *others = np.corrcoef(smoothed(made)[inside], maps[:, inside])[0, 1:]
    return f"correlation with the same person's map {own:.3f}, with others' {min(others):.3f} to {max(others):.3f}"


def main(data: Path, dest: Path) -> None:
    """DATA holds t1/ and aomic/. DEST must be new; look at its pictures afterwards."""
    dest.mkdir(parents=True)
    program = str(shutil.which("adpatch-bench", path=Path(sys.executable).parent))
    for scan in SCANS:
        started, before = time.monotonic(), psutil.Process().cpu_times()
        subprocess.run([program, "prepare", data / "t1" / scan, dest], check=True, stdout=subprocess.DEVNULL)
        after = psutil.Process().cpu_times()
        cpu = after.children_user + after.children_system - before.children_user - before.children_system
        print(f"{scan}: {time.monotonic() - started:.0f} s, {cpu:.0f} CPU-s", flush=True)
    for path in sorted(dest.rglob("*_mod.nii.gz")):
        print(f"{path.name}: {read_image(path).voxels.sum() * 1.5**3 / 1000:.0f} ml of grey matter")
    print(correlations(next(dest.glob("aomic_*_mod.nii.gz")), data / "aomic"))


if __name__ == "__main__":
    typer.run(main)
