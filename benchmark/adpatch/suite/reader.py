"""Reads YAML into plain values, remembering where each came from.

YAML's own guesses turn `NO` into false, `0012` into 10 and `1e-4` into text. Here a scalar becomes a number only if
that number prints as it was written. All else stays text, and the type of the setting decides what it means.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from adpatch.errors import InputError

Key = tuple[str | int, ...]

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1_000_000, 200_000, 30
NO_BREAK_SPACE = re.compile(rb"^[ -]*([\w.-]+:)?\xc2\xa0", re.MULTILINE)  # as pasted from a web page


class Unquoted(str):
    """Text that was written without quotes."""

    def guess(self) -> Any:
        """What it means where no type says."""
        if re.fullmatch(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)", self):
            return float(self)
        return {"true": True, "false": False}.get(self.lower(), str(self))


@dataclass(frozen=True)
class Place:
    label: str  # such as study.yaml:14
    folder: Path  # which a path given here is relative to


@dataclass
class Document:
    """Values, and the place of each key."""

    values: Any = field(default_factory=dict)
    places: dict[Key, Place] = field(default_factory=dict)


def read_file(path: Path, label: str) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{label}: cannot be read ({error.strerror})") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{label}: is over the limit of {MAX_BYTES:,} bytes for a suite; is it the right file?")
    if pasted := NO_BREAK_SPACE.search(content):
        line = content.count(b"\n", 0, pasted.start()) + 1
        raise InputError(f"{label}:{line}: has a no-break space (U+00A0), which YAML takes for a letter; retype it")
    return read(content, label, path.absolute().parent)


def read(content: bytes | str, label: str, folder: Path, *, lines: bool = True) -> Document:
    builder = _Builder(label, folder, lines)
    try:
        root = yaml.compose(content, yaml.SafeLoader)
        values = builder.build(root, ()) if root else None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{label}: is not UTF-8 text (at byte {error.position}); save it as UTF-8") from error
    except yaml.MarkedYAMLError as error:
        cause = " ".join(filter(None, (error.context, error.problem)))
        way_out = "; indent with spaces, not tabs" if "\\t" in cause else ""
        raise InputError(f"{builder.place(error.problem_mark).label}: not valid YAML: {cause}{way_out}") from error
    except RecursionError as error:
        raise InputError(f"{label}: is nested over the limit of {MAX_DEPTH} levels") from error
    if builder.problems:
        raise InputError(*builder.problems)
    return Document(values, {(): Place(label, folder), **builder.places})


class _Builder:
    def __init__(self, label: str, folder: Path, lines: bool) -> None:
        self.label, self.folder, self.lines = label, folder, lines
        self.places: dict[Key, Place] = {}
        self.problems: list[str] = []
        self.count = 0

    def place(self, mark: Any) -> Place:
        return Place(f"{self.label}:{mark.line + 1}" if self.lines else self.label, self.folder)

    def build(self, node: yaml.Node, key: Key) -> Any:
        where = self.place(node.start_mark).label
        self.count += 1
        if self.count > MAX_VALUES:
            raise InputError(f"{self.label}: expands to over the limit of {MAX_VALUES:,} values; use fewer aliases")
        if len(key) > MAX_DEPTH:
            raise InputError(f"{where}: is nested over the limit of {MAX_DEPTH} levels; does an alias hold itself?")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            raise InputError(f"{where}: the tag {node.tag} has no meaning in a suite; remove it, or quote the value")
        if isinstance(node, yaml.SequenceNode):
            self.places.update({(*key, i): self.place(item.start_mark) for i, item in enumerate(node.value)})
            return [self.build(item, (*key, i)) for i, item in enumerate(node.value)]
        return self.mapping(node, key) if isinstance(node, yaml.MappingNode) else _scalar(node)

    def mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, Any]:
        values: dict[str, Any] = {}
        own: dict[str, Place] = {}
        for name, value in sorted(node.value, key=lambda pair: not pair[0].tag.endswith(":merge")):
            place = self.place(name.start_mark)
            if name.tag.endswith(":merge"):
                for source in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise InputError(f"{place.label}: << takes a mapping, or a list of them")
                    values |= self.build(source, key)
            elif not isinstance(name, yaml.ScalarNode):
                self.problems.append(f"{place.label}: a key must be a plain name")
            elif name.value in own:
                dotted = ".".join(map(str, (*key, name.value)))
                self.problems.append(f"{place.label}: {dotted}: is already set at {own[name.value].label}; keep one")
            else:
                own[name.value] = self.places[*key, name.value] = place
                values[name.value] = self.build(value, (*key, name.value))
        return values


def _scalar(node: Any) -> Any:
    if node.tag.endswith(":null"):
        return None
    for number in (int, float) if node.tag.endswith((":int", ":float")) else ():
        try:
            if str(number(node.value)) == node.value:
                return number(node.value)
        except ValueError:
            continue
    return node.value if node.style else Unquoted(node.value)
