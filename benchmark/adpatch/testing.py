"""The contract checks, for a plugin's own tests. `adpatch-bench plugins test` runs the same ones."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from adpatch.commands.authoring import examples
from adpatch.contracts import (
    Crops,
    Encodings,
    FittedFusion,
    FittedNetwork,
    Fusion,
    Method,
    Network,
    Patch,
    Sampler,
    Shape,
    Training,
    TrainingSet,
    VolumeStack,
)
from adpatch.sampling.patches import sample
from adpatch.training.methods import KerasFusion

__all__ = ["ContractError", "check", "check_fusion", "check_network", "check_sampler"]

SHAPES = ((12, 12, 12), (6, 6, 6), (13, 1, 10))
SIZES = ((16, 16, 16), (5, 12, 1, 30), (16,))
LEARN = Training(learning_rate=2e-3, batch_size=8, epochs=12, patience=None)
BRIEF = LEARN.model_copy(update={"epochs": 1})
LEAST_AUC = 0.8
ONCE_FITTED = ("learns", "same seed, same answer", "scores each subject alone", "inputs unchanged")
USE_RNG = "draw all that is random from `rng`, and keep nothing from one call to the next"


class ContractError(AssertionError):
    """A method has broken its contract."""


def check(method: Method) -> list[str]:
    """Raises at the first fault, and otherwise returns what was checked."""
    if isinstance(method, Sampler):
        return check_sampler(method)
    if isinstance(method, Network):
        return check_network(method)
    if isinstance(method, Fusion):
        return check_fusion(method)
    raise TypeError(f"{method!r} is no sampler, network or fusion; give one with its options, such as Midline()")


def check_sampler(sampler: Sampler) -> list[str]:
    """Samples from two training sets in the paper's box."""
    unused, train = sampler.model_copy(deep=True), examples.training_set(1)
    _, learns = _sample(sampler, examples.training_set(0))
    patches, learns_again = _sample(sampler, train)
    _require(
        learns_again or not learns,
        "it read the volumes of one repeat and not of the next; what it keeps may come from that one's test subjects",
    )
    _require(_sample(unused, train)[0] == patches, f"the same subjects and seed gave other patches; {USE_RNG}")
    return ["patches inside the box", "same seed, same answer", "inputs unchanged"]


def check_network(network: Network, shapes: Sequence[Shape] = SHAPES) -> list[str]:
    """Fits at each patch shape. At the first, the network must also learn a plain difference."""
    for number, shape in enumerate(shapes):
        _check_fits(network, partial(examples.crops, shape), f"on patches of {shape}", learn=not number)
    return [f"trains and gives features at {len(shapes)} shapes", *ONCE_FITTED]


def check_fusion(fusion: Fusion, sizes: Sequence[Sequence[int]] = SIZES) -> list[str]:
    """Fits on features of each set of lengths, but for those that the fusion's own `parameters` refuses."""
    accepted, refusals = [], []
    for lengths in sizes:
        try:
            fusion.parameters(lengths)
            accepted.append(lengths)
        except ValueError as error:
            if type(fusion).parameters is KerasFusion.parameters:
                error.add_note(f"on features of lengths {lengths}")
                raise
            refusals.append(f"refuses features of lengths {lengths}: {error}")
    _require(bool(accepted), "; ".join(refusals))
    for number, lengths in enumerate(accepted):
        _check_fits(fusion, partial(examples.encodings, lengths), f"on features of lengths {lengths}", learn=not number)
    return [f"trains on {len(accepted)} of {len(sizes)} sets of patches", *ONCE_FITTED]


def _sample(sampler: Sampler, train: TrainingSet) -> tuple[list[Patch], bool]:
    """The patches, and whether any volume was read for them."""
    reads = []

    def read(row: int) -> np.ndarray:
        reads.append(row)
        return train.volumes[row]

    watched = replace(train, volumes=VolumeStack(read, len(train.volumes), train.shape))
    return _call(lambda: sample(sampler, watched, np.random.default_rng(0)), watched), bool(reads)


