"""How often does each test declare a difference between equal arms, and how often does it find a real one?

Each part prints one table of docs/evidence.md. All are seeded and use one core. There are two kinds of simulation:

- People as rows of numbers. Each has a severity: their class plus some spread. Every arm sees it in features of its
  own, under noise that the arms share in part. So two arms with the same settings are equally good by construction.
- Synthetic scans, which go through the product's generator, splits, samplers, matching, scores and tests. The brain is
  symmetric, so an arm that sees the left hemisphere and one that sees the mirrored right are equally good, and they
  share no voxel. The next cohort serves as the second cohort.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.spatial.distance import cdist
from scipy.special import expit
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import adpatch
from adpatch._util.hashing import seeded
from adpatch.analysis.metrics import AUC, score
from adpatch.analysis.statistics import (
    ALPHA,
    auc_verdict,
    bootstrap_tests,
    corrected_t,
    corrected_tests,
    paper_test,
    second_cohort_verdict,
)
from adpatch.analysis.statistics.design import design_of
from adpatch.analysis.statistics.verdict import auc_tests
from adpatch.contracts import VolumeStack
from adpatch.sampling.patches import sample
from adpatch.sampling.splits import match, split, split_without_test
from adpatch.suite.settings import Box, SplitSettings
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch.volumes.generator import Generator, draw_people
from adpatch_plugins.networks.vgg import Vgg
from adpatch_plugins.samplers.random import Random
from adpatch_plugins.samplers.roi import Roi
from adpatch_plugins.samplers.ttest import TTest

# People as rows of numbers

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
    pretrained: int = 0  # people of each class in a pre-training cohort
    pretrained_signal: float = 1  # multiplies the signal there
    kept: float = 1  # the share of the weights that comes from pre-training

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


def pretrain(case: Case, train: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Each arm's starting weights, of shape (repeats, features). All repeats draw on the same people."""
    if not case.pretrained:
        return [np.zeros(1)] * len(ARMS)
    size, signal = case.pretrained, case.pretrained_signal * case.signal
    first = replace(case, patients=size, controls=size, signal=signal)
    contrast = train * (2 * first.labels - 1) / train.sum(axis=1, keepdims=True)
    return [contrast @ view for view in draw_views(first, None, rng)]


def learn(case: Case, view: np.ndarray, train: np.ndarray, rng: np.random.Generator, start: np.ndarray) -> np.ndarray:
    """Fits every repeat at once. Gives everybody's log odds, of shape (repeats, people)."""
    labels = case.labels
    if case.learner == "nearest":
        distances = cdist(view, view)
        return np.array([labels[rows][distances[rows].argmin(axis=0)] - 0.5 for rows in train])
    means = [(members := train & (labels == label)) / members.sum(axis=1, keepdims=True) for label in (1, 0)]
    weights = (means[0] - means[1]) @ view
    if case.pretrained:
        weights = (1 - case.kept) * weights + case.kept * start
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
    plain = design_of(table, pd.Series(labels), splits.settings)
    design = replace(plain, pretrained=dict.fromkeys(ARMS, (case.pretrained,) * 2)) if case.pretrained else plain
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
    others = np.repeat([1, 0], case.pretrained)
    drawn = (split_without_test(others, splits.settings, 0, number) for number in range(len(parts)))
    pretrained = np.array([np.isin(np.arange(len(others)), each.train) for each in drawn] if case.pretrained else [])

    for cohort in range(cohorts):
        rng, odds = seeded("simulated cohort", cohort), []
        for start, view in zip(pretrain(case, pretrained, rng), draw_views(case, splits.sites, rng), strict=True):
            alive = rng.random((len(parts), 1)) >= case.collapse
            shift = rng.normal(0, case.threshold_noise, alive.shape)
            odds.append(alive * learn(case, view, splits.train, rng, start) + shift)
        probability = expit(np.concatenate([arm[splits.test] for arm in odds]))
        verdict = auc_tests(rows.assign(probability=probability), design, ARMS)
        unaware = auc_tests(rows.assign(probability=probability), plain, ARMS) if case.pretrained else verdict
        first, second = (np.mean((arm >= 0) == labels, axis=1, where=balanced) for arm in odds)
        accuracy = corrected_t(*ARMS, first - second, ratio)
        yield {
            "auc": 0.5 + (verdict.chance[0].mean or 0),
            "gap": verdict.pairs[0].mean or 0,
            "accuracy gap": accuracy.mean or 0,
            "detectable": verdict.detectable or np.nan,
            "verdict": verdict.pairs[0].significant,
            "unaware": unaware.pairs[0].significant,
            "chance": any(arm.significant for arm in verdict.chance),
            "accuracy": accuracy.p is not None and accuracy.p < ALPHA,
        }


