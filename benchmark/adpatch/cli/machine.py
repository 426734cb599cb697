"""The commands that look after this machine and its store."""

import sys
from typing import Annotated

import typer

from adpatch.cli.suites import WORK, Device, DeviceOption, WorkFolder
from adpatch.errors import ExitCode


def prune(
    work: WorkFolder = WORK,
    features: Annotated[
        bool, typer.Option("--features", help="Also delete all features: reports survive, but a new fusion retrains.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete without asking.")] = False,
) -> None:
    """Delete from the store what no suite's last run uses."""
    from adpatch.jobs import ledger

    count, size = ledger.prune(work, features=features, delete=False)
    print(f"{count:,} files ({size / 1e9:.2f} GB) can be deleted.")
    if count and (yes or (sys.stdin.isatty() and typer.confirm("Delete them?"))):
        print(f"Deleted {ledger.prune(work, features=features, delete=True)[0]:,} files.")
    elif count:
        print("Nothing was deleted; add --yes.")


def doctor(device: DeviceOption = Device.auto) -> None:
    """Run a real Conv3D backward pass, and name what is missing."""
    from adpatch.doctor import examine

    healthy = True
    for state, finding in examine(device.value):
        print(f"{state:8}{finding}", flush=True)
        healthy &= state != "FAULT"
    raise typer.Exit(ExitCode.OK if healthy else ExitCode.BAD_INPUT)
