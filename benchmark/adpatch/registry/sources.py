"""A hash of all the code that can change a method's results, the harness's aside."""

import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path

from adpatch._util.hashing import digest
from adpatch.errors import OptionError
from adpatch.registry.imports import files_along, imports, is_neighbour, neighbours_imported, reachable
from adpatch.registry.plugin import Plugin

OUR_DISTRIBUTION = "adpatch-bench"

_as_imported: dict[Path, str] = {}


def source_digest(method: type, plugin: Plugin, installed: Sequence[Plugin]) -> str:
    """Follows imports from the plugin. A library counts by its version, and other code by its text.

    Another's package counts whole, with its data, since we cannot know what it reads. Ours count file by file,
    so that editing one method retrains no other.
    """
    packages = {other.module.partition(".")[0]: other.name == OUR_DISTRIBUTION for other in installed}
    beside = neighbours_imported(plugin.file) if plugin.file else set()
    libraries: set[str] = set()

    def files_of(parts: list[str]) -> list[Path]:
        top = parts[0]
        places = [] if top == "adpatch" or top in sys.stdlib_module_names else _places(top)
        if places and packages.get(top):
            return files_along(places[0], parts[1:])
        if top not in packages and places and all(map(_is_installed, places)):
            libraries.update(f"{name} {version(name)}" for name in _distributions().get(top, ()))
            return []
        return [file for place in places for file in _files_under(place, "*" if top in packages else "*.py")]

    def step(file: Path) -> Iterator[Path]:
        for dots, parts in imports(file):
            if dots:
                yield from files_along(file.parents[dots - 1], parts)
            elif not (plugin.file and file in beside and is_neighbour(parts[0], plugin.file.parent, file)):
                yield from files_of(parts)

    files = reachable(beside or files_of(method.__module__.split(".")) + files_of(plugin.module.split(".")), step)
    hashes = {file: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    for file in files - beside:
        # Python keeps the old code, whose results would be stored as the new code's.
        if _as_imported.setdefault(file, hashes[file]) != hashes[file]:
            raise OptionError("name", f"{file.name} of {plugin.origin} changed after it was imported; restart Python")
    return digest(method.__qualname__, sorted((file.name, text) for file, text in hashes.items()), sorted(libraries))


def _places(top: str) -> list[Path]:
    """A top-level module's file, or a package's folders."""
    try:
        spec = find_spec(top)
    except ValueError:  # such as `__main__`, which has no spec
        return []
    if spec is None:
        return []
    return [Path(place) for place in spec.submodule_search_locations or filter(None, [spec.origin])]


def _files_under(place: Path, pattern: str) -> list[Path]:
    found = [file.relative_to(place) for file in place.rglob(pattern) if file.is_file()]
    kept = [place / file for file in found if not any(part.startswith((".", "__pycache__")) for part in file.parts)]
    return [place] if place.is_file() else kept


def _is_installed(place: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(place.parts)


@cache
def _distributions() -> Mapping[str, list[str]]:
    return packages_distributions()
