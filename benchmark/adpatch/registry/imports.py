"""What a file imports, read from its text: methods import inside functions, long after they are loaded."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path


def module_file(stem: Path) -> Path | None:
    return next((file for file in (stem / "__init__.py", stem.parent / f"{stem.name}.py") if file.is_file()), None)


def imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Each import's count of leading dots, and the parts of its name. The last part may be no module."""
    if file.suffix != ".py":
        return
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # importing it will say what is wrong
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            yield from ((node.level, [*module, alias.name]) for alias in node.names)


def files_along(folder: Path, parts: list[str]) -> list[Path]:
    """The files that importing a dotted name from a folder runs."""
    return [file for n in range(len(parts)) if (file := module_file(folder.joinpath(*parts[: n + 1])))]


def is_neighbour(name: str, folder: Path, importer: Path) -> bool:
    """Whether `import name` means something in a single-file plugin's folder."""
    if name in sys.stdlib_module_names or name in ("adpatch", "adpatch_plugins"):
        return False
    if file := module_file(folder / name):
        return file != importer
    return (folder / name).is_dir() and find_spec(name) is None


def reachable(files: Iterable[Path], step: Callable[[Path], Iterable[Path]]) -> set[Path]:
    found: set[Path] = set()
    waiting = set(files)
    while waiting:
        file = waiting.pop()
        found.add(file)
        waiting |= set(step(file)) - found
    return found


def neighbours_imported(plugin: Path) -> set[Path]:
    """A single-file plugin, and all that it imports from its folder, directly or not."""

    def step(file: Path) -> Iterator[Path]:
        for dots, parts in imports(file):
            if dots:
                yield from files_along(file.parents[dots - 1], parts)
            elif is_neighbour(parts[0], plugin.parent, file):
                yield from files_along(plugin.parent, parts)

    return reachable([plugin], step)
