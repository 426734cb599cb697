"""The `doctor` command."""

from typing import Annotated

import typer

from adpatch.commands.options import Device, DeviceOption
from adpatch.errors import ExitCode

ThoroughOption = Annotated[
    bool,
    typer.Option(
        "--thorough",
        help="Also check the arithmetic and time the paper's suite. Takes a few minutes, and prints Markdown to share.",
    ),
]


def doctor(device: DeviceOption = Device.auto, thorough: ThoroughOption = False) -> None:
    """Check that this machine can train, and name what is missing."""
    from adpatch.commands.doctor.basic import examine

    healthy = True
    if thorough:
        from adpatch.commands.doctor.thorough import examine_thoroughly

        for section in examine_thoroughly(device.value):
            print(section.markdown(), flush=True)
            healthy &= section.passed
        print("**This machine passed.**" if healthy else "**This machine FAILED.** The causes were printed to stderr.")
    else:
        for state, finding in examine(device.value):
            print(f"{state:8}{finding}", flush=True)
            healthy &= state != "FAULT"
    raise typer.Exit(ExitCode.OK if healthy else ExitCode.BAD_INPUT)
