"""How often does each test declare a difference between arms that are equally good?

Each synthetic cohort goes through the product's splits, matching, scores and tests. The classifier is ridge regression
on 12 mm voxels, so that hundreds of cohorts take minutes. Every arm sees the same maps through noise of its own, so
arms with equally much noise are equally good by construction.
"""

import argparse
import gc
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import linalg, special, stats
from tabulate import tabulate

from adpatch._util.console import progress
from adpatch._util.hashing import seeded
from adpatch.analysis.metrics import score
from adpatch.analysis.statistics import ALPHA, bootstrap_tests, corrected_tests, paper_test
from adpatch.sampling.splits import Split, match, split
from adpatch.suite.settings import Box, SplitSettings
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch.volumes.generator import Generator, draw_people

BOX = Box(shape=(12, 15, 12), first_voxel_mm=(66, -100, -60), voxel_mm=12)
REPEATS = 20
# Per arm, the SD of its noise, in multiples of each voxel's SD between people.
NOISE = {"a": 0.25, "b": 0.25, "w": 1, "x": 1, "y": 1, "z": 1, "poor": 3}
CASES = {
    "2 equal arms, little noise": ["a", "b"],
    "2 equal arms, much noise": ["w", "x"],
    "4 equal arms, much noise": ["w", "x", "y", "z"],
    "2 unequal arms": ["a", "poor"],
}


class Sample:
    """One cohort, and each arm's view of it."""

    def __init__(self, generator: Generator, grey: np.ndarray, settings: SyntheticSettings) -> None:
        people = draw_people(settings)
        self.seed = settings.seed
        self.labels = np.array([person.label for person in people])
        self.volumes = np.stack([generator.draw(person) for person in people])
        voxels, rng = self.volumes[:, grey], seeded(self.seed, "noise")
        self.views = {
            arm: voxels + sd * voxels.std(axis=0) * rng.standard_normal(voxels.shape, np.float32)
            for arm, sd in NOISE.items()
        }


def ridge(voxels: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights and a bias, with the threshold halfway between the classes."""
    centred = voxels - voxels.mean(axis=0)
    gram = centred @ centred.T
    gram[np.diag_indices_from(gram)] += gram.diagonal().mean()
    weights = linalg.cho_solve(linalg.cho_factor(gram), (labels - labels.mean()).astype(np.float32)) @ centred
    outputs = voxels @ weights
    return weights, -(outputs[labels == 1].mean() + outputs[labels == 0].mean()) / 2


def predict(sample: Sample, second: Sample, splits: list[Split]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every arm's predictions on the matched test sets, and on the second cohort."""
    inside: list[pd.DataFrame] = []
    outside: list[pd.DataFrame] = []
    for repeat, parts in enumerate(splits):
        matched = match(sample.volumes, sample.labels, parts.test)
        models = {arm: ridge(view[parts.train], sample.labels[parts.train]) for arm, view in sample.views.items()}
        for frames, cohort, rows in ((inside, sample, matched), (outside, second, np.arange(len(second.labels)))):
            outputs = [cohort.views[arm][rows] @ weights + bias for arm, (weights, bias) in models.items()]
            columns = {
                "arm": np.repeat(list(models), len(rows)),
                "repeat": repeat,
                "subject": np.tile(rows, len(models)),
                "label": np.tile(cohort.labels[rows], len(models)),
                "probability": special.expit(np.concatenate(outputs)),
            }
            frames.append(pd.DataFrame(columns))
    return pd.concat(inside), pd.concat(outside)


def experiment(sample: Sample, second: Sample) -> Iterator[dict[str, str | float]]:
    splits = [split(sample.labels, SplitSettings(), sample.seed, repeat) for repeat in range(REPEATS)]
    # Patients are the smaller class.
    ratios = dict.fromkeys(NOISE, sample.labels[splits[0].test].sum() / sample.labels[splits[0].train].sum())
    inside, outside = predict(sample, second, splits)
    scores, outside_scores = score(inside), score(outside)
    accuracy = scores.groupby("arm")["acc"].mean()
    for case, arms in CASES.items():
        p = paper_test(scores, arms).p_reported
        tests = {
            "Corrected t": corrected_tests(scores, arms, ratios),
            "Second cohort: corrected t": corrected_tests(outside_scores, arms, ratios),
            "Second cohort: bootstrap": bootstrap_tests(outside[outside["arm"].isin(arms)], arms),
        }
        yield {
            "case": case,
            **{f"accuracy {place}": accuracy[arm] for place, arm in enumerate(arms)},
            "Paper's ANOVA": p is not None and p < ALPHA,
            **{name: any(pair.significant for pair in pairs) for name, pairs in tests.items()},
        }


def rate(declared: pd.Series) -> str:
    low, high = stats.binomtest(int(declared.sum()), len(declared)).proportion_ci()
    return f"{100 * declared.mean():.1f} ({100 * low:.1f} to {100 * high:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--patients", type=int, default=94, help="the paper has 187")
    parser.add_argument("--controls", type=int, default=115, help="the paper has 229")
    options = parser.parse_args()
    patients, controls, cohorts = options.patients, options.controls, options.cohorts
    if not 5 <= patients <= controls:
        parser.error("give at least 5 patients, and no fewer controls")
    gc.freeze()  # statsmodels collects garbage in every Holm adjustment, which would take most of the time
    generator = Generator(BOX)
    grey = generator.draw(draw_people(SyntheticSettings(seed=-1))[0]) > 0.1  # from someone in none of the cohorts
    rows: list[dict[str, str | float]] = []
    settings = (SyntheticSettings(positive=patients, negative=controls, seed=seed) for seed in range(cohorts + 1))
    with progress("Cohorts", cohorts) as advance:
        for sample, second in pairwise(Sample(generator, grey, each) for each in settings):
            rows += experiment(sample, second)
            advance()
    table = [
        {
            "Case": case,
            "Accuracies": ", ".join(f"{100 * acc:.1f}" for acc in runs.filter(like="accuracy").mean().dropna()),
            **{test: rate(declared) for test, declared in runs.select_dtypes(bool).items()},
        }
        for case, runs in pd.DataFrame(rows).groupby("case", sort=False)
    ]
    print(f"Percent of {cohorts} cohorts in which a difference was declared, with its exact 95% interval\n")
    print(tabulate(table, "keys", "github"))


if __name__ == "__main__":
    main()
