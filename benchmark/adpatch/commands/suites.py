"""The commands that take a suite."""

import json
import re
from typing import TYPE_CHECKING, Annotated

import typer

from adpatch.commands.options import (
    WORK,
    Data,
    Device,
    DeviceOption,
    Executor,
    Force,
    Jobs,
    On,
    Out,
    Settings,
    Shard,
    SuiteName,
    WorkFolder,
)
from adpatch.errors import IncompleteError, InputError

if TYPE_CHECKING:
    from adpatch.execution.engine import Placement
    from adpatch.execution.runner import Outcome


def run(
    suite: SuiteName,
    data: Data = None,
    out: Out = None,
    work: WorkFolder = WORK,
    settings: Settings = None,
    only: Annotated[list[str] | None, typer.Option(metavar="ARM", help="Train only this arm.")] = None,
    device: DeviceOption = Device.auto,
    jobs: Jobs = None,
    on: On = Executor.local,
    shard: Shard = None,
    force: Force = False,
) -> None:
    """Train a suite's arms and write its report. The word `run` may be left out."""
    from adpatch.execution.runner import run_study
    from adpatch.execution.study import open_study

    placement = _placement(device, jobs, on, shard)
    with open_study(suite, data, out, work, settings or (), reporting=not shard) as study:
        if outcome := run_study(study, placement, only or (), force):
            _show(outcome)


def plan(
    suite: SuiteName,
    data: Data = None,
    out: Out = None,
    work: WorkFolder = WORK,
    settings: Settings = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    measure: Annotated[bool, typer.Option("--measure", help="Time short fits, to estimate the whole run.")] = False,
    device: DeviceOption = Device.auto,
    jobs: Jobs = None,
) -> None:
    """Show the patches, parameters, fits left, memory and disk, and draw the patches."""
    from adpatch.execution.preview import format_plan, preview
    from adpatch.execution.study import open_study

    placement = _placement(device, jobs)
    with open_study(suite, data, out, work, settings or ()) as study:
        facts = preview(study, placement, measure)
    print(json.dumps(facts) if as_json else format_plan(facts))


def check(
    suite: SuiteName, data: Data = None, out: Out = None, work: WorkFolder = WORK, settings: Settings = None
) -> None:
    """Read and check the cohort; train nothing."""
    from adpatch.execution.preview import check_study
    from adpatch.execution.study import open_study

    with open_study(suite, data, out, work, settings or ()) as study:
        print(check_study(study))


def report(
    suite: SuiteName,
    data: Data = None,
    out: Out = None,
    work: WorkFolder = WORK,
    settings: Settings = None,
    device: Annotated[Device, typer.Option(help="Whose fits to report; `auto` is the last run's.")] = Device.auto,
    force: Force = False,
) -> None:
    """Write the report from whatever has finished."""
    from adpatch.execution.runner import report_study
    from adpatch.execution.study import open_study

    with open_study(suite, data, out, work, settings or (), reporting=True) as study:
        _show(report_study(study, device.value, force))


def tune(
    suite: SuiteName,
    data: Data = None,
    out: Out = None,
    work: WorkFolder = WORK,
    settings: Settings = None,
    device: DeviceOption = Device.auto,
    jobs: Jobs = None,
    on: On = Executor.local,
    shard: Shard = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the cost, and stop.")] = False,
) -> None:
    """Run the paper's grid search inside each repeat, and write a suite with the winners."""
    from adpatch.execution.study import open_study
    from adpatch.execution.tuning import tune_study

    placement = _placement(device, jobs, on, shard)
    with open_study(suite, data, out, work, settings or ()) as study:
        if (winners := tune_study(study, placement, dry_run)) is not None:
            print(winners.to_markdown(index=False))


def schema() -> None:
    """Print the JSON Schema of suites, with the options of every installed method."""
    from adpatch.registry import Registry
    from adpatch.suite.schema import suite_schema

    print(json.dumps(suite_schema(Registry()), indent=1))


def _placement(
    device: Device, jobs: int | None, on: Executor = Executor.local, shard: str | None = None
) -> "Placement":
    from adpatch.execution.engine import Placement

    share = re.fullmatch(r"(\d+)/(\d+)", shard or "")
    if shard is not None and not share:
        raise InputError(f"--shard {shard}: write I/N, such as 0/4")
    return Placement(device.value, jobs, on.value, (int(share[1]), int(share[2])) if share else None)


def _show(outcome: "Outcome") -> None:
    from adpatch.execution.runner import what_is_missing
    from adpatch.report.render.terminal import format_report

    print(format_report(outcome.results, outcome.tables))
    if not outcome.complete:
        raise IncompleteError(what_is_missing(outcome.results))
