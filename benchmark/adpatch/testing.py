"""The contract checks, for a plugin's own tests. `adpatch-bench plugins test` runs the same ones."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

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
from adpatch.suite.settings import Box
from adpatch.training.methods import KerasFusion

__all__ = ["ContractError", "check", "check_fusion", "check_network", "check_sampler"]

SHAPES = ((12, 12, 12), (6, 6, 6), (13, 1, 10))
BAG_MM = ((-25, -22, -14), (27, -21, -15), (0, -50, 30))  # the centres of a bag's patches
SIZES = ((16, 16, 16), (5, 12, 1, 30), (16,))
LEARN = Training(learning_rate=2e-3, batch_size=8, epochs=12, patience=None)
BRIEF = LEARN.model_copy(update={"epochs": 1})
LEAST_AUC = 0.8
ONCE_FITTED = ("learns", "same seed, same answer", "scores each subject alone", "inputs unchanged")
RESTORES = "restores from its state"
RESTORED_WITHIN = 1e-5
USE_RNG = "draw all that is random from `rng`, and keep nothing from one call to the next"


class ContractError(AssertionError):
    """A method has broken its contract. The message says how, and what to change."""


def check(method: Method) -> list[str]:
    """Check that a sampler, network or fusion keeps its contract, on made-up data.

    The method runs in the calling process, so a debugger works.

    Args:
        method: An instance with its options, not the class.

    Returns:
        A short phrase for each thing that was checked.

    Raises:
        ContractError: At the first fault. An error that the method itself raises is passed on.
        TypeError: If `method` is not a sampler, network or fusion.

    Example:
        ```python
        def test_midline_keeps_the_contract():
            check(Midline(size=40))
        ```
    """
    if isinstance(method, Sampler):
        return check_sampler(method)
    if isinstance(method, Network):
        return check_network(method)
    if isinstance(method, Fusion):
        return check_fusion(method)
    raise TypeError(f"{method!r} is not a sampler, network or fusion; give an instance, such as Midline()")


def check_sampler(sampler: Sampler) -> list[str]:
    """Check a sampler on two training sets of 20 subjects, in the paper's box of 91 x 115 x 91 voxels.

    Its patches must lie inside the box, and the same subjects and seed must give the same patches. It must leave its
    inputs unchanged. If it reads the volumes of the first training set, it must read those of the second too.

    Args:
        sampler: An instance with its options. It is given all six covariates.

    Returns:
        A short phrase for each thing that was checked.

    Raises:
        ContractError: At the first fault.
        ValueError: If the sampler returns no patch, or one that leaves the box.

    Example:
        ```python
        check_sampler(Midline(size=40))
        ```
    """
    unused, train = sampler.model_copy(deep=True), _made_up_training_set(1)
    _, learns = _sample(sampler, _made_up_training_set(0))
    patches, learns_again = _sample(sampler, train)
    _require(
        learns_again or not learns,
        "it read the volumes of one repeat and not of the next; what it keeps may come from that one's test subjects",
    )
    _require(_sample(unused, train)[0] == patches, f"the same subjects and seed gave other patches; {USE_RNG}")
    return ["patches inside the box", "same seed, same answer", "inputs unchanged"]


def check_network(network: Network, shapes: Sequence[Shape] = SHAPES) -> list[str]:
    """Check a network by fitting it on patches of several shapes.

    At every shape it must give probabilities and features, and a subject's score must not depend on who else is in
    the batch. If it offers a `state`, `restore` must give the same outputs from it. At the first shape it must also
    learn a plain difference, give the same answer for the same seed, and keep one fit apart from the next.
    A bag network is given three patches, and any weights that it gives them are checked as its scores are.
    A covariate of your own, such as APOE4, is given as made-up numbers if the network declares it.

    Args:
        network: An instance with its options.
        shapes: The patch shapes (x, y, z) to try, in voxels.

    Returns:
        A short phrase for each thing that was checked.

    Raises:
        ContractError: At the first fault. A note on the error names the shape.

    Example:
        ```python
        check_network(Shallow(), shapes=[(24, 24, 24)])
        ```
    """
    further = []
    for number, shape in enumerate(shapes):
        given = (len(BAG_MM), *shape) if network.bag else shape
        further = _check_fits(network, _made_up_crops, given, f"on patches of {shape}", learn=number == 0)
    return [f"trains and gives features at {len(shapes)} shapes", *ONCE_FITTED, *further]


def check_fusion(fusion: Fusion, sizes: Sequence[Sequence[int]] = SIZES) -> list[str]:
    """Check a fusion by fitting it on several sets of patches. The checks are those of `check_network`.

    Args:
        fusion: An instance with its options.
        sizes: For each set, the length of each patch's features. A set that `fusion.parameters` refuses is skipped.

    Returns:
        A short phrase for each thing that was checked.

    Raises:
        ContractError: At the first fault, or if the fusion refuses every set.

    Example:
        ```python
        check_fusion(Median(), sizes=[(8, 8)])
        ```
    """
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
        where = f"on features of lengths {lengths}"
        further = _check_fits(fusion, _made_up_encodings, lengths, where, learn=number == 0)
    return [f"trains on {len(accepted)} of {len(sizes)} sets of patches", *ONCE_FITTED, *further]


def _sample(sampler: Sampler, train: TrainingSet) -> tuple[list[Patch], bool]:
    """The patches, and whether any volume was read for them."""
    reads = []

    def read(row: int) -> np.ndarray:
        reads.append(row)
        return train.volumes[row]

    watched = replace(train, volumes=VolumeStack(read, len(train.volumes), train.shape))
    return _call(lambda: sample(sampler, watched, np.random.default_rng(0)), watched), bool(reads)


def _check_fits(method: Any, make: Callable[..., Any], shape: Sequence[int], where: str, *, learn: bool) -> list[str]:
    """Returns the optional checks that applied. `shape` is a patch's shape, or the lengths of features."""
    rng = np.random.default_rng(0)
    train, validation, test, others = (
        _with_declared_covariates(make(shape, count, rng), method, rng) for count in (41, 10, 20, 41)
    )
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
        _require(
            alone, "a subject's output depends on who is scored with it, or on chance; compute all statistics in fit"
        )
        further = ["weighs each patch"] if getattr(fitted, "weigh", None) else []
        if fitted.state is not None:
            restored = _predict(_restore(method, shape, fitted), test, everyone)
            equal = restored.shape == outputs.shape and np.allclose(restored, outputs, RESTORED_WITHIN, RESTORED_WITHIN)
            _require(equal, "restore gives other outputs than the fit did; put all that predict uses into state()")
            further.append(RESTORES)
        if not learn:
            return further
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
    return further


