"""Imports a plugin's own code again, so that nothing that it kept in memory reaches the next repeat."""

import gc
import sys
from collections.abc import Collection
from importlib.abc import Loader
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from types import ModuleType

import psutil

from adpatch.registry import single_file
from adpatch.registry.plugin import Plugin, from_entry_point, from_file

COLLECT_AFTER_BYTES = 50_000_000

_bytes_after_collecting = 0


class _Compiled(Loader):
    """A compiled module cannot be loaded twice, so each new copy of its package is given the first one again."""

    def __init__(self) -> None:
        self.modules: dict[str, ModuleType] = {}

    def keep(self, name: str, module: ModuleType) -> None:
        self.modules[name] = module
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=self.modules[name].__file__) if name in self.modules else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self.modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        pass


_compiled = _Compiled()


def import_again(plugin: Plugin, modules: Collection[str]) -> Plugin:
    """A new copy of a plugin. `modules` are the top-level names of its package and its helpers."""
    forgotten = {*modules, *(single_file.packages_of(plugin.file) if plugin.file else ())}
    for name in [name for name in sys.modules if name.partition(".")[0] in forgotten]:
        module = sys.modules.pop(name)
        if str(getattr(module, "__file__", "")).endswith(tuple(EXTENSION_SUFFIXES)):
            _compiled.keep(name, module)
    _free_old_copies()
    copy = from_entry_point(plugin.entry, plugin.name) if plugin.entry else from_file(plugin.file)  # type: ignore[arg-type]
    sys.path[:] = dict.fromkeys(sys.path)  # each copy may add the same folder again
    return copy


def _free_old_copies() -> None:
    """Only a full collection frees a module. That is slow beside TensorFlow, so it waits until memory has grown."""
    global _bytes_after_collecting
    process = psutil.Process()
    if process.memory_info().rss > _bytes_after_collecting + COLLECT_AFTER_BYTES:
        gc.collect()
        _bytes_after_collecting = process.memory_info().rss
