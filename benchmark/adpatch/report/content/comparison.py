"""A suite's comparison: its tests, and its tables of scores and of tests."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import pandas as pd

from adpatch.analysis.metrics import ACCURACY, AUC, BALANCED_ACCURACY, METRIC_TABLE, SENSITIVITY, SPECIFICITY
from adpatch.analysis.results import Results
from adpatch.analysis.statistics import (
    Anova,
    AucVerdict,
    Difference,
    auc_verdict,
    bootstrap_tests,
    paper_test,
    second_cohort_verdict,
)
from adpatch.analysis.statistics.paired import holm
from adpatch.report.content import phrases
from adpatch.report.content.document import NOTHING, Row, Table, Verdict
from adpatch.report.content.findings import WHOLE_AUC, Findings, one_class_repeats
from adpatch.report.content.geometry import mean_distance
from adpatch.report.content.verdicts import verdict, winner
from adpatch.suite.table_settings import ComparisonTable

# The columns of each table of scores, with their headings.
PAPERS_METRICS = {metric.key: metric.label for metric in METRIC_TABLE.values() if metric.in_paper}
FURTHER_METRICS = {each.key: each.label for each in (BALANCED_ACCURACY, *METRIC_TABLE.values()) if not each.in_paper}
WHOLE_METRICS = {f"{metric.key}_whole": f"{metric.label}, whole" for metric in (ACCURACY, AUC)}
SECOND_COHORT_METRICS = {
    metric.key: metric.label for metric in (BALANCED_ACCURACY, ACCURACY, SENSITIVITY, SPECIFICITY, AUC)
}
ONE_CLASS = "One class"
NAN = float("nan")
CHANCE_AUC = 50
UNTESTED = "They are not tested, because the tests on accuracy hold for random splits only."
TEST_HEADER = ["Repeats", "Difference", "95% interval", "p (Holm)"]
ACCURACY_COLUMNS = ["first", "second", "repeats", "difference", "low", "high", "t", "df", "p", "p_holm", "significant"]
VERDICT_COLUMNS = ["first", "second", "difference", "low", "high", "df", "detectable", "p", "p_holm"]
CHANCE_COLUMNS = ["arm", "repeats", "auc", "low", "high", "df", "detectable", "p", "p_holm", "one_class_repeats"]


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
        findings, results = self.findings, self.results
        study = results.predictions, results.splits, findings.labels, results.suite.split
        return auc_verdict(*study, self.arms, self.spec.reference, findings.pretrained)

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
        findings, predictions = self.findings, self.results.test_predictions
        return second_cohort_verdict(predictions, findings.labels, self.arms, self.spec.reference, findings.pretrained)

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
            if self.findings.other_task:
                about += f" (another task: {self.findings.other_task})"
            verdicts.append(verdict(about, means, self.second_auc_tests, self.spec.reference))
        return verdicts

    def scores(self) -> Table:
        metrics = PAPERS_METRICS
        if self.findings.has_two_aucs:
            metrics = metrics | {AUC.key: f"{AUC.label}, matched", WHOLE_AUC: WHOLE_METRICS[WHOLE_AUC]}
        frame = self._summary(self.findings.scores, PAPERS_METRICS)
        if self.published:
            for metric in PAPERS_METRICS:
                figures = [self.published.get(arm, {}).get(metric, (NAN, NAN)) for arm in self.arms]
                frame[[f"published_{metric}_mean", f"published_{metric}_sd"]] = figures
        best = winner(self.auc_tests.pairs)
        frame = frame.merge(self._summary(self.findings.scores, [WHOLE_AUC]))
        header, rows = self._rows(frame, metrics, self.findings.scores, best)
        note = f"Percent on the {self.findings.test_set}: mean ± SD over {self._repeats(frame)}."
        if WHOLE_AUC in metrics:
            note += " The paper scores that set. The verdict uses every test subject, and so does the last AUC."
        if best:
            note += f" By the verdict, {best} has a higher AUC than every other arm."
        if header[-1] == ONE_CLASS:
            note += f" {ONE_CLASS} counts the repeats in which an arm gave everybody the same class."
        return Table(self.key, self.heading, header, rows, frame, note, 2, key=self.key)

    def further_scores(self) -> Table:
        frame, shown = self._summary(self.findings.scores, FURTHER_METRICS | WHOLE_METRICS), FURTHER_METRICS
        note = (
            "Percent, mean ± SD. Balanced accuracy and the positive and negative predictive values are on the "
            f"{self.findings.test_set}, over the repeats in which they are defined."
        )
        if self.findings.has_two_aucs:
            shown = FURTHER_METRICS | WHOLE_METRICS
            note += " The last two metrics are on the whole test set, since matching reads test labels."
        header, rows = self._rows(frame, shown, self.findings.scores)
        return Table(f"{self.key}-further", "Further metrics", header, rows, frame, note, 2)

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
        if self.findings.other_task:
            note += f" It is another task: {self.findings.other_task}."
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
            if covariates := self.findings.covariates(arm):
                own["Description"] += f"; uses {phrases.listed(covariates)}"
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


def in_percent(tests: Sequence[Difference]) -> pd.DataFrame:
    """A row per test. Differences are in points of percent, and what is undefined is NaN."""
    records = [asdict(test) | {"difference": test.mean, "significant": test.significant} for test in tests]
    frame = pd.DataFrame(records, columns=[*ACCURACY_COLUMNS, "detectable"])
    points = ["difference", "low", "high", "detectable"]
    frame[points] = 100 * frame[points].astype(float)
    return frame.astype(dict.fromkeys(["t", "df", "p", "p_holm"], float))


def verdict_frames(results: Results) -> dict[str, pd.DataFrame]:
    """The tests on AUC as the report's CSV files hold them, for `StudyView.verdicts`."""
    comparisons = comparisons_of(Findings(results)).values()
    tables = [table for each in comparisons for table in (*verdict_tables(each), *second_cohort_tests(each)[:1])]
    return {table.name: table.frame for table in tables}


