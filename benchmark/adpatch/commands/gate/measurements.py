"""What the gate reads from a report's folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel, ValidationError

from adpatch._util.tables import read_table
from adpatch.analysis.statistics.score_file import read_scores, row_keys
from adpatch.commands.gate.rules import Metric
from adpatch.errors import InputError

MANIFEST = "manifest.json"
READABLE_FORMATS = (1,)
RESOURCES = ("cached_fits", "samples", "seconds", "peak_memory_mb", "calibration_gflops")


class Unfinished(BaseModel):
    arm: str
    repeat: int
    reason: str


class CohortRecord(BaseModel):
    fingerprint: str


class SplitsRecord(BaseModel):
    repeats: list[str]  # a fingerprint each


class Matching(BaseModel):
    match: bool = True


class SuiteRecord(BaseModel):
    split: Matching = Matching()
    best_of: dict[str, list[str]] = {}


class Manifest(BaseModel):
    name: str
    complete: bool
    missing: list[Unfinished]
    cohort: CohortRecord
    splits: SplitsRecord
    environment: dict[str, Any]
    suite: SuiteRecord


@dataclass(frozen=True)
class Report:
    manifest: Manifest
    rows: pd.DataFrame  # by finished arm and repeat: each `Metric` (NaN where unknown), `cached_fits` and `samples`

    @property
    def arms(self) -> list[str]:
        return list(self.rows.index.unique("arm"))


def read_report(folder: Path) -> Report:
    manifest = _read_manifest(folder / MANIFEST)
    accuracy = read_scores(folder / "scores.csv").dropna().set_index(["arm", "repeat"])["acc"]
    resources = _read_resources(folder / "resources.csv").reindex(accuracy.index)
    measured = resources.where(resources > 0)
    rows = resources[["cached_fits", "samples"]].copy()
    rows[Metric.ACCURACY] = 100 * accuracy
    rows[Metric.SPEED] = measured["samples"] / measured["seconds"] / measured["calibration_gflops"]
    rows[Metric.MEMORY] = measured["peak_memory_mb"]
    return Report(manifest, rows)


def _read_manifest(path: Path) -> Manifest:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); give the folder that a run wrote") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not JSON ({error}); write the report again") from error
    if not isinstance(content, dict) or "format" not in content:
        raise InputError(f"{path}: is not the manifest of a report; give the folder that a run wrote")
    if content["format"] not in READABLE_FORMATS:
        raise InputError(f"{path}: has format {content['format']!r}, which this release cannot read; upgrade it")
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
        raise InputError(*(f"{path}: {fault}; write the report again" for fault in faults)) from error


def _read_resources(path: Path) -> pd.DataFrame:
    table = read_table(path, required=("arm", "repeat", *RESOURCES))
    keys, problems = row_keys(table)
    if problems:
        raise InputError(*problems)
    return keys.assign(**{column: table.numbers(column) for column in RESOURCES}).set_index(["arm", "repeat"])
