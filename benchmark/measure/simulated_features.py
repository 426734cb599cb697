"""Simulated studies in which a person is a row of numbers, for false_positives.py.

Each person has a severity: their class plus some spread. Every arm sees that severity in features of its own, under
noise that the arms share in part. Two arms with the same settings are therefore equally good by construction, and any
difference that a test declares between them is a false positive.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import expit

from adpatch._util.hashing import seeded
from adpatch.analysis.statistics import corrected_t
from adpatch.analysis.statistics.design import design_of
from adpatch.analysis.statistics.verdict import auc_tests
from adpatch.sampling.splits import split
from adpatch.suite.settings import SplitSettings

ARMS = ("a", "b")
PATCH = 10  # features


@dataclass(frozen=True)
class Case:
    """A kind of cohort, and the two arms that study it."""

    patients: int = 100
    controls: int = 98
    features: int = 40
    useful: int | None = None  # how many features show the severity; all if None
    signal: float = 1.2  # the distance between the classes' means, in SDs of the noise
    spread: float = 0.25  # the SD of severity within a class
    shared: float = 0  # the correlation between the two arms' noise
    artefacts: float = 0  # the share of people whom an arm sees through six times the noise
    mislabelled: float = 0  # the share of people who have the other class's severity
    learner: str = "ridge"  # or centroid, best three, best patches, nearest
    penalty: float = 1  # of ridge
    weight_noise: float = 0  # how far a fit's seed moves its weights, as a share of their length
    threshold_noise: float = 0  # how far a fit's seed moves its threshold, in log odds
    collapse: float = 0  # the chance that a fit gives everybody the same probability
    second_signal: float = 1  # multiplies the second arm's signal: below 1, that arm is truly worse
    site_effect: float = 0  # the SD of the log of an arm's signal between sites

    @property
    def labels(self) -> np.ndarray:
        return np.repeat([1, 0], [self.patients, self.controls])


@dataclass(frozen=True)
class Splits:
    """Who trains and who is tested, as masks of shape (repeats, people)."""

    train: np.ndarray
    test: np.ndarray
    settings: SplitSettings  # what a suite would say
    sites: np.ndarray | None = None  # each person's, as a number


Splitter = Callable[[np.ndarray], Splits]


def random_splits(repeats: int = 20, test: float = 0.2, validation: float = 0.1, train_fraction: float = 1) -> Splitter:
    """The product's own splits."""

    def splitter(labels: np.ndarray) -> Splits:
        settings, people = SplitSettings(test=test, validation=validation), np.arange(len(labels))
        parts = [split(labels, settings, 0, repeat, train_fraction) for repeat in range(repeats)]
        train, tested = ([np.isin(people, getattr(part, name)) for part in parts] for name in ("train", "test"))
        return Splits(np.array(train), np.array(tested), settings)

    return splitter


def folds(count: int, rounds: int = 1) -> Splitter:
    """Stratified k-fold, repeated `rounds` times."""

    def splitter(labels: np.ndarray) -> Splits:
        groups = [_deal(labels, [1] * count, seed) for seed in range(rounds)]
        return _from_file(labels, [group == fold for group in groups for fold in range(count)])

    return splitter


def fixed_test_set(repeats: int, share: float) -> Splitter:
    """The same people are tested in every repeat."""
    return lambda labels: _from_file(labels, [_deal(labels, [share, 1 - share], 0) == 0] * repeats)


def drawn_from_part(repeats: int, part: float, share: float) -> Splitter:
    """Lopsided splits: each test set is a `share` of the cohort, but all are drawn from one `part` of it."""

    def splitter(labels: np.ndarray) -> Splits:
        eligible = _deal(labels, [part, 1 - part], 0) == 0
        tests = np.zeros((repeats, len(labels)), bool)
        for repeat in range(repeats):
            tests[repeat, eligible] = _deal(labels[eligible], [share, part - share], repeat + 1) == 0
        return _from_file(labels, list(tests))

    return splitter


def sites_held_out(*sizes: float) -> Splitter:
    """Each site in turn is the test set."""

    def splitter(labels: np.ndarray) -> Splits:
        sites = _deal(labels, sizes, 0)
        splits = _from_file(labels, [sites == site for site in range(len(sizes))])
        return replace(splits, settings=SplitSettings(by="site"), sites=sites)

    return splitter


def _deal(labels: np.ndarray, sizes: Sequence[float], seed: int) -> np.ndarray:
    """Deals each class at random into groups whose sizes are in these proportions."""
    groups, edges = np.zeros(len(labels), int), np.cumsum(sizes) / sum(sizes)
    for label in (0, 1):
        rows = seeded("deal", seed, label).permutation(np.flatnonzero(labels == label))
        groups[rows] = edges.searchsorted((np.arange(len(rows)) + 0.5) / len(rows))
    return groups


def _from_file(labels: np.ndarray, tests: list[np.ndarray]) -> Splits:
    """In each repeat an eighth of those who are not tested are left out of training, as a validation set would be."""
    train = ~np.array(tests)
    for repeat, row in enumerate(train):
        row[row.copy()] = _deal(labels[row], [7, 1], 1000 + repeat) == 0
    return Splits(train, np.array(tests), SplitSettings(file=Path("splits.csv")))


