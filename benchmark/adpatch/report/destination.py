"""Replaces a report's files all at once, in a folder that may be a mount point and hold other people's files.

Neither such a folder nor a set of files can be renamed in one step. So each file first becomes a link through
`current`, which points at a copy of the old report. One rename points `current` at the new report, and then each link
gives way to the file behind it. Wherever a crash falls, readers see one whole report, and the next writer tidies up.
"""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from adpatch.errors import InputError, is_disk_full
from adpatch.report.manifest import MANIFEST

SWAP = ".replacing-report"
COPY = "previous-report"
NO_LINKS = {errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS}


@contextmanager
def writing(out: Path) -> Iterator[None]:
    """Turns a refusal by the file system into a message."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise
        cause = error.strerror or error
        raise InputError(f"{out}: cannot write the report ({cause}); mend that, or give another --out") from error


def require_writable(out: Path) -> None:
    with writing(out):
        nearest = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
        for place in [nearest, *filter(Path.is_dir, (out / "figures", out / "maps"))]:
            with tempfile.TemporaryFile(dir=place) as probe:
                probe.write(b"probe")


@contextmanager
def holding(out: Path) -> Iterator[Path]:
    """Keeps other runs out of the folder, and yields an empty one in which to build the next report."""
    descriptor = os.open(out, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        _settle(out)
        try:
            (out / SWAP / "new").mkdir(parents=True)
            yield out / SWAP / "new"
        finally:
            _settle(out)
    finally:
        os.close(descriptor)


def files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def refuse_foreign(out: Path, names: Collection[str], ours: Collection[str]) -> None:
    """Raises if writing `names` would overwrite something that no report wrote, or follow a link out of `out`."""
    taken = [out / name for name in names if os.path.lexists(out / name) and not _is_ours(out, name, ours)]
    taken += [
        out / folder
        for folder in sorted({folder for name in names for folder in Path(name).parents[:-1]})
        if (out / folder).is_symlink() or (out / folder).is_file()
    ]
    if taken:
        raise InputError(*(f"{path}: no report wrote this; move it, or give another --out" for path in taken))


def files_present(out: Path, ours: Collection[str]) -> list[str]:
    """Those of a report's listed files that are still in its folder."""
    return [name for name in ours if _is_ours(out, name, ours)]


def keep_copy(out: Path, ours: Collection[str]) -> Path:
    """Within `holding`: copies a report's files into a new subfolder, and returns that."""
    names = chain([COPY], (f"{COPY}-{number}" for number in count(2)))
    copy = next(out / name for name in names if not os.path.lexists(out / name))
    _copy(out, files_present(out, ours), out / SWAP / COPY)
    return (out / SWAP / COPY).rename(copy)


def swap(out: Path, ours: Collection[str]) -> None:
    """Within `holding`: puts the report that was built in place of the one whose files are `ours`."""
    new, old, current, link = (out / SWAP / name for name in ("new", "old", "current", "link"))
    names = files_in(new)
    refuse_foreign(out, names, ours)
    present = files_present(out, ours)
    _copy(out, present, old)
    for name in files_in(out / SWAP):
        with (out / SWAP / name).open("rb") as file:
            os.fsync(file.fileno())
    for name in names:
        (out / name).parent.mkdir(exist_ok=True)
    try:
        current.symlink_to(old.name)
    except OSError as error:
        if error.errno not in NO_LINKS:
            raise
        _swap_file_by_file(out, new, present)
        return
    for name in sorted({*names, *present}):
        link.symlink_to(os.path.relpath(current / name, (out / name).parent))
        link.replace(out / name)
    link.symlink_to(new.name)
    link.replace(current)


def _copy(source: Path, names: Collection[str], target: Path) -> None:
    target.mkdir()
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def _swap_file_by_file(out: Path, new: Path, present: Collection[str]) -> None:
    """For file systems without links, such as Windows shares: files of two reports never stand side by side."""
    for name in set(present) - {MANIFEST}:
        (out / name).unlink()
    for name in sorted(files_in(new), key=lambda name: name != MANIFEST):
        (new / name).replace(out / name)


def _is_ours(out: Path, name: str, ours: Collection[str]) -> bool:
    # A listed name that is reached by `..` or through a link is not one that a report wrote.
    path = out.resolve() / name
    return name in ours and not Path(name).is_absolute() and path.is_file() and path.resolve() == path


def _settle(out: Path) -> None:
    """Turns the links back into files, of whichever report is current."""
    if not (out / SWAP).exists():
        return
    for name in {*files_in(out / SWAP / "new"), *files_in(out / SWAP / "old")}:
        if (out / name).is_symlink() and SWAP in (out / name).readlink().parts:
            if (out / name).exists():
                (out / SWAP / "current" / name).replace(out / name)
            else:
                (out / name).unlink()
    shutil.rmtree(out / SWAP)
