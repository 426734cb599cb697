"""Puts a report's parts in order, and gives each a file name of its own."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from adpatch.report.content import phrases
from adpatch.report.content.comparison import (
    Comparison,
    accuracy_pairs_table,
    anova_table,
    loss_table,
    second_cohort_tests,
    verdict_tables,
)
from adpatch.report.content.demographics import cohort_table, head_count, is_synthetic
from adpatch.report.content.document import Document, Figure, Section, Table, marked
from adpatch.report.content.methods_section import citations, maker, methods_paragraphs
from adpatch.report.content.overview import Overview, flags_table, training_table
from adpatch.report.content.tables import choices_table, cost_table, layouts_table, regions_table, subgroup_tables
from adpatch.report.figures import charts
from adpatch.report.figures.canvas import styled
from adpatch.suite.table_settings import CohortTable

RECORDS = ("scores", "second-cohort-scores", "patches", "resources")  # CSV files whose names no table may take
MOST_LAYOUTS = 4  # a figure of more is closed when the page opens
LONGEST_STEM = 150  # bytes
OPEN_CHOICES = (
    "The paper leaves choices open, such as where the box lies, which patches are dropped and the strength of the L2 "
    "penalty. For those, its protocol is taken to be this software's defaults. The test on AUC and the corrected "
    "t-test are additions."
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


def compose(overview: Overview, maps: Mapping[str, np.ndarray]) -> Document:
    findings, suite = overview.findings, overview.findings.suite
    with styled():
        sections = [each for each in _sections(overview, maps) if each != Section(each.title, folded=each.folded)]

    blocks = [block for section in sections for block in [*section.blocks, *section.details]]
    # The suite's own tables have first choice of names.
    tables = sorted((block for block in blocks if isinstance(block, Table)), key=lambda table: not table.key)
    drawings = [block for block in blocks if isinstance(block, Figure)]
    final: dict[int, Table | Figure] = {}
    for table, stem in zip(tables, file_stems((table.name for table in tables), RECORDS), strict=True):
        final[id(table)] = replace(marked(table) if findings.synthetic else table, name=stem)
    for figure, stem in zip(drawings, file_stems(figure.name for figure in drawings), strict=True):
        final[id(figure)] = replace(figure, name=stem)

    def named(blocks: list[Table | Figure]) -> list[Table | Figure]:
        return [final[id(block)] for block in blocks]

    people = " + ".join(head_count(findings.results.dataset.cohort))
    if is_synthetic(findings.results.dataset):
        people += f", pattern {suite.synthetic.pattern}"
    facts = [people, phrases.count(len(findings.arms), "arm"), phrases.count(suite.repeats, "repeat"), maker(findings)]
    return Document(
        title=suite.title or suite.name,
        subtitle=" · ".join([suite.name, *facts] if suite.title else facts),
        notices=overview.notices(),
        sections=[replace(each, blocks=named(each.blocks), details=named(each.details)) for each in sections],
    )


def _sections(overview: Overview, maps: Mapping[str, np.ndarray]) -> Iterator[Section]:
    findings, comparisons = overview.findings, overview.comparisons
    figures: list[Table | Figure] = list(charts.opening_figures(findings, comparisons.values()))
    crowded = len(set(map(tuple, findings.layouts.values()))) > MOST_LAYOUTS
    shown = len(figures) - crowded  # the patches come last
    paragraphs = overview.oracle() if comparisons else ["This suite compares no arms."]
    headlines = [replace(verdict, detail="") for verdict in overview.verdicts()]
    yield Section("Verdict", paragraphs, blocks=figures[:shown], verdicts=headlines, details=figures[shown:])
    flags = flags_table(overview)
    yield Section("Read with care", [overview.departures.standing], overview.cautions(), [flags] if flags.rows else [])
    yield Section("About this study", findings.suite.notes)
    places = []
    if findings.layouts:
        regions = [regions_table(findings, overview.atlas)] if overview.atlas and overview.atlas.names else []
        figures = [*charts.choice_figures(findings), *charts.accuracy_map_figures(findings, maps)]
        blocks: list[Table | Figure] = [*regions, *charts.attention_figures(findings)]
        places = [Section("Where the patches lie", blocks=blocks, details=[layouts_table(findings), *figures])]
    compared = [
        Section(
            each.heading,
            blocks=[overview.table(key), *each.second_cohort()],
            verdicts=each.verdicts,
            details=list(_details(each)),
        )
        for key, each in comparisons.items()
    ]
    yield from [*compared[:1], *places, *(replace(section, folded=True) for section in compared[1:])]

    tables = [overview.table(key) for key in findings.suite.tables if key not in comparisons]
    for table in [*tables, choices_table(findings)] if findings.suite.best_of else tables:
        yield Section(table.title, blocks=[table], folded=True)
    yield Section("Scores by group", blocks=list(subgroup_tables(findings, overview.censor)), folded=True)
    yield Section("Patch size and training size", blocks=list(charts.trend_figures(findings)), folded=True)
    cost = cost_table(findings)
    tables = [table for table in (training_table(findings), cost) if table.rows]
    yield Section("Training", blocks=[*charts.training_figures(findings, cost.frame), *tables], folded=True)
    yield _data(overview)
    yield Section("Methods", methods_paragraphs(overview), citations(findings), folded=True)
    yield Section("Departures from the paper", [OPEN_CHOICES], overview.departures.items or ["none"], folded=True)


def _details(comparison: Comparison) -> Iterator[Table | Figure]:
    """What follows a comparison's table of scores: first the tests on AUC, then those on accuracy."""
    spec = comparison.spec
    yield from verdict_tables(comparison)
    yield from charts.auc_figures(comparison)
    yield from second_cohort_tests(comparison)
    if any(arm != other for arm, other in spec.against.items()):
        yield loss_table(comparison)
    yield from charts.accuracy_figures(comparison)
    if spec.published_distances_mm:
        yield comparison.distances()
    if comparison.accuracy_tests:
        if comparison.findings.random_splits:
            yield anova_table(comparison)
        yield accuracy_pairs_table(comparison)
    yield comparison.further_scores()


def _data(overview: Overview) -> Section:
    cohort = overview.findings.results.dataset.cohort
    notes, credits = list(cohort.notes), [cohort.credit]
    tables: list[Table | Figure] = []
    if len(cohort.exclusions):
        notes.append(f"Rows and files left out: {len(cohort.exclusions):,}. They are listed in the work folder only.")
    if not any(isinstance(spec, CohortTable) for spec in overview.findings.suite.tables.values()):
        tables.append(cohort_table(cohort, "demographics", CohortTable(kind="cohort")))
    for name, further in overview.findings.further_cohorts.items():
        notes += [f"{name.capitalize()}: {note}" for note in further.cohort.notes]
        credits.append(further.cohort.credit)
        spec = CohortTable(kind="cohort", title=f"The {name}")
        tables.append(cohort_table(further.cohort, name.replace(" ", "-"), spec))
    return Section(
        "Data", list(dict.fromkeys(filter(None, credits))), list(map(overview.censor.text, notes)), tables, folded=True
    )
