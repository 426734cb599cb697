"""`plugins test`: finds the methods of a file, a folder or an installed plugin, and checks their contracts."""

import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from adpatch.contracts import Method
from adpatch.errors import InputError, OptionError, did_you_mean
from adpatch.registry import KINDS, Plugin, Registry
from adpatch.registry.plugin import explain, from_entry_point
from adpatch.suite import messages
from adpatch.suite.layering import merge, read_setting
from adpatch.suite.method_options import option_fields, with_options
from adpatch.suite.reader import Document
from adpatch.testing import ContractError, check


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


def try_out(target: str, settings: Sequence[str]) -> bool:
    """Prints a verdict for each method, and returns whether all passed."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    found = candidates(target)
    options = _options(settings, {option for each in found for option in option_fields(each.method)})
    with tempfile.TemporaryDirectory() as folder:
        methods, problems = [], []
        for each in found:
            try:
                methods.append(_create(each, options, Path(folder)))
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)
        passed = [_passes(each, method) for each, method in zip(found, methods, strict=True)]
    print(f"{sum(passed)} of {len(passed)} passed")
    return all(passed)


def _options(settings: Sequence[str], known: set[str]) -> dict[str, Any]:
    options: dict[str, Any] = merge(Document(), *map(read_setting, settings)).values
    if unknown := [option for option in options if option not in known]:
        raise InputError(
            *(f"--set {each}: no method here has this option; {did_you_mean(each, known)}" for each in unknown)
        )
    return options


def _create(candidate: Candidate, options: dict[str, Any], folder: Path) -> Method:
    method, title = candidate.method, f"{candidate.kind} {candidate.name}"
    given = {option: value for option, value in options.items() if option in option_fields(method)}
    required = {option for option, field in option_fields(method).items() if field.is_required()}
    try:
        if (not required or required - set(given)) and hasattr(method, "example_options"):
            given = method.example_options(folder) | given
        return with_options(method, given)
    except ValidationError as error:
        faults = messages.explain(error, method, given, lambda *key: f"{title}: --set {'.'.join(map(str, key))}")
        raise InputError(*faults) from error
    except Exception as error:
        raise InputError(explain(error, title)) from error


def _passes(candidate: Candidate, method: Method) -> bool:
    title = f"{candidate.kind} {candidate.name}"
    try:
        if candidate.rivals:
            raise ContractError(f"{' and '.join(candidate.rivals)} has a {candidate.kind} of this name too; rename one")
        checked = check(method)
    except (Exception, SystemExit) as error:
        fault = str(error) if isinstance(error, ContractError | OptionError | InputError) else explain(error, "")
        notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
        print(f"FAIL {title}: {fault}{notes}", flush=True)
        return False
    print(f"ok   {title}: {'; '.join(checked)}", flush=True)
    return True
