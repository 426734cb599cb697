"""A run from end to end: check, plan, train, report."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from adpatch._util.console import say
from adpatch.analysis.results import Results
from adpatch.errors import IncompleteError, InputError, did_you_mean
from adpatch.execution import ledger
from adpatch.execution.collect import collect
from adpatch.execution.engine import Placement
from adpatch.execution.planning import merged_jobs
from adpatch.execution.study import Study, open_study
from adpatch.report.write import check_destination, write_report


@dataclass(frozen=True)
class Outcome:
    results: Results
    tables: dict[str, pd.DataFrame]
    complete: bool  # whether all that was asked for has finished


def run(
    suite: str | Path,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    work: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    only: Sequence[str] = (),
    device: str = "auto",
    jobs: int | None = None,
    on: str = "local",
    force: bool = False,
) -> dict[str, pd.DataFrame]:
    """Runs a suite as the command does, and returns its tables. `settings` maps dotted keys to values.

    Raises `InputError` for bad input, and `IncompleteError`, after writing the report, if a fit failed.
    """
    overrides = [f"{key}={json.dumps(value, default=str)}" for key, value in (settings or {}).items()]
    with open_study(suite, data, out, work, overrides, Placement(device, jobs, on), reporting=True) as study:
        outcome = run_study(study, only, force)
    assert outcome is not None
    if not outcome.complete:
        raise IncompleteError(what_is_missing(outcome.results))
    return outcome.tables


def run_study(study: Study, only: Sequence[str] = (), force: bool = False) -> Outcome | None:
    """None for a shard, which leaves the report to `report_study`."""
    arms, shard = _selected(study, only), study.placement.shard
    check = partial(
        check_destination, study.out, study.dataset, force=force, suite=study.suite, second=study.test_dataset
    )
    if not shard:
        check()
    _warn_unless_mounted(study)
    jobs = merged_jobs(each for each in study.planned if each.arm in arms)
    study.sizes.architectures(study.planned)
    if only and not shard:
        check(complete=study.pending(study.jobs) <= study.pending(jobs))
    _explain_outdated(study)
    study.write_cohorts()
    study.write_private("splits.csv", study.splits_table())
    trained, failures = study.train(jobs, "run")
    study.close()
    if shard:
        if left := study.pending(study.share(jobs)):
            raise IncompleteError(f"{len(left)} fits of this shard are not done; mend the cause and run it again.")
        say("This shard is done. When all are, `adpatch-bench report` with the same suite and data writes the report.")
        return None
    return _report(study, collect(study, trained, failures), arms, force)


def report_study(study: Study, force: bool = False) -> Outcome:
    """The report from whatever has finished."""
    _explain_outdated(study)
    return _report(study, collect(study), list(study.suite.arms), force)


def _explain_outdated(study: Study) -> None:
    for explanation in ledger.why_outdated(study, study.planned, study.pending(study.jobs)):
        say(explanation)


def what_is_missing(results: Results) -> str:
    counts = results.missing.groupby(["arm", "reason"], sort=False).size()
    lines = [
        f"  {arm}: {count} of {results.suite.repeats} repeats: {reason}" for (arm, reason), count in counts.items()
    ]
    return "\n".join(["Incomplete. Finished fits are kept, and the same run goes on from them. Missing:", *lines])


def _report(study: Study, results: Results, arms: Sequence[str], force: bool) -> Outcome:
    study.write_private("predictions.csv", results.predictions)
    study.write_private("patch_predictions.csv", results.patch_predictions)
    if results.test_predictions is not None:
        study.write_private("test_predictions.csv", results.test_predictions)
    complete = not results.missing["arm"].isin(arms).any()
    try:
        tables = write_report(results, study.out, force=force)
    except InputError as error:
        if complete:
            raise
        raise IncompleteError(f"{what_is_missing(results)}\n{error}") from error
    say(f"Report: {study.out / 'report.html'}")
    return Outcome(results, tables, complete)


def _selected(study: Study, only: Sequence[str]) -> list[str]:
    suite = study.suite
    known = [*suite.arms, *suite.best_of]
    if problems := [f"--only {arm}: no such arm runs; {did_you_mean(arm, known)}" for arm in only if arm not in known]:
        raise InputError(*problems)
    return [arm for name in only for arm in suite.best_of.get(name, [name])] or list(suite.arms)


def _warn_unless_mounted(study: Study) -> None:
    if not os.environ.get("ADPATCH_CONTAINER"):
        return
    for what, folder in (("report", study.out), ("store", study.store.work)):
        path = folder.resolve()
        if not any(parent.is_mount() for parent in (path, *path.parents[:-1])):
            say(f"Warning: the {what} ({path}) is not mounted, so it will be lost with the container; add a -v.")