def _restore(method: Any, shape: Sequence[int], fitted: Any) -> Any:
    """The fit as an exported model gives it: made from copies of its arrays, by another instance of the method."""
    state = fitted.state()
    _require(isinstance(state, Mapping), "state() must return a dict of names and NumPy arrays")
    for name, array in state.items():
        plain = isinstance(name, str) and isinstance(array, np.ndarray | np.generic) and not array.dtype.hasobject
        _require(plain, f"state() gives {name!r}, which is not a named NumPy array of numbers or text")
    try:
        restored = method.model_copy(deep=True).restore(shape, {name: np.array(array) for name, array in state.items()})
    except NotImplementedError as error:
        raise ContractError("its fit has a state, but it cannot be restored; define restore()") from error
    _require(isinstance(restored, type(fitted)), f"restore must return an adpatch.{type(fitted).__name__}")
    return restored


def _predict(fitted: Any, subjects: Crops | Encodings, rows: np.ndarray) -> np.ndarray:
    """A row a subject: its probability, then any features and weights of patches."""
    given, count = _unlabelled(subjects, rows), len(rows)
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
        if fitted.weigh:
            assert isinstance(given, Crops)
            weights, wanted = np.asarray(fitted.weigh(given), float), (count, len(given.centres_mm))
            _require(
                weights.shape == wanted, f"weigh gives the shape {weights.shape}; give {wanted}: subjects, patches"
            )
            _require(np.all(weights >= 0) and np.isfinite(weights).all(), "some weights are negative or not finite")
            features = np.hstack([features, weights])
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


