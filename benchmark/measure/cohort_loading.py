"""CPU time to load a made-up ADNI download of 416 people, and one ten times as large. No voxel is read."""

import tempfile
import time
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


def seconds_to_load(people: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        make_download(Path(folder), people)
        started = time.process_time()
        cohort = load_cohort(folder, CohortSettings(), Path(folder))
        seconds = time.process_time() - started
    print(f"{len(cohort.subjects)} people, {len(cohort.exclusions)} exclusions: {seconds:.2f} s")
    return seconds


if __name__ == "__main__":
    small, large = seconds_to_load(416), seconds_to_load(4160)
    print(f"ten times the people take {large / small:.1f} times as long")
