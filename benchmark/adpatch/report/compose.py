"""Puts a report's parts in order, and gives each a file name of its own."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from adpatch.report import figures, wording
from adpatch.report.canvas import styled
from adpatch.report.comparison import Comparison
from adpatch.report.demographics import cohort_table, head_count
from adpatch.report.document import Document, Figure, Section, Table, marked
from adpatch.report.methods import citations, methods_paragraphs
from adpatch.report.summary import Summary
from adpatch.report.tables import choices_table, cost_table, layouts_table
from adpatch.suite.table_settings import CohortTable

RECORDS = ("scores", "second-cohort-scores", "patches", "resources")  # CSV files whose names no table may take
LONGEST_STEM = 150  # bytes
OPEN_CHOICES = (
    "The paper leaves choices open, such as where the box lies, which patches are dropped and the strength of the L2 "
    "penalty. For those, its protocol is taken to be this software's defaults. The corrected t-test is an addition."
)


def file_stems(names: Iterable[str], taken: Iterable[str] = ()) -> Iterator[str]:
    """For each name, a stem that is safe and differs from the others, also on a file system that ignores case."""
    used = set(taken)
    for name in names:
        safe = re.sub(r"[^\w .+()-]+", "_", unicodedata.normalize("NFC", name)).encode()[:LONGEST_STEM]
        stem = first = safe.decode(errors="ignore").strip(" .") or "_"
        number = 1
        while stem.casefold() in used:
            number += 1
            stem = f"{first}-{number}"
        used.add(stem.casefold())
        yield stem


def compose(summary: Summary, maps: Mapping[str, np.ndarray]) -> Document:
    findings, suite = summary.findings, summary.findings.suite
    with styled():
        sections = [
            section for section in _sections(summary, maps) if section.paragraphs or section.items or section.blocks
        ]

    blocks = [block for section in sections for block in section.blocks]
    # The suite's own tables have first choice of names.
    tables = sorted((block for block in blocks if isinstance(block, Table)), key=lambda table: not table.key)
    drawings = [block for block in blocks if isinstance(block, Figure)]
    final: dict[int, Table | Figure] = {}
    for table, stem in zip(tables, file_stems((table.name for table in tables), RECORDS), strict=True):
        final[id(table)] = replace(marked(table) if findings.synthetic else table, name=stem)
    for figure, stem in zip(drawings, file_stems(figure.name for figure in drawings), strict=True):
        final[id(figure)] = replace(figure, name=stem)

    people = " + ".join(head_count(findings.results.dataset.cohort))
    facts = [people, wording.count(len(findings.arms), "arm"), wording.count(suite.repeats, "repeat")]
    return Document(
        title=suite.title or suite.name,
        subtitle=" · ".join(
            [suite.name] * bool(suite.title) + facts + ["INCOMPLETE"] * (not summary.departures.complete)
        ),
        standing=summary.standing(),
        synthetic=findings.synthetic,
        verdicts=summary.verdicts(),
        cautions=summary.cautions(),
        sections=[replace(section, blocks=[final[id(block)] for block in section.blocks]) for section in sections],
    )


def _sections(summary: Summary, maps: Mapping[str, np.ndarray]) -> Iterator[Section]:
    findings = summary.findings
    yield Section("About this study", findings.suite.notes)
    for key in findings.suite.tables:
        table = summary.table(key)
        details = _details(summary.comparisons[key]) if key in summary.comparisons else ()
        yield Section(table.title, blocks=[table, *details])
    if findings.suite.best_of:
        choices = choices_table(findings)
        yield Section(choices.title, blocks=[choices])
    if findings.layouts:
        yield Section("Patches", blocks=[*figures.brain_figures(findings, maps), layouts_table(findings)])
    yield Section("Patch size and training size", blocks=list(figures.trend_figures(findings)))
    cost = cost_table(findings)
    yield Section("Training", blocks=[*figures.training_figures(findings, cost.frame), *[cost] * bool(cost.rows)])
    yield _data(summary)
    yield Section("Methods", methods_paragraphs(findings, summary.censor), citations(findings))
    yield Section("Departures from the paper", [OPEN_CHOICES], summary.departures.items or ["none"])


def _details(comparison: Comparison) -> Iterator[Table | Figure]:
    spec = comparison.spec
    if any(arm != other for arm, other in spec.against.items()):
        yield comparison.losses()
    yield from figures.comparison_figures(comparison)
    yield from comparison.second_cohort()
    if spec.published_distances_mm:
        yield comparison.distances()
    if comparison.pairs:
        yield comparison.papers_test()
        yield comparison.pair_tests()
    yield comparison.further_scores()


def _data(summary: Summary) -> Section:
    results = summary.findings.results
    cohort, second = results.dataset.cohort, results.test_dataset and results.test_dataset.cohort
    notes, credits = list(cohort.notes), [cohort.credit]
    tables: list[Table | Figure] = []
    if len(cohort.exclusions):
        notes.append(f"Rows and files left out: {len(cohort.exclusions):,}. They are listed in the work folder only.")
    if not any(isinstance(spec, CohortTable) for spec in summary.findings.suite.tables.values()):
        tables.append(cohort_table(cohort, "demographics", CohortTable(kind="cohort")))
    if second:
        notes += [f"Second cohort: {note}" for note in second.notes]
        credits.append(second.credit)
        tables.append(cohort_table(second, "second-cohort", CohortTable(kind="cohort", title="The second cohort")))
    return Section("Data", list(dict.fromkeys(filter(None, credits))), list(map(summary.censor.text, notes)), tables)