# Synthetic scans

# Both temporal lobes. It is symmetric about the midline, and each half is 12 voxels wide.
BOX = Box(shape=(24, 12, 8), first_voxel_mm=(69, -60, -36), voxel_mm=6)
LEFT_HALF = np.array([[-6, 0, 0, -3], [0, 6, 0, -60], [0, 0, 6, -36], [0, 0, 0, 1]])  # voxels to millimetres


@dataclass(frozen=True)
class Arm:
    """One patch of one hemisphere."""

    side: str
    sampler: adpatch.Sampler


class Ridge(adpatch.Network):
    """Ridge regression on a patch's voxels, so that thousands of fits take seconds."""

    def fit(
        self, train: adpatch.Crops, validation: adpatch.Crops, training: adpatch.Training, rng: np.random.Generator
    ) -> adpatch.FittedNetwork:
        voxels = _flat(train)
        covariance = np.cov(voxels.T)
        positive, negative = (voxels[train.labels == label].mean(axis=0) for label in (1, 0))
        weights = linalg.solve(covariance + covariance.diagonal().mean() * np.eye(len(positive)), positive - negative)

        def predict(crops: adpatch.Crops) -> tuple[np.ndarray, np.ndarray]:
            odds = (_flat(crops) - (positive + negative) / 2) @ weights
            return expit(odds), odds[:, None]

        return adpatch.FittedNetwork(predict)


def _flat(crops: adpatch.Crops) -> np.ndarray:
    return crops.volumes[:].reshape(len(crops.volumes), -1)


class Scans:
    """One synthetic cohort."""

    def __init__(self, generator: Generator, settings: SyntheticSettings) -> None:
        people = draw_people(settings)
        self.seed = settings.seed
        self.labels = np.array([person.label for person in people])
        self.volumes = np.stack([generator.draw(person) for person in people])
        self.sides = {"left": self.volumes[:, 12:], "right": self.volumes[:, 11::-1]}

    def crops(self, side: str, patch: adpatch.Patch, rows: np.ndarray) -> adpatch.Crops:
        volumes = self.sides[side][:, *patch.slices][rows]
        return adpatch.Crops(VolumeStack(volumes.__getitem__, len(rows), patch.size), pd.DataFrame(), self.labels[rows])


