"""Finished work, addressed by content and written by atomic rename."""

import fcntl
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from adpatch.errors import InputError, is_disk_full

FOLDER = ".store-v1"  # hidden, so that it is no suite's name
IGNORE_ALL = b"# Private files of adpatch-bench.\n*\n"  # also marks a folder as ours


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name that becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Yields whether the lock was taken. The kernel frees it when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            taken = False
        else:
            taken = True
        yield taken


@dataclass(frozen=True)
class Entry:
    meta: Any
    arrays: dict[str, np.ndarray]


class Store:
    """The store of one work folder. It remembers the files that it was asked about, for pruning."""

    def __init__(self, work: Path) -> None:
        self.work = work.absolute()
        self.root = self.work / FOLDER
        self.used: set[Path] = set()
        try:
            if not self.work.exists():
                self.work.parent.mkdir(parents=True, exist_ok=True)
                self.private_folder(".")
            self.private_folder(self.root.name)
            with replacing(self.root / "writable") as probe:
                probe.touch()
        except OSError as error:
            if is_disk_full(error):
                raise
            raise InputError(f"{work}: cannot write the work folder ({error.strerror}); give another --work") from error

    def private_folder(self, name: str) -> Path:
        """A folder that only its owner can read and that git ignores, wherever `--work` points."""
        folder = self.work / name
        folder.mkdir(mode=0o700, exist_ok=True)
        used, ignore = any(folder.glob("[!.]*")), folder / ".gitignore"
        if not (ignore.is_file() and ignore.read_bytes() == IGNORE_ALL):
            if used:
                raise InputError(
                    f"{folder}: holds files that no run wrote, and they could be replaced; give another --work"
                )
            with replacing(ignore) as temporary:
                temporary.write_bytes(IGNORE_ALL)
        return folder

    def path(self, kind: str, key: str, suffix: str = ".npz") -> Path:
        path = self.root / kind / f"{key}{suffix}"
        self.used.add(path)
        return path

    def save(self, kind: str, key: str, meta: Any = None, **arrays: Any) -> None:
        """Stores a JSON value and arrays."""
        with replacing(self.path(kind, key)) as temporary:
            header = json.dumps([meta, list(arrays)]).encode()  # a zip file has no checksum over its list of members
            np.savez_compressed(temporary, header=np.frombuffer(header, np.uint8), **arrays)

    def load(self, kind: str, key: str) -> Entry | None:
        """None if absent or damaged: either way the work is to be done again."""
        try:
            with self.path(kind, key).open("rb") as file, zipfile.ZipFile(file) as archive:
                # Read whole, so that the checksum is verified before anything is parsed.
                members = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
            arrays = {name: np.load(io.BytesIO(content)) for name, content in members.items()}
            meta, names = json.loads(arrays["header"].tobytes())
            return Entry(meta, {name: arrays[name] for name in names})
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
            return None

    def claim(self, key: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Keeps other processes from doing the same work at the same time."""
        return locked(self.root / "claims" / key, wait=wait)

    def in_use(self) -> AbstractContextManager[bool]:
        """Held by every run and worker, so that nothing is pruned beneath them."""
        return locked(self.root / "in-use", shared=True)
