"""Gathers what has finished from the store into tidy tables."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from adpatch._util.hashing import digest
from adpatch._util.store import Entry
from adpatch.analysis.results import Results
from adpatch.contracts import Epoch
from adpatch.execution.job import Failure
from adpatch.execution.planning import ArmRepeat
from adpatch.execution.study import Study
from adpatch.sampling.splits import CLASSES, match

FEW_TEST_SUBJECTS = 10
MEASURES = ["seconds", "peak_memory_mb", "calibration_gflops"]
SCORED = ["subject", "label", "probability"]
COLUMNS = {
    "counts": ["train_positive", "train_negative", "test_positive", "test_negative"],
    "patches": [
        "patch",
        *"xyz",
        *(f"size_{axis}" for axis in "xyz"),
        *(f"centre_{axis}_mm" for axis in "xyz"),
        "tested_on",
    ],
    "predictions": [*SCORED, "matched"],
    "patch_predictions": ["patch", *SCORED, "matched"],
    "test_predictions": SCORED,
    "fits": ["stage", "patch", "key", "epochs", "best_epoch", "samples", *MEASURES, "cached"],
    "histories": ["stage", "patch", "epoch", *Epoch._fields],
    "missing": ["reason"],
    "choices": ["chosen"],
}


def collect(
    study: Study,
    trained: Collection[str] = (),
    failures: Sequence[Failure] = (),
) -> Results:
    """`trained` holds the keys that this run had to fit, and `failures` those that it could not."""
    planned, sizes = study.planned, study.sizes
    collector = _Collector(study, trained, {key: failure.reason for failure in failures for key in failure.keys})
    for each in planned:
        collector.add(each)
    for name, arms in study.suite.best_of.items():
        for repeat in range(study.suite.repeats):
            collector.add_best(name, arms, repeat)
    tables: dict[str, Any] = {name: collector.table(name) for name in COLUMNS}
    calibration = tables["fits"]["calibration_gflops"]
    smallest = tables["counts"][["test_positive", "test_negative"]].min(axis=None)
    few = f"A class has only {smallest} test subjects, so every score is coarse and uncertain."
    return Results(
        suite=study.suite,
        dataset=study.dataset,
        test_dataset=study.test_dataset,
        splits=study.splits_table(),
        sizes=sizes.of_arms(planned),
        architectures=sizes.architectures(planned),
        environment=study.environment() | {"hardware": ", ".join(sorted(collector.hardware))},
        calibration_gflops=float(calibration.median()) if len(calibration) else None,
        warnings=[few] if smallest < FEW_TEST_SUBJECTS else [],
        **tables | ({} if study.test_dataset else {"test_predictions": None}),
    )


class _Collector:
    def __init__(self, study: Study, trained: Collection[str], reasons: dict[str, str]) -> None:
        self.study, self.trained, self.reasons = study, trained, reasons
        self.subjects = study.dataset.cohort.subjects
        self.labels = self.subjects["label"].to_numpy()
        self.rows: dict[str, dict[tuple[str, int], list[Any]]] = {name: defaultdict(list) for name in COLUMNS}
        self.validation_auc: dict[tuple[str, int], float] = {}
        self.hardware: set[str] = set()

    def table(self, name: str) -> pd.DataFrame:
        rows = [(*where, *row) for where, group in self.rows[name].items() for row in group]
        return pd.DataFrame(rows, columns=["arm", "repeat", *COLUMNS[name]])

    def add(self, each: ArmRepeat) -> None:
        rows = {name: table[each.arm, each.repeat] for name, table in self.rows.items()}
        parts = each.split.train, each.split.test
        rows["counts"].append([int((self.labels[part] == label).sum()) for part in parts for label in CLASSES])
        for number, patch in enumerate(each.patches):
            centre = self.study.suite.box.affine @ [*(patch.corner + (np.array(patch.size) - 1) / 2), 1]
            rows["patches"].append([number, *patch.corner, *patch.size, *centre[:3], each.tested_on])

        entries = [entry for fit in each.job.fits if (entry := self.study.store.load("fits", fit.key))]
        if len(entries) < len(each.job.fits):
            key = each.job.fusions[0].key
            stored = self.study.store.load("failures", key)
            rows["missing"].append([self.reasons.get(key) or (stored.meta if stored else "not run yet")])
            return
        people = self.subjects.iloc[each.split.test]
        matched = np.isin(each.split.test, self._matched(each.split.test)).tolist()
        for number, (fit, entry) in enumerate(zip(each.job.fits, entries, strict=True)):
            stage = ("network", number) if fit.patch else ("fusion", -1)
            self._add_fit(rows, stage, fit.key, entry, len(each.split.train))
            scored = zip(*_scored(people, entry.arrays["test"]), matched, strict=True)
            rows["patch_predictions" if fit.patch else "predictions"] += [
                stage[1:] * bool(fit.patch) + r for r in scored
            ]
        fused = entries[-1].arrays
        if second := self.study.test_dataset:
            rows["test_predictions"] += zip(*_scored(second.cohort.subjects, fused["second"]), strict=True)
        auc = roc_auc_score(each.job.parts["validation"].labels, fused["validation"])
        self.validation_auc[each.arm, each.repeat] = auc

    def add_best(self, name: str, arms: Sequence[str], repeat: int) -> None:
        if any((arm, repeat) not in self.validation_auc for arm in arms):
            self.rows["missing"][name, repeat].append(["an arm that it chooses among is missing"])
            return
        chosen = max(arms, key=lambda arm: self.validation_auc[arm, repeat])
        self.rows["choices"][name, repeat].append([chosen])
        for table in ("counts", "predictions", "test_predictions"):
            self.rows[table][name, repeat] = self.rows[table][chosen, repeat]

    def _add_fit(
        self, rows: dict[str, list[Any]], stage: tuple[str, int], key: str, entry: Entry, subjects: int
    ) -> None:
        history = [Epoch(*epoch) for epoch in entry.meta["history"]]
        best = int(np.argmin([epoch.validation_loss for epoch in history])) + 1 if history else 0
        measures = [entry.meta[name] for name in MEASURES]
        rows["fits"].append(
            [*stage, key, len(history), best, subjects * len(history), *measures, key not in self.trained]
        )
        rows["histories"] += [(*stage, number, *epoch) for number, epoch in enumerate(history, 1)]
        self.hardware.add(entry.meta["hardware"])

    def _matched(self, test: np.ndarray) -> np.ndarray:
        dataset, store = self.study.dataset, self.study.store
        if not self.study.suite.split.match:
            return test
        key = digest([(int(row), dataset.digests[row], int(self.labels[row])) for row in test])
        if entry := store.load("matches", key):
            return entry.arrays["rows"]
        rows = match(dataset.volumes, self.labels, test)
        with suppress(OSError):  # a full disk must not keep the report from saying what is missing
            store.save("matches", key, rows=rows)
        return rows


def _scored(people: pd.DataFrame, probabilities: np.ndarray) -> tuple[list[Any], ...]:
    return people["subject"].tolist(), people["label"].tolist(), probabilities.tolist()
