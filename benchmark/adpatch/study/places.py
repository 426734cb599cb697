"""Checks the folders that a study writes to, before anything is written."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

from adpatch._util.console import say
from adpatch.errors import InputError
from adpatch.study import DEFAULT_WORK
from adpatch.suite.settings import Suite


def folders_of(suite: Suite, out: str | Path | None, work: str | Path | None) -> tuple[Path, Path]:
    """`--out` and `--work`, with their defaults. The first is for publishing, so it may hold nothing private."""
    out, work = Path(out or Path("reports", suite.name)), Path(work or DEFAULT_WORK)
    named = suite.data, suite.test_data, suite.pretrain_data
    data = [Path(each) for each in named if each and Path(each).is_absolute()]
    splits = [suite.path(suite.split.file, "split", "file")] if suite.split.file else []
    refuse_private(out, [work / suite.name, *data, *splits])
    if out.resolve().is_relative_to((work / suite.name).resolve()):
        raise InputError(f"--out {out}: lies among the private files in {work}; choose another folder")
    return out, work


def refuse_private(out: Path, private: Iterable[Path]) -> None:
    """Raises if `out` holds any of these paths, or a link to one."""
    published = out.resolve()
    for path in private:
        if any(place.is_relative_to(published) for place in (path.resolve(), path.parent.resolve() / path.name)):
            raise InputError(
                f"--out {out}: is for publishing, but would hold the private {path}; choose another folder"
            )


def require_mounted(suite: Suite, folders: Mapping[str, Path]) -> None:
    """In a container, what is not mounted is lost when it ends. `folders` are by the option that names them."""
    if not os.environ.get("ADPATCH_CONTAINER"):
        return
    paths = {option: folder.resolve() for option, folder in folders.items()}
    problems = [
        f"{option} {path}: is not mounted, so it will be lost with the container; "
        f"add `-v FOLDER:{path}` (Apptainer: `--bind`), with a FOLDER that is on a disk and not in memory"
        for option, path in paths.items()
        if not _outlives_container(path)
    ]
    if problems and suite.data != "synthetic":
        raise InputError(*problems)
    for problem in problems:
        say(f"Warning: {problem}")


def _outlives_container(path: Path) -> bool:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of several mounts at one place, the last hides the others.
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return innermost is not None and innermost.mountpoint != "/" and innermost.fstype != "tmpfs"
