"""The `doctor` command."""

import typer

from adpatch.commands.options import Device, DeviceOption
from adpatch.errors import ExitCode


def doctor(device: DeviceOption = Device.auto) -> None:
    """Run a real Conv3D backward pass, and name what is missing."""
    from adpatch.commands.doctor.basic import examine

    healthy = True
    for state, finding in examine(device.value):
        print(f"{state:8}{finding}", flush=True)
        healthy &= state != "FAULT"
    raise typer.Exit(ExitCode.OK if healthy else ExitCode.BAD_INPUT)