@dataclass(frozen=True)
class Experiment:
    """Arms to train on each cohort, and the sets of them to compare."""

    cohort: SyntheticSettings
    arms: dict[str, Arm]
    comparisons: dict[str, list[str]]
    network: adpatch.Network
    training: adpatch.Training
    repeats: int

    def studies(self, cohorts: int) -> Iterator[dict[str, str | float]]:
        """For each cohort and comparison, what the product's tests declared."""
        generator = Generator(BOX)
        scans = (Scans(generator, self.cohort.model_copy(update={"seed": seed})) for seed in count())
        for _, (first, second) in zip(range(cohorts), pairwise(scans), strict=False):
            yield from self._test(first, *self._train(first, second))

    def _train(self, scans: Scans, second: Scans) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """The splits, and the predictions on the test sets and on the second cohort."""
        splits: list[tuple[int, int, str]] = []
        inside: list[pd.DataFrame] = []
        outside: list[pd.DataFrame] = []
        for repeat in range(self.repeats):
            parts = split(scans.labels, SplitSettings(), scans.seed, repeat)
            splits += [(repeat, row, part) for part in ("train", "validation", "test") for row in getattr(parts, part)]
            matched = match(scans.volumes, scans.labels, parts.test)
            for name, arm in self.arms.items():
                rng, seen = seeded(scans.seed, repeat, name), scans.sides[arm.side][parts.train]
                volumes = VolumeStack(seen.__getitem__, len(seen), seen.shape[1:])
                train = adpatch.TrainingSet(seen.shape[1:], LEFT_HALF, scans.labels[parts.train], volumes, repeat)
                (patch,) = sample(arm.sampler, train, rng)
                fitted = self.network.fit(
                    scans.crops(arm.side, patch, parts.train),
                    scans.crops(arm.side, patch, parts.validation),
                    self.training,
                    rng,
                )
                everybody = np.arange(len(second.labels))
                for frames, cohort, rows in ((inside, scans, parts.test), (outside, second, everybody)):
                    columns = {"arm": name, "repeat": repeat, "subject": rows, "label": cohort.labels[rows]}
                    probability = fitted.predict(cohort.crops(arm.side, patch, rows))[0]
                    frames.append(
                        pd.DataFrame(columns | {"probability": probability, "matched": np.isin(rows, matched)})
                    )
        return pd.DataFrame(splits, columns=["repeat", "subject", "part"]), pd.concat(inside), pd.concat(outside)

    def _test(
        self, scans: Scans, splits: pd.DataFrame, inside: pd.DataFrame, outside: pd.DataFrame
    ) -> Iterator[dict[str, str | float]]:
        labels, scores = pd.Series(scans.labels), score(inside[inside["matched"]])
        patients = splits.loc[splits["subject"].map(labels) == 1, "part"].value_counts()  # the smaller class
        ratios = dict.fromkeys(self.arms, patients["test"] / patients["train"])
        for name, arms in self.comparisons.items():
            verdict = auc_verdict(inside, splits, labels, SplitSettings(), arms)
            families = {
                "verdict": verdict.pairs,
                "accuracy": corrected_tests(scores, arms, ratios),
                "second verdict": second_cohort_verdict(outside, labels, arms).pairs,
                "second accuracy": bootstrap_tests(outside[outside["arm"].isin(arms)], arms),
            }
            p = paper_test(scores, arms).p_reported
            yield {
                "case": name,
                AUC.key: 0.5 + (verdict.chance[0].mean or 0),
                "gap": verdict.pairs[0].mean or 0,
                "anova": p is not None and p < ALPHA,
                **{test: any(pair.significant for pair in pairs) for test, pairs in families.items()},
            }


# The tables

Rows = Iterator[dict[str, str]]

WEAK = Case()
NOISE = Case(signal=0)
PATCHES = Case(features=120, useful=20, signal=1.1, learner="best patches", weight_noise=0.2, threshold_noise=0.5)
THREE = Case(features=300, useful=2, signal=0.8, learner="best three")
LIKE_PAPER = Case(187, 229, signal=3.5, shared=0.8, weight_noise=0.15, threshold_noise=0.7)
LIKE_OASIS = Case(signal=1.6, shared=0.85, weight_noise=0.2, threshold_noise=0.5)

