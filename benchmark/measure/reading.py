"""Times `adpatch-bench check` on full-size maps: first, and again with nothing changed."""

import gzip
import io
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import psutil
import typer

from adpatch.suite.settings import Box
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch.volumes.generator import Generator, draw_people

CAT12_GRID = Box(shape=(121, 145, 121), first_voxel_mm=(90, -126, -72), smooth_fwhm_mm=0)
BRAINS = 26


def write_cohort(folder: Path, count: int) -> Path:
    """Float32 .nii.gz, the slowest common form.

    To be quick, the slices of a few brains are compressed once each. Every file joins slices from brains drawn at
    random, so that none is a copy of another. (Joined gzip streams are a valid gzip file.)
    """
    generator, rng = Generator(CAT12_GRID), np.random.default_rng(0)
    brains = map(generator.draw, draw_people(SyntheticSettings(positive=BRAINS // 2, negative=BRAINS // 2)))
    slices = [[gzip.compress(plane.tobytes(), compresslevel=1) for plane in brain.T] for brain in brains]
    header = io.BytesIO()
    nib.Nifti1Image(np.zeros(CAT12_GRID.shape, np.float32), CAT12_GRID.affine).header.write_to(header)
    for row in range(count):
        chosen = [slices[brain][z] for z, brain in enumerate(rng.integers(BRAINS, size=CAT12_GRID.shape[2]))]
        (folder / f"P{row:05}.nii.gz").write_bytes(b"".join([gzip.compress(header.getvalue()), *chosen]))
    names = [f"P{row:05}" for row in range(count)]
    table = pd.DataFrame({"subject": names, "diagnosis": np.resize(["AD", "CN"], count)})
    table.assign(path=table["subject"] + ".nii.gz").to_csv(folder / "cohort.csv", index=False)
    return folder / "cohort.csv"


def measure(command: list[str]) -> str:
    """Own memory leaves out pages of mapped files, which the kernel takes back at need."""
    started, before, peak = time.monotonic(), psutil.Process().cpu_times(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                memory = process.memory_info()
                peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    after = psutil.Process().cpu_times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return f"{time.monotonic() - started:.1f} s, {cpu:.1f} CPU-s, {peak / 1e9:.2f} GB of own memory"


def main(subjects: int = 416) -> None:
    """Needs about 7 MB of temporary disk a subject."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = write_cohort(folder, subjects)
        program = str(shutil.which("adpatch-bench", path=Path(sys.executable).parent))
        command = [program, "check", "paper", f"--data={table}", f"--work={folder}/work", f"--out={folder}/out"]
        for run in ("first", "again"):
            print(f"{subjects} maps, {run}: {measure(command)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
