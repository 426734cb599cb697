"""The `run` command."""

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
    placement,
)
from adpatch.errors import IncompleteError

if TYPE_CHECKING:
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

    where = placement(device, jobs, on, shard)
    with open_study(suite, data, out, work, settings or (), where, reporting=not shard) as study:
        if outcome := run_study(study, only or (), force):
            show(outcome)


def show(outcome: "Outcome") -> None:
    from adpatch._util.console import say
    from adpatch.execution.runner import what_is_missing
    from adpatch.report.render.terminal import format_report

    print(format_report(outcome.results, outcome.tables), flush=True)
    say(f"\nReport: {outcome.report}")
    if not outcome.complete:
        raise IncompleteError(what_is_missing(outcome.results))
