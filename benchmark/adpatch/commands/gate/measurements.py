"""What the gate reads from a report's folder."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from adpatch._util.tables import read_table
from adpatch.analysis.statistics.score_file import read_scores, row_keys
from adpatch.commands.gate.rules import Measure
from adpatch.errors import InputError
from adpatch.report.manifest import Manifest, read_manifest

RESOURCES = ("cached_fits", "samples", "seconds", "peak_memory_mb", "calibration_gflops")


@dataclass(frozen=True)
class Report:
    manifest: Manifest
    rows: pd.DataFrame  # by finished arm and repeat: each `Measure` (NaN where unknown), `cached_fits` and `samples`

    @property
    def arms(self) -> list[str]:
        return list(self.rows.index.unique("arm"))


def read_report(folder: Path) -> Report:
    manifest = read_manifest(folder)
    accuracy = read_scores(folder / "scores.csv").dropna().set_index(["arm", "repeat"])["acc"]
    resources = _read_resources(folder / "resources.csv").reindex(accuracy.index)
    measured = resources.where(resources > 0)
    rows = resources[["cached_fits", "samples"]].copy()
    rows[Measure.ACCURACY] = 100 * accuracy
    rows[Measure.SPEED] = measured["samples"] / measured["seconds"] / measured["calibration_gflops"]
    rows[Measure.MEMORY] = measured["peak_memory_mb"]
    return Report(manifest, rows)


def _read_resources(path: Path) -> pd.DataFrame:
    table = read_table(path, required=("arm", "repeat", *RESOURCES))
    keys, problems = row_keys(table)
    if problems:
        raise InputError(*problems)
    return keys.assign(**{column: table.numbers(column) for column in RESOURCES}).set_index(["arm", "repeat"])
