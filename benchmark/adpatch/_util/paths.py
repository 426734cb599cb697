"""Paths as users write them."""

import os
from pathlib import Path


def expand_home(path: str | Path) -> Path:
    """The path with `~` written out. Unlike `Path.expanduser`, it does not raise on a slip such as `~data/maps`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def path_in_cell(cell: str) -> Path:
    """The path in a table's cell, which may have been written on Windows."""
    return expand_home(cell.replace("\\", "/"))
