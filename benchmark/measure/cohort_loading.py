"""CPU time to load made-up ADNI cohorts of 416 people, and ten times as many. No voxel is read."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from adpatch.cohort.assemble import load_cohort
from adpatch.suite.cohort_settings import CohortSettings

VISITS = {"bl": "2006-03-01", "m06": "2006-09-01", "m12": "2007-03-01"}


def make_download(root: Path, people: int) -> None:
    merge, collection = ["PTID,ORIGPROT,VISCODE,EXAMDATE,DX,AGE,PTGENDER"], ["Image Data ID,Subject,Group,Visit"]
    for person in range(people):
        subject, diagnosis = f"999_S_{person:04}", ("CN", "Dementia")[person % 2]
        for visit, day in VISITS.items():
            image = f"I{len(collection)}"
            merge.append(f"{subject},ADNI1,{visit},{day},{diagnosis},75.5,Female")
            collection.append(f"{image},{subject},Patient,{visit}")
            folder = root / "ADNI" / subject / "MPRAGE" / f"{day}_09_30_00.0" / image / "mri"
            folder.mkdir(parents=True)
            for prefix in ("mwp1", "mwp2"):
                (folder / f"{prefix}ADNI_{subject}_MR_MPRAGE_S1_{image}.nii").touch()
    (root / "ADNIMERGE.csv").write_text("\n".join(merge))
    (root / "collection.csv").write_text("\n".join(collection))


def make_clinica(root: Path, people: int) -> None:
    participants = ["participant_id\tsex\teducation_level"]
    for person in range(people):
        subject, diagnosis = f"sub-ADNI999S{person:04}", ("CN", "AD")[person % 2]
        participants.append(f"{subject}\tF\t16")
        sessions = ["session_id\tdiagnosis\tage\tMMSE"]
        for session in ("ses-M000", "ses-M006", "ses-M012"):
            sessions.append(f"{session}\t{diagnosis}\t75.5\t25")
            folder, scan = root / subject / session, f"{subject}_{session}"
            folder.mkdir(parents=True)
            (folder / f"{scan}_scans.tsv").write_text(f"filename\tmri_field\nanat/{scan}_T1w.nii.gz\t1.5")
            (folder / f"{scan}_T1w_segm-graymatter_space-Ixi549Space_modulated-on_probability.nii.gz").touch()
        (root / subject / f"{subject}_sessions.tsv").write_text("\n".join(sessions))
    (root / "participants.tsv").write_text("\n".join(participants))


def seconds_to_load(make: Callable[[Path, int], None], people: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder), people)
        started = time.process_time()
        cohort = load_cohort(folder, CohortSettings(), Path(folder))
        seconds = time.process_time() - started
    print(f"{len(cohort.subjects)} people, {len(cohort.exclusions)} exclusions: {seconds:.2f} s")
    return seconds


if __name__ == "__main__":
    for layout, make in (("LONI's download", make_download), ("Clinica's BIDS", make_clinica)):
        small, large = seconds_to_load(make, 416), seconds_to_load(make, 4160)
        print(f"{layout}: ten times the people take {large / small:.1f} times as long")
