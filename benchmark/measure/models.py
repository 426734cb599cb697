"""The time and the memory of `predict`, and where its occlusion maps peak. docs/models.md quotes these figures.

`python benchmark/measure/models.py [one-map | focal]` measures one part, and with no argument both.
"""

import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel as nib
import numpy as np
import psutil
import yaml

import adpatch
from adpatch.suite.settings import Box

HIPPOCAMPUS_MM = (26, -21, -15)  # the right one, and the centre of the planted loss
PATIENTS = 20
SVM = {"sampler": "whole", "network": "svm", "fusion": "none"}


def study(folder: Path, **settings: Any) -> adpatch.StudyView:
    """Runs one repeat, and exports each arm to a folder of its name."""
    suite, work = folder / "suite.yaml", folder / "work"
    suite.write_text(yaml.safe_dump({"data": "synthetic", "repeats": 1, **settings}))
    adpatch.run(suite, out=folder / "report", work=work, device="cpu")
    for arm in settings["arms"]:
        adpatch.export(suite, arm, folder / arm, work=work)
    return adpatch.load_study(suite, work=work)


def write_maps(view: adpatch.StudyView, subjects: list[str], affine: np.ndarray, folder: Path) -> list[Path]:
    folder.mkdir()
    dataset = view._dataset  # the synthetic cohort has no files of its own
    for subject in subjects:
        volume = np.array(dataset.volumes[dataset.cohort.find(subject)])
        nib.save(nib.Nifti1Image(volume, affine), folder / f"{subject}.nii.gz")
    return sorted(folder.iterdir())


def predict(title: str, model: Path, *arguments: object) -> None:
    """Times the command, and prints the highest memory of it and its worker together."""

    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command = [sys.executable, "-m", "adpatch", "predict", model, *arguments, "--out", model.with_suffix(".csv")]
    cpu, started, peak = cpu_seconds(), time.monotonic(), 0
    with psutil.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    wall, cpu = time.monotonic() - started, cpu_seconds() - cpu
    print(f"{model.name}, {title}: {wall:.1f} s, {cpu:.1f} CPU s, {peak / 1e6:.0f} MB", flush=True)


def one_map(folder: Path) -> None:
    """At the paper's size. One epoch on a few people will do, because the weights' values do not change the time."""
    arms = {
        "cubic48": {"sampler": {"name": "grid", "size": 48}},
        "baseline": {"sampler": "whole", "network": {"name": "vgg", "first_pool": 3}, "fusion": "none"},
        "svm": SVM,
    }
    view = study(folder, arms=arms, max_epochs=1, synthetic={"positive": 10, "negative": 10})
    (scan,) = write_maps(view, ["SYN0001"], Box().affine, folder / "maps")
    for arm in arms:
        print(f"{arm}: {sum(file.stat().st_size for file in (folder / arm).iterdir()) / 1e6:.0f} MB on disk")
        predict("one map", folder / arm, scan)
    predict("one map with --explain", folder / "cubic48", scan, "--explain", folder / "occlusion")


def focal(folder: Path) -> None:
    """At 3 mm, on a cohort that loses grey matter only in the hippocampi. Both models see the whole box."""
    box = Box(shape=(46, 58, 46), voxel_mm=3)
    arms = {"grid": {"sampler": {"name": "grid", "size": 24}}, "svm": SVM}
    view = study(folder, arms=arms, box=box.model_dump(mode="json"), synthetic={"pattern": "focal"})
    patients = view.predictions.query("arm == 'svm' and label == 1")["subject"].tolist()[:PATIENTS]
    scans = write_maps(view, patients, box.affine, folder / "maps")
    for arm, auc in view.scores.set_index("arm")["auc_whole"].items():
        maps = folder / f"occlusion-{arm}"
        predict(f"{PATIENTS} maps with --explain", folder / str(arm), folder / "maps", "--explain", maps)
        mean = np.mean([adpatch.read_image(path).voxels for path in maps.glob("*.nii.gz")], axis=0)
        x, y, z, _ = adpatch.read_image(next(maps.glob("*.nii.gz"))).affine @ [
            *np.unravel_index(mean.argmax(), mean.shape),
            1,
        ]
        distance = np.linalg.norm(np.subtract([abs(x), y, z], HIPPOCAMPUS_MM))
        print(f"{arm}, AUC {auc:.2f}: the mean peaks at ({x:g}, {y:g}, {z:g}), {distance:.1f} mm from a hippocampus")
    for count in (100, 1000):
        many = folder / f"maps-{count}"
        many.mkdir()
        for number in range(count):
            (many / f"person{number:04}.nii.gz").hardlink_to(scans[number % len(scans)])
        predict(f"{count} maps", folder / "grid", many)


if __name__ == "__main__":
    parts = {"one-map": one_map, "focal": focal}
    for name in sys.argv[1:] or parts:
        with TemporaryDirectory() as temporary:
            parts[name](Path(temporary))
