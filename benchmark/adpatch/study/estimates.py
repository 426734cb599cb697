"""What a study will need, before any training: the size of each model, and memory, disk and time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from statistics import median
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from adpatch._util.hashing import digest
from adpatch._util.store import Store
from adpatch.analysis.results import ArmSize, Layer
from adpatch.errors import InputError
from adpatch.fitting.cutting import MARGIN_BYTES, REMEMBERED_BYTES, Cutter
from adpatch.fitting.fit import Methods, Outputs
from adpatch.fitting.job import Fit, Job, Part, Recipe
from adpatch.fitting.work import Count
from adpatch.study.planning import ArmRepeat
from adpatch.suite.settings import Suite
from adpatch.suite.table_settings import ArchitectureTable
from adpatch.training.trainer import RESIDENT_BYTES

MAX_PARAMETERS = 2_000_000_000
LIBRARY_BYTES = 1_000_000_000
BYTES_PER_PARAMETER = 28  # the weight, its gradient, Adam's two moments, the best so far, and temporaries
FITS_TO_LEARN_FROM = 3
TIMED_BATCHES = 2  # of a timed epoch
TIMED_PEOPLE = 8  # at least, where each gives many rows
TIMED_SECONDS = 1.0  # more epochs are timed until they take this long


class Sizes:
    """What was counted, by the key of each fit. `ask` has a worker do a task."""

    def __init__(self, suite: Suite, store: Store, ask: Callable[[Count], dict[str, Any]]) -> None:
        self.suite, self.store, self.ask = suite, store, ask
        self.parameters: dict[str, int] = {}
        self.features: dict[str, int | None] = {}  # None where only fitting will tell
        self.activations: dict[str, int] = {}  # values in a training step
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
            shape = job.cutter(fit).shape
            counted = self._count(arm, job, fit.recipe, shape)
            self.parameters[fit.key], self.features[fit.key] = counted["parameters"], counted["features"]
            rows = max(min(each.recipe.training.batch_size, _rows(each, stage)) for each, stage in job.stages(fit))
            at_once = min(rows, counted.get("subjects_at_once", rows))  # a step over bags may go in parts
            self.activations[fit.key] = (counted["activations"] + 16 * prod(shape)) * at_once + rows * prod(shape)
        for fit in job.fusions:
            self.parameters[fit.key] = self._count(arm, job, fit.recipe, self.feature_lengths(job))["parameters"]

    def feature_lengths(self, job: Job) -> tuple[int, ...]:
        """Only fitting tells how many features a network gives that is not Keras's, so it counts as giving one."""
        return tuple(self.features[fit.key] or 1 for fit in job.networks for _ in range(job.cutter(fit).rows_each))

    def of_arms(self, planned: Sequence[ArmRepeat]) -> dict[str, ArmSize]:
        sizes = {}
        for arm, job in ((each.arm, each.job) for each in planned if each.repeat == 0):
            network, fusion = (self.parameters[fits[0].key] for fits in (job.networks, job.fusions))
            known = not fusion or all(self.features[fit.key] for fit in job.networks)
            sizes[arm] = ArmSize(network or None, fusion if known else None)
        return sizes

    def architectures(self, planned: Sequence[ArmRepeat]) -> dict[str, list[Layer]]:
        wanted = [table.arm for table in self.suite.tables.values() if isinstance(table, ArchitectureTable)]
        found = {}
        for each in planned:
            if each.arm in wanted and each.repeat == 0:
                first = each.job.networks[0]
                full_size = Cutter(each.job.cutting.model_copy(update={"downsample": 1}), first.patches).shape
                layers = self._count(each.arm, each.job, first.recipe, full_size)["layers"]
                found[each.arm] = TypeAdapter(list[Layer]).validate_python(layers)
        return found

    def _count(self, arm: str, job: Job, recipe: Recipe, shape: tuple[int, ...]) -> dict[str, Any]:
        store, key = self.store, digest(recipe.source, recipe.options, shape, job.software)
        if key not in self._counted:
            entry = store.load("sizes", key)
            self._counted[key] = entry.meta if entry else self.ask(Count(job.plugins, recipe, shape))
            if not entry and "error" not in self._counted[key]:
                store.save("sizes", key, self._counted[key])
        counted = self._counted[key]
        where = self.suite.where("arms", arm, recipe.kind, *filter(None, [counted.get("option")]))
        if "error" in counted:
            raise InputError(f"{where}: {counted['error']}")
        if counted["parameters"] > MAX_PARAMETERS:
            raise InputError(
                f"{where}: has {counted['parameters']:,} parameters, over the limit of {MAX_PARAMETERS:,}; "
                "use fewer or smaller patches, `downsample`, or a smaller method"
            )
        return counted


