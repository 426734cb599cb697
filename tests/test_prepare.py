"""`prepare` with a stand-in for CAT12, and the parts of the ANTs engine that are quick."""

import os
import shutil
import struct
import tarfile
import zipfile

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import typer

from adpatch.cohort.assemble import load_cohort
from adpatch.commands.prepare import prepare
from adpatch.errors import InputError
from adpatch.prepare.engines import Ants, Cat12
from adpatch.prepare.picture import draw_quality
from adpatch.prepare.run import prepare_all
from adpatch.suite.cohort_settings import CohortSettings
from adpatch.volumes.nifti import read_image

# Takes CAT12's arguments, writes beside its input, and exits with 0 when it fails.
STAND_IN = r"""#!/bin/sh
[ "$1" = -m ] && [ -d "$2" ] && [ "$3" = -b ] && [ -f "$4" ] && [ "$6" = -a ] || exit 2
cd $(dirname $5) && name=$(basename $5 .nii) && mkdir mri report
echo $name >> "$(dirname "$0")/calls"
case $name in
    *fails*) echo "CAT Preprocessing error"; exit 0;;
    *crashes*) kill -9 $$;;
    *garbles*) head -c 400 $name.nii > mri/mwp1$name.nii; exit 0;;
esac
cp $name.nii mri/mwp1$name.nii
echo "<S><qualityratings><IQR>2.1</IQR></qualityratings></S>" > report/cat_$name.xml
"""
ADNI_SERIES = "ADNI/999_S_{0}/MPRAGE/2006-04-18_08_20_30.0/I90{0}"


@pytest.fixture(autouse=True)
def quick_pictures(monkeypatch):
    def draw(grey, anatomy, title, path):
        read_image(grey)
        path.write_text(title)

    monkeypatch.setattr("adpatch.prepare.run.draw_quality", draw)


@pytest.fixture
def cat12(tmp_path):
    folder = tmp_path / "CAT12/standalone"
    folder.mkdir(parents=True)
    (folder / "cat_standalone_segment.m").touch()
    (folder / "cat_standalone.sh").write_text(STAND_IN)
    (folder / "cat_standalone.sh").chmod(0o755)
    return Cat12(folder.parent, tmp_path)


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "raw").mkdir()
    return tmp_path / "raw"


@pytest.fixture
def maps(tmp_path):
    return tmp_path / "maps"


def write_t1(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(np.random.default_rng(seed).random((6, 6, 6), np.float32), np.eye(4)), path)
    return path


