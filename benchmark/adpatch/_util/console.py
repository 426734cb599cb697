"""Progress, on stderr: bars on a terminal and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

SECONDS_BETWEEN_LINES = 15


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


@contextmanager
def progress(description: str, total: int, cost: float | None = None) -> Iterator[Callable[..., None]]:
    """Yields `advance(weight=1)`. Time left goes by the weights, which add up to `cost`."""
    columns = TextColumn(description, markup=False), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
    started = last_line = time.monotonic()
    done, spent = 0, 0.0
    with Progress(
        *columns, console=Console(stderr=True), disable=not sys.stderr.isatty(), redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=total)

        def advance(weight: float = 1) -> None:
            nonlocal done, spent, last_line
            done, spent, now = done + 1, spent + weight, time.monotonic()
            left = f"about {duration((now - started) * max((cost or total) - spent, 0) / spent)} left"
            bar.update(task, completed=done, description=left)
            if bar.disable and now - last_line >= SECONDS_BETWEEN_LINES:
                say(f"{description}: {done}/{total}, {left}")
                last_line = now

        yield advance
