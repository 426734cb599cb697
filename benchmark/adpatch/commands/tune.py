"""The `tune` command."""

from typing import Annotated

import typer

from adpatch.commands.options import (
    WORK,
    Data,
    Device,
    DeviceOption,
    Executor,
    Jobs,
    On,
    Out,
    Settings,
    Shard,
    SuiteName,
    WorkFolder,
    placement,
)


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

    with open_study(suite, data, out, work, settings or (), placement(device, jobs, on, shard)) as study:
        if (winners := tune_study(study, dry_run)) is not None:
            print(winners.to_markdown(index=False))
