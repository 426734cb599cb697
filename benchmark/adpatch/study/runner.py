"""From a study to its report: by training it, or from what the work folder holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from adpatch._util.console import say
from adpatch.analysis.results import Results
from adpatch.errors import IncompleteError, InputError, did_you_mean
from adpatch.fitting.job import Failure
from adpatch.records import older
from adpatch.records.collect import collect
from adpatch.records.record import Record
from adpatch.records.shelf import find_named
from adpatch.report.write import check_destination, write_report
from adpatch.study.recording import explain_outdated, find_recorded, record_run
from adpatch.study.schedule import Schedule, schedule
from adpatch.study.study import Study, open_study
from adpatch.suite.layering import as_settings
from adpatch.suite.settings import Suite
from adpatch.workers.engine import Placement


@dataclass(frozen=True)
class Outcome:
    results: Results
    tables: dict[str, pd.DataFrame]
    complete: bool  # whether all that was asked for has finished
    report: Path


def run(
    suite: str | Path,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    work: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    only: str | Sequence[str] = (),
    device: str = "auto",
    jobs: int | None = None,
    on: str = "local",
    force: bool = False,
) -> dict[str, pd.DataFrame]:
    """Trains a suite and writes its report, as `adpatch-bench run` does. Finished fits are not trained again.

    Args:
        suite: A YAML file, or the name of a built-in suite such as `"paper"`.
        data: A cohort table, a folder of maps, `"synthetic"` or `"oasis"`. By default the suite's own. If the suite
            names none either, the run is a rehearsal.
        out: The folder for the report, which is safe to publish. By default `reports/<name>`.
        work: The private folder, for the store and the tables of participants. By default `.adpatch`.
        settings: Dotted keys of the suite and their values, as with `--set`.
        only: The arm or the arms to train. By default all.
        device: `"cpu"`, `"gpu"`, or `"auto"`, which takes the NVIDIA cards if there are any.
        jobs: The number of worker processes. By default the cores, the memory and the cards decide.
        on: `"local"` or `"slurm"`.
        force: Replace a report that was edited, is more complete, or is of another cohort.

    Returns:
        The suite's tables by their keys, as the report's CSV files hold them.

    Raises:
        InputError: If the input is bad. Nothing was trained.
        IncompleteError: If a fit failed. The report is written first, and says what is missing.

    Example:
        ```python
        tables = adpatch.run("paper", data="cohort.csv", settings={"repeats": 5})
        print(tables["table3"])
        ```
    """
    with open_study(
        suite, data, out, work, as_settings(settings), Placement(device, jobs, on), reporting=True
    ) as study:
        outcome = run_study(study, [only] if isinstance(only, str) else only, force)
    assert outcome is not None
    if not outcome.complete:
        raise IncompleteError(what_is_missing(outcome.results))
    say(f"Report: {outcome.report}")
    return outcome.tables


def run_study(study: Study, only: Sequence[str] = (), force: bool = False) -> Outcome | None:
    """Trains and reports. A shard returns None, and leaves the report to the `report` command."""
    arms = _selected(study.suite, only)
    is_shard = study.placement.shard is not None
    check = partial(check_destination, study.out, study.dataset, study.suite, force=force, second=study.test_dataset)
    if not is_shard:
        check()
    with schedule(study) as work:
        if only and not is_shard:
            check(complete=work.pending(work.jobs()) <= {fit.key for job in work.jobs(arms) for fit in job.fits})
        record, failures = record_and_train(work, arms)
    if not is_shard:
        return publish(gather(record, failures), study.out, force, arms)
    if left := work.pending(work.share(work.jobs(arms))):
        raise IncompleteError(f"{len(left)} fits of this shard are not done; mend the cause and run it again.")
    say("This shard is done. When all are, `adpatch-bench report` with the same suite and data writes the report.")
    return None


def record_and_train(work: Schedule, arms: Sequence[str] = ()) -> tuple[Record, list[Failure]]:
    """The record comes first, so that even a run that is killed keeps its fits from being pruned."""
    jobs = work.jobs(arms)
    pending = work.pending(jobs)
    work.choose_workers(jobs, pending)
    explain_outdated(work, pending)
    record = record_run(work, pending)
    say(f"Study: {record.name}")
    return record, work.train(jobs, pending)


def gather(record: Record, failures: Sequence[Failure] = (), presented_as: Suite | None = None) -> Results:
    """A recorded study's results. Its private tables are brought up to date too."""
    assert record.plan
    results = collect(record, presented_as, failures)
    if len(results.suite.arms) < len(record.plan.design["arms"]):  # a part of the study must not replace its tables
        record.show_as_latest()
        return results
    # If a finished study's fits were damaged since, its tables are the better copy.
    if results.missing.empty or not record.finished:
        names = "predictions", "patch_predictions", "test_predictions"
        try:
            record.keep_tables({name: table for name in names if (table := getattr(results, name)) is not None})
        except OSError:
            if not any(failure.disk_full for failure in failures):
                raise
            raise IncompleteError(what_is_missing(results)) from None
    if results.missing.empty:
        record.finish()
    record.show_as_latest()
    return results


