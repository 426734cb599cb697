"""Estimates a run's time by timing short fits of each kind of network in it."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from adpatch._util.hashing import digest
from adpatch.execution.fitting import fit_fusion, fit_network
from adpatch.execution.job import Fit, Job, Part
from adpatch.execution.sizing import Sizes, shape_of
from adpatch.registry import Registry

BATCHES = 2  # of a timed epoch
SECONDS = 1.0  # more epochs are timed until they take this long


@dataclass(frozen=True)
class Trial:
    """A worker's task: the seconds of one fit that runs all its epochs, and of compiling it once."""

    job: Job
    fit: Fit
    feature_lengths: tuple[int, ...]

    def __call__(self, _: Callable[[str], None]) -> tuple[float, float] | None:
        try:
            return self._seconds()
        except Exception:  # the real fit will fail too, and say why
            return None

    def _seconds(self) -> tuple[float, float]:
        training, subjects = self.fit.recipe.training, len(self.job.parts["train"].rows)
        share = min(BATCHES * training.batch_size / subjects, 1)
        job = replace(self.job, parts={name: _share(part, share) for name, part in self.job.parts.items()})
        recipe = self.fit.recipe
        method = Registry(job.plugins).create(recipe.kind, recipe.name, recipe.options)
        first, (once, history) = self._time(method, job, 1)[0], self._time(method, job, 1)
        if not history:  # it has no epochs
            return once / share, first - once
        extra = min(ceil(2 * SECONDS / once), max(training.epochs - 1, 1))
        epoch = max(self._time(method, job, 1 + extra)[0] - once, 0) / extra
        rest = max(once - epoch, 0)
        if self.fit.patch:  # reading and scoring grow with the subjects, as do epochs
            return (rest + epoch * training.epochs) / share, first - once
        steps = ceil(subjects / training.batch_size) / ceil(len(job.parts["train"].rows) / training.batch_size)
        return rest + epoch * training.epochs * steps, first - once

    def _time(self, method: Any, job: Job, epochs: int) -> tuple[float, Sequence[Any]]:
        training = self.fit.recipe.training.model_copy(update={"epochs": epochs, "patience": None})
        fit = replace(self.fit, recipe=replace(self.fit.recipe, training=training))
        if fit.patch:
            started = time.perf_counter()
            history = fit_network(method, fit, job)[0]
        else:
            rng = np.random.default_rng(0)
            counts = {name: len(part.rows) for name, part in job.parts.items()}
            scores = [{name: rng.random(n) for name, n in counts.items()} for _ in self.feature_lengths]
            features = [
                {name: rng.random((n, k), np.float32) for name, n in counts.items()} for k in self.feature_lengths
            ]
            started = time.perf_counter()
            history = fit_fusion(method, fit, job, scores, features)[0]
        return time.perf_counter() - started, history


def estimate(
    jobs: Sequence[Job], pending: set[str], sizes: Sizes, workers: int, run: Callable[[list[Trial]], list[Any]]
) -> float | None:
    """Seconds to do the pending fits on so many workers, if none stops early. `run` has the workers do tasks."""
    trials: dict[str, Trial] = {}
    kinds: dict[str, str] = {}
    for job in jobs:
        for fit in job.fits:
            shape = shape_of(fit, job) if fit.patch else sizes.feature_lengths(job)
            recipe = fit.recipe
            if fit.key in pending:
                training = recipe.training.batch_size, recipe.training.epochs, len(job.parts["train"].rows)
                kinds[fit.key] = digest(recipe.source, recipe.options, training, shape)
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


def _share(part: Part, share: float) -> Part:
    count = max(round(share * len(part.rows)), min(2, len(part.rows)))
    # Evenly through the subjects in order of their labels, so that both classes are there.
    order = np.argsort(part.labels or part.rows, kind="stable")
    kept = order[np.linspace(0, len(order) - 1, count).round().astype(int)]

    def take(values: list[Any]) -> list[Any]:
        return [values[i] for i in kept] if values else []

    return Part(part.volumes, take(part.rows), {k: take(v) for k, v in part.covariates.items()}, take(part.labels))
