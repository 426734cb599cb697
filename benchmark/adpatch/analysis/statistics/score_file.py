"""A file of scores, from a report or from anywhere else."""

import re
from pathlib import Path

import pandas as pd

from adpatch._util.tables import TextTable, abridge, number, read_table
from adpatch.errors import InputError


def read_scores(path: Path) -> pd.DataFrame:
    """The columns `arm`, `repeat` (as text) and `acc`, which is NaN where it was left blank."""
    table = read_table(path, required=("arm", "repeat", "acc"))
    scores, problems = arms_and_repeats(table)
    try:
        scores["acc"] = table.numbers("acc")
    except InputError as error:
        raise InputError(*problems, *error.problems) from error
    problems += abridge(
        [
            f"{path}:{line}: acc: {acc:g} is not between 0 and 1; write a fraction such as 0.875, or 87.5%"
            for line, acc in scores["acc"].dropna().items()
            if not 0 <= acc <= 1
        ]
    )
    if problems:
        raise InputError(*problems)
    return scores


def arms_and_repeats(table: TextTable) -> tuple[pd.DataFrame, list[str]]:
    """The two columns that identify a row, and the problems of rows that they do not identify."""
    keys = table.rows[["arm", "repeat"]].copy()
    # 1, 01 and 1.0 are one repeat.
    keys["repeat"] = [text if (value := number(text)) is None else f"{value:.17g}" for text in keys["repeat"]]
    first_lines: dict[tuple[str, str], int] = {}
    problems = []
    for line, arm, repeat in keys.itertuples():
        if not arm or not repeat:
            problems.append(f"{table.path}:{line}: names no {'repeat' if arm else 'arm'}; fill it in or remove the row")
        elif re.search(r"[\x00-\x1f\x7f-\x9f]", arm + repeat):
            problems.append(f"{table.path}:{line}: {arm!r}, {repeat!r} holds a control character; remove it")
        elif (first := first_lines.setdefault((arm, repeat), line)) != line:
            problems.append(f"{table.path}:{line}: repeat {repeat} of {arm!r} is on line {first} too; keep one")
    return keys, abridge(problems)