def stored_results(study: Study) -> tuple[Record, Results]:
    """The latest stored study of this suite on this cohort, whatever software made it."""
    if record := find_recorded(study):
        _introduce(record)
        try:
            record.datasets()
        except InputError:  # its mean maps are lost, and we have the same cohorts
            record.keep_means(study.datasets)
        results = gather(record, presented_as=study.written)
        if len(results.missing) and (finished := [each for each in study.earlier() if each.finished]):
            say(f"This study is unfinished. To report a finished one, add:{_choices(finished)}")
        return record, results
    # No run had these settings, but others may have trained the same fits.
    with schedule(study, training=False) as work:
        jobs = work.jobs()
        if len(work.pending(jobs)) < len({fit.key for job in jobs for fit in job.fits}):
            record = record_run(work, ())
            return record, gather(record)
    others = _choices(study.earlier())
    raise IncompleteError(
        f"Nothing has been trained with these settings and data in {study.store.work}; run the suite first."
        + (f" To report one of its other studies, add:{others}" if others else "")
    )


def named_results(name: str, work: Path, suite: Suite | None = None) -> Results:
    """The results of the study of this name, without its data or its plugins. One that has no plan needs `suite`."""
    record = find_named(work, name)
    if record.command != "run":
        raise InputError(f"--study {name}: is a grid search, which has no report; its scores are in {record.folder}")
    _introduce(record)
    if record.plan:
        return gather(record)
    record.show_as_latest()
    return older.results_without_plan(record, suite)


def publish(results: Results, out: Path, force: bool, arms: Sequence[str] = ()) -> Outcome:
    """Writes the report. `arms` are those that must have finished, by default all."""
    complete = not results.missing["arm"].isin(arms or list(results.suite.arms)).any()
    try:
        tables = write_report(results, out, force=force)
    except InputError as error:
        if complete:
            raise
        raise IncompleteError(f"{what_is_missing(results)}\n{error}") from error
    return Outcome(results, tables, complete, out / "report.html")


def what_is_missing(results: Results) -> str:
    counts = results.missing.groupby(["arm", "reason"], sort=False).size()
    lines = [
        f"  {arm}: {count} of {results.suite.repeats} repeats: {reason}" for (arm, reason), count in counts.items()
    ]
    return "\n".join(["Incomplete. Finished fits are kept, and the same run goes on from them. Missing:", *lines])


def _choices(studies: Sequence[Record]) -> str:
    return "".join(f"\n  --study {each.name}  ({each.last_run:%Y-%m-%d})" for each in studies)


def _introduce(record: Record) -> None:
    say(f"Study: {record.name}, made by adpatch-bench {record.release} on {record.created:%Y-%m-%d}")


def _selected(suite: Suite, only: Sequence[str]) -> list[str]:
    known = [*suite.arms, *suite.best_of]
    if problems := [f"--only {arm}: no such arm runs; {did_you_mean(arm, known)}" for arm in only if arm not in known]:
        raise InputError(*problems)
    return [arm for name in only for arm in suite.best_of.get(name, [name])] or list(suite.arms)
