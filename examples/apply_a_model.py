"""Train a model, take it out of its study, and apply it to new scans.

Run `python examples/apply_a_model.py`. It needs no data, and writes to `apply-a-model/` in the current folder.
"""

from pathlib import Path

import nibabel as nib

import adpatch

# An SVM on coarse voxels keeps the run short. Any other shipped network is exported in the same way.
SUITE = """
data: synthetic
synthetic: {positive: 60, negative: 60}
box: {shape: [23, 29, 23], voxel_mm: 6}
repeats: 3
arms:
  svm: {sampler: whole, network: svm, fusion: none}
"""


def main() -> None:
    folder = Path("apply-a-model")
    scans, model = folder / "new-scans", folder / "model"
    scans.mkdir(parents=True, exist_ok=True)
    suite, work = folder / "suite.yaml", folder / "work"
    suite.write_text(SUITE)

    # 1. Run the study, and export the model of its first repeat. An export never replaces a folder.
    adpatch.run(suite, work=work, out=folder / "report", device="cpu", jobs=1)
    if not model.exists():
        adpatch.export(suite, "svm", model, repeat=0, work=work, jobs=1)

    # 2. Some people of another synthetic cohort stand in for your new grey-matter maps. They are smoothed already.
    others = {"synthetic": {"seed": 1, "positive": 10, "negative": 10}}
    new = adpatch.load_study(suite, work=work, settings=others).training_set()
    truth = {}
    for number in range(0, len(new.labels), 2):
        nib.save(nib.Nifti1Image(new.volumes[number], new.affine), scans / f"person{number:02}.nii.gz")
        truth[f"person{number:02}"] = "AD" if new.labels[number] else "CN"

    # 3. Apply the model. It needs neither the suite nor the work folder, and the scans need no labels.
    smoothed = {"cohort.smoothed_fwhm_mm": 2}
    result = adpatch.predict(model, scans, explain=folder / "occlusion", settings=smoothed)
    print(result.assign(truth=result["subject"].map(truth)).round(2).to_string(index=False))
    print(f"The pictures in {folder / 'occlusion'} show what each answer rests on.")


if __name__ == "__main__":
    main()
