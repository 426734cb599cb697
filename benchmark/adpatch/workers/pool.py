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

from adpatch.errors import InputError
from adpatch.workers.worker import kill_descendants

Task = Callable[[Callable[[str], None]], Any]  # given a function that reports a finished key


@dataclass(frozen=True)
class Died:
    """The result of a task whose worker died."""

    code: int

    def __str__(self) -> str:
        if self.code == -signal.SIGKILL:
            return (
                "its worker was killed, most likely for lack of memory; "
                "free some, or train with a lower --jobs or batch_size"
            )
        return f"its worker crashed with code {self.code}"


class NoWorkerError(InputError):
    """Every worker has found that it cannot use its card."""


class _Worker:
    def __init__(self, environment: dict[str, str], log: Path) -> None:
        self.connection, theirs = Pipe()
        self.environment = environment
        self.task: Task | None = None
        with theirs, log.open("ab") as file:
            descriptors = theirs.fileno(), file.fileno()
            arguments = map(str, (*descriptors, os.getpid()))
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "adpatch.workers.worker", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | environment,
                process_group=0,  # Ctrl-C is the parent's to handle
            )

    def give(self, task: Task) -> None:
        self.task = task
        with suppress(ConnectionError):  # a death shows when we next listen
            self.connection.send(task)

    def listen(self) -> tuple[str, Any]:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)  # for its own exit code
            self.kill()
            return "died", Died(self.process.wait())

    def kill(self) -> None:
        if self.process.returncode is None:  # afterwards, its number may be another process's
            kill_descendants(self.process.pid)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        self.process.wait()
        self.connection.close()


class Pool:
    """Up to `size` workers. They start when they are needed, and stay for the next tasks.

    Args:
        slots: Is given `size`, and returns the variables to add to the environment of each worker that may run.
        log: The file that receives the messages of native libraries.

    Attributes:
        unusable: The reason of each worker that could not use its card. No other worker is started in its place.
    """

    def __init__(self, slots: Callable[[int], list[dict[str, str]]], log: Path) -> None:
        self.slots, self.log, self.size = slots, log, 1
        self.workers: dict[int, _Worker] = {}
        self.unusable: dict[int, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops every worker. The pool can still be used, and then starts new ones."""
        while self.workers:
            self.workers.popitem()[1].stop()

    def start(self, task: Task) -> None:
        """Gives a task to the first worker of a new pool, and does not wait. The next `run` yields its result."""
        self.workers[0] = _Worker(self.slots(self.size)[0], self.log)
        self.workers[0].give(task)

    def map(self, tasks: Sequence[Task]) -> list[Any]:
        """The tasks' results, in order. A task whose worker died has a `Died` for its result."""
        results = {id(task): result for task, result in self.run(deque(tasks))}
        return [results[id(task)] for task in tasks]

    def run(
        self,
        queue: deque[Any],
        finished: Callable[[str], None] = lambda _: None,
        spare: Callable[[Iterable[Any]], Task | None] = lambda _: None,
        spoils: Callable[[Any], object] = lambda _: False,
    ) -> Iterator[tuple[Any, Any]]:
        """Yields each task with its result, as they end.

        Args:
            queue: The tasks. The caller may add more meanwhile.
            finished: Is called with each key that a task reports.
            spare: Is given the running tasks when the queue is empty, and may find a task for an idle worker.
            spoils: Is given each result, and says whether to replace the worker that made it.

        Raises:
            NoWorkerError: Tasks are left, and no worker can use its card.
        """
        slots = self.slots(self.size)
        if any(worker.environment != slots[slot] for slot, worker in self.workers.items() if slot < len(slots)):
            self.close()  # the cards are now shared in another way
        while True:
            for slot, environment in enumerate(slots):
                if slot in self.unusable or (slot in self.workers and self.workers[slot].task):
                    continue
                if task := queue.popleft() if queue else spare([w.task for w in self.workers.values() if w.task]):
                    if slot not in self.workers:
                        self.workers[slot] = _Worker(environment, self.log)
                    self.workers[slot].give(task)
            if not any(worker.task for worker in self.workers.values()):
                if queue:
                    raise NoWorkerError(*self.unusable.values())
                return
            for slot, event, value in self._events():
                worker = self.workers[slot]
                if event == "finished":
                    finished(value)
                    continue
                task, worker.task = worker.task, None
                if event != "returned" or spoils(value):
                    self.workers.pop(slot).stop()
                if event == "unusable":
                    self.unusable[slot] = value
                    queue.appendleft(task)
                else:
                    yield task, value

    def _events(self) -> Iterator[tuple[int, str, Any]]:
        """Waits up to a second for the busy workers, and yields what each has to say."""
        busy = {slot: worker for slot, worker in self.workers.items() if worker.task}
        ready = wait([worker.connection for worker in busy.values()], timeout=1)
        for slot, worker in busy.items():
            if worker.connection in ready:
                yield slot, *worker.listen()
            elif worker.process.poll() is not None:
                worker.kill()  # a child that it forked holds the connection open
