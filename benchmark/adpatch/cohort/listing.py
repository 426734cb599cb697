"""What a data folder holds, and which of its tables describe the cohort."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from adpatch._util.tables import abridge, read_columns
from adpatch.cohort.formats import ADNI_FORMATS, BIDS, LONI, Format, known_columns, recognise
from adpatch.errors import InputError
from adpatch.suite.cohort_settings import CohortSettings

MAX_FILES = 1_000_000
TABLE_DEPTH = 2  # folders below the data folder
IMAGE_SUFFIX = re.compile(r"\.(nii|nii\.gz|mgz)$", re.IGNORECASE)
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls")
STUDY_TABLE = re.compile(r"adni|dxsum|oasis|participants|cohort", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    """File names are relative to `root`, with forward slashes."""

    root: Path
    images: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    sessions: list[str] = field(default_factory=list)  # BIDS's table of each person's visits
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
        for name in sorted(name for name in files if not name.startswith((".", "~$"))):
            relative = "/".join((*parts, name))
            if IMAGE_SUFFIX.search(name):
                folder.images.append(relative)
            elif parts and name == f"{parts[-1]}_sessions.tsv":
                folder.sessions.append(relative)
            elif near and name.lower().endswith(TABLE_SUFFIXES):
                folder.tables.append(relative)
    return folder


def choose_tables(folder: Listing, settings: CohortSettings) -> list[str]:
    """A table that lists the images outranks one that only labels people. ADNI's tables are read together."""
    ranked: dict[int, dict[str, Format]] = {}
    problems = []
    for name in folder.tables:
        try:
            present = read_columns(folder.root / name, known_columns(settings))
        except InputError as error:
            if STUDY_TABLE.search(Path(name).name):
                raise
            problems += error.problems
            continue
        if form := recognise(present, settings):
            roles = form.find(present, settings)
            labels = "diagnosis" in roles or "enrolled" in roles
            rank = 0 if labels and "path" in roles else 1 if labels or form in ADNI_FORMATS else 2
            ranked.setdefault(rank, {})[name] = form
    if not ranked:
        raise InputError(
            f"{folder.root}: holds no table of diagnoses; add ADNI's or OASIS's table, participants.tsv or a CSV with "
            "the columns subject, diagnosis and path, or name yours with `cohort.table` and `cohort.columns`",
            *abridge(problems),
        )
    tables = ranked[min(ranked)]
    if "participants.tsv" in tables:  # derivatives repeat it
        tables = {name: form for name, form in tables.items() if not name.endswith("/participants.tsv")}
    if problems and set(tables.values()) & set(ADNI_FORMATS):  # a LONI collection may bear any name
        raise InputError(
            *abridge(problems),
            f"{folder.root}: a table that cannot be read may be one of ADNI's, and change which scans are chosen; "
            "mend it, or name the tables to read with `cohort.table`",
        )
    clinical = [form for form in tables.values() if form is not LONI]
    together = set(clinical) <= {*ADNI_FORMATS, BIDS} and len(set(clinical)) == len(clinical)
    if len(tables) > 1 and not together:
        raise InputError(
            f"{folder.root}: any of {', '.join(list(tables)[:10])} could be the cohort's table; "
            "choose with `cohort.table`"
        )
    return list(tables)
