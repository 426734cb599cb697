"""What a file imports. It is read from the text, because a method may import inside a function, after loading."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda


class Import(NamedTuple):
    dots: int  # leading dots of a relative import
    parts: list[str]  # the last one may be a name inside a module
    owner: str  # the top-level class that holds the statement, if any


def imports(file: Path) -> list[Import]:
    return _read(file.read_bytes())[0] if file.suffix == ".py" else []


def folders_added(file: Path, method: object, imported: bool) -> dict[int, Path | None]:
    """The folder that each line of a file adds to `sys.path`, or None where only running the line would tell.

    If the file is `imported`, its lines outside functions have run. Their folders are in `sys.path`, so none is None.
    """
    text = file.read_bytes() if file.suffix == ".py" else b""
    expressions = _read(text)[1]
    if not expressions:
        return {}
    tree = ast.parse(text)  # the cache keeps no trees, which are large and seldom needed
    folders: dict[int, Path | None] = {}
    for expression in expressions:
        line = expression.lineno
        try:
            folders[line] = Path(_Names(tree, line, __file__=str(file), self=method).evaluate(expression)).absolute()
        except Exception:
            if not imported or _is_in_function(tree, line):
                folders[line] = None
    return folders


def _is_in_function(tree: ast.Module, line: int) -> bool:
    functions = (node for node in ast.walk(tree) if isinstance(node, FUNCTIONS))
    return any(function.lineno <= line <= (function.end_lineno or line) for function in functions)


@lru_cache(maxsize=4096)
def _read(text: bytes) -> tuple[list[Import], list[ast.expr]]:
    """A file's imports, and the expressions that it adds to `sys.path`."""
    found: list[Import] = []
    added: list[ast.expr] = []
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        return found, added  # importing it will say what is wrong
    for statement in statements:
        owner = statement.name if isinstance(statement, ast.ClassDef) else ""
        for node in ast.walk(statement):
            match node:
                case ast.Import():
                    found += [Import(0, alias.name.split("."), owner) for alias in node.names]
                case ast.ImportFrom():
                    module = node.module.split(".") if node.module else []
                    found += [Import(node.level, [*module, alias.name], owner) for alias in node.names]
                case ast.Call(
                    ast.Attribute(attr="import_module") | ast.Name("import_module" | "__import__"),
                    [ast.Constant(str(name)), *_],
                ) if not name.startswith("."):
                    found.append(Import(0, name.split("."), owner))
                case (
                    ast.Call(
                        ast.Attribute(ast.Attribute(ast.Name("sys"), "path"), "insert" | "append" | "extend"),
                        [*_, value],
                    )
                    | ast.Call(ast.Attribute(attr="addsitedir"), [value])
                    | ast.AugAssign(ast.Attribute(ast.Name("sys"), "path"), _, value)
                    | ast.Assign([ast.Subscript(ast.Attribute(ast.Name("sys"), "path"))], value)
                    | ast.Assign([ast.Attribute(ast.Name("sys"), "path")], value)
                ):
                    added.append(value.elts[0] if isinstance(value, ast.List) and len(value.elts) == 1 else value)
    return found, added


class _Names(dict[str, Any]):
    """The values of names at one line of a file, as far as plain assignments and the standard library give them."""

    def __init__(self, tree: ast.Module, line: int, /, **known: Any) -> None:
        super().__init__(known)
        self.tree, self.line = tree, line

    def evaluate(self, expression: ast.expr) -> Any:
        return eval(compile(ast.Expression(expression), "<sys.path>", "eval"), {}, self)

    def __missing__(self, name: str) -> Any:
        statements = [node for node in ast.walk(self.tree) if isinstance(node, ast.stmt)]
        # The nearest statement above the line comes first.
        for node in sorted(statements, key=lambda node: (node.lineno >= self.line, -node.lineno)):
            match node:
                case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, value):
                    if target == name and value:
                        return _Names(self.tree, node.lineno, **self).evaluate(value)
                case ast.Import() | ast.ImportFrom(level=0):
                    for alias in node.names:
                        top = alias.name.partition(".")[0]
                        module = getattr(node, "module", None) or (alias.name if alias.asname else top)
                        if (alias.asname or top) == name and module.partition(".")[0] in sys.stdlib_module_names:
                            imported = import_module(module)
                            return getattr(imported, top) if isinstance(node, ast.ImportFrom) else imported
        raise KeyError(name)


def module_file(stem: Path) -> Path | None:
    return next((file for file in (stem / "__init__.py", stem.parent / f"{stem.name}.py") if file.is_file()), None)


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
    """The files, and all that repeated steps lead to."""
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
        for dots, parts, _ in imports(file):
            if dots:
                yield from files_along(file.parents[dots - 1], parts)
            elif is_neighbour(parts[0], plugin.parent, file):
                yield from files_along(plugin.parent, parts)

    return reachable([plugin], step)
