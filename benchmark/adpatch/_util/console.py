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
def progress(
    description: str, total: int, seconds_left: Callable[[], float | None] | None = None
) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each step. Without `seconds_left`, all steps count as equally long."""
    columns = TextColumn(description, markup=False), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
    started = last_line = time.monotonic()
    done = 0

    def time_left() -> str:
        seconds = seconds_left() if seconds_left else (time.monotonic() - started) * (total - done) / done
        return "measuring the time left" if seconds is None else f"about {duration(seconds)} left"

    with Progress(
        *columns, console=Console(stderr=True), disable=not sys.stderr.isatty(), redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=total)

        def advance() -> None:
            nonlocal done, last_line
            done += 1
            if not bar.disable:
                bar.update(task, completed=done, description=time_left())
            elif time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
                say(f"{description}: {done}/{total}, {time_left()}")
                last_line = time.monotonic()

        yield advance