def _check_fits(method: Any, make: Callable[[int, np.random.Generator], Any], where: str, *, learn: bool) -> None:
    rng = np.random.default_rng(0)
    train, validation, test, others = (make(count, rng) for count in (41, 10, 20, 41))
    everyone = np.arange(len(test.labels))
    expected = FittedNetwork if isinstance(method, Network) else FittedFusion

    def fit(subjects: Any, training: Training) -> Any:
        fitted = _call(
            lambda: method.fit(subjects, validation, training, np.random.default_rng(0)), subjects, validation
        )
        _require(isinstance(fitted, expected), f"fit must return an adpatch.{expected.__name__}")
        return fitted

    def agree(first: np.ndarray, second: np.ndarray) -> bool:
        return first.shape == second.shape and np.allclose(first, second, rtol=1e-3, atol=1e-4)

    try:
        fitted = fit(train, BRIEF)
        outputs = _predict(fitted, test, everyone)
        alone = all(agree(_predict(fitted, test, rows), outputs[rows]) for rows in (everyone[3:4], everyone[::-3]))
        _require(alone, "a subject's output depends on who is scored with it, or on chance; fix all statistics in fit")
        if not learn:
            return
        probabilities = _predict(fit(others, LEARN), test, everyone)[:, 0]
        kept = agree(_predict(fitted, test, everyone), outputs)
        _require(kept, "a later fit changed an earlier one's predictions; keep each fit's state apart")
        same = agree(_predict(fit(train, BRIEF), test, everyone), outputs)
        _require(same, f"the same subjects and seed gave other predictions; {USE_RNG}")
        margins = probabilities[test.labels == 1, None] - probabilities[test.labels == 0]
        auc = (np.sign(margins).mean() + 1) / 2
        _require(
            auc >= LEAST_AUC, f"it did not learn a plain difference (AUC {auc:.2f}); is its probability of label 1?"
        )
    except Exception as error:
        error.add_note(where)
        raise


def _predict(fitted: Any, subjects: Crops | Encodings, rows: np.ndarray) -> np.ndarray:
    """A row a subject: its probability, then any features."""
    given, count = examples.unlabelled(subjects, rows), len(rows)
    output = _call(lambda: fitted.predict(given), given)
    features = np.empty((count, 0))
    if isinstance(fitted, FittedNetwork):
        _require(isinstance(output, tuple) and len(output) == 2, "predict must return (probabilities, features)")
        output, features = output[0], np.asarray(output[1], float)
        _require(
            features.ndim == 2 and len(features) == count and features.size > 0,
            f"the features of {count} subjects have shape {features.shape}; give ({count}, any length)",
        )
        _require(np.isfinite(features).all(), "some features are not finite")
    probabilities = np.asarray(output, float)
    _require(
        probabilities.shape == (count,),
        f"the probabilities of {count} subjects have shape {probabilities.shape}; give ({count},)",
    )
    _require(np.all((probabilities >= 0) & (probabilities <= 1)), "some probabilities are not between 0 and 1")
    return np.column_stack([probabilities, features])


def _call(function: Callable[[], Any], *inputs: Any) -> Any:
    def state() -> dict[tuple[int, str], bytes]:
        values = {(i, field.name): getattr(each, field.name) for i, each in enumerate(inputs) for field in fields(each)}
        # Volumes cannot be changed: they are read-only copies.
        return {key: _frozen(value) for key, value in values.items() if not isinstance(value, VolumeStack)}

    before = state()
    try:
        result = function()
    except ValueError as error:
        if "read-only" in str(error):
            error.add_note("inputs must be left unchanged; work on a copy")
        raise
    changed = {name for (i, name), value in state().items() if value != before[i, name]}
    _require(not changed, f"it changed the {' and '.join(sorted(changed))} that it was given; work on a copy")
    return result


def _frozen(value: Any) -> bytes:
    return value.to_csv().encode() if hasattr(value, "to_csv") else pickle.dumps(value)


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ContractError(fault)
