"""Finds methods by name, among installed plugins and the single files that a suite names."""

from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from adpatch.contracts import Method
from adpatch.errors import InputError, OptionError, did_you_mean
from adpatch.registry.plugin import KINDS, Plugin, from_entry_point, from_file
from adpatch.registry.sources import OUR_DISTRIBUTION, source_digest

__all__ = ["KINDS", "Plugin", "Registry"]


class Registry:
    """A broken file is an error at once, since the suite asked for it. A broken installed plugin waits to be used."""

    def __init__(self, files: Sequence[Path] = (), *, built_in_only: bool = False) -> None:
        self.files = [from_file(path) for path in dict.fromkeys(Path(file).resolve() for file in files)]
        if problems := [problem for plugin in self.files for problem in plugin.problems]:
            raise InputError(*problems)
        entries = entry_points(group="adpatch")
        wanted = [each for each in entries if not built_in_only or (each.dist and each.dist.name == OUR_DISTRIBUTION)]
        self.installed = sorted(map(from_entry_point, wanted), key=lambda plugin: plugin.name)
        self.plugins = [*self.installed, *self.files]
        self._sources: dict[tuple[str, str], str] = {}

    def names(self, kind: str) -> list[str]:
        return sorted({name for plugin in self.plugins for name in plugin.methods[kind]})

    def problems(self) -> list[str]:
        """What is broken or clashes, whether or not anything uses it."""
        clashes = [self._clash(kind, name) for kind in KINDS for name in self.names(kind)]
        return [*self._broken(), *filter(None, clashes)]

    def find(self, kind: str, name: str) -> tuple[Plugin, type[Method]]:
        """`name` may be `PLUGIN:NAME`, which settles a clash."""
        if clash := self._clash(kind, name):
            raise OptionError("name", clash)
        if offers := self._offers(kind, name):
            return offers[0]
        others = [other for other in KINDS if name in self.names(other)]
        way_out = f"it is a {others[0]}" if others else did_you_mean(name, self.names(kind))
        broken = "".join(f"\n  It may be in a plugin that is broken: {problem}" for problem in self._broken())
        raise OptionError("name", f"there is no {kind} '{name}'; {way_out}{broken}")

    def create(self, kind: str, name: str, options: dict[str, Any]) -> Any:
        """The method with its options. Bad options raise pydantic's `ValidationError`."""
        return self.find(kind, name)[1].model_validate(options)

    def describe(self, kind: str, name: str) -> dict[str, str]:
        """What may be published about a method. `source` changes whenever its code does."""
        plugin, method = self.find(kind, name)
        if (kind, name) not in self._sources:
            self._sources[kind, name] = source_digest(method, plugin, self.installed)
        source = self._sources[kind, name]
        return {"kind": kind, "name": name, "origin": plugin.origin, "citation": method.citation, "source": source}

    def _offers(self, kind: str, name: str) -> list[tuple[Plugin, type[Method]]]:
        owner, _, bare = name.rpartition(":")
        return [(p, p.methods[kind][bare]) for p in self.plugins if bare in p.methods[kind] and owner in ("", p.name)]

    def _clash(self, kind: str, name: str) -> str:
        offers = self._offers(kind, name)
        if len({method for _, method in offers}) < 2:
            return ""
        origins = " and ".join(plugin.origin for plugin, _ in offers)
        owners = {plugin.name for plugin, _ in offers}
        choices = " or ".join(f"'{owner}:{name}'" for owner in sorted(owners))
        way_out = f", or write {choices}" if len(owners) == len(offers) else ""
        return f"the {kind} '{name}' is defined by {origins}; rename or remove one{way_out}"

    def _broken(self) -> list[str]:
        return [f"{plugin.origin}: {problem}" for plugin in self.installed for problem in plugin.problems]
