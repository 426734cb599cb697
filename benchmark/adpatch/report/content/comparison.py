"""A suite's comparison table, and the tables that go with it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from functools import cached_property
from typing import Any

import pandas as pd

from adpatch.analysis.metrics import METRICS
from adpatch.analysis.statistics import Anova, Difference, bootstrap_tests, corrected_tests, paper_test
from adpatch.analysis.statistics.paired import holm
from adpatch.report.content import phrases
from adpatch.report.content.document import NOTHING, Row, Table, Verdict
from adpatch.report.content.findings import Findings
from adpatch.report.content.geometry import mean_distance
from adpatch.report.content.verdicts import verdict, winner
from adpatch.suite.table_settings import ComparisonTable

PAPERS_METRICS = {"acc": "ACC", "sen": "SEN", "spe": "SPE", "f1": "F1", "auc": "AUC"}
FURTHER_METRICS = {"bacc": "BACC", "ppv": "PPV", "npv": "NPV", "acc_whole": "ACC, whole", "auc_whole": "AUC, whole"}
PAIR_HEADER = ["Repeats", "Difference", "95% interval", "p (Holm)"]
NAN = float("nan")


class Comparison:
    def __init__(self, findings: Findings, key: str, spec: ComparisonTable) -> None:
        self.findings, self.key, self.spec = findings, key, spec
        self.arms = spec.compared
        self.finished = findings.finished(self.arms)
        self.published: dict[str, Mapping[Any, tuple[float, float]]] = dict(spec.published)
        self.heading = spec.title or key[0].upper() + key[1:]

    @cached_property
    def pairs(self) -> list[Difference]:
        return corrected_tests(self.findings.scores, self.arms, self.findings.ratios)

    @cached_property
    def anova(self) -> Anova:
        return paper_test(self.findings.scores, self.finished)

    @cached_property
    def second_scores(self) -> pd.DataFrame | None:
        scores = self.findings.second_scores
        return None if scores is None or not scores.arm.isin(self.arms).any() else scores[scores.arm.isin(self.arms)]

    @cached_property
    def second_pairs(self) -> list[Difference]:
        return bootstrap_tests(self.findings.results.test_predictions, self.arms, "bacc", abs(self.findings.suite.seed))

    def verdicts(self) -> list[Verdict]:
        means = {arm: self.findings.percent(arm).mean() for arm in self.finished}
        verdicts = [verdict(self.heading, means, self.pairs)]
        if self.second_scores is not None:
            means = (100 * self.second_scores.groupby("arm", sort=False).bacc.mean()).to_dict()
            about = f"{self.heading}, on the second cohort"
            verdicts.append(verdict(about, means, self.second_pairs, "balanced accuracy"))
        return verdicts

    def scores(self) -> Table:
        frame = self._summary(self.findings.scores, list(PAPERS_METRICS))
        if self.published:
            for metric in PAPERS_METRICS:
                figures = [self.published.get(arm, {}).get(metric, (NAN, NAN)) for arm in self.arms]
                frame[[f"published_{metric}_mean", f"published_{metric}_sd"]] = figures
        best = winner(self.pairs)
        header, rows = self._rows(frame, PAPERS_METRICS, best)
        note = f"Percent on the {self.findings.test_set}: mean ± SD over {self._repeats(frame)}."
        note += f" By the corrected test, {best} is more accurate than every other arm." if best else ""
        return Table(self.key, self.heading, header, rows, frame, note, 2, key=self.key)

    def further_scores(self) -> Table:
        frame = self._summary(self.findings.scores, list(FURTHER_METRICS))
        note = (
            "Percent, mean ± SD. Balanced accuracy and the positive and negative predictive values are on the "
            f"{self.findings.test_set}, over the repeats in which they are defined. The last two columns are on the "
            "whole test set, since matching reads test labels."
        )
        header, rows = self._rows(frame, FURTHER_METRICS)
        return Table(f"{self.key}-further", "Further metrics", header, rows, frame, note, 2, folded=True)

    def pair_tests(self) -> Table:
        tukey = {(pair.first, pair.second): pair.p for pair in self.anova.tukey}
        frame = pair_frame(self.pairs)
        frame["p_tukey"] = [tukey.get((pair.first, pair.second)) for pair in self.pairs]
        rows = [
            Row([f"{row.first} − {row.second}", *_test_cells(row), phrases.p_value(row.p_tukey), _finding(row)])
            for row in frame.itertuples()
        ]
        note = (
            "Points of accuracy, paired by repeat. The verdict is Nadeau and Bengio's corrected t-test with Holm's "
            "adjustment; the intervals are not adjusted. Tukey's p is the paper's test, for these subjects only."
        )
        header = ["Pair", *PAIR_HEADER, "p (Tukey)", "Verdict"]
        return Table(f"{self.key}-pairs", "Tests between pairs of arms", header, rows, frame, note, folded=True)

    def papers_test(self) -> Table:
        anova, published = self.anova, self.spec.published_anova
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
        return Table(f"{self.key}-anova", title, header, rows, pd.DataFrame([record]), note)

    def losses(self) -> Table:
        scores, ratios = self.findings.scores, self.findings.ratios
        against = self.spec.against.items()
        family = holm([corrected_tests(scores, [other, arm], ratios)[0] for arm, other in against if other != arm])
        frame = pair_frame(family).rename(columns={"second": "arm", "first": "against", "difference": "loss"})
        frame.insert(0, "arm", frame.pop("arm"))
        accuracy = {
            arm: figures["acc"][0]
            for table in [*self.findings.suite.tables.values(), self.spec]
            if isinstance(table, ComparisonTable)
            for arm, figures in table.published.items()
            if "acc" in figures
        }
        published = [round(accuracy.get(pair.first, NAN) - accuracy.get(pair.second, NAN), 6) for pair in family]
        header = ["Arm", "Against", "Repeats", "Loss", *PAIR_HEADER[2:]]
        cells = [[row.second, row.first, *_test_cells(row)] for row in pair_frame(family).itertuples()]
        if pd.notna(published).any():
            frame["published_loss"] = published
            header.append("Published loss")
            cells = [[*row, phrases.signed(loss)] for row, loss in zip(cells, published, strict=True)]
        note = (
            "Points of accuracy lost, paired by repeat: the corrected t-test, with Holm's adjustment over these rows."
        )
        return Table(f"{self.key}-loss", "Loss of accuracy", header, [Row(row) for row in cells], frame, note, 2)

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
        metrics = {"bacc": "BACC", **{metric: metric.upper() for metric in METRICS[:3]}, "auc": "AUC"}
        frame = self._summary(self.second_scores, list(metrics))
        header, rows = self._rows(frame, metrics, winner(self.second_pairs))
        note = f"Percent on a cohort that training never saw: mean ± SD over {self._repeats(frame)}."
        tables = [Table(f"{self.key}-second-cohort", "On the second cohort", header, rows, frame, note, 2)]
        if self.second_pairs:
            frame = pair_frame(self.second_pairs)
            rows = [Row([f"{r.first} − {r.second}", *_test_cells(r), _finding(r)]) for r in frame.itertuples()]
            note = (
                "Points of balanced accuracy. Every repeat scores the same subjects, so the test is a bootstrap over "
                "subjects and repeats, with Holm's adjustment; the intervals are not adjusted."
            )
            name, title = f"{self.key}-second-cohort-pairs", "Tests between pairs of arms on the second cohort"
            tables.append(Table(name, title, ["Pair", *PAIR_HEADER, "Verdict"], rows, frame, note, folded=True))
        return tables

    def _summary(self, scores: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
        records = []
        for arm in self.arms:
            percent = 100 * scores.loc[scores.arm == arm, metrics].astype(float)
            record = {"arm": arm, "description": self.findings.description(arm), "repeats": len(percent)}
            for metric in metrics:
                record |= {f"{metric}_mean": percent[metric].mean(), f"{metric}_sd": percent[metric].std()}
            records.append(record)
        return pd.DataFrame(records)

    def _rows(
        self, frame: pd.DataFrame, metrics: dict[str, str], best: str | None = None
    ) -> tuple[list[str], list[Row]]:
        counted = frame.repeats.nunique() > 1
        rows = []
        for record in frame.to_dict("records"):
            own = [phrases.mean_and_sd(record[f"{metric}_mean"], record[f"{metric}_sd"]) for metric in metrics]
            cells = [record["arm"], record["description"], *[str(record["repeats"])] * counted, *own]
            rows.append(Row(cells, bold=(0, 2 + counted) if record["arm"] == best else ()))
            published = [
                phrases.mean_and_sd(record.get(f"published_{metric}_mean"), record.get(f"published_{metric}_sd"))
                for metric in metrics
            ]
            if set(published) != {NOTHING}:
                rows.append(Row(["published", "", *[""] * counted, *published], published=True))
        return ["Arm", "Description", *["Repeats"] * counted, *metrics.values()], rows

    def _repeats(self, frame: pd.DataFrame) -> str:
        alike = frame.repeats.nunique() == 1
        return phrases.count(frame.repeats[0], "repeat") if alike else "the repeats that each arm finished"


def pair_frame(pairs: Sequence[Difference]) -> pd.DataFrame:
    """In points of percent, like every table."""
    frame = pd.DataFrame(map(asdict, pairs), columns=[field.name for field in fields(Difference)])
    frame[["mean", "low", "high"]] = 100 * frame[["mean", "low", "high"]].astype(float)
    return frame.rename(columns={"mean": "difference"}).assign(significant=[pair.significant for pair in pairs])


def _test_cells(row: Any) -> list[str]:
    interval = phrases.interval(row.low, row.high)
    return [str(row.repeats), phrases.signed(row.difference), interval, phrases.p_value(row.p_holm)]


def _finding(row: Any) -> str:
    return "not tested" if pd.isna(row.p_holm) else "differ" if row.significant else "not distinguishable"