def verdict_tables(comparison: Comparison) -> list[Table]:
    """The tests on AUC between arms, if there are two or more, and against chance."""
    pairs = _auc_pairs(f"{comparison.key}-verdict", "The verdict: tests on AUC", comparison.auc_tests)
    return [pairs, _chance(comparison)] if pairs.rows else [_chance(comparison)]


def second_cohort_tests(comparison: Comparison) -> list[Table]:
    """Between arms on the second cohort: on AUC, and on balanced accuracy."""
    if comparison.second_scores is None or len(comparison.arms) < 2:
        return []
    name = f"{comparison.key}-second-cohort"
    on_auc = _auc_pairs(f"{name}-verdict", "The verdict on the second cohort", comparison.second_auc_tests)
    frame = in_percent(comparison.second_accuracy_tests)[ACCURACY_COLUMNS]
    rows = [Row([f"{row.first} − {row.second}", *_test_cells(row), _finding(row)]) for row in frame.itertuples()]
    note = (
        "Points of balanced accuracy. Every repeat scores the same subjects, so the test is a bootstrap over "
        "subjects and repeats, with Holm's adjustment; the intervals are not adjusted."
    )
    title, header = "Tests on balanced accuracy on the second cohort", ["Pair", *TEST_HEADER, "Finding"]
    return [on_auc, Table(f"{name}-pairs", title, header, rows, frame, note)]


def _auc_pairs(name: str, title: str, tests: AucVerdict) -> Table:
    frame = in_percent(tests.pairs)
    rows = [
        Row([f"{row.first} − {row.second}", *_test_cells(row), _detectable(row.detectable), _finding(row)])
        for row in frame.itertuples()
    ]
    note = tests.reason or (
        f"Points of AUC on the whole test set, by {tests.method}. Holm's method adjusts p for the number of rows; the "
        "intervals are not adjusted. Detectable is the true difference that such a study finds 80% of the time."
    )
    return Table(name, title, ["Pair", *TEST_HEADER, "Detectable", "Verdict"], rows, frame[VERDICT_COLUMNS], note)


def against_chance(comparison: Comparison, second_cohort: bool = False) -> pd.DataFrame:
    """A row per arm: its mean AUC on the whole test set, with the interval and the test against chance."""
    findings = comparison.findings
    tests = comparison.second_auc_tests if second_cohort else comparison.auc_tests
    scores, column = (comparison.second_scores, AUC.key) if second_cohort else (findings.scores, WHOLE_AUC)
    assert scores is not None
    frame, one_class = in_percent(tests.chance).rename(columns={"first": "arm"}), one_class_repeats(scores)
    return frame.assign(
        auc=[100 * scores.loc[scores.arm == arm, column].astype(float).mean() for arm in frame.arm],
        low=CHANCE_AUC + frame.low,
        high=CHANCE_AUC + frame.high,
        one_class_repeats=[one_class.get(arm, 0) for arm in frame.arm],
    )


def _chance(comparison: Comparison) -> Table:
    frame = against_chance(comparison)
    findings = {True: "better than chance", False: "worse than chance"}
    rows = []
    for row in frame.itertuples():
        interval = phrases.UNDEFINED if pd.isna(row.low) else f"{row.low:.1f} to {row.high:.1f}"
        cells = [row.arm, str(row.repeats), phrases.number(row.auc), interval, phrases.p_value(row.p_holm)]
        rows.append(Row([*cells, findings[row.auc > CHANCE_AUC] if row.significant else _finding(row)]))
    note = "Percent on the whole test set, where chance is 50. The test is the verdict's, with Holm over the arms."
    header = ["Arm", "Repeats", "AUC", "95% interval", "p (Holm)", "Verdict"]
    return Table(f"{comparison.key}-chance", "Against chance", header, rows, frame[CHANCE_COLUMNS], note)


