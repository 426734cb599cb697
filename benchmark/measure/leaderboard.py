"""Writes the tables of README.md and docs/leaderboard.md, and the leaderboard's figure, from reports/published/.

A page marks each table's place with `<!-- table: NAME -->` and `<!-- end -->`. Its own words hold no scores,
but they describe the tables: read them again after a change.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd

from adpatch.analysis.statistics.paired import ALPHA
from adpatch.report.figures.canvas import BLUE, FAINT, INK, MUTED, ORANGE, encode, panels, styled
from adpatch.report.manifest import read_manifest

ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = ROOT / "reports/published"
PAGES = ROOT / "README.md", ROOT / "docs/leaderboard.md"
FIGURE = ROOT / "docs/leaderboard.svg"
PATTERNS = "focal", "hidden", "subtypes", "diffuse", "scattered", "maps", "typical"
PLANTED = {f"`{pattern}`": f"planted-{pattern}" for pattern in PATTERNS}  # a column's title, and its report
FIELD = {"`maps`": "field-maps", "`scattered`": "field-scattered", "IXI": "field-ixi"}
SAMPLERS = {
    "grid": "A grid that covers the brain",
    "ttest": "Two cubes chosen by t-test",
    "roi": "Two cubes on the hippocampi",
    "random": "Two cubes at random",
}
NORMALISED = "-normalised"


def results(report: str) -> pd.DataFrame:
    """A row for each arm, the best first: `auc` with its `low` and `high`, and the CPU `seconds` of a repeat."""
    folder = PUBLISHED / report
    aucs = pd.concat(pd.read_csv(file) for file in sorted(folder.glob("*-chance.csv")))
    costs = pd.read_csv(folder / "resources.csv")
    # Unlike the column `seconds`, this leaves out waiting for a core. The median leaves out a first repeat's compiling.
    seconds = (costs.work_gflop / costs.calibration_gflops).groupby(costs.arm).median()
    return aucs.drop_duplicates("arm").set_index("arm").assign(seconds=seconds).sort_values("auc", ascending=False)


def oracle(report: str) -> float:
    """The oracle's AUC in percent, or NaN for real brains."""
    return 100 * (read_manifest(PUBLISHED / report).cohort.oracle_auc or float("nan"))


def mean_oracle() -> float:
    return sum(map(oracle, PLANTED.values())) / len(PLANTED)


def wins(report: str, table: str = "*") -> set[tuple[str, str]]:
    """Each (better, worse) pair of arms that the verdict tells apart."""
    pairs = pd.concat(map(pd.read_csv, (PUBLISHED / report).glob(f"{table}-verdict.csv")))
    found = pairs[pairs.p_holm < ALPHA].itertuples()
    return {(row.first, row.second) if row.difference > 0 else (row.second, row.first) for row in found}


def means(reports: Mapping[str, str]) -> pd.DataFrame:
    """Each arm's `auc`, `gap` to the oracle and `seconds`, averaged over these reports, and its `largest_gap`."""
    arms = pd.concat(results(name).assign(oracle=oracle(name)) for name in reports.values())
    grouped = arms.assign(gap=arms.oracle - arms.auc).groupby("arm")
    averages = grouped[["auc", "gap", "seconds"]].mean()
    return averages.assign(largest_gap=grouped.gap.max()).sort_values("auc", ascending=False)


def intervals(report: str) -> pd.Series:
    """Each arm's AUC and interval, marked where the verdict tells it from `linear`."""
    marks = {better: " ▲" for better, worse in wins(report) if worse == "linear"}
    marks |= {worse: " ▼" for better, worse in wins(report) if better == "linear"}
    rows = results(report).itertuples()
    return pd.Series(
        {row.Index: f"{row.auc:.1f} ({row.low:.0f}–{row.high:.0f}){marks.get(row.Index, '')}" for row in rows}
    )


def rounded(values: pd.Series) -> pd.Series:
    return values.map("{:.1f}".format)


def arms_table(order: pd.Index, columns: Mapping[str, pd.Series], oracles: Mapping[str, float]) -> str:
    frame = pd.DataFrame(columns).loc[order].rename("`{}`".format)
    if oracles:
        frame = pd.concat([rounded(pd.Series(oracles).dropna()).to_frame("The oracle").T, frame])[frame.columns]
    return markdown(frame.fillna("").rename_axis("Arm"))


def markdown(frame: pd.DataFrame, align: str = "right") -> str:
    table = frame.to_markdown(disable_numparse=True, colalign=["left"] + [align] * len(frame.columns))
    return re.sub("-{3,}", "--", re.sub(" {2,}", " ", table))


