"""What `plugins test` is pointed at: a file, a package's folder, or something installed."""

import re
import sys
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import NamedTuple

from adpatch.contracts import Method
from adpatch.errors import InputError, did_you_mean
from adpatch.registry import KINDS, Plugin, Registry
from adpatch.registry.plugin import from_entry_point


class Candidate(NamedTuple):
    kind: str
    name: str
    method: type[Method]
    rivals: list[str]  # the origins of other methods of this name


def candidates(target: str) -> list[Candidate]:
    path = Path(target)
    only = None
    if (path / "pyproject.toml").is_file() or (path / "__init__.py").is_file():
        plugins = _in_folder(path.resolve())  # first, so that its code is imported and not an installed copy's
        registry = Registry()
    elif path.suffix == ".py":
        registry = Registry([path])
        plugins = registry.files
    else:
        registry = Registry()
        plugins = [plugin for plugin in registry.installed if _spelling(plugin.name) == _spelling(target)]
        if not plugins:
            plugins, only = _offering(registry, target), target
    if not only and (problems := [f"{plugin.origin}: {fault}" for plugin in plugins for fault in plugin.problems]):
        raise InputError(*problems)
    found = [
        Candidate(kind, name, method, _rivals(registry, plugin, kind, name))
        for plugin in plugins
        for kind in KINDS
        for name, method in plugin.methods[kind].items()
        if only in (None, name)
    ]
    if not found:
        raise InputError(f"{target}: its hooks return no method; return a dict such as {{'mine': Mine}}")
    return found


def _offering(registry: Registry, name: str) -> list[Plugin]:
    plugins = [plugin for plugin in registry.installed if any(name in plugin.methods[kind] for kind in KINDS)]
    if not plugins:
        known = [*(plugin.name for plugin in registry.installed), *(n for kind in KINDS for n in registry.names(kind))]
        raise InputError(
            f"{name}: is no .py file, package folder, installed plugin or method; {did_you_mean(name, known)}",
            *registry.problems(),
        )
    return plugins


def _rivals(registry: Registry, plugin: Plugin, kind: str, name: str) -> list[str]:
    return [
        other.origin
        for other in registry.installed
        if name in other.methods[kind] and _spelling(other.name) != _spelling(plugin.name)
        if other.module != plugin.module
    ]


def _in_folder(folder: Path) -> list[Plugin]:
    project = folder / "pyproject.toml"
    if not project.is_file():
        sys.path.insert(0, str(folder.parent))
        return [from_entry_point(EntryPoint(folder.name, folder.name, "adpatch"), folder.name)]
    try:
        settings = tomllib.loads(project.read_text(encoding="utf-8-sig")).get("project", {})
    except (OSError, ValueError) as error:
        raise InputError(f"{project}: {error}") from error
    entries = settings.get("entry-points", {}).get("adpatch")
    if not entries or not isinstance(entries, dict):
        raise InputError(f'{project}: has no [project.entry-points.adpatch]; add it, with a line mine = "my_module"')
    sys.path[:0] = [str(folder / "src"), str(folder)]
    name = settings.get("name", folder.name)
    return [from_entry_point(EntryPoint(key, str(value), "adpatch"), name) for key, value in entries.items()]


def _spelling(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()