def _rows(fit: Fit, job: Job) -> int:
    """The rows that a fit trains on."""
    return len(job.parts["train"].rows) * (job.cutter(fit).rows_each if fit.is_network else 1)


def rough_seconds(fit: Fit, job: Job, sizes: Sizes) -> float:
    """About a core's seconds, if no fit stops early, at the speed of `vgg`. Only the ratios need be right."""
    return sum(_rough_seconds(*stage, sizes) for stage in job.stages(fit))


def _rough_seconds(fit: Fit, job: Job, sizes: Sizes) -> float:
    parameters, training, rows = sizes.parameters[fit.key], fit.recipe.training, _rows(fit, job)
    voxels = prod(job.cutter(fit).shape) * rows if fit.is_network else 0
    epoch = 1.8e-8 * voxels + (8e-4 + 1.3e-9 * parameters) * ceil(rows / training.batch_size)
    return 0.05 + epoch * (training.epochs if parameters else 1)


def worker_bytes(job: Job, sizes: Sizes) -> int:
    """Bytes of memory that a worker needs."""
    return LIBRARY_BYTES + REMEMBERED_BYTES + card_bytes(job, sizes)


def card_bytes(job: Job, sizes: Sizes) -> int:
    """Bytes that the job's largest fit needs on its device."""
    needs = [
        12 * sizes.activations[fit.key]
        + 2 * min(4 * _rows(*stage) * prod(job.cutter(fit).shape), RESIDENT_BYTES)  # the inputs, and a copy of them
        + MARGIN_BYTES * bool(job.cutting.augment.shift)
        + BYTES_PER_PARAMETER * sizes.parameters[fit.key]
        for fit in job.networks
        for stage in job.stages(fit)
    ]
    features = 12 * _subjects(job) * sum(sizes.feature_lengths(job))
    needs += [features + BYTES_PER_PARAMETER * sizes.parameters[fit.key] for fit in job.fusions]
    return max(needs)


def disk_bytes(jobs: Iterable[Job], sizes: Sizes) -> int:
    """Bytes of features before compression."""
    each = {
        fit.key: 4 * _subjects(job) * job.cutter(fit).rows_each * (sizes.features[fit.key] or 1)
        for job in jobs
        for fit in job.networks
    }
    return sum(each.values())


def _subjects(job: Job) -> int:
    return sum(len(part.rows) for part in job.parts.values())


@dataclass(frozen=True)
class Trial:
    """A worker's task: the seconds of one fit that runs all its epochs, and of compiling it once."""

    job: Job
    fit: Fit
    feature_lengths: tuple[int, ...]

    def __call__(self, _: Callable[[str], None]) -> tuple[float, float] | None:
        try:
            timed = [replace(self, fit=fit, job=job)._seconds() for fit, job in self.job.stages(self.fit)]
            return sum(seconds for seconds, _ in timed), sum(compiling for _, compiling in timed)
        except Exception:  # the real fit will fail too, and say why
            return None

    def _seconds(self) -> tuple[float, float]:
        training, subjects = self.fit.recipe.training, len(self.job.parts["train"].rows)
        share = min(max(TIMED_BATCHES * training.batch_size / _rows(self.fit, self.job), TIMED_PEOPLE / subjects), 1)
        job = replace(self.job, parts={name: _share(part, share) for name, part in self.job.parts.items()})
        methods = Methods.of(job)
        first, _ = self._time(methods, job, 1)  # this one compiles
        once, history = self._time(methods, job, 1)
        if not history:  # it has no epochs
            return once / share, first - once
        # Building a large model varies by more than its epochs take, so add epochs until they outweigh it.
        extra, spent, most = 0, 0.0, max(training.epochs - 1, 1)
        while extra < most and spent < max(once, TIMED_SECONDS):
            extra = min(max(4 * extra, ceil(2 * TIMED_SECONDS / once)), most)
            spent = self._time(methods, job, 1 + extra)[0] - once
        epoch = max(spent, 0) / extra
        rest = max(once - epoch, 0)
        if self.fit.is_network:  # reading and scoring grow with the subjects, as do epochs
            return (rest + epoch * training.epochs) / share, first - once
        steps = ceil(subjects / training.batch_size) / ceil(len(job.parts["train"].rows) / training.batch_size)
        return rest + epoch * training.epochs * steps, first - once

    def _time(self, methods: Methods, job: Job, epochs: int) -> tuple[float, Sequence[Any]]:
        training = self.fit.recipe.training.model_copy(update={"epochs": epochs, "patience": None})
        fit = replace(self.fit, recipe=replace(self.fit.recipe, training=training))
        if fit.is_network:
            facts = methods.fit_network(fit, job).facts
        else:
            rng, counts = np.random.default_rng(0), {name: len(part.rows) for name, part in job.parts.items()}
            outputs = [
                {name: Outputs(rng.random(n), rng.random((n, length), np.float32)) for name, n in counts.items()}
                for length in self.feature_lengths
            ]
            facts = methods.fit_fusion(fit, job, outputs).facts
        return facts["seconds"], facts["history"]


