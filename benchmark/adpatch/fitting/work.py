"""A worker's tasks: counting a model, and doing a job. Every worker imports this, so it imports little."""

import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adpatch.errors import DivergedError, FitError, InputError, LeakError, OptionError, is_disk_full
from adpatch.fitting.faults import device_fault
from adpatch.fitting.fit import Methods, Outputs
from adpatch.fitting.job import Failure, Fit, Job, Recipe
from adpatch.fitting.keys import software
from adpatch.registry import Registry
from adpatch.registry.plugin import explain


@dataclass(frozen=True)
class Work:
    """A worker's task. One that is `assisting` takes only those networks of a job that nobody has begun."""

    job: Job
    assisting: bool = False

    def __call__(self, finished: Callable[[str], None]) -> list[Failure]:
        job = self.job
        try:
            worker = _Worker(job, finished)
            with worker.store.in_use():
                taken = [fit for fit in job.networks if not worker.network(fit, wait=False)]
                if self.assisting:
                    return []
                for fit in taken:
                    worker.network(fit)
                return worker.fusions()
        except (Exception, SystemExit) as error:
            return [_failure(error, job.fits, job.networks[0].recipe)]


@dataclass(frozen=True)
class Count:
    """A worker's task: builds a network for a shape, or a fusion for lengths of features."""

    plugins: list[Path]
    recipe: Recipe
    shape: tuple[int, ...]

    def __call__(self, _: Callable[[str], None]) -> dict[str, Any]:
        try:
            registry, choice = Registry(self.plugins), (self.recipe.kind, self.recipe.name, self.recipe.options)
            with registry.watch(*choice):
                method = registry.create(*choice)
                if self.recipe.kind == "fusion":
                    return {"parameters": int(method.parameters(self.shape))}
                if summary := method.summarise(self.shape):
                    return summary
        except OptionError as error:
            return {"option": error.option, "error": error.message}
        except (Exception, SystemExit) as error:
            return {"error": explain(error, self.recipe.name)}
        return {"parameters": 0, "features": None, "activations": 0, "layers": []}


class _Worker:
    def __init__(self, job: Job, finished: Callable[[str], None]) -> None:
        self.job, self.finished = job, finished
        self.methods = Methods.of(job)
        self.store = self.methods.store
        if software(os.environ["KERAS_BACKEND"]) != job.software:
            raise FitError("the worker's libraries or training code differ from those that the run began with")

    def network(self, fit: Fit, *, wait: bool = True, again: bool = False) -> bool:
        """False if another process is at it, and we are not to wait."""
        with self.store.claim(fit.key, wait=wait) as claimed:
            if not claimed:
                return False
            is_stored = self.store.load("fits", fit.key) is not None
            if again or not is_stored:
                done = self.methods.fit_network(fit, self.job)
                if self.job.fusions:
                    self.store.save("features", fit.key, **done.features)
                if not is_stored:  # a finished study may have this fit, and only its features were lost
                    self.store.save("fits", fit.key, done.facts, **done.probabilities)
        self.finished(fit.key)
        return True

    def fusions(self) -> list[Failure]:
        failures = []
        outputs: list[dict[str, Outputs]] = []
        for fit in self.job.fusions:
            if not outputs and not self.store.load("fits", fit.key):
                outputs = [self._outputs(network) for network in self.job.networks]
            try:
                with self.store.claim(fit.key):
                    if not self.store.load("fits", fit.key):
                        done = self.methods.fit_fusion(fit, self.job, outputs)
                        self.store.save("fits", fit.key, done.facts, **done.probabilities)
                self.finished(fit.key)
            except (Exception, SystemExit) as error:
                failures.append(_failure(error, [fit], fit.recipe))
        return failures

    def _outputs(self, fit: Fit) -> dict[str, Outputs]:
        for again in (False, True):
            if again:  # damaged, or pruned
                self.network(fit, again=True)
            scores, features = (self.store.load(kind, fit.key) for kind in ("fits", "features"))
            if scores and features:
                return {part: Outputs(scores.arrays[part], features.arrays[part]) for part in self.job.parts}
        raise FitError("the store does not give back what was written to it; check its disk")


def _failure(error: BaseException, fits: list[Fit], recipe: Recipe) -> Failure:
    keys = [fit.key for fit in fits]
    if is_disk_full(error) or is_disk_full(error.__cause__):
        return Failure(keys, "the disk is full", "Free some space in --work, and run again.", disk_full=True)
    method = f"the {recipe.kind} '{recipe.name}'"
    trace = "".join(traceback.format_exception(error, limit=-4)).rstrip()
    if fault := device_fault(error):
        return Failure(keys, f"{method} {fault}", trace, spoils_worker=True)
    if isinstance(error, LeakError):
        return Failure(keys, f"{method} is refused: {error}", error.advice)
    if isinstance(error, FitError):
        return Failure(keys, f"{method} failed: {error}", diverged=isinstance(error, DivergedError))
    # Another's message may name a path or a person, so only its type is published.
    detail = str(error) if isinstance(error, InputError | OptionError) else trace
    return Failure(keys, f"{method} failed with {type(error).__name__}", detail)
