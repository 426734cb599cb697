"""A plugin's options reach its workers as the suite gave them, and count in its keys."""

import pytest

from adpatch.errors import InputError
from adpatch.registry import Registry
from adpatch.suite.load import load_suite
from adpatch.suite.method_options import resolve_methods

PLUGIN = """
from pathlib import Path
from typing import Any

from pydantic import BaseModel, computed_field, field_validator

import adpatch

class Atlas(BaseModel):
    path: Path

class Loose(adpatch.Sampler):
    extra: dict[str, Any] = {}
    limit: float | str = "auto"
    label: str | None = None
    masks: dict[str, list[Path]] = {}
    atlas: Atlas | None = None
    regions: frozenset[str] = frozenset()

    @computed_field
    def count(self) -> int:
        return len(self.masks)

    def sample(self, train, rng): ...

class Converting(Loose):
    size: int = 8

    @field_validator("size")
    def in_voxels(cls, size):
        return {12: 8, 8: 5}[size]

def corner(x):
    class Corner(adpatch.Sampler):
        def sample(self, train, rng):
            return [adpatch.Patch(corner=(x, 0, 0), size=(1, 1, 1))]
    return Corner

@adpatch.hookimpl
def adpatch_samplers():
    return {"loose": Loose, "converting": Converting, "left": corner(0), "right": corner(9)}
"""


@pytest.fixture
def resolve(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)

    def resolve(sampler):
        (tmp_path / "s.yaml").write_text(f"plugins: [mine.py]\narms:\n  a:\n    sampler: {sampler}")
        suite = load_suite(tmp_path / "s.yaml")
        registry = Registry(suite.plugins)
        choice = resolve_methods(suite, registry).arms["a"].sampler
        return choice.options, registry.source("sampler", choice.name, choice.options)

    return resolve


def test_loose_types_get_numbers_and_booleans_and_text_stays_text(resolve):
    options, _ = resolve(
        "{name: loose, extra: {a: false, b: [1.0e-05], c: 'false', d: 0012}, limit: 1e-4, label: 1.50}"
    )
    assert options["extra"] == {"a": False, "b": [1e-5], "c": "false", "d": "0012"}
    assert (options["limit"], options["label"]) == (1e-4, "1.50")


def test_a_set_has_one_order(resolve):
    assert resolve("{name: loose, regions: [e, d, c, b, a]}")[0]["regions"] == list("abcde")


@pytest.mark.parametrize("option", ["masks: {left: [mask.txt]}", "atlas: {path: mask.txt}"])
def test_a_path_at_any_depth_is_relative_to_the_suite_and_its_content_counts(resolve, tmp_path, option):
    sampler = f"{{name: loose, {option}}}"
    with pytest.raises(InputError, match=r"mask\.txt does not exist"):
        resolve(sampler)
    (tmp_path / "mask.txt").write_text("one")
    options, source = resolve(sampler)
    assert str(tmp_path / "mask.txt") in str(options)
    (tmp_path / "mask.txt").write_text("two")
    assert resolve(sampler)[1] != source


@pytest.mark.parametrize(
    ("size", "message"), [(12, "change when they are validated again"), (3, r"mine.py:\d+: KeyError")]
)
def test_a_validator_that_converts_or_crashes_is_named(resolve, size, message):
    with pytest.raises(InputError, match=f"s.yaml:4: arms.a.sampler: .*{message}"):
        resolve(f"{{name: converting, size: {size}}}")


def test_methods_from_one_factory_have_their_own_keys(resolve):
    assert resolve("left")[1] != resolve("right")[1]