def accuracy_pairs_table(comparison: Comparison) -> Table:
    random_splits = comparison.findings.random_splits
    tukey = {frozenset((pair.first, pair.second)): pair.p for pair in comparison.anova.tukey} if random_splits else {}
    frame = in_percent(comparison.accuracy_tests)[ACCURACY_COLUMNS]
    frame["p_tukey"] = [tukey.get(frozenset((pair.first, pair.second))) for pair in comparison.accuracy_tests]
    rows = [
        Row([f"{row.first} − {row.second}", *_test_cells(row), phrases.p_value(row.p_tukey), _finding(row)])
        for row in frame.itertuples()
    ]
    note = (
        "Points of accuracy, paired by repeat: Nadeau and Bengio's corrected t-test with Holm's adjustment; the "
        "intervals are not adjusted. Tukey's p is the paper's test, for these subjects only. Neither is the verdict."
    )
    if not random_splits:
        note = f"Points of accuracy, paired by repeat. {UNTESTED}"
    header = ["Pair", *TEST_HEADER, "p (Tukey)", "Finding"]
    return Table(f"{comparison.key}-pairs", "Tests on accuracy", header, rows, frame, note)


def anova_table(comparison: Comparison) -> Table:
    anova, published = comparison.anova, comparison.spec.published_anova
    record = {name: value for name, value in asdict(anova).items() if name != "tukey"}
    scale = anova.gg_epsilon if anova.gg_applied and anova.gg_epsilon else 1
    cells = [
        "This run",
        str(anova.repeats),
        phrases.UNDEFINED if anova.F is None else f"{anova.F:.3f}",
        f"{round(scale * anova.df1, 1):g}, {round(scale * anova.df2, 1):g}",
        phrases.p_value(anova.p_reported),
        phrases.p_value(anova.mauchly_p),
        f"epsilon {anova.gg_epsilon:.2f}" if anova.gg_applied else "not applied",
    ]
    rows = [Row(cells)]
    if published:
        record |= {"published_F": published.F, "published_p": published.p}
        rows.append(Row(["published", "", f"{published.F:.3f}", "", published.p, "", ""], published=True))
    note = (
        "On accuracy. It treats the repeats as independent, which overlapping splits are not, so it holds for "
        "these subjects only and is not the verdict."
    )
    header = ["", "Repeats", "F", "df", "p", "Mauchly's p", "Greenhouse–Geisser"]
    title = "The paper's test: repeated-measures ANOVA"
    return Table(f"{comparison.key}-anova", title, header, rows, pd.DataFrame([record]), note)


def loss_table(comparison: Comparison) -> Table:
    findings, against = comparison.findings, comparison.spec.against.items()
    family = holm([findings.compare_accuracy([other, arm])[0] for arm, other in against if other != arm])
    test = (
        "This is the corrected t-test, with Holm's adjustment over these rows." if findings.random_splits else UNTESTED
    )
    note = f"Points of accuracy lost, paired by repeat. {test}"
    frame = in_percent(family)[ACCURACY_COLUMNS].rename(
        columns={"second": "arm", "first": "against", "difference": "loss"}
    )
    frame.insert(0, "arm", frame.pop("arm"))
    accuracy = {
        arm: figures[ACCURACY.key][0]
        for table in [*findings.suite.tables.values(), comparison.spec]
        if isinstance(table, ComparisonTable)
        for arm, figures in published_figures(table).items()
        if ACCURACY.key in figures
    }
    published = [round(accuracy.get(pair.first, NAN) - accuracy.get(pair.second, NAN), 6) for pair in family]
    header = ["Arm", "Against", "Repeats", "Loss", *TEST_HEADER[2:]]
    cells = [[row.second, row.first, *_test_cells(row)] for row in in_percent(family).itertuples()]
    if pd.notna(published).any():
        frame["published_loss"] = published
        header.append("Published loss")
        cells = [[*row, phrases.signed(loss)] for row, loss in zip(cells, published, strict=True)]
    return Table(f"{comparison.key}-loss", "Loss of accuracy", header, [Row(row) for row in cells], frame, note, 2)


def _test_cells(row: Any) -> list[str]:
    interval = phrases.interval(row.low, row.high)
    return [str(row.repeats), phrases.signed(row.difference), interval, phrases.p_value(row.p_holm)]


def _detectable(points: float) -> str:
    return NOTHING if pd.isna(points) else "over 100" if points > 100 else f"{points:.1f}"


def _finding(row: Any) -> str:
    return "not tested" if pd.isna(row.p_holm) else "differ" if row.significant else "not distinguishable"
