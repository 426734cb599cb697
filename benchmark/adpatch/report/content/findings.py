"""The scores and other summaries that several parts of a report need, each computed once. None names a subject."""

from collections import Counter
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from adpatch.analysis.metrics import ACCURACY, AUC, METRICS, RUN, is_correct, score
from adpatch.analysis.results import Results
from adpatch.analysis.statistics import Difference, corrected_tests, holdout_ratios
from adpatch.contracts import Patch
from adpatch.registry import KINDS
from adpatch.report.content import phrases
from adpatch.report.content.demographics import class_names, class_sizes, is_synthetic
from adpatch.report.content.geometry import PLACE, in_patches, mean_map, patch_at
from adpatch.report.manifest import ArmSoftware
from adpatch.suite.settings import Arm, Augment, Normalise

WHOLE_AUC = f"{AUC.key}_whole"  # the column of `scores` that the verdict is about
STAGES = {"training": "network", "fusion_training": "fusion"}  # by the setting that trains each


def matched(predictions: pd.DataFrame) -> pd.DataFrame:
    return predictions[predictions.matched.astype(bool)]


def ranked_pairs(predictions: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """For each group, its `pairs` of a patient and a control, and how many of them are in the `right` order.

    A tie counts half, so right / pairs is the AUC. For thousands of groups this is far quicker than a curve for each.
    """
    ranks = predictions.probability.astype(float).groupby([predictions[key] for key in by], observed=True).rank()
    positive = predictions.label == 1
    terms = predictions[by].assign(ranks=ranks * positive, patients=positive, controls=~positive)
    sums = terms.groupby(by, observed=True).sum()
    right = sums.ranks - sums.patients * (sums.patients + 1) / 2
    return pd.DataFrame({"right": right, "pairs": sums.patients * sums.controls})


def one_class_repeats(scores: pd.DataFrame) -> dict[str, int]:
    """In how many repeats each arm called one class only. An arm that never did is left out."""
    return dict(Counter(scores.arm[scores.one_class.astype(bool)]))


class Findings:
    def __init__(self, results: Results) -> None:
        self.results, self.suite = results, results.suite
        self.arms = [*self.suite.arms, *self.suite.best_of]
        self.synthetic = any(map(is_synthetic, (results.dataset, results.test_dataset)))  # those who are scored
        self.test_set = "matched test set" if self.suite.split.match else "test set"
        self.random_splits = not (self.suite.split.file or self.suite.split.by)
        further = {"second cohort": results.test_dataset, "pre-training cohort": results.pretrain_dataset}
        self.further_cohorts = {name: dataset for name, dataset in further.items() if dataset}
        self.labels = results.dataset.cohort.subjects.set_index("subject").label

    @property
    def pretrained(self) -> dict[str, tuple[int, int]]:
        """The classes' sizes in the pre-training cohort, for each arm that uses it or may choose one that does."""
        first, arms = self.results.pretrain_dataset, self.suite.arms
        using = [
            name for name in self.arms if any(arms[each].pretraining for each in self.suite.best_of.get(name, [name]))
        ]
        return dict.fromkeys(using, class_sizes(first.cohort)) if first else {}

    @property
    def other_task(self) -> str:
        """The second cohort's classes, such as `pMCI against sMCI`, if they are not those that were trained on."""
        first, second = self.results.dataset.cohort, self.results.test_dataset and self.results.test_dataset.cohort
        return " against ".join(class_names(second)) if second and class_names(second) != class_names(first) else ""

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Per arm and repeat: the metrics on the matched test set, then with `_whole` on all of the test set."""
        predictions, columns = self.results.predictions, [*RUN, *METRICS, "n", "one_class"]
        whole = score(predictions)[columns[:-1]]
        return self.ordered(score(matched(predictions))[columns].merge(whole, on=RUN, suffixes=("", "_whole")))

    @property
    def has_two_aucs(self) -> bool:
        """Whether matching left anybody out, so that the matched test set has another AUC than the whole."""
        return bool((self.scores.n != self.scores.n_whole).any())

    @cached_property
    def second_scores(self) -> pd.DataFrame | None:
        """Per arm and repeat, on the second cohort."""
        predictions = self.results.test_predictions
        return None if predictions is None else self.ordered(score(predictions)[[*RUN, *METRICS, "n", "one_class"]])

    def compare_accuracy(self, arms: list[str], reference: str | None = None) -> list[Difference]:
        """Differences in accuracy. Only those on random splits are tested: the test was made for no others."""
        ratios = holdout_ratios(self.results.counts) if len(self.scores) else {}
        tests = corrected_tests(self.scores, arms, ratios, reference=reference)
        if self.random_splits:
            return tests
        return [Difference(test.first, test.second, test.repeats, test.mean) for test in tests]

    @cached_property
    def places(self) -> pd.DataFrame:
        """Where each patch lay. An old study may lack some arms, or all."""
        return self.ordered(self.results.patches.sort_values("patch"))

    @cached_property
    def patches(self) -> pd.DataFrame:
        """`places`, with each patch's own network's `acc` and `auc` where that repeat finished."""
        keys = [*RUN, "patch"]
        rows = matched(self.results.patch_predictions[[*keys, "label", "probability", "matched"]])
        rows = rows.assign(correct=is_correct(rows)).astype({"arm": "category"})
        ranked = ranked_pairs(rows, keys)
        accuracy = rows.groupby(keys, observed=True).correct.mean()
        scores = pd.DataFrame({ACCURACY.key: accuracy, AUC.key: ranked.right / ranked.pairs})
        own = scores.reindex(pd.MultiIndex.from_frame(self.places[keys])).astype(float).round(6)
        return self.places.join(own.reset_index(drop=True))

    @cached_property
    def every_layout(self) -> dict[str, list[tuple[Patch, ...]]]:
        """Each arm's patches in each repeat."""
        layout = cache(lambda places: tuple(map(patch_at, places)))
        return {
            arm: [layout(tuple(map(tuple, each.to_numpy()))) for _, each in rows.groupby("repeat")[PLACE]]
            for arm, rows in self.places.groupby("arm", sort=False)
        }

    @cached_property
    def layouts(self) -> dict[str, list[Patch]]:
        """Each arm's patches in its first repeat."""
        return {arm: list(layouts[0]) for arm, layouts in self.every_layout.items()}

    @cached_property
    def moving(self) -> list[str]:
        """The arms whose patches differ between repeats."""
        return [arm for arm, layouts in self.every_layout.items() if len(set(map(frozenset, layouts))) > 1]

    def share_of_repeats(self, arm: str) -> np.ndarray:
        """Per voxel, the share of an arm's repeats in which it lay in a patch."""
        layouts = self.every_layout[arm]
        return np.asarray(sum(in_patches(self.suite.box.shape, layout) for layout in layouts) / len(layouts))

    @cached_property
    def attention(self) -> dict[str, np.ndarray]:
        """For each arm that weighs its patches: per voxel, their weight averaged over repeats.

        An average patch weighs 1. A repeat with no patch at a voxel gives it 0, and it is NaN if no repeat has one.
        """
        if self.results.patch_weights.empty:
            return {}
        maps, rows = {}, self.places.merge(self.results.patch_weights, on=[*RUN, "patch"])
        rows["weight"] /= rows.weight.abs().groupby([rows.arm, rows["repeat"]]).transform("mean")
        for arm, own in rows.dropna(subset="weight").groupby("arm", sort=False):
            repeats = own.groupby("repeat")
            total = sum(np.nan_to_num(mean_map(self.suite.box.shape, each, "weight")) for _, each in repeats)
            maps[arm] = np.where(self.share_of_repeats(arm) > 0, total / len(repeats), np.nan)
        return maps

    @cached_property
    def resources(self) -> pd.DataFrame:
        """Per arm and repeat. A fit that arms share counts towards each. A fusion that trains nothing is no fit."""
        fits = self.results.fits.astype({"work_gflop": float, "warm_up_fits": float})
        weighted = [arm for arm, size in self.results.sizes.items() if size.fusion_parameters]
        trained = (fits.stage == "network") | (fits.epochs > 0) | fits.arm.isin(weighted)
        by_run = fits.assign(trained=trained, cached=trained & fits.cached.astype(bool)).groupby(RUN, as_index=False)
        sums = by_run.agg(
            fits=("trained", "sum"),
            cached_fits=("cached", "sum"),
            epochs=("epochs", "sum"),
            samples=("samples", "sum"),
            seconds=("seconds", "sum"),
            peak_memory_mb=("peak_memory_mb", "max"),
            calibration_gflops=("calibration_gflops", "median"),
            work_gflop=("work_gflop", lambda work: work.sum(min_count=1)),
            warm_up_fits=("warm_up_fits", "sum"),
        )
        return self.ordered(sums)

    @cached_property
    def software(self) -> dict[str, ArmSoftware]:
        """What the methods of each arm ran on, for the arms of which the study recorded that."""
        software = {}
        for name, arm in self.suite.arms.items():
            methods = [self.method(kind, getattr(arm, kind).name) for kind in KINDS]
            if all("framework" in method for method in methods):
                software[name] = ArmSoftware(
                    frameworks=sorted({method["framework"] for method in methods} - {""}),
                    libraries=dict(sorted(item for method in methods for item in method["libraries"].items())),
                )
        return software

    def method(self, kind: str, name: str) -> dict[str, Any]:
        """What the study recorded about a sampler, a network or a fusion. An old study recorded nothing."""
        methods = self.results.environment.get("methods", [])
        return next((method for method in methods if (method["kind"], method["name"]) == (kind, name)), {})

    def covariates(self, name: str) -> list[str]:
        """Those of the cohort's covariates that an arm's methods declare, or name in a setting called `adjust_for`."""
        if name in self.suite.best_of:
            return list(dict.fromkeys(each for arm in self.suite.best_of[name] for each in self.covariates(arm)))
        arm = self.suite.arms[name]
        named = [self.method(kind, getattr(arm, kind).name).get("covariates") for kind in KINDS]
        named.append(self.results.environment.get("optional_covariates", {}).get(name))
        for own in [self.suite.varied(arm, tuned) for tuned in arm.per_repeat.values()] or [arm]:
            named += [part.get("adjust_for") for part in own.model_dump().values() if isinstance(part, dict)]
        known = list(self.results.dataset.cohort.covariates)
        lists = [names for names in named if isinstance(names, list | tuple)]
        return list(dict.fromkeys(each for names in lists for each in names if each in known))

    def by_epochs(self, setting: str) -> pd.DataFrame:
        """The fits that one of `STAGES` applied to. An SVM or a vote has no epochs, and ignores it."""
        fits = self.results.fits
        return fits[(fits.stage == STAGES[setting]) & (fits.epochs > 0)]

    def ordered(self, frame: pd.DataFrame) -> pd.DataFrame:
        """By arm as in the suite, then by repeat."""
        rank = {arm: place for place, arm in enumerate(self.arms)}
        return frame.sort_values(
            RUN, key=lambda column: column.map(rank) if column.name == "arm" else column, ignore_index=True
        )

    def percent(self, arm: str, metric: str = ACCURACY.key) -> pd.Series:
        """An arm's score in each repeat that it finished."""
        return 100 * self.scores.loc[self.scores.arm == arm, metric].astype(float)

    def finished(self, arms: list[str]) -> list[str]:
        """Those with at least one repeat."""
        scored = set(self.scores.arm)
        return [arm for arm in arms if arm in scored]

    def every_patch(self, arm: str) -> set[Patch]:
        """Over all repeats: tuning may give each another size."""
        return set().union(*self.every_layout.get(arm, []))

    def patch_size(self, arm: str) -> str:
        return phrases.patch_sizes(self.every_patch(arm))

    def description(self, name: str) -> str:
        """An arm's title, or else its patches and whatever is not the default."""
        if name in self.suite.best_of:
            return f"best of {len(self.suite.best_of[name])} by validation"
        arm, layouts = self.suite.arms[name], self.every_layout.get(name)
        if arm.title:
            return arm.title
        if layouts is None:  # an old study may not have recorded them
            parts = [arm.sampler.name]
        else:
            patches = f"{phrases.span(list(map(len, layouts)))} of {self.patch_size(name)}"
            parts = ["whole box" if self.is_whole(name) else patches]
        if arm.network.name != Arm.model_fields["network"].default.name:
            parts.append(arm.network.name)
        fuses = not self.is_bag(name) and (layouts is None or max(map(len, layouts)) > 1)
        if arm.fusion.name != Arm.model_fields["fusion"].default.name and fuses:
            parts.append(arm.fusion.name)
        features = {
            "pre-trained": bool(arm.pretraining),
            "shared": arm.share,
            "normalised": arm.normalise != Normalise(),
            "augmented": arm.augment != Augment(),
            "tuned": bool(arm.per_repeat),
        }
        parts += [word for word, used in features.items() if used]
        if arm.train_fraction < 1:
            parts.append(f"{100 * arm.train_fraction:g}% of training set")
        if arm.shuffle_labels:
            parts.append("shuffled labels")
        return ", ".join(parts)

    def is_bag(self, arm: str) -> bool:
        return bool(self.method("network", self.suite.arms[arm].network.name).get("bag"))

    def is_whole(self, arm: str) -> bool:
        return self.every_patch(arm) == {self.suite.box.whole}
