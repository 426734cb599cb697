"""How often does each test declare a difference between equal arms, and how often does it find a real one?

Each part prints one table of docs/statistics.md. All are seeded and use one core.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace

import pandas as pd
from simulated_features import (
    Case,
    drawn_from_part,
    fixed_test_set,
    folds,
    random_splits,
    sites_held_out,
    studies,
)
from simulated_scans import Arm, Experiment, Ridge
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from adpatch import Training
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch_plugins.networks.vgg import Vgg
from adpatch_plugins.samplers.random import Random
from adpatch_plugins.samplers.roi import Roi
from adpatch_plugins.samplers.ttest import TTest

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
    return _on_scans(Experiment(cohort, arms, comparisons, Ridge(), Training(), repeats=20), cohorts)


def vgg(cohorts: int = 100) -> Rows:
    arms = {side: Arm(side, Roi(size=6, centres_mm=[HIPPOCAMPUS])) for side in ("left", "right")}
    cohort = SyntheticSettings(positive=50, negative=50, effect=0.6)
    training = Training(learning_rate=1e-3, epochs=15)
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


PARTS: dict[str, Callable[..., Rows]] = {part.__name__: part for part in (equal, unequal, designs, scans, vgg)}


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