def draw_views(case: Case, sites: np.ndarray | None, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Each arm's features, of shape (people, features)."""
    shape = len(case.labels), case.features
    ill = np.where(rng.random(shape[0]) < case.mislabelled, 1 - case.labels, case.labels)
    severity = rng.normal(ill - 0.5, case.spread)
    useful = case.useful or case.features
    common = np.sqrt(case.shared) * rng.standard_normal(shape) if case.shared else 0
    for strength in (case.signal, case.signal * case.second_signal):
        view = common + np.sqrt(1 - case.shared) * rng.standard_normal(shape)
        view[rng.random(shape[0]) < case.artefacts] *= 6
        gain = 1 if sites is None else rng.lognormal(0, case.site_effect, sites.max() + 1)[sites]
        view[:, :useful] += (strength * gain * severity / np.sqrt(useful))[:, None]
        yield view


def learn(case: Case, view: np.ndarray, train: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fits every repeat at once. Gives everybody's log odds, of shape (repeats, people)."""
    labels = case.labels
    if case.learner == "nearest":
        distances = cdist(view, view)
        return np.array([labels[rows][distances[rows].argmin(axis=0)] - 0.5 for rows in train])
    means = [(members := train & (labels == label)) / members.sum(axis=1, keepdims=True) for label in (1, 0)]
    weights = (means[0] - means[1]) @ view
    if case.learner == "ridge":
        covariances = np.array([np.cov(view[rows].T, ddof=0) for rows in train])
        weights = np.linalg.solve(covariances + case.penalty * np.eye(case.features), weights[..., None])[..., 0]
    elif case.learner != "centroid":
        size, kept = {"best three": (1, 3), "best patches": (PATCH, 2)}[case.learner]
        merit = np.square(weights).reshape(len(train), -1, size).sum(axis=2)
        weights *= ((-merit).argsort().argsort() < kept).repeat(size, axis=1)
    typical = np.sqrt(np.square(weights).mean(axis=1, keepdims=True))
    weights += case.weight_noise * typical * rng.lognormal(0, 0.4, typical.shape) * rng.standard_normal(weights.shape)
    # As linear discriminant analysis does, turn the distance from the midpoint between the classes into log odds.
    outputs = weights @ view.T
    centres = [np.sum(mean * outputs, axis=1, keepdims=True) for mean in means]
    variance = sum(mean * (outputs - centre) ** 2 for mean, centre in zip(means, centres, strict=True))
    slope = np.abs(centres[0] - centres[1]) / (np.sum(variance, axis=1, keepdims=True) / 2)
    return slope * (outputs - (centres[0] + centres[1]) / 2)


def studies(case: Case, splitter: Splitter, cohorts: int) -> Iterator[dict[str, float]]:
    """Simulates cohorts, and gives for each what the product's tests declared.

    The people are drawn independently, so one set of splits serves all cohorts. Accuracy is on a test set that is
    balanced by leaving out the last people of the larger class, where the product would match.
    """
    labels, splits = case.labels, splitter(case.labels)
    parts = np.select([splits.train, splits.test], ["train", "test"], "validation")
    table = pd.DataFrame(parts).rename_axis(index="repeat", columns="subject").stack().rename("part").reset_index()
    design = design_of(table, pd.Series(labels), splits.settings)
    repeat, subject = np.nonzero(splits.test)
    rows = pd.concat(
        [pd.DataFrame({"arm": arm, "repeat": repeat, "subject": subject, "label": labels[subject]}) for arm in ARMS],
        ignore_index=True,
    )
    by_class = [splits.test & (labels == label) for label in (1, 0)]
    fewer = np.minimum(*(members.sum(axis=1, keepdims=True) for members in by_class))
    balanced = np.logical_or(*(members & (members.cumsum(axis=1) <= fewer) for members in by_class))
    smaller = labels == int(case.patients <= case.controls)
    ratio = splits.test[:, smaller].sum() / splits.train[:, smaller].sum()

    for cohort in range(cohorts):
        rng, odds = seeded("simulated cohort", cohort), []
        for view in draw_views(case, splits.sites, rng):
            alive = rng.random((len(parts), 1)) >= case.collapse
            shift = rng.normal(0, case.threshold_noise, alive.shape)
            odds.append(alive * learn(case, view, splits.train, rng) + shift)
        probability = expit(np.concatenate([arm[splits.test] for arm in odds]))
        verdict = auc_tests(rows.assign(probability=probability), design, ARMS)
        first, second = (np.mean((arm >= 0) == labels, axis=1, where=balanced) for arm in odds)
        accuracy = corrected_t(*ARMS, first - second, ratio)
        yield {
            "auc": 0.5 + (verdict.chance[0].mean or 0),
            "gap": verdict.pairs[0].mean or 0,
            "accuracy gap": accuracy.mean or 0,
            "detectable": verdict.detectable or np.nan,
            "verdict": verdict.pairs[0].significant,
            "chance": any(arm.significant for arm in verdict.chance),
            "accuracy": accuracy.p is not None and accuracy.p < 0.05,
        }