def answer() -> str:
    auc = rounded(means(PLANTED).auc)
    rows = {title: [auc[arm], auc[arm + NORMALISED]] for arm, title in SAMPLERS.items()}
    frame = pd.DataFrame.from_dict(rows, "index", columns=["Plain maps", "Normalised maps"])
    others = f"A linear model has {auc['linear']}, our `recommended` arm {auc['recommended']}"
    oracle = f"an oracle that knows the pattern {mean_oracle():.1f}"
    return f"{markdown(frame.rename_axis('Mean AUC (%)'))}\n\n{others}, and {oracle}."


def overall() -> str:
    arms = means(PLANTED)
    titles = {"auc": "Mean AUC", "gap": "Mean gap", "largest_gap": "Largest gap", "seconds": "CPU seconds"}
    columns = {title: rounded(arms[key]) for key, title in titles.items()}
    return arms_table(arms.index, columns, {"Mean AUC": mean_oracle()})


def by_cohort(reports: Mapping[str, str], **further: pd.Series) -> str:
    columns = {title: intervals(report) for title, report in reports.items()}
    oracles = {title: oracle(report) for title, report in reports.items()}
    return arms_table(means(reports).index, columns | further, oracles)


def both_recipes() -> str:
    def between_samplers(report: str, table: str) -> set[tuple[str, ...]]:
        pairs = (tuple(arm.removesuffix(NORMALISED) for arm in pair) for pair in wins(report, table))
        return {pair for pair in pairs if set(pair) <= set(SAMPLERS)}

    rows = {}
    for title, report in PLANTED.items():
        plain, normalised = between_samplers(report, "all"), between_samplers(report, "normalised")
        groups = plain & normalised, plain - normalised, normalised - plain
        rows[title] = [", ".join(f"`{better}` > `{worse}`" for better, worse in sorted(pairs)) for pairs in groups]
    frame = pd.DataFrame.from_dict(rows, "index", columns=["Under both", "On plain maps only", "Normalised only"])
    return markdown(frame.rename_axis("Pattern"), "left")


def one_study(report: str) -> str:
    arms, accuracy = results(report), pd.read_csv(PUBLISHED / report / "scores.csv").groupby("arm").acc
    spread = rounded(100 * accuracy.mean()) + " ± " + rounded(100 * accuracy.std())
    columns = {"AUC": intervals(report), "Accuracy, mean ± SD": spread, "CPU seconds": rounded(arms.seconds)}
    return arms_table(arms.index, columns, {})


TABLES: dict[str, Callable[[], str]] = {
    "answer": answer,
    "overall": overall,
    "patterns": lambda: by_cohort(PLANTED),
    "recipes": both_recipes,
    "field": lambda: by_cohort(FIELD, **{"CPU seconds": rounded(results("field-maps").seconds)}),
    "table3": lambda: one_study("ixi-planted"),
    "slab": lambda: one_study("slab-strong"),
}


def filled(page: str) -> str:
    """The page with each of its tables as the published reports give it."""
    return re.sub(
        r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)",
        lambda place: f"{place[1]}\n{TABLES[place[2]]()}\n\n{place[3]}",
        page,
        flags=re.DOTALL,
    )


def accuracy_against_cost() -> bytes:
    arms = means(PLANTED)
    normalised = [sampler + NORMALISED for sampler in SAMPLERS]
    groups = {
        "Samplers on plain maps": (list(SAMPLERS), ORANGE, "s"),
        "Samplers on normalised maps": (normalised, BLUE, "o"),
        "Other methods": (arms.index.difference([*SAMPLERS, *normalised]), INK, "D"),
    }
    with styled():
        figure, (axes,) = panels(1, 1, 3.4)
        for pair in zip(SAMPLERS, normalised, strict=True):
            axes.plot("seconds", "auc", data=arms.loc[list(pair)], color=FAINT, label="_")
        for title, (names, colour, marker) in groups.items():
            axes.plot("seconds", "auc", data=arms.loc[names], color=colour, marker=marker, linestyle="", label=title)
            for arm in arms.loc[names].itertuples():
                name = arm.Index.removesuffix(NORMALISED)
                axes.annotate(name, (arm.seconds, arm.auc), (4, 4), textcoords="offset points", color=colour)
        axes.axhline(mean_oracle(), color=MUTED, linestyle="--", label="The oracle")
        axes.set(
            xscale="log", xlabel="CPU seconds for one repeat", ylabel="Mean AUC over the patterns (%)", xmargin=0.1
        )
        axes.xaxis.set_major_formatter("{x:g}")
        axes.legend(loc="lower left")
        return encode(figure, synthetic=True)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
    FIGURE.write_bytes(accuracy_against_cost())
