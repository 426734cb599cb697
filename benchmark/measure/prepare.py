"""Times `adpatch-bench prepare` on real scans, and asks whether the AOMIC map resembles its owner's most."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import typer

from adpatch.suite.settings import Box
from adpatch.volumes.grid import Upright, into_box
from adpatch.volumes.nifti import read_image

AOMIC_GRID = Box(shape=(91, 109, 91), first_voxel_mm=(90, -126, -72), voxel_mm=2)
SCANS = {"aomic": "aomic_sub-0001_orig.mgz", "studyforrest": "studyforrest-dicom.tar.gz"}


def smoothed(path: Path) -> np.ndarray:
    image = Upright.of(read_image(path))
    return into_box(image.voxels, image.grid, AOMIC_GRID, fwhm_mm=4)


def correlations(made: Path, references: Path) -> str:
    maps = np.array([smoothed(path) for path in sorted(references.glob("sub-*.nii.gz"))])
    inside = maps.mean(axis=0) > 0.1
    own, *others = np.corrcoef(smoothed(made)[inside], maps[:, inside])[0, 1:]
    return f"correlation with the same person's map {own:.3f}, with others' {min(others):.3f} to {max(others):.3f}"


def timed(scan: Path, dest: Path) -> str:
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "adpatch", "prepare", scan, dest], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return (
        f"{scan.name}: exit code {os.waitstatus_to_exitcode(status)}, {time.monotonic() - started:.0f} s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} CPU-s, {usage.ru_maxrss / 1e6:.1f} GB"
    )


def main(data: Path, dest: Path) -> None:
    """DATA holds t1/ and aomic/. DEST must be new; look at its pictures afterwards. Each scan takes one core."""
    dest.mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        print(*pool.map(lambda name: timed(data / "t1" / SCANS[name], dest / name), SCANS), sep="\n")
    for path in sorted(dest.rglob("*_mod.nii.gz")):
        print(f"{path.name}: {read_image(path).voxels.sum() * 1.5**3 / 1000:.0f} ml of grey matter")
    print(correlations(next(dest.glob("aomic/*_mod.nii.gz")), data / "aomic"))


if __name__ == "__main__":
    typer.run(main)
