"""Worker processes, of which any may die without harm to the others.

The standard pools will not do: one death breaks them, their workers share one environment, and they import the
caller's script again.
"""

import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, Self

Task = Callable[[Callable[[str], None]], Any]  # given a function that reports a finished key


@dataclass(frozen=True)
class Died:
    """The result of a task whose worker died."""

    code: int

    def __str__(self) -> str:
        if self.code == -signal.SIGKILL:
            return "its worker was killed, most likely for lack of memory; lower --jobs or batch_size"
        return f"its worker crashed with code {self.code}"


class _Worker:
    def __init__(self, environment: dict[str, str], log: Path) -> None:
        self.connection, theirs = Pipe()
        self.task: Task | None = None
        with theirs, log.open("ab") as file:
            descriptors = theirs.fileno(), file.fileno()
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "adpatch.execution.workers.worker", *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | environment,
                process_group=0,  # Ctrl-C is the parent's to handle
            )

    def give(self, task: Task) -> None:
        self.task = task
        with suppress(ConnectionError):  # a death shows when we next listen
            self.connection.send(task)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def stop(self) -> int:
        self.kill()
        self.process.communicate()
        self.connection.close()
        return self.process.returncode


class Pool:
    """Worker i gets `environments[i % len(environments)]`. Workers start when needed, and stay for the next tasks."""

    def __init__(self, environments: Sequence[dict[str, str]], log: Path) -> None:
        self.environments, self.log, self.size = environments, log, 1
        self.workers: dict[int, _Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self.workers:
            self.workers.popitem()[1].stop()

    def map(self, tasks: Sequence[Task]) -> list[Any]:
        results = {id(task): result for task, result in self.run(deque(tasks))}
        return [results[id(task)] for task in tasks]

    def run(
        self,
        queue: deque[Any],
        finished: Callable[[str], None] = lambda _: None,
        spare: Callable[[Iterable[Any]], Task | None] = lambda _: None,
    ) -> Iterator[tuple[Any, Any]]:
        """Yields each task with its result; the caller may add to the queue meanwhile.

        When the queue is empty, `spare(running)` may find a task for an idle worker.
        """
        while True:
            for slot in range(self.size):
                if slot in self.workers and self.workers[slot].task:
                    continue
                if task := queue.popleft() if queue else spare([w.task for w in self.workers.values() if w.task]):
                    self.start(slot).give(task)
            busy = {worker.connection: slot for slot, worker in self.workers.items() if worker.task}
            if not busy:
                return
            ready = wait(list(busy), timeout=1)
            for connection, slot in busy.items():
                if connection in ready:
                    yield from self._listen(slot, finished)
                elif self.workers[slot].process.poll() is not None:
                    self.workers[slot].kill()  # a child that it forked holds the connection open

    def start(self, slot: int) -> _Worker:
        if slot not in self.workers:
            self.workers[slot] = _Worker(self.environments[slot % len(self.environments)], self.log)
        return self.workers[slot]

    def _listen(self, slot: int, finished: Callable[[str], None]) -> Iterator[tuple[Any, Any]]:
        worker = self.workers[slot]
        try:
            event, value = worker.connection.recv()
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(5)  # for its own exit code
            event, value = "returned", Died(self.workers.pop(slot).stop())
        if event == "finished":
            finished(value)
        else:
            task, worker.task = worker.task, None
            yield task, value
