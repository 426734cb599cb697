"""A report's verdicts and cautions, and the suite's own tables. The files and the terminal both draw on these."""

from dataclasses import replace

from adpatch.analysis.results import Results
from adpatch.report.content import phrases
from adpatch.report.content.comparison import comparisons_of
from adpatch.report.content.demographics import cohort_table
from adpatch.report.content.departures import departures
from adpatch.report.content.descriptive_tables import architecture_table, literature_table
from adpatch.report.content.document import SYNTHETIC, Table, Verdict
from adpatch.report.content.findings import Findings
from adpatch.report.content.privacy import Censor
from adpatch.report.content.training_checks import training_cautions
from adpatch.suite.table_settings import ArchitectureTable, CohortTable, ComparisonTable, LiteratureTable

SYNTHETIC_NOTICE = f"{SYNTHETIC} data: made-up subjects, whose scores say nothing about Alzheimer's disease."


class Overview:
    def __init__(self, results: Results) -> None:
        self.findings, self.censor = Findings(results), Censor(results)
        self.departures = departures(self.findings, self.censor)
        self.comparisons = comparisons_of(self.findings)

    def notices(self) -> list[str]:
        """What a reader must know before any score, in one line each."""
        notices = [SYNTHETIC_NOTICE] if self.findings.synthetic else []
        if missing := len(self.findings.results.missing):
            planned = len(self.findings.arms) * self.findings.suite.repeats
            notices.append(f"INCOMPLETE: of the {planned:,} repeats of all arms, {missing:,} did not finish.")
        return notices

    def verdicts(self) -> list[Verdict]:
        return [verdict for comparison in self.comparisons.values() for verdict in comparison.verdicts]

    def table(self, key: str) -> Table:
        match spec := self.findings.suite.tables[key]:
            case CohortTable():
                return cohort_table(self.findings.results.dataset.cohort, key, spec, key)
            case ArchitectureTable():
                return architecture_table(self.findings, key, spec)
            case LiteratureTable():
                table = literature_table(self.findings, key, spec)
            case ComparisonTable():
                table = self.comparisons[key].scores()
        if spec.published and self.departures.obstacles:
            return replace(table, note=f"{table.note} This run is not comparable with the published figures.")
        return table

    def cautions(self) -> list[str]:
        results = self.findings.results
        second = results.test_dataset.warnings if results.test_dataset else ()
        warnings = [*results.dataset.warnings, *(f"Second cohort: {text}" for text in second)]
        warnings += results.warnings
        faults = [*self._missing(), *self._one_class(), *self._one_probability(), *training_cautions(self.findings)]
        return [*faults, *dict.fromkeys(map(self.censor.text, warnings))]

    def _missing(self) -> list[str]:
        missing = self.findings.results.missing
        groups: dict[tuple[str, str], list[str]] = {}
        for (arm, reason), rows in missing.groupby(["arm", "reason"], sort=False):
            everything = len(rows) == self.findings.suite.repeats
            repeats = "every repeat" if everything else phrases.numbered("repeat", rows["repeat"])
            groups.setdefault((repeats, self.censor.text(reason).removesuffix(".")), []).append(arm)
        return [
            f"Missing: {repeats} of {phrases.listed(arms)} ({reason})." for (repeats, reason), arms in groups.items()
        ]

    def _one_class(self) -> list[str]:
        cautions = []
        cohorts = {"": self.findings.scores, " on the second cohort": self.findings.second_scores}
        for where, scores in cohorts.items():
            if scores is not None and scores.one_class.any():
                times = scores.groupby("arm", sort=False).one_class.agg(["sum", "size"])
                arms = phrases.listed(f"{arm} in {n} of {total}" for arm, n, total in times.itertuples() if n)
                cautions.append(f"Predicted one class only{where}: {arms} repeats. Such accuracy is that of a guess.")
        return cautions

    def _one_probability(self) -> list[str]:
        repeats = {arm: n for each in self.comparisons.values() for arm, n in each.auc_tests.collapsed.items() if n}
        if not repeats:
            return []
        arms = phrases.listed(f"{arm} in {phrases.count(n, 'repeat')}" for arm, n in repeats.items())
        return [f"Collapsed, and gave everybody the same probability: {arms}. The verdict counts that as an AUC of 50."]
