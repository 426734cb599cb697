"""Both tests on one file of scores, as the `stats` command prints them."""

from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import Any

from tabulate import tabulate

from adpatch.analysis.statistics.anova import paper_test
from adpatch.analysis.statistics.corrected import corrected_tests
from adpatch.analysis.statistics.paired import ALPHA
from adpatch.analysis.statistics.score_file import read_scores
from adpatch.errors import InputError

MAX_ARMS = 100  # Tukey's p is a double integral for each pair


def summarise(path: Path, n_train: int, n_test: int) -> dict[str, Any]:
    """The ANOVA's fields, with `arms` in order of appearance and `pairs`, whose `i` and `j` index them."""
    scores = read_scores(path)
    arms = list(dict.fromkeys(scores["arm"]))
    if not 2 <= len(arms) <= MAX_ARMS:
        raise InputError(f"{path}: the number of arms is {len(arms)}; give a row per repeat of 2 to {MAX_ARMS} arms")
    anova = paper_test(scores, arms)
    differences = corrected_tests(scores, arms, dict.fromkeys(arms, n_test / n_train))
    pairs = [
        {
            "i": i,
            "j": j,
            "repeats": difference.repeats,
            "mean_diff": difference.mean,
            "tukey_q": tukey.q,
            "tukey_p": tukey.p,
            "nb_t": difference.t,
            "nb_p": difference.p,
            "nb_p_holm": difference.p_holm,
            "nb_ci_low": difference.uncut_interval[0],
            "nb_ci_high": difference.uncut_interval[1],
            "nb_df": max(difference.repeats - 1, 0),
        }
        for (i, j), difference, tukey in zip(combinations(range(len(arms)), 2), differences, anova.tukey, strict=True)
    ]
    return {"arms": arms, **{key: value for key, value in asdict(anova).items() if key != "tukey"}, "pairs": pairs}


def as_text(summary: dict[str, Any]) -> str:
    verdicts, tukeys = [], []
    for pair in summary["pairs"]:
        first, second = summary["arms"][pair["i"]], summary["arms"][pair["j"]]
        low, high, p = pair["nb_ci_low"], pair["nb_ci_high"], pair["nb_p_holm"]
        interval = "undefined" if low is None else f"{_points(max(low, -1))} to {_points(min(high, 1))}"
        verdict = "undefined" if p is None else "not distinguishable"
        if p is not None and p < ALPHA:
            verdict = f"{first if pair['mean_diff'] > 0 else second} is better"
        name = f"{first} - {second}"
        verdicts.append([name, pair["repeats"], _points(pair["mean_diff"]), interval, _figure(p), verdict])
        tukeys.append([name, _figure(pair["tukey_q"]), _figure(pair["tukey_p"])])
    anova = f"F({summary['df1']}, {summary['df2']}) = {_figure(summary['F'])}, p = {_figure(summary['p_reported'])}"
    if summary["gg_applied"]:
        anova += f" after Greenhouse-Geisser (epsilon = {_figure(summary['gg_epsilon'])})"
    paragraphs = [
        "The verdict: corrected resampled t-test on accuracy in points, with Holm over all pairs",
        tabulate(verdicts, ["Pair", "Repeats", "Difference", "95% interval", "p", "Verdict"], disable_numparse=True),
        f"The paper's test, which holds for these subjects only (repeats that all arms finished: {summary['repeats']})",
        f"{anova}; Mauchly's p = {_figure(summary['mauchly_p'])}",
        tabulate(tukeys, ["Pair", "Tukey's q", "p"], disable_numparse=True),
    ]
    return "\n\n".join(paragraphs)


def _points(fraction: float | None) -> str:
    return "undefined" if fraction is None else f"{100 * fraction:+z.2f}"


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4g}"