EQUAL = {
    "Like the paper": LIKE_PAPER,
    "Like OASIS": LIKE_OASIS,
    "Weak signal": WEAK,
    "No signal": NOISE,
    "500 + 500, faint signal": Case(500, 500, features=100, signal=0.7, learner="centroid"),
    "30 + 400": Case(30, 400, signal=2),
    "20 + 20": Case(20, 20, signal=1.5, learner="centroid"),
    "One feature, faint signal": Case(features=1, signal=0.2, learner="centroid"),
    "600 features": Case(features=600, signal=2.4, learner="centroid"),
    "Overfitted, 45 + 55": Case(45, 55, signal=3, penalty=0.01),
    "AUC near 1": Case(signal=4.6, spread=0.1),
    "4% artefacts": Case(signal=4, spread=0.1, penalty=0.1, artefacts=0.04),
    "15% mislabelled": Case(signal=2.5, shared=0.3, mislabelled=0.15),
    "7% of fits collapse": Case(187, 229, signal=3, shared=0.5, weight_noise=1, threshold_noise=1, collapse=0.07),
    "Nearest neighbour": Case(features=10, signal=2, learner="nearest"),
    "Each picks 2 of 12 patches": PATCHES,
    "Each picks 3 of 300 features": THREE,
}
UNEQUAL = {
    "Like the paper, small gap": replace(LIKE_PAPER, second_signal=0.846),
    "Like the paper, larger gap": replace(LIKE_PAPER, second_signal=0.77),
    "Like OASIS": replace(LIKE_OASIS, second_signal=0.691),
}
# Each design with its splits and its people in each class.
DESIGNS = {
    "Random, 5 repeats": (random_splits(5), 100),
    "Random, 40% tested, 5 repeats": (random_splits(5, test=0.4), 100),
    "Pool of 2,000, 200 train, 400 tested, 10 repeats": (random_splits(10, train_fraction=1 / 7), 1000),
    "Pool of 2,000, 200 train, 1,700 tested, 10 repeats": (random_splits(10, test=0.85, validation=0.05), 1000),
    "5-fold": (folds(5), 100),
    "10-fold": (folds(10), 100),
    "5-fold, 4 times": (folds(5, rounds=4), 100),
    "10 test sets, all from 30% of the people": (drawn_from_part(10, part=0.3, share=0.2), 100),
    "Fixed test set of 20%, 5 repeats": (fixed_test_set(5, 0.2), 100),
    "Fixed test set of 50%, 5 repeats": (fixed_test_set(5, 0.5), 100),
    "5 equal sites": (sites_held_out(1, 1, 1, 1, 1), 100),
    "5 unequal sites": (sites_held_out(8, 4, 2, 1, 1), 100),
    "10 unequal sites, 600 people": (sites_held_out(*range(2, 12)), 300),
}
LIKE_ADNI = Case(150, 150, signal=1, learner="centroid", pretrained=200, pretrained_signal=2, kept=0.5)
FEW_TO_START = replace(PATCHES, patients=300, controls=300, pretrained=50)
PRETRAINED = {
    "Like ADNI: 150 + 150, after 200 + 200 with twice the signal": LIKE_ADNI,
    "3 of 300 features: 100 + 98, after 200 + 200": replace(THREE, pretrained=200),
    "2 of 12 patches: 300 + 300, after 50 + 50": FEW_TO_START,
    "The same, and fine-tuning gives half": replace(FEW_TO_START, kept=0.5),
    "Weak signal: 500 + 500, after 20 + 20": Case(500, 500, learner="centroid", pretrained=20),
    "Unequal arms, like ADNI": replace(LIKE_ADNI, second_signal=0.6),
}
HIPPOCAMPUS = (-25, -22, -14)


def percent(values: pd.Series) -> str:
    return f"{100 * values.mean():z.1f}"


def columns(runs: pd.DataFrame, **titles: str) -> dict[str, str]:
    return {title: percent(runs[name.replace("_", " ")]) for name, title in titles.items()}


def equal(cohorts: int = 1000) -> Rows:
    for name, case in EQUAL.items():
        runs = pd.DataFrame(studies(case, random_splits(), cohorts))
        yield {"Equal arms": name} | columns(runs, auc="AUC", verdict="Verdict", accuracy="Corrected t on accuracy")


