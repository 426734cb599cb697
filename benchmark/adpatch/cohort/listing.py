"""What a data folder holds."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from adpatch.errors import InputError

MAX_FILES = 1_000_000
TABLE_DEPTH = 2  # folders below the data folder
IMAGE_SUFFIX = re.compile(r"\.(nii|nii\.gz|mgz)$", re.IGNORECASE)
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls")
# Of BIDS's tables of scans, only Clinica's for ADNI say anything that is needed.
CLINICA_SCANS = re.compile(r"sub-ADNI[^_]+_ses-[^_]+_scans\.tsv")


@dataclass(frozen=True)
class Listing:
    """File names are relative to `root`, with forward slashes."""

    root: Path
    images: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    sessions: list[str] = field(default_factory=list)  # BIDS's tables of one person's visits and scans
    unread: list[tuple[str, str]] = field(default_factory=list)  # each with its reason


def list_folder(root: Path) -> Listing:
    """Follows links, and leaves out hidden files and the lock files of spreadsheets."""
    folder, seen, count = Listing(root), set(), 0

    def unreadable(error: OSError) -> None:
        folder.unread.append((os.path.relpath(error.filename, root), f"cannot be read ({error.strerror})"))

    for place, below, files in os.walk(root, followlinks=True, onerror=unreadable):
        status = Path(place).stat()
        if (status.st_dev, status.st_ino) in seen:
            below.clear()
            continue
        seen.add((status.st_dev, status.st_ino))
        if (count := count + len(below) + len(files)) > MAX_FILES:
            raise InputError(f"{root}: holds over {MAX_FILES:,} files; give the folder of the maps and their tables")
        below[:] = sorted(name for name in below if not name.startswith((".", "__MACOSX")))
        parts = Path(place).parts[len(root.parts) :]
        near = len(parts) <= TABLE_DEPTH and not any(part.startswith("sub-") for part in parts)
        pairs = {name[:-4] + ".img" for name in files if name.endswith(".hdr")}
        for name in sorted(name for name in files if not name.startswith((".", "~$"))):
            relative = "/".join((*parts, name))
            if IMAGE_SUFFIX.search(name) or name in pairs:
                folder.images.append(relative)
            elif parts and (name == f"{parts[-1]}_sessions.tsv" or CLINICA_SCANS.fullmatch(name)):
                folder.sessions.append(relative)
            elif near and name.lower().endswith(TABLE_SUFFIXES):
                folder.tables.append(relative)
    return folder
