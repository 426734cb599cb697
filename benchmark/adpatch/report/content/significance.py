"""The tables of a comparison's tests: on AUC, which give the verdict, and on accuracy."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from adpatch.analysis.metrics import ACCURACY
from adpatch.analysis.results import Results
from adpatch.analysis.statistics import AucVerdict, Difference
from adpatch.analysis.statistics.paired import holm
from adpatch.report.content import phrases
from adpatch.report.content.comparison import NAN, Comparison, comparisons_of, published_figures
from adpatch.report.content.document import NOTHING, Row, Table
from adpatch.report.content.findings import WHOLE_AUC, Findings, one_class_repeats
from adpatch.suite.table_settings import ComparisonTable

CHANCE_AUC = 50
UNTESTED = "They are not tested, because the tests on accuracy hold for random splits only."
TEST_HEADER = ["Repeats", "Difference", "95% interval", "p (Holm)"]
ACCURACY_COLUMNS = ["first", "second", "repeats", "difference", "low", "high", "t", "df", "p", "p_holm", "significant"]
VERDICT_COLUMNS = ["first", "second", "difference", "low", "high", "df", "detectable", "p", "p_holm"]
CHANCE_COLUMNS = ["arm", "repeats", "auc", "low", "high", "df", "detectable", "p", "p_holm", "one_class_repeats"]


def in_percent(tests: Sequence[Difference]) -> pd.DataFrame:
    """A row per test. Differences are in points of percent, and what is undefined is NaN."""
    records = [asdict(test) | {"difference": test.mean, "significant": test.significant} for test in tests]
    frame = pd.DataFrame(records, columns=[*ACCURACY_COLUMNS, "detectable"])
    points = ["difference", "low", "high", "detectable"]
    frame[points] = 100 * frame[points].astype(float)
    return frame.astype(dict.fromkeys(["t", "df", "p", "p_holm"], float))


def verdict_frames(results: Results) -> dict[str, pd.DataFrame]:
    """Gives a study's tests on AUC, as the report's CSV files hold them, without writing a report.

    Args:
        results: The study's results.

    Returns:
        For each comparison `KEY` of the suite, these tables in percent, with NaN for whatever could not be tested:

        - `KEY-verdict`, if it has two arms or more: a row per pair, with `first`, `second`, `difference` (first minus
          second), its 95% interval `low` and `high`, `df`, `detectable`, `p` and `p_holm`.
        - `KEY-chance`: a row per arm, with `arm`, `repeats`, `auc`, `low`, `high`, `df`, `detectable`, `p`, `p_holm`
          and `one_class_repeats`.
        - `KEY-second-cohort-verdict`, with `test_data`: like `KEY-verdict`.

    Example:
        >>> verdict_frames(results)["comparison-verdict"].query("p_holm < 0.05")
    """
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
    return [on_auc, Table(f"{name}-pairs", title, header, rows, frame, note, folded=True)]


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


def against_chance(comparison: Comparison) -> pd.DataFrame:
    """A row per arm: its mean AUC on the whole test set, with the interval and the test against chance."""
    findings, frame = comparison.findings, in_percent(comparison.auc_tests.chance).rename(columns={"first": "arm"})
    one_class = one_class_repeats(findings.scores)
    return frame.assign(
        auc=[findings.percent(arm, WHOLE_AUC).mean() for arm in frame.arm],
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
    return Table(f"{comparison.key}-chance", "Against chance", header, rows, frame[CHANCE_COLUMNS], note, folded=True)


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
    return Table(f"{comparison.key}-pairs", "Tests on accuracy", header, rows, frame, note, folded=True)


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
        for table in [*comparison.findings.suite.tables.values(), comparison.spec]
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
