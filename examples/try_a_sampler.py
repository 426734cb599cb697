"""Try a new sampler in Python: look at its patches, and then test it against random patches.

Run `python examples/try_a_sampler.py`. It needs no data, and writes to `try-a-sampler/` in the current folder.
This file is also the plugin that its suite names.
"""

from pathlib import Path

import numpy as np
from scipy import ndimage

import adpatch

# The synthetic patients lose grey matter in three places that no sampler is told. Coarse voxels keep the run short.
SUITE = """
data: synthetic
synthetic: {pattern: hidden, positive: 80, negative: 80}
box: {shape: [23, 29, 23], voxel_mm: 6}
repeats: 5
arms:
  mine: {sampler: {name: largest-loss, size: 6, count: 3}, network: svm, fusion: vote}
  random: {sampler: {name: random, size: 6, count: 3}, network: svm, fusion: vote}
tables:
  samplers: {arms: [mine], reference: random}
"""


class LargestLoss(adpatch.Sampler):
    """Cubes where the patients have lost the most grey matter."""

    size: int = 32
    count: int = 2

    def sample(self, train: adpatch.TrainingSet, rng: np.random.Generator) -> list[adpatch.Patch]:
        controls, patients = (train.volumes[train.labels == label].mean(axis=0) for label in (0, 1))
        loss, patches = controls - patients, []
        for _ in range(self.count):
            in_cube = ndimage.uniform_filter(loss, self.size, mode="constant")
            centre = np.array(np.unravel_index(in_cube.argmax(), train.shape))
            corner = np.clip(centre - self.size // 2, 0, np.subtract(train.shape, self.size))
            patches.append(adpatch.Patch(corner=corner.tolist(), size=(self.size,) * 3))
            loss[patches[-1].slices] = 0  # so that the next cube goes elsewhere
        return patches


@adpatch.hookimpl
def adpatch_samplers() -> dict[str, type[adpatch.Sampler]]:
    return {"largest-loss": LargestLoss}


def main() -> None:
    folder = Path("try-a-sampler")
    folder.mkdir(exist_ok=True)
    suite, work, settings = folder / "suite.yaml", folder / "work", {"plugins": [Path(__file__).resolve()]}
    suite.write_text(SUITE)

    # 1. Look at the patches. Nothing is trained yet, and the sampler sees only one repeat's training subjects.
    study = adpatch.load_study(suite, work=work, settings=settings)
    train = study.training_set(repeat=0)
    print(f"Repeat 0 trains on {len(train.labels)} of {len(study.cohort)} people.")
    patches = study.sample(LargestLoss(size=6, count=3), repeat=0)
    for patch in patches:
        print("A cube at", patch.centre_mm(train.affine), "mm")
    study.plot_patches({"mine": patches, "random": study.sample("random")}).savefig(folder / "patches.png")

    # 2. Train both arms, and read the results.
    adpatch.run(suite, work=work, out=folder / "report", settings=settings, device="cpu", jobs=1)
    print(study.scores.groupby("arm")[["acc", "auc_whole"]].mean().round(2))
    print(study.verdicts["samplers-verdict"].round(3).to_string(index=False))


if __name__ == "__main__":
    main()
