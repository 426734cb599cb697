"""Regions by name."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from adpatch.errors import InputError
from adpatch.report.content.findings import Findings
from adpatch.report.content.overview import Overview
from adpatch.report.content.tables import regions_table
from adpatch.report.figures import charts
from adpatch.report.write import check_destination
from adpatch.suite.settings import Box
from adpatch.volumes.atlas import read_atlas
from made_up_results import made_up_results, small_suite

FINE = "box={shape: [46, 58, 46], first_voxel_mm: [67.5, -100.5, -60], voxel_mm: 3}"
NAMES = "index,name\n0,background\n7,right half\n9,left half\n"


def halves(folder, names=NAMES, left=9):
    """An atlas whose x axis runs the other way than the box's."""
    voxels = np.full((20, 30, 30), 7, np.float32)
    voxels[:10] = left
    affine = nib.affines.from_matvec(8 * np.eye(3), [-76, -119, -103])
    nib.save(nib.Nifti1Image(voxels, affine), folder / "halves.nii.gz")
    if names:
        (folder / "halves.csv").write_text(names)
    return folder / "halves.nii.gz"


def table_of(results):
    overview = Overview(results)
    return regions_table(overview.findings, overview.atlas)


def test_the_default_atlas_has_the_hippocampi_on_their_own_sides():
    box = Box()
    atlas = read_atlas(None, box)
    for name, mm in {"Left Hippocampus": (-25, -22, -14), "Right Hippocampus": (27, -21, -15)}.items():
        point = np.zeros(box.shape)
        point[*np.linalg.solve(box.affine, [*mm, 1])[:3].round().astype(int)] = 1
        assert atlas.names[atlas.means(point).argmax()] == name


def test_cubes_on_the_hippocampi_name_them_first_and_a_grid_names_nothing(tmp_path):
    arms = "arms: {roi: {sampler: {name: roi, size: 16}}, grid: {sampler: {name: grid, size: 24}}}"
    table = table_of(made_up_results(small_suite(tmp_path, arms, FINE, "repeats=1")))
    assert all("hippocamp" in row.cells[1].lower() for row in table.rows[:4])
    assert table.rows[-1].cells[:2] == ["grid", "none is singled out"]
    assert "what an arm was given, and not what it used" in table.note
    assert "CC BY-SA 4.0" in table.note


def test_a_suites_own_atlas_counts_the_repeats_that_chose_each_region(tmp_path):
    halves(tmp_path)
    results = made_up_results(small_suite(tmp_path, "atlas: halves.nii.gz"))
    results.patches.loc[(results.patches.arm == "b") & (results.patches["repeat"] > 0), "size_x"] = 8
    rows = table_of(results).frame.query("arm == 'b'")
    assert rows[["region", "covered", "repeats_covered"]].to_numpy().tolist() == [
        ["right half", 100, 4],
        ["left half", 25, 1],
    ]
    assert np.unique(Findings(results).share_of_repeats("b")).tolist() == [0.25, 1]
    assert [figure.name for figure in charts.choice_figures(Findings(results))] == ["patch-choice"]


def test_an_arm_whose_patches_lie_in_no_region_has_a_row_that_says_so(tmp_path):
    halves(tmp_path, "index,name\n9,left half\n")
    results = made_up_results(small_suite(tmp_path, "atlas: halves.nii.gz", "repeats=1"))
    results.patches.loc[results.patches.arm == "b", "size_x"] = 4
    assert ["b", "none", "", ""] in [row.cells for row in table_of(results).rows]


def test_attention_orders_the_regions_whatever_the_scale_of_the_weights(tmp_path):
    halves(tmp_path)
    results = made_up_results(small_suite(tmp_path, "atlas: halves.nii.gz", "arms.a.sampler.size=8"))
    patches = results.patches.query("arm == 'a'")
    weights = patches[["arm", "repeat", "patch"]].assign(weight=np.where(patches.x > 0, 3, 1) * (1 + patches["repeat"]))
    results = replace(results, patch_weights=weights)
    rows = table_of(results).frame.set_index("arm")
    assert list(rows.region["a"]) == ["left half", "right half"]
    assert list(rows.attention["a"]) == pytest.approx([1.5, 0.5])
    assert pd.isna(rows.attention["b"]).all()
    assert [figure.name for figure in charts.attention_figures(Findings(results))] == ["attention"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"names": ""}, "give it one, halves.csv or halves.tsv"),
        ({"names": NAMES + "9,again\n"}, "halves.csv:5: give each region"),
        ({"left": 0.4}, "holds fractions"),
        ({"names": "index,name\n1,elsewhere\n"}, "no named region"),
    ],
)
def test_a_faulty_atlas_is_refused_before_training_and_does_not_stop_a_stored_report(tmp_path, fault, message):
    halves(tmp_path, **fault)
    results = made_up_results(small_suite(tmp_path, "atlas: halves.nii.gz", "repeats=1"))
    with pytest.raises(InputError, match=message):
        check_destination(tmp_path / "out", results.dataset, results.suite, force=False)
    assert "names no regions" in Overview(results).cautions()[-1]
