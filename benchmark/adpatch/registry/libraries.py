"""Tells an installed library from source code, by the metadata that lies beside it."""

import re
from collections import defaultdict
from functools import cache
from importlib.metadata import Distribution, distributions
from pathlib import Path

from adpatch._util.hashing import digest


def installers_of(place: Path) -> list[Distribution]:
    """The distributions that installed a top-level module or package. An editable install has none."""
    return _installed_in(place.parent).get(place.name.partition(".")[0], [])


def build_of(library: Distribution) -> str:
    """A hash of a library that was installed from a folder or a repository: its code can change at the same version."""
    if not library.read_text("direct_url.json"):
        return ""
    return digest(sorted(re.findall(r"^\w.*\.py,.*", library.read_text("RECORD") or "", re.MULTILINE)))


@cache
def _installed_in(folder: Path) -> dict[str, list[Distribution]]:
    found = defaultdict(list)
    for library in distributions(path=[str(folder)]):
        if record := library.read_text("RECORD"):
            names = re.findall(r"^(\w+)[./]", record, re.MULTILINE)  # `Distribution.files` takes seconds
        elif library.read_text("SOURCES.txt") and not library.read_text("installed-files.txt"):
            names = []  # setuptools leaves this metadata in a project's own folder
        else:  # a system's package manager leaves out the list of files
            names = (library.read_text("top_level.txt") or library.name or "").split()
        for name in set(names):
            found[name].append(library)
    return dict(found)