def unequal(cohorts: int = 500) -> Rows:
    for name, case in UNEQUAL.items():
        runs = pd.DataFrame(studies(case, random_splits(), cohorts))
        gaps = columns(runs, gap="Gap in AUC", accuracy_gap="Gap in accuracy", detectable="Detectable")
        yield {"Unequal arms": name} | gaps | columns(runs, verdict="Verdict", accuracy="Corrected t on accuracy")


def designs(cohorts: int = 500) -> Rows:
    questions = {
        "Weak signal": (WEAK, "verdict"),
        "2 of 12 patches": (PATCHES, "verdict"),
        "3 of 300 features": (THREE, "verdict"),
        "No signal, against chance": (NOISE, "chance"),
        "Power": (UNEQUAL["Like OASIS"], "verdict"),
    }
    for name, (splitter, people) in DESIGNS.items():
        row = {"Design": name}
        for title, (case, test) in questions.items():
            # Sites differ in which arm suits them, except where the gap is to be the same in every design.
            sized = replace(case, patients=people, controls=people, site_effect=0 if title == "Power" else 0.4)
            row[title] = percent(pd.DataFrame(studies(sized, splitter, cohorts))[test])
        yield row


def pretraining(cohorts: int = 500) -> Rows:
    for name, case in PRETRAINED.items():
        runs = pd.DataFrame(studies(case, random_splits(), cohorts))
        yield {"Pre-trained arms": name} | columns(
            runs, gap="Gap in AUC", verdict="Verdict", unaware="Without the rule"
        )


def scans(cohorts: int = 200) -> Rows:
    samplers = {"roi": Roi(size=4, centres_mm=[HIPPOCAMPUS]), "ttest": TTest(size=4, count=1)}
    arms = {f"{side} {name}": Arm(side, sampler) for side in ("left", "right") for name, sampler in samplers.items()}
    arms["left random"] = Arm("left", Random(size=2, count=1))
    comparisons = {
        "Equal: `roi`, left and right": ["left roi", "right roi"],
        "Equal: `ttest`, left and right": ["left ttest", "right ttest"],
        "Unequal: `roi` and a smaller `random` patch": ["left roi", "left random"],
    }
    cohort = SyntheticSettings(positive=94, negative=115, effect=0.6)
    return _on_scans(Experiment(cohort, arms, comparisons, Ridge(), adpatch.Training(), repeats=20), cohorts)


def vgg(cohorts: int = 100) -> Rows:
    arms = {side: Arm(side, Roi(size=6, centres_mm=[HIPPOCAMPUS])) for side in ("left", "right")}
    cohort = SyntheticSettings(positive=50, negative=50, effect=0.6)
    training = adpatch.Training(learning_rate=1e-3, epochs=15)
    comparisons = {"Equal: `vgg`, left and right": list(arms)}
    return _on_scans(Experiment(cohort, arms, comparisons, Vgg(), training, repeats=5), cohorts)


def _on_scans(experiment: Experiment, cohorts: int) -> Rows:
    for name, runs in pd.DataFrame(experiment.studies(cohorts)).groupby("case", sort=False):
        yield {"Arms": str(name)} | columns(
            runs,
            auc="AUC",
            gap="Gap in AUC",
            verdict="Verdict",
            accuracy="Corrected t on accuracy",
            anova="Paper's ANOVA",
            second_verdict="Second cohort: verdict",
            second_accuracy="Second cohort: bootstrap",
        )


PARTS: dict[str, Callable[..., Rows]] = {
    part.__name__: part for part in (equal, unequal, designs, pretraining, scans, vgg)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="run only this part; repeatable")
    parser.add_argument("--cohorts", type=int, help="for each case, instead of each part's own number")
    options = parser.parse_args()
    with threadpool_limits(1):
        for name in options.part or PARTS:
            rows = list(PARTS[name](options.cohorts) if options.cohorts else PARTS[name]())
            print(f"{name}: percent of cohorts in which a test declared a difference; AUC and gaps in points\n")
            print(tabulate(rows, "keys", "github", disable_numparse=True), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
