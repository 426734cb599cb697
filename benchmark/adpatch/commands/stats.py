"""The `stats` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

MAX_SUBJECTS = 10**9


def stats(
    scores: Annotated[Path, typer.Argument(help="A table with the columns arm, repeat and acc, as fractions.")],
    train: Annotated[
        int, typer.Option(min=1, max=MAX_SUBJECTS, help="Training subjects per repeat, in the smaller class.")
    ],
    test: Annotated[int, typer.Option(min=1, max=MAX_SUBJECTS, help="Test subjects per repeat, in the smaller class.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print every statistic as JSON.")] = False,
) -> None:
    """Test between the arms of a table of scores: the corrected t-test, and the paper's ANOVA."""
    from adpatch.analysis.statistics.score_tests import as_text, summarise

    summary = summarise(scores, train, test)
    print(json.dumps(summary, indent=2, allow_nan=False) if as_json else as_text(summary))
