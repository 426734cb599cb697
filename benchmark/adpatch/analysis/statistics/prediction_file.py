"""The verdict on a table of predictions, from a work folder or from anywhere else."""

from pathlib import Path

import pandas as pd

from adpatch._util.tables import abridge, number, read_table
from adpatch.analysis.statistics.design import class_counts, infer_design
from adpatch.analysis.statistics.score_file import arms_of, fractions, row_keys
from adpatch.analysis.statistics.verdict import AucVerdict, auc_tests
from adpatch.errors import InputError, did_you_mean

KEYS = ("arm", "repeat", "subject")


def verdict_on_file(path: Path, positive: int, negative: int, reference: str | None = None) -> AucVerdict:
    """Tests the arms of a file. `positive` and `negative` count the whole cohort, not only the test sets."""
    predictions = read_predictions(path)
    arms = arms_of(predictions, path, least=1)
    tests = predictions[["repeat", "subject", "label"]].drop_duplicates()
    problems = []
    if reference is not None and reference not in arms:
        problems.append(f"--reference: {path} has no arm {reference!r}; {did_you_mean(reference, arms)}")
    anywhere = class_counts(tests.drop_duplicates("subject")["label"])
    largest = tests.groupby(["label", "repeat"]).size().groupby("label").max()
    for option, label, given, found in (("positive", 1, positive, anywhere[0]), ("negative", 0, negative, anywhere[1])):
        if given < found or given == largest[label]:
            problems.append(
                f"--{option}: {given} is too few, since {path} tests {found} subjects with label {label}; "
                "count the whole cohort, with those who were trained on"
            )
    if problems:
        raise InputError(*problems)
    return auc_tests(predictions, infer_design(tests, positive, negative), arms, reference)


def read_predictions(path: Path) -> pd.DataFrame:
    """The columns `arm`, `repeat` and `subject` as text, `label` (1 or 0) and `probability`, indexed by line."""
    table = read_table(path, required=(*KEYS, "label", "probability"))
    if "patch" in table.rows:
        raise InputError(f"{path}: has a column 'patch', so it scores single patches; give predictions.csv")
    rows, problems = row_keys(table, KEYS)
    cells = table.rows["label"]
    rows["label"] = cells.map({cell: number(cell) for cell in set(cells)})
    wrong = cells[~rows["label"].isin([0, 1])]
    problems += abridge(
        [f"{path}:{line}: label: {cell!r} is not 1 (a patient) or 0 (a control)" for line, cell in wrong.items()]
    )
    rows["probability"], faults = fractions(table, "probability")
    blank = rows.index[rows["probability"].isna()]
    problems += faults + abridge(
        [f"{path}:{line}: has no probability; fill it in, or remove this repeat of the arm" for line in blank]
    )
    if problems := problems or _contradictions(rows, path):
        raise InputError(*problems)
    return rows.astype({"label": int})


def _contradictions(rows: pd.DataFrame, path: Path) -> list[str]:
    """Faults that no single row shows."""
    relabelled = rows.loc[rows["label"] != rows.groupby("subject")["label"].transform("first"), "subject"]
    problems = abridge(
        [
            f"{path}:{line}: {subject!r} has the other label on an earlier line; give each person one ID and one label"
            for line, subject in relabelled.drop_duplicates().items()
        ]
    )
    repeats = rows.groupby("repeat", sort=False).agg(subjects=("subject", "nunique"), classes=("label", "nunique"))
    problems += abridge(
        [
            f"{path}: repeat {repeat} has one class only, so it has no AUC; add the other class or remove the repeat"
            for repeat in repeats.index[repeats["classes"] < 2]
        ]
    )
    everybody = repeats["subjects"].to_dict()
    return problems + abridge(
        [
            f"{path}: {arm!r} has {size} of the {everybody[repeat]} subjects of repeat {repeat}; "
            "the arms must be tested on the same subjects"
            for (arm, repeat), size in rows.groupby(["arm", "repeat"], sort=False).size().items()
            if size < everybody[repeat]
        ]
    )
