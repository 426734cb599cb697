"""Imports a file, and the files beside it that it imports, without touching `sys.path` or any bytecode.

Each becomes a module of a package named for their place and their text. So two plugins may each have their own
`helper.py`, and an edit takes effect even in a process that has loaded them before.

Plain `importlib` cannot do this. It keeps one module for each name, so `import helper` inside a method would get
whichever plugin's helper came first. That is why these modules have an `__import__` of their own.
"""

import builtins
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from adpatch._util.hashing import digest, file_digest
from adpatch.registry.imports import is_neighbour, module_file, neighbours_imported

PREFIX = "_adpatch_plugin_"


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        package = self.name.partition(".")[0]
        folder = Path(sys.modules[package].__path__[0])

        def import_neighbours_first(
            name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
        ) -> ModuleType:
            top = name.partition(".")[0]
            if level or not is_neighbour(top, folder, Path(self.path)):
                return builtins.__import__(name, globals, locals, fromlist, level)
            found = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
            return found if fromlist else sys.modules[f"{package}.{top}"]

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_neighbours_first}
        exec(self.source_to_code(self.get_data(self.path), self.path), vars(module))


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not (name.startswith(PREFIX) and path):
            return None
        file = module_file(Path(next(iter(path))) / name.rpartition(".")[2])
        return spec_from_file_location(name, file, loader=_Loader(name, str(file))) if file else None


def packages_of(path: Path) -> list[str]:
    """The packages that hold this file, as it is now or as it was."""
    return [name for name in sys.modules if name.startswith(PREFIX + digest(str(path))) and "." not in name]


def import_file(path: Path) -> ModuleType:
    files = sorted(neighbours_imported(path))
    package = PREFIX + digest(str(path)) + digest([(str(file), file_digest(file)) for file in files])
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if package not in sys.modules:
        sys.modules[package] = module_from_spec(ModuleSpec(package, None, is_package=True))
        sys.modules[package].__path__ = [str(path.parent)]
    name = f"{package}.{path.stem.replace('.', '_')}"
    if name not in sys.modules:
        loader = _Loader(name, str(path))
        spec = spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        sys.modules[name] = module_from_spec(spec)
        try:
            loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
