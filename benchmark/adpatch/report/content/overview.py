"""A report's verdicts and cautions, and the suite's own tables. The files and the terminal both draw on these."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from adpatch.analysis.metrics import RUN
from adpatch.analysis.results import Results
from adpatch.errors import InputError
from adpatch.report.content import phrases
from adpatch.report.content.comparison import comparisons_of
from adpatch.report.content.demographics import class_names, cohort_table
from adpatch.report.content.departures import CLAIMS, departures
from adpatch.report.content.document import SYNTHETIC, Row, Table, Verdict
from adpatch.report.content.findings import STAGES, Findings, one_class_repeats
from adpatch.report.content.privacy import Censor
from adpatch.report.content.tables import architecture_table, literature_table
from adpatch.suite.table_settings import ArchitectureTable, CohortTable, ComparisonTable, LiteratureTable
from adpatch.volumes.atlas import Atlas, read_atlas

SYNTHETIC_NOTICE = f"{SYNTHETIC} data: made-up subjects, whose scores say nothing about Alzheimer's disease."
LATE = 0.9  # a best epoch after this share of the cap shows that the fit was still improving
NEAR_CHANCE = 0.98  # a validation loss above this share of a guess's has not left chance
FIT = [*RUN, "stage", "patch"]
COLUMNS = ["arm", "stage", "fits", "still_improving", "collapsed"]
UNCHECKED = "The software cannot check that. If it is wrong, those scores are too high."


class Flag(NamedTuple):
    title: str
    unit: str  # what is counted
    meaning: str


FLAGS = {
    "one_class": Flag("One class", "repeats", "everybody got the same class, so the accuracy is that of a guess"),
    "one_class_second_cohort": Flag("One class, second cohort", "repeats", "everybody there got the same class"),
    "same_probability": Flag("Same probability", "repeats", "everybody got one probability, which is an AUC of 50"),
    "collapsed": Flag("Never left chance", "fits", "the fit saw no signal, or its training failed"),
    "still_improving": Flag("Still improving", "fits", "it met the epoch cap, so more epochs may change the scores"),
}


class Overview:
    def __init__(self, results: Results) -> None:
        self.findings, self.censor = Findings(results), Censor(results)
        self.departures = departures(self.findings, self.censor)
        self.comparisons = comparisons_of(self.findings)

    @cached_property
    def atlas(self) -> Atlas | None:
        """A run checks its atlas before training. But a stored study must open even if that file has gone since."""
        try:
            return read_atlas(self.findings.suite.atlas, self.findings.suite.box)
        except InputError:
            return None

    def notices(self) -> list[str]:
        """What a reader must know before any score, in one line each."""
        notices = [SYNTHETIC_NOTICE] if self.findings.synthetic else []
        if missing := len(self.findings.results.missing):
            planned = len(self.findings.arms) * self.findings.suite.repeats
            notices.append(f"INCOMPLETE: of the {planned:,} repeats of all arms, {missing:,} did not finish.")
        if self.findings.other_task:
            trained = " against ".join(class_names(self.findings.results.dataset.cohort))
            notices.append(
                f"The second cohort is another task: the arms learned {trained}, and are scored there on "
                f"{self.findings.other_task}. So it shows transfer, and does not confirm the first cohort's scores."
            )
        return notices

    def verdicts(self) -> list[Verdict]:
        return [verdict for comparison in self.comparisons.values() for verdict in comparison.verdicts]

    def oracle(self) -> list[str]:
        """A sentence for a planted cohort, if it is large enough to have an oracle."""
        cohorts = {"this cohort": self.findings.results.dataset, "the second": self.findings.results.test_dataset}
        aucs = [f"{each.oracle_auc:.1%} on {name}" for name, each in cohorts.items() if each and each.oracle_auc]
        meaning = "It shows how much is left to gain, and is no strict ceiling."
        return [f"An oracle, which knows the pattern, has an AUC of {phrases.listed(aucs)}. {meaning}"] if aucs else []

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
        warnings = list(results.dataset.warnings)
        for name, dataset in self.findings.further_cohorts.items():
            warnings += [f"{name.capitalize()}: {text}" for text in dataset.warnings]
        warnings += results.warnings
        for key, claim in CLAIMS.items():
            if arms := [name for name, arm in results.suite.arms.items() if getattr(arm, key)]:
                warnings.append(f"The suite's author states that {claim.format(phrases.listed(arms))}. {UNCHECKED}")
        if self.atlas is None:
            warnings.append("The suite's atlas can no longer be read, so this report names no regions.")
        return [*self._missing(), *dict.fromkeys(map(self.censor.text, warnings))]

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


def flags_table(overview: Overview) -> Table:
    """A row for each arm whose training went wrong in some way, and a column for each way that occurred."""
    findings, fits = overview.findings, _count_flags(overview.findings).groupby("arm").sum()
    repeats = findings.scores.groupby("arm").size()
    flat = {arm: n for each in overview.comparisons.values() for arm, n in each.auc_tests.collapsed.items()}
    second = {} if findings.second_scores is None else one_class_repeats(findings.second_scores)
    counts = [one_class_repeats(findings.scores), second, flat, fits.collapsed, fits.still_improving]
    frame = pd.DataFrame(dict(zip(FLAGS, counts, strict=True)) | {"repeats": repeats, "fits": fits.fits})
    frame = frame.reindex(findings.arms).fillna(0).astype(int).rename_axis("arm")
    frame = frame[frame[list(FLAGS)].any(axis="columns")].reset_index()
    shown = {column: flag for column, flag in FLAGS.items() if frame[column].any()}
    rows = []
    for record in frame.to_dict("records"):
        cells = [f"{record[key]:,} of {record[flag.unit]:,}" if record[key] else "" for key, flag in shown.items()]
        rows.append(Row([record["arm"], *cells]))
    header = ["Arm", *(f"{flag.title} ({flag.unit})" for flag in shown.values())]
    note = " ".join(f"{flag.title}: {flag.meaning}." for flag in shown.values())
    return Table("cautions", "Training to check", header, rows, frame, note)


def training_table(findings: Findings) -> Table:
    frame = _count_flags(findings)
    rows = [Row([arm, stage, *(f"{n:,}" for n in counts)]) for arm, stage, *counts in frame.itertuples(index=False)]
    header = ["Arm", "Stage", "Fits", "Still improving", "Never left chance"]
    note = (
        "Over all repeats, for the fits that train by epochs. A fit was still improving if it reached the epoch cap "
        f"with its best validation loss in the last {100 * (1 - LATE):.0f}% of the epochs. It never left chance "
        f"(it collapsed) if that loss was not {100 * (1 - NEAR_CHANCE):.0f}% below the cross-entropy of a guess."
    )
    return Table("training", "Fits to look at", header, rows, frame, note, 2)


def _count_flags(findings: Findings) -> pd.DataFrame:
    """A row per arm and stage, with the `COLUMNS`."""
    results, suite = findings.results, findings.suite
    best_losses = results.histories.groupby(FIT, as_index=False).validation_loss.min()
    if best_losses.empty:
        return pd.DataFrame(columns=COLUMNS)
    limits = []
    for run in results.counts[results.counts.arm.isin(suite.arms)].itertuples():
        arm, share = suite.arms[run.arm], run.train_positive / (run.train_positive + run.train_negative)
        for setting, stage in STAGES.items():
            training = getattr(suite.varied(arm, arm.per_repeat.get(run.repeat)), setting)
            guess = np.log(2) if training.class_weights else entr([share, 1 - share]).sum()
            limits.append(
                {"arm": run.arm, "repeat": run.repeat, "stage": stage, "cap": training.epochs, "guess": guess}
            )
    fits = findings.ordered(results.fits.merge(best_losses, on=FIT).merge(pd.DataFrame(limits), on=[*RUN, "stage"]))
    flags = fits.assign(
        fits=1,
        still_improving=(fits.epochs >= fits.cap) & (fits.best_epoch > LATE * fits.cap),
        collapsed=fits.validation_loss > NEAR_CHANCE * fits.guess,
    )
    return flags[COLUMNS].groupby(["arm", "stage"], sort=False, as_index=False).sum()
