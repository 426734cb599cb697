"""What a run and `check` print."""

import textwrap
from collections.abc import Iterable, Mapping

import pandas as pd

from adpatch.analysis.results import Results
from adpatch.report.content.demographics import cohort_table, is_synthetic
from adpatch.report.content.document import Table, marked
from adpatch.report.content.phrases import one_line
from adpatch.report.render.markup import grid
from adpatch.suite.settings import Suite
from adpatch.suite.table_settings import CohortTable
from adpatch.volumes.dataset import Dataset

WIDTH = 110


def format_report(results: Results, tables: Mapping[str, pd.DataFrame]) -> str:
    """The comparisons among the tables that `write_report` returned, then the verdicts, which so stay on the screen."""
    from adpatch.report.content.overview import Overview  # slow to import, and `check` has no use for it

    overview = Overview(results)
    parts = [_table(overview.table(key), overview.findings.synthetic) for key in tables if key in overview.comparisons]
    parts.append(_list("Verdict", (f"{one.about}: {one.headline} {one.detail}" for one in overview.verdicts())))
    parts.append("\n".join(overview.notices()))
    return "\n\n".join(filter(None, parts))


def format_cohort(dataset: Dataset, suite: Suite) -> str:
    """The cohort's table, notes and credit. Its warnings were printed when the data was read."""
    spec = next((spec for spec in suite.tables.values() if isinstance(spec, CohortTable)), CohortTable(kind="cohort"))
    cohort = dataset.cohort
    table = _table(cohort_table(cohort, "cohort", spec), is_synthetic(dataset))
    parts = [table, _list("Notes", cohort.notes), _wrapped(cohort.credit)]
    return "\n\n".join(filter(None, parts))


def _table(table: Table, synthetic: bool) -> str:
    table = marked(table) if synthetic else table
    return "\n".join([_wrapped(table.title), grid(table, "simple", one_line, "(%s)", "%s"), _wrapped(table.note)])


def _list(title: str, items: Iterable[str]) -> str:
    lines = [_wrapped(item, "- ") for item in items]
    return "\n".join([title, *lines]) if lines else ""


def _wrapped(text: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(one_line(text), WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False)
