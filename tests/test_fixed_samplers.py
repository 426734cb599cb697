import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

import adpatch
from adpatch.registry import Registry
from adpatch.suite.settings import Box

LAYOUTS = json.loads((Path(__file__).parent / "cases" / "layouts.json").read_text())
PAPER = {
    "cubic48": ("grid", {"size": 48}),
    "cubic64": ("grid", {"size": [64, 64, 64]}),
    "cubic32": ("grid", {"size": 32, "corners": "drop"}),
    "cubic24": ("grid", {"size": "24", "corners": "drop"}),
    "cuboid": ("slabs", {"thickness": 25, "count": 6, "axis": "coronal"}),
    "roi64": ("roi", {"size": 64}),
}
REGISTRY = Registry()


def sample(name, options, shape=(91, 115, 91)):
    train = adpatch.TrainingSet(shape, Box().affine, labels=None, volumes=None)
    return REGISTRY.create("sampler", name, options).sample(train, np.random.default_rng(0))


@pytest.mark.parametrize("arm", LAYOUTS)
def test_the_papers_layouts(arm):
    patches = sample(*PAPER[arm])
    assert [list(patch.corner) for patch in patches] == LAYOUTS[arm]["corners"]
    assert {patch.size for patch in patches} == {tuple(LAYOUTS[arm]["size"])}


def test_whole_is_the_box():
    assert sample("whole", {}) == [adpatch.Patch(corner=(0, 0, 0), size=(91, 115, 91))]


@given(st.tuples(*[st.integers(1, 14)] * 3), st.tuples(*[st.integers(0, 14)] * 3))
def test_a_grid_covers_any_box_with_distinct_patches(size, room):
    shape = tuple(np.add(size, room).tolist())
    patches = sample("grid", {"size": size}, shape)
    covered = np.zeros(shape, bool)
    for patch in patches:
        assert patch.fits(shape)
        covered[patch.slices] = True
    assert covered.all()
    assert len(set(patches)) == len(patches) == np.prod(np.ceil(np.divide(shape, size)))


@pytest.mark.parametrize(
    ("options", "corners"),
    [
        ({"thickness": 40, "axis": "z"}, [(0, 0, 0), (0, 0, 26), (0, 0, 51)]),
        ({"thickness": 11, "axis": "sagittal", "count": 1}, [(40, 0, 0)]),
    ],
)
def test_slabs_on_other_axes(options, corners):
    assert [patch.corner for patch in sample("slabs", options)] == corners


def test_a_region_that_fits_is_centred():
    assert sample("roi", {"size": [32, 8, 32]})[0].corner == (46, 49, 15)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("grid", {"size": 96}, "size: 96 does not fit the box (91 x 115 x 91); use 91 or less"),
        ("roi", {"size": [9, 120, 9]}, "size: 9 x 120 x 9 does not fit the box (91 x 115 x 91); use 9 x 115 x 9"),
        ("grid", {"size": 1}, "size: gives 952,315 patches"),
        ("grid", {"size": 64, "corners": "drop"}, "corners: every 64 x 64 x 64 patch is in a corner"),
        ("slabs", {"thickness": 116}, "thickness: 116 does not fit the box (91 x 115 x 91); use 115 or less"),
        ("slabs", {"count": 10**12}, "count: 1000000000000 slabs would repeat one another; use 91 or fewer"),
        ("roi", {"centres_mm": [[0, 0, 0], [62, 90, 31]]}, "centres_mm: outside the box: (62, 90, 31);"),
    ],
)
def test_an_option_that_cannot_work_is_named(name, options, message):
    with pytest.raises(adpatch.OptionError) as caught:
        sample(name, options)
    assert str(caught.value).startswith(message)


@pytest.mark.parametrize("size", [0, -3, 2.5, "big", [8, 8], None])
def test_a_bad_size_is_one_error(size):
    with pytest.raises(ValidationError, match="is not a size") as caught:
        sample("grid", {"size": size})
    assert [error["loc"] for error in caught.value.errors()] == [("size",)]