def _made_up_training_set(repeat: int, count: int = 20) -> TrainingSet:
    """Ellipsoids in the paper's box, on an empty background. Patients have a hole, whose side depends on the repeat."""
    box, rng, labels = Box(), np.random.default_rng(repeat), _labels(count)
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in box.shape), indexing="ij", sparse=True)
    brain = x**2 + y**2 + z**2 < 0.9
    hole = (x - 0.4 * (-1) ** repeat) ** 2 + y**2 + (z + 0.3) ** 2 < 0.05
    volumes = rng.random((count, *box.shape), np.float32)
    volumes += 1
    volumes *= brain / np.float32(2)
    volumes[labels == 1] *= 1 - hole / np.float32(2)
    return TrainingSet(box.shape, box.affine, labels, _stack(volumes), repeat, "", _covariates(labels, rng))


def _made_up_crops(shape: Sequence[int], count: int, rng: np.random.Generator) -> Crops:
    """Patients have lost most of the grey matter in one half of each patch."""
    labels = _labels(count)
    volumes = rng.uniform(0.4, 0.8, (count, *shape)).astype(np.float32)
    volumes[labels == 1, ..., : (shape[-3] + 1) // 2, :, :] *= 0.3
    centres = np.array(BAG_MM if len(shape) == 4 else (), float).reshape(-1, 3)
    return Crops(_stack(volumes), _covariates(labels, rng), labels, centres_mm=centres)


def _made_up_encodings(sizes: Sequence[int], count: int, rng: np.random.Generator) -> Encodings:
    """Every patch has learned something."""
    labels = _labels(count)
    features = [
        (rng.random((count, size)) + (labels[:, None] != np.arange(size) % 2)).astype(np.float32) for size in sizes
    ]
    probabilities = 0.05 + 0.4 * labels[:, None] + rng.uniform(0, 0.5, (count, len(sizes)))
    return Encodings(features, probabilities, _covariates(labels, rng), labels)


def _with_declared_covariates(subjects: Any, method: Network | Fusion, rng: np.random.Generator) -> Any:
    """Adds made-up numbers for each column that the method names beyond the usual six, such as APOE4."""
    names = *method.covariates, *(method.optional_covariates if isinstance(method, Network) else ())
    added = {name: rng.normal(4 * subjects.labels) for name in names if name not in subjects.covariates}
    return replace(subjects, covariates=subjects.covariates.assign(**added))


def _unlabelled(subjects: Crops | Encodings, rows: np.ndarray) -> Crops | Encodings:
    """Some of the subjects, as `predict` is given them."""
    covariates, labels = subjects.covariates.iloc[rows].reset_index(drop=True), subjects.labels[:0]
    if isinstance(subjects, Crops):
        return Crops(_stack(subjects.volumes[rows]), covariates, labels, centres_mm=subjects.centres_mm)
    return Encodings([each[rows] for each in subjects.features], subjects.probabilities[rows], covariates, labels)


def _labels(count: int) -> np.ndarray:
    return (np.arange(count) % 5 % 2).astype(np.int64)  # two patients in five


def _stack(volumes: np.ndarray) -> VolumeStack:
    return VolumeStack(volumes.__getitem__, len(volumes), volumes.shape[1:])


def _covariates(labels: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    count = len(labels)
    return pd.DataFrame(
        {
            "age": rng.normal(68 + 12 * labels, 3),
            "sex": np.where(rng.random(count) < 0.1 + 0.8 * labels, "F", "M"),
            "education": rng.normal(17 - 5 * labels, 1).round(),
            "mmse": rng.normal(28 - 7 * labels, 1).round().clip(0, 30),
            "site": np.where(rng.random(count) < 0.1 + 0.8 * labels, "north", "south"),
            "tiv": rng.normal(1550 - 200 * labels, 50),
        }
    )