def measured_seconds(
    jobs: Sequence[Job], pending: set[str], sizes: Sizes, workers: int, run: Callable[[list[Trial]], list[Any]]
) -> float | None:
    """Seconds to do the pending fits on so many workers, if none stops early. `run` has the workers do tasks."""
    trials: dict[str, Trial] = {}
    kinds: dict[str, str] = {}
    for job in jobs:
        for fit in job.fits:
            if fit.key in pending:
                kinds[fit.key] = _kind_of(fit, job, sizes)
                trials.setdefault(kinds[fit.key], Trial(job, fit, sizes.feature_lengths(job)))
    timed = dict(zip(trials, run(list(trials.values())), strict=True))
    if not all(isinstance(result, tuple) for result in timed.values()):
        return None
    counts = Counter(kinds.values())
    total = sum(fit * counts[kind] + compiling * min(workers, counts[kind]) for kind, (fit, compiling) in timed.items())

    def longest_chain(job: Job) -> float:
        networks, fusions = (
            [timed[kinds[f.key]][0] for f in fits if f.key in kinds] for fits in (job.networks, job.fusions)
        )
        return max(networks, default=0) * ceil(len(networks) / workers) + sum(fusions)

    return max([total / workers, *map(longest_chain, jobs)])


class TimeLeft:
    """The time that a run still needs. It learns from the fits that have finished, so it allows for early stopping."""

    def __init__(self, jobs: Sequence[Job], pending: set[str], sizes: Sizes, workers: int) -> None:
        self.workers = workers
        # For each fit: its groups, from the narrowest to the widest, and its rough seconds.
        self.waiting = {
            fit.key: ((_kind_of(fit, job, sizes), fit.recipe.kind, "all"), rough_seconds(fit, job, sizes))
            for job in jobs
            for fit in job.fits
            if fit.key in pending
        }
        self.ratios: dict[str, list[float]] = defaultdict(list)  # of measured to rough seconds, by group

    def finish(self, key: str, seconds: float) -> None:
        groups, rough = self.waiting.pop(key)
        for group in groups:
            self.ratios[group].append(seconds / rough)

    def rough_seconds(self) -> float:
        """Before anything is measured, and if no fit stops early."""
        return sum(rough for _, rough in self.waiting.values()) / self.workers

    def seconds(self) -> float | None:
        """None until a few fits have finished. The median passes over a worker's first fit, which also compiles."""
        known = {group: median(ratios) for group, ratios in self.ratios.items() if len(ratios) >= FITS_TO_LEARN_FROM}
        if not known:
            return None
        left = sum(
            rough * next(known[group] for group in groups if group in known) for groups, rough in self.waiting.values()
        )
        return left / self.workers


def _kind_of(fit: Fit, job: Job, sizes: Sizes) -> str:
    """Equal for fits whose epochs take equally long."""
    recipe, shape = fit.recipe, job.cutter(fit).shape if fit.is_network else sizes.feature_lengths(job)
    training = [
        (each.recipe.training.batch_size, each.recipe.training.epochs, _rows(each, stage))
        for each, stage in job.stages(fit)
    ]
    return digest(recipe.source, recipe.options, training, shape, job.cutting.model_dump() if fit.is_network else None)


def _share(part: Part, share: float) -> Part:
    count = max(round(share * len(part.rows)), min(2, len(part.rows)))
    # Evenly through the subjects in order of their labels, so that both classes are there.
    order = np.argsort(part.labels or part.rows, kind="stable")
    return part.subset(order[np.linspace(0, len(order) - 1, count).round().astype(int)].tolist())
