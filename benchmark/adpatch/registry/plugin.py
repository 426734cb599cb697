"""Loads one plugin and collects its methods, or what is wrong with it."""

import inspect
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

import pluggy

import adpatch
from adpatch import hooks
from adpatch.contracts import Fusion, Method, Network, Sampler
from adpatch.errors import did_you_mean
from adpatch.registry.single_file import import_file

KINDS: dict[str, type[Method]] = {"sampler": Sampler, "network": Network, "fusion": Fusion}
HOOKS = {f"adpatch_{kind}s": kind for kind in KINDS}
HARNESS = Path(adpatch.__file__).parent


@dataclass
class Plugin:
    name: str  # of its distribution or its file
    version: str = ""
    module: str = ""
    file: Path | None = None  # of a single-file plugin
    entry: EntryPoint | None = None  # of a package
    methods: dict[str, dict[str, type[Method]]] = field(default_factory=lambda: {kind: {} for kind in KINDS})
    problems: list[str] = field(default_factory=list)

    @property
    def origin(self) -> str:
        return f"{self.name} {self.version}".strip()


def from_entry_point(entry: EntryPoint, name: str = "") -> Plugin:
    """`name` is that of a plugin that is not installed."""
    plugin = Plugin(entry.dist.name, entry.dist.version) if entry.dist else Plugin(name)
    with _recording_failure(plugin, entry.value):
        plugin.module, plugin.entry = entry.module, entry
        _collect(plugin, entry.load(), entry.value)
    return plugin


def from_file(path: Path) -> Plugin:
    plugin = Plugin(path.name, file=path)
    if path.is_dir():
        plugin.problems.append(f"{path}: is a folder; name a .py file, or install the package and name nothing")
    elif not path.exists():
        neighbours = [file.name for file in path.parent.glob("*.py")]
        plugin.problems.append(
            f"{path}: no such file; of the plugins in its folder, {did_you_mean(path.name, neighbours)}"
        )
    elif path.suffix != ".py":
        plugin.problems.append(f"{path}: a plugin's name must end in .py")
    else:
        with _recording_failure(plugin, str(path)):
            _collect(plugin, import_file(path), str(path))
    return plugin


def explain(error: BaseException, fallback: str) -> str:
    """An error in a plugin as `file:line: cause`, at the last line of the plugin's own code."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<", str(HARNESS) + "/"))
    ]
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    place = f"{own[-1].filename}:{own[-1].lineno}" if own else fallback
    return f"{place}: {type(error).__name__}: {error}".removeprefix(": ")


@contextmanager
def _recording_failure(plugin: Plugin, place: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):  # a plugin that prints must not spoil `plan --json`
            yield
    except (Exception, SystemExit) as error:
        plugin.problems.append(explain(error, place))


def _collect(plugin: Plugin, module: Any, place: str) -> None:
    manager = pluggy.PluginManager("adpatch")
    manager.add_hookspecs(hooks)
    manager.register(module)
    callers = manager.get_hookcallers(module) or []
    marked = {hook.function for caller in callers for hook in caller.get_hookimpls()}
    for name, function in inspect.getmembers(module, inspect.isfunction):
        if name in HOOKS and function not in marked:
            plugin.problems.append(f"{_place(function)}: {name} lacks its decorator; put @adpatch.hookimpl above it")
    for caller in callers:
        where = _place(caller.get_hookimpls()[0].function)
        if caller.name not in HOOKS:
            plugin.problems.append(f"{where}: there is no hook '{caller.name}'; {did_you_mean(caller.name, HOOKS)}")
            continue
        kind = HOOKS[caller.name]
        with _recording_failure(plugin, where):
            for methods in caller() or [None]:
                _add(plugin, kind, methods, where)
    if not callers and not plugin.problems:
        plugin.problems.append(f"{place}: registers nothing; define one of {', '.join(HOOKS)} under @adpatch.hookimpl")


def _add(plugin: Plugin, kind: str, methods: object, where: str) -> None:
    if not isinstance(methods, Mapping):
        plugin.problems.append(f"{where}: adpatch_{kind}s must return a dict, such as {{'mine': Mine}}")
        return
    for name, method in methods.items():
        if fault := _fault(kind, name, method):
            plugin.problems.append(f"{where}: the {kind} {name!r} {fault}")
        else:
            plugin.methods[kind][name] = method


def _fault(kind: str, name: object, method: Any) -> str:
    base = KINDS[kind]
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.+-]*", name)):
        return "needs a name made of letters, digits, '-' and '_'"
    if isinstance(method, base):
        return "is an instance; give the class itself"
    if not (isinstance(method, type) and issubclass(method, base)):
        return f"must be a subclass of adpatch.{base.__name__}"
    if inspect.isabstract(method):
        return f"must define {' and '.join(sorted(method.__abstractmethods__))}"
    if "name" in method.model_fields:
        return "has an option called 'name', which in a suite chooses the method; rename it"
    if "citation" in method.model_fields:
        return "has an option called 'citation'; write `citation = ...` without a type"
    return ""


def _place(function: Callable[..., object]) -> str:
    code = inspect.unwrap(function).__code__
    return f"{code.co_filename}:{code.co_firstlineno}"
