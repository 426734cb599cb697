"""The `prune` command."""

import sys
from typing import Annotated

import typer

from adpatch.commands.options import WORK, WorkFolder


def prune(
    work: WorkFolder = WORK,
    features: Annotated[
        bool, typer.Option("--features", help="Also delete all features: reports survive, but a new fusion retrains.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete without asking.")] = False,
) -> None:
    """Delete from the store what no suite's last run uses."""
    from adpatch.execution import ledger

    count, size = ledger.prune(work, features=features, delete=False)
    print(f"{count:,} files ({size / 1e9:.2f} GB) can be deleted.")
    if count and (yes or (sys.stdin.isatty() and typer.confirm("Delete them?"))):
        print(f"Deleted {ledger.prune(work, features=features, delete=True)[0]:,} files.")
    elif count:
        print("Nothing was deleted; add --yes.")
