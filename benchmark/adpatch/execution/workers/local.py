"""Runs jobs on this machine."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from adpatch._util.console import say
from adpatch._util.store import Store
from adpatch.errors import InputError
from adpatch.execution.job import Failure, Job
from adpatch.execution.work import Work
from adpatch.execution.workers.devices import CPU_INSTEAD, Arithmetic, Card, environment
from adpatch.execution.workers.pool import Died, Pool

ATTEMPTS = 2  # of a job whose worker dies


def open_pool(arithmetic: Arithmetic, cards: Sequence[Card], store: Store) -> Pool:
    places: Sequence[Card | None] = cards or [None]
    return Pool([environment(arithmetic, card, store.root / "home") for card in places], store.root / "workers.log")


def run_jobs(pool: Pool, jobs: Sequence[Job], store: Store, finished: Callable[[str], None]) -> list[Failure]:
    """Does the jobs in order. When a job fails the others go on, unless the disk is full."""
    queue = deque(Work(job) for job in jobs)
    deaths: Counter[int] = Counter()
    assistants: Counter[int] = Counter()
    done: set[str] = set()
    failures: list[Failure] = []

    def note(key: str) -> None:
        done.add(key)
        finished(key)

    def assist(running: Iterable[Work]) -> Work | None:
        def free(job: Job) -> int:
            return sum(fit.key not in done for fit in job.networks) - 1 - assistants[id(job)]

        job = max((work.job for work in running if not work.assisting), key=free, default=None)
        if job is None or free(job) < 1 or assistants[id(job)] >= pool.size - 1:
            return None
        assistants[id(job)] += 1
        return Work(job, assisting=True)

    for work, result in pool.run(queue, note, assist):
        if work.assisting:  # the job's owner will meet the same fault, and report it
            continue
        if isinstance(result, Died):
            deaths[id(work)] += 1
            if deaths[id(work)] < ATTEMPTS:
                say(f"{work.job.label}: {result}. Trying once more.")
                queue.append(work)
                continue
            result = [Failure([fit.key for fit in work.job.fits], str(result), f"See {pool.log}.")]
        for failure in result:
            _announce(work.job, failure, store)
        failures += result
        if full := next((failure for failure in result if failure.disk_full), None):
            pool.close()
            return [Failure([fit.key for job in jobs for fit in job.fits], full.reason), *failures]
    return failures


def _announce(job: Job, failure: Failure, store: Store) -> None:
    say(f"{job.label}: {failure.reason}\n{failure.detail}".strip())
    with suppress(OSError):  # for a later `report`
        for key in {fit.key for fit in job.fusions} & set(failure.keys):
            store.save("failures", key, failure.reason)


@dataclass(frozen=True)
class Probe:
    """A worker's task: a real Conv3D backward pass. Returns what went wrong, or nothing."""

    on_gpu: bool

    def __call__(self, _: Callable[[str], None]) -> str:
        try:
            from adpatch.training.probe import backward_pass

            return "" if backward_pass() == self.on_gpu else "the backend does not see the card"
        except Exception as error:
            return f"{type(error).__name__}: {str(error).strip()[-600:]}"


def require_working(pool: Pool, cards: Sequence[Card]) -> None:
    """With one library missing, a backend only warns, and trains on the CPU."""
    size, pool.size = pool.size, len(cards)
    start = pool.log.stat().st_size if pool.log.exists() else 0
    faults = pool.map([Probe(on_gpu=True) for _ in cards])
    pool.size = size
    if problems := [f"{card.name} cannot be used: {fault}" for card, fault in zip(cards, faults, strict=True) if fault]:
        way_out = f"Install adpatch-bench with its `cuda` extra, run `adpatch-bench doctor` for more, {CPU_INSTEAD}"
        raise InputError(*problems, *_last_lines(pool.log, start), way_out)


def _last_lines(log: Path, start: int) -> list[str]:
    return [f"  {line[:300]}" for line in log.read_bytes()[start:].decode(errors="replace").splitlines()[-5:]]
