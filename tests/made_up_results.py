"""A `Results` with invented predictions, so that reports can be tested without training."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import adpatch
from adpatch.analysis.results import ArmSize, Layer, Results
from adpatch.cohort.people import Cohort
from adpatch.registry import KINDS, Registry
from adpatch.report.content.geometry import PLACE
from adpatch.report.destination import SWAP
from adpatch.suite.load import load_suite
from adpatch.suite.method_options import resolve_methods
from adpatch.volumes.dataset import Dataset

SITES = ["Aberdeen", "Bonn", "Cusco", "St. Mary's"]
SMALL_BOX = "box: {shape: [16, 20, 16], first_voxel_mm: [60, -95, -55], voxel_mm: 8}"
PREDICTIONS = ["arm", "repeat", "subject", "label", "probability", "matched"]
COUNTS = ["arm", "repeat", "train_positive", "train_negative", "test_positive", "test_negative"]
PATCHES = ["arm", "repeat", "patch", *PLACE, *(f"centre_{axis}_mm" for axis in "xyz"), "tested_on"]
FITS = ["arm", "repeat", "stage", "patch", "key", "epochs", "best_epoch", "samples", "seconds", "peak_memory_mb"]
KERAS = {"framework": "keras", "libraries": {"keras": "3"}}
FRAMEWORKS = {"sampler": {"framework": "", "libraries": {}}, "network": KERAS, "fusion": KERAS}
HISTORIES = ["arm", "repeat", "stage", "patch", "epoch", "loss", "validation_loss", "validation_accuracy"]


def made_up_dataset(box, positive=30, negative=40, *, source="table", pipeline="unknown", fingerprint="one"):
    n, rng = positive + negative, np.random.default_rng(0)
    ids = [f"{900 + row % 7}_S_{7000 + row}" for row in range(n)]
    subjects = pd.DataFrame(
        {
            "subject": ids,
            "label": [1] * positive + [0] * negative,
            "diagnosis": ["AD"] * positive + ["CN"] * negative,
            "path": [f"/home/someone/scans/mwp1{id}.nii" for id in ids],
            "age": rng.normal(75, 6, n),
            "sex": rng.choice(["F", "M"], n),
            "site": [SITES[row % len(SITES)] for row in range(n)],
        }
    ).sort_values("subject", ignore_index=True)
    exclusions = pd.DataFrame({"item": ["999_S_9999"], "reason": ["/home/someone/scans/broken.nii is cut short"]})
    radius = np.sqrt(sum((2 * (i + 0.5) / m - 1) ** 2 for i, m in zip(np.indices(box.shape), box.shape, strict=True)))
    cohort = Cohort(subjects, exclusions, source, pipeline, notes=("One scan a person.",), credit="Thanks to all.")
    mean = np.clip(1 - 4 * abs(radius - 0.7), 0, 1).astype(np.float32)
    return Dataset(cohort, Path("/home/someone/work/volumes.npy"), tuple(ids), fingerprint, mean, 2.0)


def made_up_results(suite, dataset=None, *, skill=None, missing=(), second=None, epochs=4):
    """`skill` is an arm's distance between the classes, in SDs. `missing` lists (arm, repeat)."""
    registry, rng, skill = Registry(), np.random.default_rng(1), skill or {}
    dataset = dataset or made_up_dataset(suite.box)
    suite = resolve_methods(suite, registry).model_copy(update={"test_data": second and "/home/someone/second"})
    nobody = adpatch.TrainingSet(suite.box.shape, suite.box.affine, np.zeros(0), None)
    layouts = {
        name: registry.create("sampler", arm.sampler.name, arm.sampler.options).sample(nobody, rng)
        for name, arm in suite.arms.items()
    }
    subjects = dataset.cohort.subjects
    splits, counts, places, fits, histories, choices, predictions, by_patch, seconds = ([] for _ in range(9))

    def predict(people, distance):
        return expit(distance * (people.label.to_numpy() - 0.5) + rng.normal(size=len(people)))

    for repeat in range(suite.repeats):
        rank = subjects.sample(frac=1, random_state=repeat).groupby("label").cumcount().sort_index()
        share = (rank + 0.5) / subjects.groupby("label").label.transform("size")
        part = pd.Series(np.select([share < 0.2, share < 0.3], ["test", "validation"], "train"))
        if suite.split.by:
            part = part.replace("test", "train").mask(subjects.site == sorted(set(subjects.site))[repeat], "test")
            rank = subjects.groupby(["site", "label"]).cumcount()
        splits += [(repeat, *row) for row in zip(subjects.subject, part, strict=True)]
        train, test = (subjects[part == name].label.value_counts() for name in ("train", "test"))
        people = subjects[part == "test"]
        rows = list(zip(people.subject, people.label, rank[people.index] < test.min(), strict=True))
        for name in [*suite.arms, *suite.best_of]:
            fraction = suite.arms[name].train_fraction if name in suite.arms else 1
            counts.append((name, repeat, int(fraction * train[1]), int(fraction * train[0]), test[1], test[0]))
            patches = layouts.get(name, [])
            places += [(name, repeat, n, *patch.corner, *patch.size, 0, 0, 0, "f00") for n, patch in enumerate(patches)]
            if (name, repeat) in missing:
                continue
            own = predict(people, skill.get(name, 2))
            predictions += [(name, repeat, *row[:2], p, row[2]) for row, p in zip(rows, own, strict=True)]
            if second:
                others = second.cohort.subjects
                scored = zip(others.subject, others.label, predict(others, skill.get(name, 2)), strict=True)
                seconds += [(name, repeat, *row) for row in scored]
            if name in suite.best_of:
                choices.append((name, repeat, suite.best_of[name][repeat % 2]))
                continue
            for n, patch in enumerate(patches):
                own = predict(people, 2.5 * (1 - patch.corner[2] / suite.box.shape[2]) ** 3)
                by_patch += [(name, repeat, *row[:2], p, row[2], n) for row, p in zip(rows, own, strict=True)]
            for n in range(-1, len(patches)):
                fit = (name, repeat, "network" if n >= 0 else "fusion", n)
                fits.append((*fit, "key", epochs, 1, 100, 1.5, 800.0, repeat == 0, 50.0 + n, 2.0, 0))
                histories += [(*fit, e, 0.7 / e**0.5, 0.3 + 0.4 / e + 0.1 * (n < 0), 0.8) for e in range(1, epochs + 1)]

    reason = "the loss was not finite; lower training.learning_rate"
    layers = [Layer("Input", (), (), (91, 115, 91), 0), Layer("Conv1", (3, 3, 3), (1, 1, 1), (31, 39, 31), 224)]
    return Results(
        suite=suite,
        dataset=dataset,
        splits=pd.DataFrame(splits, columns=["repeat", "subject", "part"]),
        counts=pd.DataFrame(counts, columns=COUNTS),
        patches=pd.DataFrame(places, columns=PATCHES),
        predictions=pd.DataFrame(predictions, columns=PREDICTIONS),
        patch_predictions=pd.DataFrame(by_patch, columns=[*PREDICTIONS, "patch"]),
        fits=pd.DataFrame(fits, columns=[*FITS, "cached", "calibration_gflops", "work_gflop", "warm_up_fits"]),
        histories=pd.DataFrame(histories, columns=HISTORIES),
        missing=pd.DataFrame([(*run, reason) for run in missing], columns=["arm", "repeat", "reason"]),
        choices=pd.DataFrame(choices, columns=["arm", "repeat", "chosen"]),
        sizes={name: ArmSize(1000, 20000) for name in suite.arms},
        architectures=dict.fromkeys(suite.arms, layers),
        environment={
            "device": "cpu",
            "backend": "tensorflow",
            "hardware": "2 cores",
            "versions": {"adpatch-bench": "0.7", "keras": "3"},
            "methods": [
                {"kind": kind, "name": name, "origin": "adpatch-bench 0.7", "citation": "", **FRAMEWORKS[kind]}
                for kind, name in sorted(
                    {(kind, getattr(arm, kind).name) for arm in suite.arms.values() for kind in KINDS}
                )
            ],
        },
        calibration_gflops=50.0,
        test_dataset=second,
        test_predictions=pd.DataFrame(seconds, columns=PREDICTIONS[:-1]) if second else None,
    )


def small_suite(folder, text="", *settings):
    """Two arms in a coarse box, unless `text` has its own `arms`."""
    arms = "" if "arms:" in text.split() else "arms: {a: {sampler: {name: grid, size: 10}}, b: {sampler: whole}}"
    path = folder / "study.yaml"
    path.write_text(f"{SMALL_BOX}\nrepeats: 4\n{arms}\n{text}", encoding="utf-8")
    return load_suite(path, data=str(folder), settings=settings)


def contents(folder):
    """Every file that a reader would find, by name."""
    paths = [path for path in folder.rglob("*") if path.is_file() and SWAP not in path.parts]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
