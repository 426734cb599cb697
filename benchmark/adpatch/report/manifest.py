"""`manifest.json`: what it takes to repeat a run, and which files are the report's."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from adpatch._util.hashing import digest
from adpatch.analysis.results import Results
from adpatch.errors import InputError
from adpatch.report.content.demographics import class_sizes
from adpatch.report.content.privacy import Censor
from adpatch.report.destination import MANIFEST
from adpatch.volumes.dataset import Dataset

FORMAT = 1


class _Cohort(BaseModel):
    fingerprint: str


class _Suite(BaseModel):
    repeats: int
    arms: dict[str, Any]
    best_of: dict[str, Any]


class Earlier(BaseModel):
    """What a run needs to know of the report that it would replace."""

    format: int
    complete: bool
    cohort: _Cohort
    test_cohort: _Cohort | None
    suite: _Suite
    files: list[str]


def read_earlier(out: Path) -> Earlier | None:
    path = out / MANIFEST
    if not path.exists():
        return None
    try:
        earlier = Earlier.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(
            f"{path}: is damaged or not a report's, so nothing says which files here may be replaced; "
            "move the folder away, or give another --out"
        ) from None
    if earlier.format > FORMAT:
        raise InputError(f"{path}: a later release wrote this report; upgrade, or give another --out")
    return earlier


def manifest_text(results: Results, censor: Censor, **contents: Any) -> str:
    """`contents` says what the report's files are."""
    splits = [digest(sorted(zip(rows.subject, rows.part, strict=True))) for _, rows in results.splits.groupby("repeat")]
    manifest = {
        "format": FORMAT,
        "name": results.suite.name,
        "complete": results.missing.empty,
        "missing": [
            {"arm": row.arm, "repeat": int(row.repeat), "reason": censor.text(row.reason)}
            for row in results.missing.itertuples()
        ],
        "cohort": _cohort(results.dataset),
        "test_cohort": results.test_dataset and _cohort(results.test_dataset),
        "splits": {"fingerprint": digest(splits), "repeats": splits},
        "seeds": {"suite": results.suite.seed, "synthetic": results.suite.synthetic.seed},
        "environment": results.environment,
        "calibration_gflops": results.calibration_gflops,
        "suite": censor.settings(),
        **contents,
    }
    return json.dumps(manifest, indent=1) + "\n"


def _cohort(dataset: Dataset) -> dict[str, Any]:
    positive, negative = class_sizes(dataset.cohort)
    return {
        "fingerprint": dataset.fingerprint,
        "source": dataset.cohort.source,
        "pipeline": dataset.cohort.pipeline,
        "positive": positive,
        "negative": negative,
        "exclusions": len(dataset.cohort.exclusions),
        "smoothing_fwhm_mm": dataset.smoothing_fwhm_mm,
    }
