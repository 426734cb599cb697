"""Stacks a suite's parents, the file, its rehearsal and the command line into one document."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adpatch._util.paths import expand_home
from adpatch.errors import InputError, did_you_mean
from adpatch.registry import KINDS
from adpatch.suite.reader import Document, Key, Place, read, read_file
from adpatch.suite.settings import REHEARSAL, Arm

MAX_PARENTS = 20

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the suites inside the package; a checkout keeps them at its top.
BUILT_IN = _PACKAGE / "suites" if (_PACKAGE / "suites").is_dir() else _PACKAGE.parents[1] / "suites"


def find(name: str, folder: Path, where: str = "") -> Path:
    """A file, or else a built-in suite: `paper` or `suites/paper.yaml`."""
    built_in = {path.stem: path for path in BUILT_IN.glob("*.yaml")}
    path = folder / expand_home(name)
    if path.exists() and not path.is_dir():
        return path
    for stem, file in built_in.items():
        if name in (stem, f"suites/{stem}.yaml"):
            return file
    known = [*built_in, *(str(Path(name).parent / file.name) for file in path.parent.glob("*.y*ml"))]
    raise InputError(f"{where}{name}: no such file or built-in suite; {did_you_mean(name, known)}")


@dataclass(frozen=True)
class Stack:
    full: Document
    rehearsal: Document | None  # where no data is named
    added_arms: set[str]  # arms that are not older than the tables, so a table must name them


def stack(path: Path, data: str | None, settings: Sequence[str]) -> Stack:
    parents, own = _with_parents(path, [])
    for key in ("name", "title"):
        parents.values.pop(key, None)
    name = re.sub(r"[^\w .+()-]|^\W", "_", path.stem)[:80]
    document = merge(Document({"name": name, "rehearsal": REHEARSAL}), parents, own)
    overrides = [read_setting(text) for text in settings]
    if data is not None:
        overrides.append(Document({"data": data}, {("data",): Place("--data", Path())}))
    full = merge(document, *overrides)

    tables_replaced = any(type(override.values.get("tables")) is dict for override in overrides)
    older = document if tables_replaced else parents
    added = set(_mapping(full.values.get("arms"))) - set(_mapping(older.values.get("arms")))
    if "data" in full.values:  # a blank `data:` is an error, and must not start a rehearsal
        return Stack(full, None, added)
    # The user's own splits name real people and sites, and a rehearsal's cohort has neither.
    split = {key: value for key, value in _mapping(document.values.get("split")).items() if key not in ("file", "by")}
    document = Document(document.values | {"split": split}, document.places)
    places = {key[1:]: place for key, place in full.places.items() if key[:1] == ("rehearsal",) and key[1:]}
    return Stack(full, merge(document, Document(_mapping(full.values["rehearsal"]), places), *overrides), added)


def merge(base: Document, *overrides: Document) -> Document:
    for over in overrides:
        base = Document(merge_values(base.values, over.values, ()), base.places | over.places)
    return base


def merge_values(base: Any, over: Any, key: Key) -> Any:
    """Mappings merge, but `tables` is replaced, and so is a method whose name changes."""
    setting = key[1:] if key[:1] == ("rehearsal",) else key
    if len(setting) == 3 and setting[0] == "arms" and setting[2] in KINDS:
        base, over = ({"name": value} if isinstance(value, str) else value for value in (base, over))
        if base is None and key == setting and key[2] != "sampler":
            base = {"name": Arm.model_fields[str(key[2])].default.name}
        if isinstance(base, dict) and isinstance(over, dict) and over.get("name", base.get("name")) != base.get("name"):
            return over
    if not isinstance(over, dict) or (setting == ("tables",) and not isinstance(over, Partial)):
        return over
    base = _mapping(base)
    return base | {name: merge_values(base.get(name), value, (*key, name)) for name, value in over.items()}


class Partial(dict[str, Any]):
    """A step of a dotted key: it changes one thing, also inside `tables`."""


def nested(dotted: str, value: Any) -> Any:
    for name in reversed(dotted.split(".")):
        value = Partial({name: value})
    return value


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _with_parents(path: Path, children: list[Path]) -> tuple[Document, Document]:
    label = path.name if path.parent == BUILT_IN else str(path)
    own = read_file(path, label)
    if not isinstance(own.values, dict):
        raise InputError(f"{label}: is not a suite; it must be a YAML mapping with `arms:` or `extends:`")
    if own.values.get("extends") is None:
        return Document(), own
    where = f"{own.places['extends',].label}: extends: "
    parent = find(str(own.values["extends"]), path.parent, where)
    if parent.resolve() in [*children, path.resolve()]:
        raise InputError(f"{where}{parent.name} extends itself, directly or not; remove one `extends`")
    if len(children) >= MAX_PARENTS:
        raise InputError(f"{where}is over the limit of {MAX_PARENTS} parents")
    return merge(*_with_parents(parent, [*children, path.resolve()])), own


def as_settings(settings: Mapping[str, Any] | None) -> list[str]:
    """Python values as `--set` takes them."""
    return [f"{key}={json.dumps(value, default=str)}" for key, value in (settings or {}).items()]


def read_setting(text: str) -> Document:
    """One `--set KEY=VALUE`, with a dotted key and a YAML value."""
    dotted, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not all(dotted.split(".")):
        raise InputError(f"--set {text}: write KEY=VALUE, such as training.epochs=5")
    if dotted == "extends":
        raise InputError(f"--set {text}: only a suite file can extend another")
    document = read(value, f"--set {dotted}", Path(), lines=False)
    places = {(*dotted.split("."), *key): Place("--set", Path()) for key in document.places}
    return Document(nested(dotted, document.values), places)
