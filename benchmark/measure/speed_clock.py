"""A plugin for `speed.py`: the paper's network and fusion, with a note of the time at which each epoch begins.

It uses only what this code and release 0.1.0 have in common. Both shuffle the subjects once an epoch with the generator
that `fit` is given, so that generator is the clock.
"""

import json
import os
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import adpatch
from adpatch_plugins.fusions.concat import Concat
from adpatch_plugins.networks.vgg import Vgg


class Clock(np.random.Generator):
    """Draws what the generator that it replaces would."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng.bit_generator)
        self.marks: list[tuple[float, float]] = []

    def mark(self) -> None:
        self.marks.append((time.perf_counter(), time.process_time()))

    def permutation(self, *arguments: Any) -> Any:
        self.mark()
        return super().permutation(*arguments)


def timed(fit: Callable[..., Any], train: Any, validation: Any, training: Any, rng: Any, **notes: Any) -> Any:
    clock = Clock(rng)
    fitted = fit(train, validation, training, clock)
    clock.mark()
    wall, cpu = np.diff(clock.marks, axis=0)[1:].mean(axis=0)  # the first epoch also traces the model
    notes |= {
        "wall": wall,
        "cpu": cpu,
        "worker": os.getpid(),
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "subjects": [len(train.labels), len(validation.labels)],
    }
    with Path(os.environ["SPEED_LOG"]).open("a") as log:
        log.write(json.dumps(notes) + "\n")
    return fitted


class TimedVgg(Vgg):
    """The paper's network, timed."""

    def fit(self, train: Any, validation: Any, training: Any, rng: Any) -> Any:
        notes = {"stage": "network", "shape": train.volumes.shape[1:], "first_pool": self.first_pool}
        return timed(super().fit, train, validation, training, rng, **notes)


class TimedConcat(Concat):
    """The paper's fusion, timed."""

    def fit(self, train: Any, validation: Any, training: Any, rng: Any) -> Any:
        return timed(super().fit, train, validation, training, rng, stage="fusion")


@adpatch.hookimpl
def adpatch_networks() -> dict[str, Any]:
    return {"timed-vgg": TimedVgg}


@adpatch.hookimpl
def adpatch_fusions() -> dict[str, Any]:
    return {"timed-concat": TimedConcat}
