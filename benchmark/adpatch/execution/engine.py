"""Gets a study's jobs done, here or on a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

from adpatch._util.console import duration, progress, say
from adpatch.errors import InputError
from adpatch.execution import costs, timing
from adpatch.execution.job import Failure, Job
from adpatch.execution.ledger import last_run
from adpatch.execution.meter import processor
from adpatch.execution.planning import Planner
from adpatch.execution.sizing import Count, Sizes
from adpatch.execution.software import chosen_backend
from adpatch.execution.study import Study
from adpatch.execution.workers import devices, local, slurm
from adpatch.execution.workers.pool import Died
from adpatch.suite.layering import METHODS

LONG_RUN_SECONDS = 3600
REPORTED_LIBRARIES = "adpatch-bench", "scipy", "pandas", "nibabel", "nilearn", "scikit-learn", "statsmodels"


@dataclass(frozen=True)
class Placement:
    """Where to train: the options --device, --jobs, --on and --shard."""

    device: str = "auto"
    jobs: int | None = None
    on: str = "local"
    shard: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.device not in ("auto", "cpu", "gpu") or self.on not in ("local", "slurm"):
            raise InputError("device must be auto, cpu or gpu, and on must be local or slurm")
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"--jobs {self.jobs}: must be 1 or more")
        if self.shard and not 0 <= self.shard[0] < self.shard[1]:
            raise InputError(f"--shard {self.shard[0]}/{self.shard[1]}: shards count from 0, so I must be less than N")


class Engine:
    """One that is not for `training` only reads the store, as left by the suite's last run on whatever device."""

    def __init__(self, study: Study, placement: Placement, *, training: bool = True) -> None:
        self.study, self.placement, suite = study, placement, study.suite
        last = {} if training else last_run(study)
        self.workers = last.get("workers", 1)
        self.cards: list[devices.Card] = []
        if placement.on == "slurm":
            slurm.require_slurm()
            self.device = placement.device if placement.device != "auto" else "gpu" if suite.slurm.gpus else "cpu"
        elif not training and (last or placement.device != "auto"):
            self.device = last["device"] if placement.device == "auto" else placement.device
        else:
            cards = devices.find_cards(placement.device, insist=training and not suite.is_rehearsal)
            self.device, self.cards = "gpu" if cards else "cpu", cards if training else []
        backend = chosen_backend(last.get("backend", "tensorflow"))
        self.arithmetic = devices.Arithmetic(backend, suite.deterministic, suite.precision)
        self.planner = Planner(study, self.device, backend)
        self.pool = local.open_pool(self.arithmetic, self.cards, study.store)
        self.sizes = Sizes(study, self._count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.close()

    def announce(self) -> None:
        names = ", ".join(card.name for card in self.cards) or processor()
        hardware = "Slurm" if self.placement.on == "slurm" else names
        say(f"Device: {self.device.upper()} ({hardware}), with {self.arithmetic.backend}")
        local.require_working(self.pool, self.cards)

    def share(self, jobs: Sequence[Job]) -> list[Job]:
        """This shard's jobs, longest first. The order depends on nothing that changes as work gets done."""
        ordered = sorted(jobs, key=lambda job: (-self._seconds(job), job.fits[-1].seed, job.label))
        index, count = self.placement.shard or (0, 1)
        return ordered[index::count]

    def pending(self, jobs: Sequence[Job]) -> set[str]:
        keys = {fit.key for job in jobs for fit in job.fits}
        return {key for key in keys if not self.study.store.load("fits", key)}

    def networks_among(self, jobs: Sequence[Job], keys: set[str] | None = None) -> int:
        """A fusion without parameters is no network."""
        networks = {fit.key for job in jobs for fit in job.fits if fit.patch or self.sizes.parameters[fit.key]}
        return len(networks if keys is None else networks & keys)

    def choose_workers(self, jobs: Sequence[Job], pending: set[str]) -> None:
        if not (jobs := _unfinished(jobs, pending)):
            return
        cluster = self.study.suite.slurm if self.placement.on == "slurm" else None
        largest = max(jobs, key=lambda job: costs.memory(job, self.sizes))
        needed = costs.memory(largest, self.sizes)
        available = cluster.memory_gb * 2**30 if cluster else devices.total_memory()
        if needed > available:
            raise InputError(
                f"{largest.label}: needs about {needed / 1e9:.1f} GB of memory, and there are {available / 1e9:.1f}; "
                f"use fewer or smaller patches, or `downsample`{', or raise slurm.memory_gb' if cluster else ''}"
            )
        if cluster:
            self.workers = 1 if self.device == "gpu" else min(cluster.cpus, int(available // needed))
        else:
            self.workers = devices.worker_count(self.cards, needed)
        self.workers = self.placement.jobs or self.workers
        self.pool.size = 1 if cluster else self.workers

    def estimate(self, jobs: Sequence[Job], pending: set[str]) -> float | None:
        """Seconds of training if no fit stops early, or None if a fit cannot be timed because it fails."""
        return timing.estimate(jobs, pending, self.sizes, self.workers, self.pool.map)

    def execute(self, jobs: Sequence[Job], pending: set[str]) -> list[Failure]:
        left = _unfinished(jobs, pending)
        say(
            f"Work: {self.networks_among(jobs):,} networks, of which {self.networks_among(jobs, pending):,} are left to"
            f" fit, in {len(left):,} jobs" + (f" on {self.workers} workers" if self.placement.on == "local" else "")
        )
        if not left:
            return []
        weights = {f.key: costs.seconds(f, job, self.sizes) for job in left for f in job.fits if f.key in pending}
        if (self.device, self.placement.on) == ("cpu", "local") and sum(
            weights.values()
        ) > LONG_RUN_SECONDS * self.workers:
            say("This is a long run for a CPU. Timing a few steps of each network first.")
            if seconds := self.estimate(left, pending):
                say(f"It will take up to {duration(seconds)}, and less as fits stop early. Ctrl-C keeps finished fits.")
        with progress("Fitting", len(weights), sum(weights.values())) as advance:

            def finished(key: str) -> None:
                if key in weights:
                    advance(weights.pop(key))

            if self.placement.on == "local":
                return local.run_jobs(self.pool, left, self.study.store, finished)
            self.pool.close()
            settings, folder = self.study.suite.slurm, self.study.folder / "slurm"
            return slurm.run_on_slurm(left, settings, self.arithmetic, self.device, self.workers, folder, finished)

    def environment(self) -> dict[str, Any]:
        software, arms = self.planner.software, self.study.suite.arms.values()
        methods = dict.fromkeys((kind, getattr(arm, kind).name) for kind in METHODS for arm in arms)
        return {
            "device": self.device,
            "backend": self.arithmetic.backend,
            "workers": self.workers,
            "versions": software["library versions"] | {name: version(name) for name in REPORTED_LIBRARIES},
            "sources": {"training": software["training code"]},
            "methods": [self.study.registry.describe(*method) for method in methods],
        }

    def _seconds(self, job: Job) -> float:
        return sum(costs.seconds(fit, job, self.sizes) for fit in job.fits)

    def _count(self, task: Count) -> dict[str, Any]:
        (result,) = self.pool.map([task])
        return {"error": f"building it failed: {result}"} if isinstance(result, Died) else result


def _unfinished(jobs: Sequence[Job], pending: set[str]) -> list[Job]:
    return [job for job in jobs if any(fit.key in pending for fit in job.fits)]
