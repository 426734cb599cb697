"""Imports a plugin's own code again, so that nothing that it kept in memory reaches the next repeat."""

import gc
import sys
from collections.abc import Collection
from importlib.machinery import EXTENSION_SUFFIXES

import psutil

from adpatch.registry import single_file
from adpatch.registry.plugin import Plugin, from_entry_point, from_file

COLLECT_AFTER_BYTES = 50_000_000

_bytes_after_collecting = 0


def import_again(plugin: Plugin, modules: Collection[str]) -> Plugin:
    """A new copy of a plugin. `modules` are the top-level names of its package and its helpers."""
    forgotten = {*modules, *(single_file.packages_of(plugin.file) if plugin.file else ())}
    for name in [name for name in sys.modules if name.partition(".")[0] in forgotten]:
        compiled = str(getattr(sys.modules[name], "__file__", "")).endswith(tuple(EXTENSION_SUFFIXES))
        if not compiled:
            del sys.modules[name]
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
