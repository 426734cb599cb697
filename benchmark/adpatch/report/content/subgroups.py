"""Each arm's scores by sex, age group and site. The figures of small groups are withheld."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from adpatch.analysis.metrics import AUC, BALANCED_ACCURACY, SENSITIVITY, SPECIFICITY, is_correct
from adpatch.report.content import phrases
from adpatch.report.content.demographics import class_names
from adpatch.report.content.document import NOTHING, Row, Table
from adpatch.report.content.findings import Findings, ranked_pairs
from adpatch.report.content.privacy import SMALLEST_GROUP, WITHHELD, Censor

AGE_GROUPS = {"under 70": 70, "70 to 79": 80, "80 and over": np.inf}  # each with the age at which it ends
METRICS = (AUC, BALANCED_ACCURACY, SENSITIVITY, SPECIFICITY)


def subgroup_tables(findings: Findings, censor: Censor) -> Iterator[Table]:
    """A table for each of sex, age and site that divides the people who were tested."""
    subjects = findings.results.dataset.cohort.subjects.set_index("subject")
    subjects = subjects[subjects.index.isin(findings.results.predictions.subject.unique())]
    groupings = {}
    if "site" in subjects:
        groupings["site"] = _sites(subjects.site, censor)
    if "sex" in subjects:
        groupings["sex"] = subjects.sex.astype("category")
    if "age" in subjects:
        groupings["age"] = pd.cut(subjects.age, [-np.inf, *AGE_GROUPS.values()], right=False, labels=list(AGE_GROUPS))
    for name, groups in groupings.items():
        if groups.nunique() > 1:
            yield _table(findings, name, groups)


def _sites(sites: pd.Series, censor: Censor) -> pd.Series:
    """In sorted order. A name that looks like a path or an ID gives way to its place in that order."""
    sites = sites.astype("category")
    names = enumerate(map(str, sites.cat.categories), 1)
    return sites.cat.rename_categories(
        [name if censor.is_public_name(name) else f"{WITHHELD} {n}" for n, name in names]
    )


def _table(findings: Findings, name: str, groups: pd.Series) -> Table:
    scores = _scores(findings, groups)
    few_positive, few_negative = scores.positive < SMALLEST_GROUP, scores.negative < SMALLEST_GROUP
    hidden = dict.fromkeys([AUC.key, BALANCED_ACCURACY.key], few_positive | few_negative)
    hidden |= dict.fromkeys(["positive", SENSITIVITY.key], few_positive)
    hidden |= dict.fromkeys(["negative", SPECIFICITY.key], few_negative)
    frame = scores.assign(**{column: scores[column].mask(few) for column, few in hidden.items()})
    frame = frame.astype({"positive": "Int64", "negative": "Int64"})[~(few_positive & few_negative)]

    rows = []
    for record in frame.to_dict("records"):
        counts = [phrases.number(record[column], ",.0f") for column in ("positive", "negative")]
        figures = [phrases.number(record[metric.key]) for metric in METRICS]
        rows.append(Row([record["arm"], record["group"], *counts, *figures]))
    note = (
        "People tested, and percent on the whole test set over all repeats. AUC compares people of one group in one "
        "repeat. These are descriptions, and no difference between groups was tested. A figure that rests on fewer "
        f"than {SMALLEST_GROUP} people of a class is withheld ({NOTHING})."
    )
    if left_out := scores.group.nunique() - frame.group.nunique():
        note += f" Groups that are too small to show at all: {left_out}."
    header = ["Arm", name.capitalize(), *class_names(findings.results.dataset.cohort), *(m.label for m in METRICS)]
    held_out = name == findings.suite.split.by
    title = f"On each held-out {name}" if held_out else f"By {name}"
    return Table(f"by-{name}", title, header, rows, frame.rename(columns={"group": name}), note, 2, folded=not held_out)


def _scores(findings: Findings, groups: pd.Series) -> pd.DataFrame:
    """A row per arm and group: how many people of each class were tested, and the `METRICS` in percent."""
    rows = findings.results.predictions
    rows = rows.assign(
        arm=pd.Categorical(rows.arm, findings.arms),
        group=groups.reindex(rows.subject).array,
        correct=is_correct(rows),
    ).dropna(subset="group")
    # A small group often lacks a class in a repeat, so its AUC is the share of rightly ranked pairs in all repeats.
    ranked = ranked_pairs(rows, ["arm", "group", "repeat"]).groupby(["arm", "group"], observed=True).sum()
    positive, negative = (rows[rows.label == label].groupby(["arm", "group"], observed=True) for label in (1, 0))
    sensitivity, specificity = 100 * positive.correct.mean(), 100 * negative.correct.mean()
    scores = {
        "positive": positive.subject.nunique(),
        "negative": negative.subject.nunique(),
        AUC.key: 100 * ranked.right / ranked.pairs,
        BALANCED_ACCURACY.key: (sensitivity + specificity) / 2,
        SENSITIVITY.key: sensitivity,
        SPECIFICITY.key: specificity,
    }
    frame = pd.DataFrame(scores).reindex(ranked.index)
    return frame.fillna({"positive": 0, "negative": 0}).reset_index().astype({"arm": str, "group": str})
