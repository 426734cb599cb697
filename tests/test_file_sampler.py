import nibabel as nib
import numpy as np
import pytest

import adpatch
from adpatch.suite.settings import Box
from adpatch_plugins.samplers.file import File

BOX = Box()
HIPPOCAMPI = [((46, 37, 15), (32, 32, 32)), ((11, 37, 14), (32, 32, 32))]
SAVED = """arm,repeat,patch,x,y,z,size_x,size_y,size_z,centre_x_mm,centre_y_mm,centre_z_mm
a,0,0,0,0,0,3,3,3,66,-99,-58.5
a,1,0,10,20,30,4,6,8,50.25,-66.75,-9.75
a,1,1,0,0,0,3,3,3,66,-99,-58.5
b,0,0,1,0,0,3,3,3,64.5,-99,-58.5
"""
COUNTED = "repeat,patch,x,y,z,size,tested_on,patches_in_arm\n0,0,1,2,3,8,,2\n"


def sample(path, repeat=0, box=BOX, **options):
    patches = File(path=path, **options).sample(adpatch.TrainingSet(box.shape, box.affine, None, None, repeat), None)
    return [(patch.corner, patch.size) for patch in patches]


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return tmp_path / "t.csv"

    return write


@pytest.fixture
def image(tmp_path):
    def write(voxels, affine=BOX.affine, name="mask.nii.gz"):
        nib.save(nib.Nifti1Image(voxels.astype(np.float32), affine), tmp_path / name)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x,y,z\n-25,-22,-14\n27,-21,-15\n", {"coordinates": "mm", "size": 32}),
        ("x,y,z,auc\n-25,-22,-14,0.9\n27,-21,-15,0.8\n", {"coordinates": "mm", "size": 32}),
        ("Peaks\n\nRegion;X;Y;Z;Size\nleft;−25,0;−22;−14;32\nright;27;−21;−15;32\n", {"coordinates": "mm"}),
        ("centre_x_mm,centre_y_mm,centre_z_mm,size\n-25,-22,-14,8\n27,-21,-15,9\n", {"size": 32}),
        ("x\ty\tz\n46\t37\t15\n11\t37\t14\n11\t37\t14\n", {"coordinates": "corners", "size": 32}),
    ],
)
def test_coordinates(table, text, options):
    assert sample(table(text), **options) == HIPPOCAMPI


def test_saved_patches_are_replayed_by_arm_and_repeat(table):
    assert sample(table(SAVED), 1, arm="a") == [((10, 20, 30), (4, 6, 8)), ((0, 0, 0), (3, 3, 3))]
    assert sample(table(SAVED), 0, arm="b") == [((1, 0, 0), (3, 3, 3))]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (SAVED, {}, "arm: choose one of the arms in t.csv: a, b"),
        (SAVED, {"arm": "b", "repeat": 1}, "has no patches for repeat 1"),
        (SAVED, {"arm": "a", "box": Box(first_voxel_mm=(60, -100.5, -60))}, "t.csv:2: its corner and its centre"),
        ("x,y,z\n1,2,3\n", {"size": 8}, "coordinates: say what x, y and z in t.csv are"),
        ("x,y,z\n1,2,3\n", {"coordinates": "mm"}, "size: is needed"),
        ("x,y,z\n1,2,3\n0,200,0\n1,,3\n", {"coordinates": "mm", "size": 8}, r"(?s):3: \(0, 200, 0\) mm.*:4: .*blank"),
        ("x,y,z\n-1,2,3\n", {"coordinates": "corners", "size": 8}, ":2: the corner must be whole voxels"),
        ("x,y,z,size\n1,2,3,92\n", {"coordinates": "mm"}, ":2: the size must be whole voxels"),
        (SAVED.replace("a,1,0", "A,1,0"), {"arm": "a", "repeat": 1}, "this arm and repeat lack patch 0"),
        (COUNTED, {}, "this arm and repeat lack patch 1"),
        ("patch,x,y,z,size,acc\n0,1,2,3,8,0.9\n", {"coordinates": "corners"}, "but not repeat or tested_on"),
        ("name,x,y,z\np,1,2,3\nTotal,1,2,3\n", {"coordinates": "mm", "size": 8}, ":3: looks like a summary"),
        ("x,y\n1,2\n", {}, "it lacks z"),
        ("1,2,3\n4,5,6\n", {}, "needs a header"),
        ("x,y,z\n", {}, "has no rows"),
        ("x,y,z\n1,2,3\n", {"regions": [1]}, "regions: does not apply to t.csv"),
    ],
)
def test_a_table_that_is_wrong_or_ambiguous_is_refused(table, text, options, message):
    with pytest.raises((adpatch.InputError, adpatch.OptionError), match=message):
        sample(table(text), **options)


def test_a_mask_gives_a_patch_a_piece_however_it_is_oriented(image):
    mask = np.zeros(BOX.shape)
    mask[10:20, 30:35, 40:48] = mask[70, 31, 41] = 255
    mask[0, 0, 0] = np.nan
    expected = [((10, 30, 40), (10, 5, 8)), ((70, 31, 41), (1, 1, 1))]
    assert sample(image(mask)) == expected
    turned = nib.Nifti1Image(mask, BOX.affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
    assert sample(image(turned.get_fdata(), turned.affine, "turned.nii")) == expected
    assert sample(image(mask, name="pair.hdr")) == expected
    assert sample(image(mask), size=4) == [((13, 30, 42), (4, 4, 4)), ((68, 29, 39), (4, 4, 4))]


@pytest.mark.parametrize(("mm", "expected"), [(3, ((38, 69, 42), (6, 6, 6))), (0.5, ((42, 70, 43), (1, 1, 1)))])
def test_a_mask_on_another_grid_is_placed_in_millimetres(image, mm, expected):
    affine = np.diag([mm, mm, mm, 1.0])
    affine[:3, 3] = 4
    assert sample(image(np.ones((3, 3, 3)), affine)) == [expected]


def test_an_atlas_gives_each_regions_pieces_without_specks(image):
    atlas = np.zeros((91, 130, 91))
    atlas[10:14, 30:34, 40:44] = atlas[70:74, 30:34, 40:44] = atlas[45, 5, 5] = 17
    atlas[14:16, 30:34, 40:44], atlas[:, 120:] = 3, 1000
    left, right = ((70, 30, 40), (4, 4, 4)), ((10, 30, 40), (4, 4, 4))
    assert sample(image(atlas)) == [((14, 30, 40), (2, 4, 4)), right, left]
    assert sample(image(atlas), regions=[17]) == [right, left]
    for region, message in ((4, "has no region 4"), (1000, "region 1000 of mask.nii.gz lies outside the box")):
        with pytest.raises(adpatch.OptionError, match=message):
            sample(image(atlas), regions=[17, region])


@pytest.mark.parametrize(("value", "message"), [(0.4, "threshold it"), (-1, "threshold it"), (0, "marks nothing")])
def test_an_image_that_is_no_mask_is_refused(image, value, message):
    with pytest.raises(adpatch.InputError, match=message):
        sample(image(np.full((4, 4, 4), value)))
