"""The `report` command."""

from typing import Annotated

import typer

from adpatch.commands.options import WORK, Data, Device, Force, Out, Settings, SuiteName, WorkFolder, placement
from adpatch.commands.run import show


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

    with open_study(suite, data, out, work, settings or (), placement(device), training=False, reporting=True) as study:
        show(report_study(study, force))
