"""Builds every model once before any training: to count it, and to find the ones that cannot be built."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from adpatch._util.hashing import digest
from adpatch.analysis.results import ArmSize, Layer
from adpatch.contracts import Shape
from adpatch.errors import InputError, OptionError
from adpatch.execution.job import Fit, Job, Recipe
from adpatch.execution.planning import ArmRepeat
from adpatch.execution.study import Study
from adpatch.registry import Registry
from adpatch.registry.plugin import explain
from adpatch.sampling.patches import input_shape
from adpatch.suite.table_settings import ArchitectureTable
from adpatch.training.methods import KerasNetwork

MAX_PARAMETERS = 2_000_000_000


@dataclass(frozen=True)
class Count:
    """A worker's task: builds a network for a shape, or a fusion for lengths of features."""

    plugins: list[Path]
    recipe: Recipe
    shape: tuple[int, ...]

    def __call__(self, _: Callable[[str], None]) -> dict[str, Any]:
        try:
            method = Registry(self.plugins).create(self.recipe.kind, self.recipe.name, self.recipe.options)
            if self.recipe.kind == "fusion":
                return {"parameters": int(method.parameters(self.shape))}
            if isinstance(method, KerasNetwork):
                from adpatch.training.summary import summarise

                return summarise(method, self.shape)
        except OptionError as error:
            return {"option": error.option, "error": error.message}
        except (Exception, SystemExit) as error:
            return {"error": explain(error, self.recipe.name)}
        return {"parameters": 0, "features": None, "activations": 0, "layers": []}


class Sizes:
    """What was counted, by the key of each fit. `ask` has a worker do a task."""

    def __init__(self, study: Study, ask: Callable[[Count], dict[str, Any]]) -> None:
        self.study, self.ask = study, ask
        self.parameters: dict[str, int] = {}
        self.features: dict[str, int | None] = {}  # None where only fitting will tell
        self.activations: dict[str, int] = {}  # values a subject
        self._counted: dict[str, dict[str, Any]] = {}

    def count(self, planned: Sequence[ArmRepeat]) -> None:
        problems: dict[str, str] = {}
        for each in planned:
            try:
                if each.arm not in problems:
                    self.count_job(each.job, each.arm)
            except InputError as error:
                problems[each.arm] = str(error)
        if problems:
            raise InputError(*problems.values())

    def count_job(self, job: Job, arm: str) -> None:
        for fit in job.networks:
            counted = self._count(arm, job, fit.recipe, shape_of(fit, job))
            self.parameters[fit.key], self.features[fit.key] = counted["parameters"], counted["features"]
            self.activations[fit.key] = counted["activations"] + 16 * prod(shape_of(fit, job))
        for fit in job.fusions:
            self.parameters[fit.key] = self._count(arm, job, fit.recipe, self.feature_lengths(job))["parameters"]

    def feature_lengths(self, job: Job) -> tuple[int, ...]:
        """Only fitting tells how many features a network gives that is not Keras's, so it counts as giving one."""
        return tuple(self.features[fit.key] or 1 for fit in job.networks)

    def of_arms(self, planned: Sequence[ArmRepeat]) -> dict[str, ArmSize]:
        sizes = {}
        for arm, job in ((each.arm, each.job) for each in planned if each.repeat == 0):
            network, fusion = (self.parameters[fits[0].key] for fits in (job.networks, job.fusions))
            known = not fusion or all(self.features[fit.key] for fit in job.networks)
            sizes[arm] = ArmSize(network, fusion if known else None)
        return sizes

    def architectures(self, planned: Sequence[ArmRepeat]) -> dict[str, list[Layer]]:
        wanted = [table.arm for table in self.study.suite.tables.values() if isinstance(table, ArchitectureTable)]
        found = {}
        for each in planned:
            if each.arm in wanted and each.repeat == 0:
                layers = self._count(each.arm, each.job, each.job.networks[0].recipe, each.patches[0].size)["layers"]
                found[each.arm] = TypeAdapter(list[Layer]).validate_python(layers)
        return found

    def _count(self, arm: str, job: Job, recipe: Recipe, shape: tuple[int, ...]) -> dict[str, Any]:
        store, key = self.study.store, digest(recipe.source, recipe.options, shape, job.software)
        if key not in self._counted:
            entry = store.load("sizes", key)
            self._counted[key] = entry.meta if entry else self.ask(Count(job.plugins, recipe, shape))
            if not entry and "error" not in self._counted[key]:
                store.save("sizes", key, self._counted[key])
        counted = self._counted[key]
        where = self.study.suite.where("arms", arm, recipe.kind, *filter(None, [counted.get("option")]))
        if "error" in counted:
            raise InputError(f"{where}: {counted['error']}")
        if counted["parameters"] > MAX_PARAMETERS:
            raise InputError(
                f"{where}: has {counted['parameters']:,} parameters, over the limit of {MAX_PARAMETERS:,}; "
                "use fewer or smaller patches, `downsample`, or a smaller method"
            )
        return counted


def shape_of(fit: Fit, job: Job) -> Shape:
    assert fit.patch is not None
    return input_shape(fit.patch, job.downsample)
