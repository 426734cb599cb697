"""The `compare` command."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from adpatch.commands.gate.rules import RULES, Metric
from adpatch.errors import InputError


def compare(
    baseline: Annotated[Path, typer.Argument(help="The folder of the report that you trust.")],
    current: Annotated[Path, typer.Argument(help="The folder of the report to judge.")],
    waive: Annotated[list[Metric] | None, typer.Option(help="Do not gate this metric. Repeatable.")] = None,
    accuracy_tolerance: Annotated[float, typer.Option(help="In points.")] = RULES[Metric.ACCURACY].tolerance,
    speed_tolerance: Annotated[float, typer.Option(help="In percent.")] = RULES[Metric.SPEED].tolerance,
    memory_tolerance: Annotated[float, typer.Option(help="In percent.")] = RULES[Metric.MEMORY].tolerance,
) -> None:
    """Gate accuracy, speed and memory on a baseline. Exit codes: 1 regressed, 3 incomplete, 4 not comparable."""
    from adpatch.commands.gate.checks import compare_reports
    from adpatch.commands.gate.markdown import to_markdown

    tolerances = {Metric.ACCURACY: accuracy_tolerance, Metric.SPEED: speed_tolerance, Metric.MEMORY: memory_tolerance}
    if wrong := [metric for metric, tolerance in tolerances.items() if not 0 <= tolerance < math.inf]:
        raise InputError(*(f"--{metric}-tolerance: give a number, 0 or more" for metric in wrong))
    rules = {metric: replace(rule, tolerance=tolerances[metric]) for metric, rule in RULES.items()}
    comparison = compare_reports(baseline, current, rules, waive or ())
    print(to_markdown(comparison, rules))
    raise typer.Exit(comparison.exit_code)
