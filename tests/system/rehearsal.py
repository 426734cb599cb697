"""What the image and the installed package must do, and the files that they are given."""

import json
import os
import textwrap

import nibabel as nib
import numpy as np
import pandas as pd

from adpatch._util.store import Store
from adpatch.suite.settings import Box
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch.volumes.synthetic import synthetic_dataset

# The nox sessions pass on their arguments, such as `--only roi64`, to make the rehearsal shorter.
OPTIONS = json.loads(os.environ.get("ADPATCH_TEST_REHEARSAL", "[]"))
PLUGIN = """
    import adpatch

    class Midline(adpatch.Sampler):
        def sample(self, train, rng):
            return [adpatch.Patch(corner=tuple((n - 48) // 2 for n in train.shape), size=(48, 48, 48))]

    @adpatch.hookimpl
    def adpatch_samplers():
        return {"midline": Midline}
"""
SUITE = """
    plugins: [midline.py]
    arms: {mine: {sampler: midline}}
    rehearsal: {repeats: 1, downsample: 8, max_epochs: 1, synthetic: {positive: 10, negative: 10}}
"""


def assert_rehearsed(report):
    assert all((report / f"table{number}.csv").stat().st_size for number in range(1, 7))
    assert "SYNTHETIC" in (report / "report.html").read_text()
    assert pd.read_csv(report / "scores.csv").auc.mean() >= 0.8
    if not OPTIONS:
        assert json.loads((report / "manifest.json").read_text())["complete"]


def write_plugin(folder):
    """Writes a sampler of one file and a suite that uses it, and returns their paths."""
    files = {folder / "midline.py": PLUGIN, folder / "mine.yaml": SUITE}
    for path, text in files.items():
        path.write_text(textwrap.dedent(text))
    return list(files)


def write_study(folder):
    """Writes study.yaml, and the folder maps/ with 20 made-up people's NIfTI files and their table."""
    suite = "arms: {hippocampi: {sampler: roi}}\nrepeats: 2\ndownsample: 8\nmax_epochs: 1\n"
    (folder / "study.yaml").write_text(suite)
    (folder / "maps").mkdir()
    dataset = synthetic_dataset(SyntheticSettings(positive=10, negative=10), Box(), Store(folder / "source"))
    table = dataset.cohort.subjects[["subject", "diagnosis"]].assign(path=lambda table: table["subject"] + ".nii")
    for name, volume in zip(table["path"], np.array(dataset.volumes), strict=True):
        nib.save(nib.Nifti1Image(volume, Box().affine), folder / "maps" / name)
    table.to_csv(folder / "maps/cohort.csv", index=False)
