"""The scores and other summaries that several parts of a report need, each computed once. None names a subject."""

from functools import cached_property

import pandas as pd

from adpatch.analysis.metrics import METRICS, score
from adpatch.analysis.results import Results
from adpatch.analysis.statistics import holdout_ratios
from adpatch.contracts import Patch
from adpatch.report.content import phrases
from adpatch.report.content.demographics import is_synthetic
from adpatch.report.content.geometry import PLACE, patch_at
from adpatch.suite.settings import Arm

RUN = ["arm", "repeat"]
STAGES = {"training": "network", "fusion_training": "fusion"}  # by the setting that trains each


def matched(predictions: pd.DataFrame) -> pd.DataFrame:
    return predictions[predictions.matched.astype(bool)]


class Findings:
    def __init__(self, results: Results) -> None:
        self.results, self.suite = results, results.suite
        self.arms = [*self.suite.arms, *self.suite.best_of]
        self.synthetic = is_synthetic(results.dataset) or is_synthetic(results.test_dataset)
        self.test_set = "matched test set" if self.suite.split.match else "test set"

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Per arm and repeat: the metrics on the matched test set, then with `_whole` on all of the test set."""
        predictions, columns = self.results.predictions, [*RUN, *METRICS, "n", "one_class"]
        whole = score(predictions)[columns[:-1]]
        return self.ordered(score(matched(predictions))[columns].merge(whole, on=RUN, suffixes=("", "_whole")))

    @cached_property
    def second_scores(self) -> pd.DataFrame | None:
        """Per arm and repeat, on the second cohort."""
        predictions = self.results.test_predictions
        return None if predictions is None else self.ordered(score(predictions)[[*RUN, *METRICS, "n", "one_class"]])

    @cached_property
    def ratios(self) -> dict[str, float]:
        return holdout_ratios(self.results.counts) if len(self.scores) else {}

    @cached_property
    def patches(self) -> pd.DataFrame:
        """Where each patch lay, with its own network's `acc` and `auc` where that repeat finished."""
        keys = [*RUN, "patch"]
        scores = score(matched(self.results.patch_predictions), keys).set_index(keys)[["acc", "auc"]]
        patches = self.results.patches
        own = scores.reindex(pd.MultiIndex.from_frame(patches[keys])).to_numpy(float).round(6)
        return self.ordered(patches.assign(acc=own[:, 0], auc=own[:, 1]).sort_values("patch"))

    @cached_property
    def layouts(self) -> dict[str, list[Patch]]:
        """Each arm's patches in its first repeat."""
        return {
            arm: [patch_at(place) for place in rows.loc[rows["repeat"] == rows["repeat"].min(), PLACE].to_numpy()]
            for arm, rows in self.patches.groupby("arm", sort=False)
        }

    @cached_property
    def moving(self) -> list[str]:
        """The arms whose patches differ between repeats."""
        return [
            arm
            for arm, rows in self.patches.groupby("arm", sort=False)
            if rows.groupby(PLACE)["repeat"].nunique().min() < rows["repeat"].nunique()
        ]

    @cached_property
    def resources(self) -> pd.DataFrame:
        """Per arm and repeat. A fit that arms share counts towards each."""
        sums = self.results.fits.groupby(RUN, as_index=False).agg(
            fits=("cached", "size"),
            cached_fits=("cached", "sum"),
            epochs=("epochs", "sum"),
            samples=("samples", "sum"),
            seconds=("seconds", "sum"),
            peak_memory_mb=("peak_memory_mb", "max"),
            calibration_gflops=("calibration_gflops", "median"),
        )
        return self.ordered(sums)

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

    def percent(self, arm: str, metric: str = "acc") -> pd.Series:
        """An arm's score in each repeat that it finished."""
        return 100 * self.scores.loc[self.scores.arm == arm, metric].astype(float)

    def finished(self, arms: list[str]) -> list[str]:
        """Those with at least one repeat."""
        scored = set(self.scores.arm)
        return [arm for arm in arms if arm in scored]

    def patch_size(self, arm: str) -> str:
        sizes = {patch.size for patch in self.layouts.get(arm, [])}
        return "" if not sizes else phrases.size(*sizes) if len(sizes) == 1 else f"{len(sizes)} sizes"

    def description(self, name: str) -> str:
        """An arm's title, or else its patches and whatever is not the default."""
        if name in self.suite.best_of:
            return f"best of {len(self.suite.best_of[name])} by validation"
        arm, patches = self.suite.arms[name], self.layouts[name]
        parts = ["whole box" if self.is_whole(name) else f"{len(patches)} of {self.patch_size(name)}"]
        if arm.network.name != Arm.model_fields["network"].default.name:
            parts.append(arm.network.name)
        if arm.fusion.name != Arm.model_fields["fusion"].default.name and len(patches) > 1:
            parts.append(arm.fusion.name)
        if arm.train_fraction < 1:
            parts.append(f"{100 * arm.train_fraction:g}% of training set")
        return arm.title or ", ".join(parts + ["shuffled labels"] * arm.shuffle_labels)

    def is_whole(self, arm: str) -> bool:
        return self.layouts[arm] == [Patch(corner=(0, 0, 0), size=self.suite.box.shape)]
