"""A suite's comparison: its tests, and its tables of scores."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import pandas as pd

from adpatch.analysis.metrics import ACCURACY, AUC, BALANCED_ACCURACY, METRIC_TABLE, SENSITIVITY, SPECIFICITY
from adpatch.analysis.statistics import (
    Anova,
    AucVerdict,
    Difference,
    auc_verdict,
    bootstrap_tests,
    paper_test,
    second_cohort_verdict,
)
from adpatch.report.content import phrases
from adpatch.report.content.document import NOTHING, Row, Table, Verdict
from adpatch.report.content.findings import WHOLE_AUC, Findings, one_class_repeats
from adpatch.report.content.geometry import mean_distance
from adpatch.report.content.verdicts import verdict, winner
from adpatch.suite.table_settings import ComparisonTable

# The columns of each table of scores, with their headings.
PAPERS_METRICS = {metric.key: metric.label for metric in METRIC_TABLE.values() if metric.in_paper}
FURTHER_METRICS = {
    **{metric.key: metric.label for metric in (BALANCED_ACCURACY, *METRIC_TABLE.values()) if not metric.in_paper},
    **{f"{metric.key}_whole": f"{metric.label}, whole" for metric in (ACCURACY, AUC)},
}
SECOND_COHORT_METRICS = {
    metric.key: metric.label for metric in (BALANCED_ACCURACY, ACCURACY, SENSITIVITY, SPECIFICITY, AUC)
}
ONE_CLASS = "One class"
NAN = float("nan")


def published_figures(spec: ComparisonTable) -> dict[str, dict[str, tuple[float, float]]]:
    """The published mean and SD, by arm and metric."""
    return {arm: {str(metric): pair for metric, pair in figures.items()} for arm, figures in spec.published.items()}


class Comparison:
    def __init__(self, findings: Findings, key: str, spec: ComparisonTable) -> None:
        self.findings, self.results, self.key, self.spec = findings, findings.results, key, spec
        self.arms = spec.compared
        self.finished = findings.finished(self.arms)
        self.published = published_figures(spec)
        self.heading = spec.title or key[0].upper() + key[1:]

    @cached_property
    def auc_tests(self) -> AucVerdict:
        results, labels = self.results, self.findings.labels
        return auc_verdict(
            results.predictions, results.splits, labels, results.suite.split, self.arms, self.spec.reference
        )

    @cached_property
    def accuracy_tests(self) -> list[Difference]:
        return self.findings.compare_accuracy(self.arms, self.spec.reference)

    @cached_property
    def anova(self) -> Anova:
        return paper_test(self.findings.scores, self.finished)

    @cached_property
    def second_scores(self) -> pd.DataFrame | None:
        scores = self.findings.second_scores
        return None if scores is None or not scores.arm.isin(self.arms).any() else scores[scores.arm.isin(self.arms)]

    @cached_property
    def second_auc_tests(self) -> AucVerdict:
        return second_cohort_verdict(
            self.results.test_predictions, self.findings.labels, self.arms, self.spec.reference
        )

    @cached_property
    def second_accuracy_tests(self) -> list[Difference]:
        predictions, seed = self.results.test_predictions, abs(self.results.suite.seed)
        return bootstrap_tests(predictions, self.arms, seed, self.spec.reference)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        means = {arm: self.findings.percent(arm, WHOLE_AUC).mean() for arm in self.finished}
        verdicts = [verdict(self.heading, means, self.auc_tests, self.spec.reference)]
        if self.second_scores is not None:
            means = (100 * self.second_scores.groupby("arm", sort=False)[AUC.key].mean()).to_dict()
            about = f"{self.heading}, on the second cohort"
            verdicts.append(verdict(about, means, self.second_auc_tests, self.spec.reference))
        return verdicts

    def scores(self) -> Table:
        frame = self._summary(self.findings.scores, PAPERS_METRICS)
        if self.published:
            for metric in PAPERS_METRICS:
                figures = [self.published.get(arm, {}).get(metric, (NAN, NAN)) for arm in self.arms]
                frame[[f"published_{metric}_mean", f"published_{metric}_sd"]] = figures
        best = winner(self.auc_tests.pairs)
        header, rows = self._rows(frame, PAPERS_METRICS, self.findings.scores, best)
        note = f"Percent on the {self.findings.test_set}: mean ± SD over {self._repeats(frame)}."
        if best:
            note += f" By the verdict, {best} has a higher AUC than every other arm."
        if header[-1] == ONE_CLASS:
            note += f" {ONE_CLASS} counts the repeats in which an arm gave everybody the same class."
        return Table(self.key, self.heading, header, rows, frame, note, 2, key=self.key)

    def further_scores(self) -> Table:
        frame = self._summary(self.findings.scores, FURTHER_METRICS)
        note = (
            "Percent, mean ± SD. Balanced accuracy and the positive and negative predictive values are on the "
            f"{self.findings.test_set}, over the repeats in which they are defined. The last two metrics are on the "
            "whole test set, since matching reads test labels."
        )
        header, rows = self._rows(frame, FURTHER_METRICS, self.findings.scores)
        return Table(f"{self.key}-further", "Further metrics", header, rows, frame, note, 2, folded=True)

    def distances(self) -> Table:
        layouts, voxel_mm = self.findings.layouts, self.findings.suite.box.voxel_mm
        records = [
            (arm, self.findings.patch_size(arm), mean_distance(layouts[arm], voxel_mm) if arm in layouts else NAN, mm)
            for arm, mm in self.spec.published_distances_mm.items()
        ]
        frame = pd.DataFrame(records, columns=["arm", "patch_size", "distance_mm", "published_distance_mm"])
        rows = [Row([arm, size, *(phrases.number(mm, ".2f") for mm in both)]) for arm, size, *both in records]
        header = ["Arm", "Patch size", "Mean distance (mm)", "Published"]
        note = "Between two voxels of one patch, summed exactly over all pairs."
        return Table(f"{self.key}-distances", "Mean distance within a patch", header, rows, frame, note, 2)

    def second_cohort(self) -> list[Table]:
        if self.second_scores is None:
            return []
        frame = self._summary(self.second_scores, SECOND_COHORT_METRICS)
        header, rows = self._rows(frame, SECOND_COHORT_METRICS, self.second_scores, winner(self.second_auc_tests.pairs))
        note = f"Percent on a cohort that training never saw: mean ± SD over {self._repeats(frame)}."
        return [Table(f"{self.key}-second-cohort", "On the second cohort", header, rows, frame, note, 2)]

    def _summary(self, scores: pd.DataFrame, metrics: Iterable[str]) -> pd.DataFrame:
        records = []
        for arm in self.arms:
            percent = 100 * scores.loc[scores.arm == arm, list(metrics)].astype(float)
            record = {"arm": arm, "description": self.findings.description(arm), "repeats": len(percent)}
            for metric in metrics:
                record |= {f"{metric}_mean": percent[metric].mean(), f"{metric}_sd": percent[metric].std()}
            records.append(record)
        return pd.DataFrame(records)

    def _rows(
        self, frame: pd.DataFrame, metrics: Mapping[str, str], scores: pd.DataFrame, best: str | None = None
    ) -> tuple[list[str], list[Row]]:
        """The header and the rows. The columns `Repeats` and `One class` appear only where they tell something."""
        header = ["Arm", "Description", "Repeats", *metrics.values(), ONE_CLASS]
        one_class = one_class_repeats(scores)
        if frame.repeats.nunique() == 1:
            header.remove("Repeats")
        if not frame.arm.isin(one_class).any():
            header.remove(ONE_CLASS)
        rows = []
        for record in frame.to_dict("records"):
            arm, repeats = record["arm"], record["repeats"]
            own = {"Arm": arm, "Description": record["description"], "Repeats": str(repeats)}
            own[ONE_CLASS] = f"{one_class[arm]} of {repeats}" if arm in one_class else ""
            published = {}
            for metric, heading in metrics.items():
                own[heading] = phrases.mean_and_sd(record[f"{metric}_mean"], record[f"{metric}_sd"])
                theirs = record.get(f"published_{metric}_mean"), record.get(f"published_{metric}_sd")
                published[heading] = phrases.mean_and_sd(*theirs)
            rows.append(Row([own[heading] for heading in header], bold=arm == best))
            if set(published.values()) != {NOTHING}:
                rows.append(Row(["published", *(published.get(heading, "") for heading in header[1:])], published=True))
        return header, rows

    def _repeats(self, frame: pd.DataFrame) -> str:
        alike = frame.repeats.nunique() == 1
        return phrases.count(frame.repeats[0], "repeat") if alike else "the repeats that each arm finished"


def comparisons_of(findings: Findings) -> dict[str, Comparison]:
    """The suite's comparisons, by their keys."""
    tables = findings.suite.tables.items()
    return {key: Comparison(findings, key, spec) for key, spec in tables if isinstance(spec, ComparisonTable)}