def write_dicom(folder, name="IM{}", series=2, description="MPRAGE", slices=range(64), patient="P", signed=0):
    """One series of 64 x 64 slices, whose pixels all hold the series' number."""

    def element(group, number, kind, value):
        value = value.encode() if isinstance(value, str) else value
        value += (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
        length = struct.pack("<2xI" if kind == "OW" else "<H", len(value))
        return struct.pack("<HH2s", group, number, kind.encode()) + length + value

    pytest.importorskip("dcm2niix")
    folder.mkdir(parents=True, exist_ok=True)
    for at in slices:
        sizes = {0x02: 1, 0x10: 64, 0x11: 64}, {0x100: 16, 0x101: 16, 0x103: signed}
        before, after = ([(0x28, tag, "US", struct.pack("<H", n)) for tag, n in part.items()] for part in sizes)
        elements = [
            (0x02, 0x10, "UI", "1.2.840.10008.1.2.1"),
            (0x08, 0x08, "CS", "ORIGINAL\\PRIMARY"),
            (0x08, 0x18, "UI", f"1.2.{series}.{at}"),
            (0x08, 0x60, "CS", "MR"),
            (0x08, 0x103E, "LO", description),
            (0x10, 0x20, "LO", patient),
            (0x18, 0x50, "DS", "1"),
            (0x20, 0x0E, "UI", f"1.2.{series}"),
            (0x20, 0x11, "IS", str(series)),
            (0x20, 0x13, "IS", str(at + 1)),
            (0x20, 0x32, "DS", f"0\\0\\{at}"),
            (0x20, 0x37, "DS", "1\\0\\0\\0\\1\\0"),
            *before,
            (0x28, 0x30, "DS", "1\\1"),
            *after,
            (0x7FE0, 0x10, "OW", (series * np.tri(64)).astype("<u2").tobytes()),
        ]
        (folder / name.format(at)).write_bytes(bytes(128) + b"DICM" + b"".join(element(*e) for e in elements))


def snapshot(folder):
    return {path: path.is_file() and (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*")}


def statuses(outcomes):
    return {os.path.basename(outcome.scan): outcome.status for outcome in outcomes}  # noqa: PTH119


def cohort(maps, **settings):
    return load_cohort(str(maps), CohortSettings(**settings), maps / "cache")


def test_a_bids_folder_becomes_one_that_data_takes(cat12, raw, maps):
    for seed, name in enumerate(
        ["01/anat/sub-01_T1w", "02/anat/sub-02_T1w", "02/anat/sub-02_FLAIR", "02/dwi/sub-02_dwi"]
    ):
        write_t1(raw / f"sub-{name}.nii.gz", seed)
    write_t1(raw / "derivatives/sub-01/anat/sub-01_desc-preproc_T1w.nii.gz")
    (raw / "participants.tsv").write_text("participant_id\tdiagnosis\nsub-01\tAD\nsub-02\tCN\n")
    before = snapshot(raw)
    outcomes = prepare_all(raw, maps, cat12)
    assert snapshot(raw) == before
    assert [outcome.status for outcome in outcomes] == ["skipped", "made", "skipped", "made", "skipped"]
    found = cohort(maps)
    assert found.pipeline == "cat12"
    assert found.subjects["path"].tolist() == [f"{maps}/sub-0{n}/anat/mwp1sub-0{n}_T1w.nii" for n in (1, 2)]
    assert found.subjects["iqr"].tolist() == [2.1, 2.1]
    assert (maps / "quality/sub-01/anat/sub-01_T1w.png").exists()
    assert pd.read_csv(maps / "quality/scans.csv")["status"].tolist() == [outcome.status for outcome in outcomes]


def test_a_t1_that_is_in_mni_space_already_is_refused_as_such(cat12, raw, maps):
    write_t1(raw / "sub-01_space-MNI152NLin2009cAsym_desc-preproc_T1w.nii.gz")
    with pytest.raises(InputError, match=r"a T1 in MNI space; give the raw scan.*`cohort.modality: t1`"):
        prepare_all(raw, maps, cat12)


def test_clinicas_table_of_a_sessions_scans_is_copied(cat12, raw, maps):
    session, name = "sub-ADNI999S9001/ses-M000", "sub-ADNI999S9001_ses-M000"
    write_t1(raw / "bids" / session / f"anat/{name}_T1w.nii")
    (raw / "bids" / session / f"{name}_scans.tsv").write_text("filename\tmri_field\n")
    prepare_all(raw, maps, cat12)
    assert (maps / "bids" / session / f"{name}_scans.tsv").read_text() == "filename\tmri_field\n"


@pytest.mark.parametrize("packing", ["", "zip", "gztar"])
def test_an_adni_download_keeps_its_ids(cat12, raw, maps, packing):
    write_dicom(raw / ADNI_SERIES.format(9001), "ADNI_999_S_9001_MR_MPRAGE_br_raw_2006_{}_S71_I909001.dcm")
    write_dicom(raw / ADNI_SERIES.format(9002), series=3)
    write_dicom(raw / "ADNI/999_S_9002/localizer/2006-04-18_08_10_00.0/I1", description="localizer", slices=range(3))
    (raw / "ADNIMERGE.csv").write_text("PTID,VISCODE,DX_bl\n999_S_9001,bl,AD\n999_S_9002,bl,CN\n")
    source = type(raw)(shutil.make_archive(raw, packing, raw)) if packing else raw
    assert statuses(prepare_all(source, maps, cat12)) == {"I909001": "made", "I909002": "made", "I1": "skipped"}
    assert cohort(maps).subjects["path"].tolist() == [
        f"{maps}/{ADNI_SERIES.format(9001)}/mwp1ADNI_999_S_9001_S71_I909001.nii",
        f"{maps}/{ADNI_SERIES.format(9002)}/mwp1ADNI_999_S_9002_I909002.nii",
    ]
    assert statuses(prepare_all(source, maps, cat12))["I909001"] == "kept"


def test_the_first_t1_of_a_dicom_folder_is_taken_unless_that_is_unsafe(cat12, raw, maps):
    for series, description in (1, "T2 FLAIR"), (4, "t1_mprage"), (10, "t1_mprage repeat"):
        write_dicom(raw / "session", f"{series}-{{}}", series, description)
    write_dicom(raw / "two", "a{}")
    write_dicom(raw / "two", "b{}", series=3, patient="Q")
    write_dicom(raw / "gap", slices=[*range(30), *range(34, 80)])
    write_dicom(raw / "half", slices=range(30))
    gap, half, session, two = prepare_all(raw, maps, cat12)
    assert read_image(maps / session.map).voxels.max() == 4
    assert "series 4" in session.remark
    for outcome, cause in (gap, "missing"), (half, "64 slices or more"), (two, "several people"):
        assert outcome.status == "failed"
        assert cause in outcome.remark


@pytest.mark.parametrize("signed", [0, 1])  # dcm2niix evens out signed slices, and gives up on unsigned ones
def test_only_the_t1s_own_slices_must_be_even(cat12, raw, maps, signed):
    for folder, slices in ("gap", [*range(30), *range(34, 80)]), ("good", range(64)):
        write_dicom(raw / folder, "a{}", 1, "localizer", [0, 1, 5, 20], signed=signed)
        write_dicom(raw / folder, "b{}", 2, slices=slices, signed=signed)
        write_dicom(raw / folder, "c{}", 3, "scout", [0, 1, 7], signed=signed)
    gap, good = prepare_all(raw, maps, cat12)
    assert (gap.status, good.status) == ("failed", "made")
    assert "slices are missing" in gap.remark
    voxels = read_image(maps / good.map).voxels
    assert (voxels.shape, voxels.max()) == ((64, 64, 64), 2)


def test_a_table_is_rewritten_and_keeps_the_rows_that_failed(cat12, raw, maps, tmp_path):
    write_t1(raw / "a b/it's.mgz")
    elsewhere = write_t1(tmp_path / "elsewhere/T1.nii", 1)
    write_dicom(raw / "c/series")
    write_t1(raw / "unlisted.nii")
    rows = f"0012;AD;a b\\it's.mgz;70,5\n12;CN;{elsewhere};71\n3;CN;c;72\n4;AD;absent.nii;73\n"
    (raw / "people.csv").write_text(f"Subject;Diagnosis;Path;Age\n{rows}")
    outcomes = prepare_all(raw / "people.csv", maps, cat12)
    assert statuses(outcomes) == {"it's.mgz": "made", "T1.nii": "made", "series": "made", "absent.nii": "failed"}
    with pytest.raises(InputError, match=r"cohort\.missing: exclude"):
        cohort(maps)
    subjects = cohort(maps, missing="exclude").subjects
    assert dict(zip(subjects["subject"], subjects["age"], strict=True)) == {"0012": 70.5, "12": 71, "3": 72}
    np.testing.assert_array_equal(read_image(subjects["path"][1]).voxels, read_image(elsewhere).voxels)


def test_failed_scans_stop_no_other_and_the_exit_code_is_3(cat12, raw, maps, capsys):
    for name in "fails", "crashes", "garbles", "good", "truncated":
        write_t1(raw / f"{name}.nii")
    os.truncate(raw / "truncated.nii", 500)
    (raw / "broken.zip").write_text("no archive")
    with pytest.raises(typer.Exit) as stopped:
        prepare(raw, maps, cat12.script, cat12.runtime)
    assert stopped.value.exit_code == 3
    assert [path.name for path in maps.glob("*.nii")] == ["mwp1good.nii"]
    said = capsys.readouterr()
    assert "1 made, 0 done before, 5 failed" in said.out
    for cause in "CAT Preprocessing error", "signal 9", "cannot be used", "truncated.nii: it is trunc", "be unpacked":
        assert cause in said.err


def test_only_changed_scans_and_damaged_maps_are_done_again(cat12, raw, maps):
    for seed, name in enumerate("abcd"):
        write_t1(raw / f"{name}.nii", seed)
    prepare_all(raw, maps, cat12)
    (raw / "a.nii").touch()
    write_t1(raw / "b.nii", 9)
    os.truncate(maps / "mwp1c.nii", 400)
    os.truncate(raw / "d.nii", 400)
    assert [outcome.status for outcome in prepare_all(raw, maps, cat12)] == ["kept", "made", "made", "failed"]
    assert sorted(cat12.script.with_name("calls").read_text().split()) == list("abbccd")
    assert not (maps / "mwp1d.nii").exists()


def test_nothing_of_another_scan_or_of_the_users_is_replaced(cat12, raw, maps):
    write_t1(raw / "one/T1.nii")
    table = raw / "one/labels.csv"
    table.write_text("subject,diagnosis\nT1,AD\n")
    prepare_all(raw / "one", maps, cat12)
    write_t1(maps / "mwp1own.nii")
    (maps / "labels.csv").write_text("edited")
    assert statuses(prepare_all(raw / "one", maps, cat12)) == {"T1.nii": "kept"}
    kept = {path: path.read_bytes() for path in maps.glob("*.*") if path.is_file()}
    table.write_text("subject,diagnosis\nT1,CN\n")
    assert statuses(prepare_all(raw / "one", maps, cat12))["labels.csv"] == "failed"
    for name, cause in ("T1.nii", "made from"), ("own.nii", "not made by"):
        (outcome,) = prepare_all(write_t1(raw / "two" / name, 1), maps, cat12)
        assert cause in outcome.remark
    assert {path: path.read_bytes() for path in kept} == kept


def test_bad_input_is_refused_before_any_work(cat12, raw, maps):
    def refusal(source, destination=maps):
        with pytest.raises(InputError) as error:
            prepare_all(source, destination, cat12)
        return str(error.value)

    assert "no such file" in refusal(raw / "absent")
    assert "holds no T1" in refusal(raw)
    assert "overlaps the source" in refusal(raw, raw / "maps")
    write_t1(raw / "a.nii")
    write_t1(raw / "a.mgz")
    assert "would both become mwp1a.nii" in refusal(raw)
    (raw / "cohort.csv").write_text("subject,diagnosis,path\n1,AD,a.nii\n")
    assert "its copy would replace it" in refusal(raw / "cohort.csv", raw)
    assert not cat12.script.with_name("calls").exists()
    with pytest.raises(InputError, match=r"cat_standalone\.sh.*\n.*MATLAB Runtime"):
        Cat12(raw, None)


def test_an_archive_writes_nothing_outside_the_destination(cat12, raw, maps):
    t1 = write_t1(raw.parent / "t1.nii")
    with tarfile.open(raw / "a.tar", "w") as tar, zipfile.ZipFile(raw / "b.zip", "w") as zipped:
        tar.add(t1, "../../../../escaped.nii")
        zipped.writestr("../../../../escaped.nii", t1.read_bytes())
    assert statuses(prepare_all(raw, maps, cat12)) == {"a.tar": "failed", "escaped.nii": "made"}
    assert not (raw.parent / "escaped.nii").exists()


def test_engines_are_not_mixed(cat12, raw, maps):
    pytest.importorskip("ants")
    prepare_all(write_t1(raw / "a.nii"), maps, cat12)
    with pytest.raises(InputError, match="must not be mixed"):
        prepare_all(write_t1(raw / "b.nii"), maps, Ants())


def test_ants_is_given_its_seed_in_the_variable_that_every_version_reads(tmp_path, monkeypatch):
    pytest.importorskip("ants")
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho $ANTS_RANDOM_SEED $ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
    python.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(python))
    monkeypatch.setenv("ANTS_RANDOM_SEED", "0")  # which would mean the clock
    Ants().run(tmp_path / "t1.nii", "t1", tmp_path / "log")
    assert (tmp_path / "log").read_text() == "1 1\n"


def test_the_picture_is_drawn_whatever_the_name(tmp_path):
    grey = write_t1(tmp_path / "grey.nii")
    draw_quality(grey, grey, r"$\nonsense$", tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


def test_modulation_preserves_volume(tmp_path, monkeypatch):
    ants = pytest.importorskip("ants")
    from adpatch.prepare.ants_pipeline import modulate, to_ants

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    tilted = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3, 0.1, 0.2))
    radius = np.linalg.norm(np.indices((50, 50, 50)) - 24.5, axis=0)
    shell = np.exp(-0.5 * ((radius - 12) / 2) ** 2)
    tissue = to_ants(shell, tilted @ nib.affines.from_matvec(np.eye(3), [-24.5] * 3))
    grid = to_ants(np.zeros((44, 44, 44)), nib.affines.from_matvec(np.diag([-1.5, 1.5, 1.5]), [32, -32, -32]))

    lps = np.moveaxis(np.indices(grid.shape), 0, -1) * grid.spacing @ grid.direction.T + grid.origin
    swelling = 0.5 * lps * np.exp(-0.5 * (np.linalg.norm(lps, axis=-1, keepdims=True) / 12) ** 2)
    field = ants.from_numpy(swelling.astype(np.float32), grid.origin, grid.spacing, grid.direction, has_components=True)
    warp, affine = str(tmp_path / "warp.nii.gz"), str(tmp_path / "affine.mat")
    ants.image_write(field, warp)
    ants.write_transform(ants.create_ants_transform(matrix=[[1.2, 0.1, 0], [0, 1.1, 0], [0, 0, 0.95]]), affine)

    assert ants.apply_transforms(grid, tissue, [warp, affine]).sum() * 1.5**3 < 0.6 * shell.sum()
    assert modulate(tissue, grid, [warp, affine]).sum() * 1.5**3 == pytest.approx(shell.sum(), rel=0.03)


def test_a_slurm_job_s_memory_limits_the_scans_at_a_time(raw, maps, cat12, monkeypatch, capsys):
    monkeypatch.setattr(Cat12, "memory_gb", 0.1)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "150")
    for seed, name in enumerate("ab"):
        write_t1(raw / f"{name}.nii", seed)
    prepare_all(raw, maps, cat12)
    assert "with CAT12, 1 at a time" in capsys.readouterr().err
