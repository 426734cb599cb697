"""One suite on one cohort. The study owns a run: it splits, plans, counts, finds what is pending, and trains it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from adpatch._util.console import duration, progress, say
from adpatch._util.store import Store, replacing
from adpatch._util.tables import write_csv
from adpatch.errors import InputError
from adpatch.execution import ledger
from adpatch.execution.engine import Engine, Placement
from adpatch.execution.estimates import Sizes, measured_seconds, rough_seconds, worker_bytes
from adpatch.execution.inputs import read_cohorts, read_suite
from adpatch.execution.job import Failure, Job
from adpatch.execution.planning import ArmRepeat, Planner, merged_jobs
from adpatch.registry import Registry
from adpatch.report.destination import require_writable
from adpatch.sampling.splits import Split, split
from adpatch.suite.layering import METHODS
from adpatch.suite.settings import Suite
from adpatch.volumes.dataset import Dataset

LONG_RUN_SECONDS = 3600
REPORTED_LIBRARIES = "adpatch-bench", "scipy", "pandas", "nibabel", "nilearn", "scikit-learn", "statsmodels"


@dataclass
class Study:
    """Each step is done when it is first needed, and only once."""

    suite: Suite
    registry: Registry
    store: Store
    dataset: Dataset
    test_dataset: Dataset | None
    out: Path
    placement: Placement
    training: bool

    @property
    def folder(self) -> Path:
        """Where this suite's private files are."""
        return self.store.private_folder(self.suite.name)

    def write_private(self, name: str, table: pd.DataFrame) -> None:
        with replacing(self.folder / name) as temporary:
            write_csv(table, temporary)

    def write_cohorts(self) -> None:
        for prefix, dataset in (("", self.dataset), ("test_", self.test_dataset)):
            if dataset:
                self.write_private(f"{prefix}cohort.csv", dataset.cohort.subjects)
                self.write_private(f"{prefix}exclusions.csv", dataset.cohort.exclusions)

    @cached_property
    def splits(self) -> list[Split]:
        """Each repeat's split, with its whole training set."""
        return [self._split(repeat, 1, "split") for repeat in range(self.suite.repeats)]

    def split(self, arm: str, repeat: int) -> Split:
        """The split of one arm, which may train on only a fraction."""
        whole, fraction = self.splits[repeat], self.suite.arms[arm].train_fraction
        return whole if fraction == 1 else self._split(repeat, fraction, "arms", arm, "train_fraction")

    def splits_table(self) -> pd.DataFrame:
        ids = self.dataset.cohort.subjects["subject"]
        frames = [
            pd.DataFrame({"repeat": repeat, "subject": ids.iloc[rows], "part": part})
            for repeat, parts in enumerate(self.splits)
            for part, rows in vars(parts).items()
        ]
        return pd.concat(frames, ignore_index=True)

    @cached_property
    def engine(self) -> Engine:
        last = {} if self.training else ledger.last_run(self)
        return Engine(self.suite, self.store, self.placement, self.training, last)

    @cached_property
    def planner(self) -> Planner:
        return Planner(self, self.engine.device, self.engine.backend)

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes(self.suite, self.store, self.engine.count)

    def plan(self, arms: Sequence[str]) -> list[ArmRepeat]:
        """Runs the arms' samplers and builds their models, so that bad input is refused before any training."""
        planned = self.planner.plan(arms)
        if self.training:
            self.engine.announce()
        self.sizes.count(planned)
        return planned

    @cached_property
    def planned(self) -> list[ArmRepeat]:
        """Every repeat of every arm."""
        return self.plan(list(self.suite.arms))

    @cached_property
    def jobs(self) -> list[Job]:
        return merged_jobs(self.planned)

    def share(self, jobs: Sequence[Job]) -> list[Job]:
        """This shard's jobs, longest first. The order depends on nothing that changes as work gets done."""

        def order(job: Job) -> tuple[float, str, str]:
            return -sum(rough_seconds(fit, job, self.sizes) for fit in job.fits), job.fits[-1].seed, job.label

        index, count = self.placement.shard or (0, 1)
        return sorted(jobs, key=order)[index::count]

    def pending(self, jobs: Sequence[Job]) -> set[str]:
        """The keys of the fits that the store lacks."""
        keys = {fit.key for job in jobs for fit in job.fits}
        return {key for key in keys if not self.store.load("fits", key)}

    def networks_among(self, jobs: Sequence[Job]) -> set[str]:
        """The keys of the fits that train a network. A fusion without parameters is no network."""
        return {fit.key for job in jobs for fit in job.fits if fit.patch or self.sizes.parameters[fit.key]}

    def choose_workers(self, jobs: Sequence[Job], pending: set[str]) -> list[Job]:
        """Sizes the workers for the jobs that are unfinished, and returns those jobs."""
        left = [job for job in jobs if any(fit.key in pending for fit in job.fits)]
        if left:
            self.engine.choose_workers(*max((worker_bytes(job, self.sizes), job.label) for job in left))
        return left

    def estimate(self, jobs: Sequence[Job], pending: set[str]) -> float | None:
        """Seconds of training if no fit stops early, or None if a fit cannot be timed because it fails."""
        left = self.choose_workers(jobs, pending)
        return measured_seconds(left, pending, self.sizes, self.engine.workers, self.engine.pool.map)

    def train(self, jobs: Sequence[Job], command: str) -> tuple[set[str], list[Failure]]:
        """Trains this shard's share of the jobs. Returns the keys of the fits that were pending, and the failures."""
        engine, share = self.engine, self.share(jobs)
        pending = self.pending(share)
        left = self.choose_workers(share, pending)
        kept = self.jobs if command == "run" else jobs
        planned = self.planned if command == "run" else []
        ledger.record(
            self, planned, kept, command, device=engine.device, backend=engine.backend, workers=engine.workers
        )
        networks, where = self.networks_among(share), "" if engine.cluster else f" on {engine.workers} workers"
        say(
            f"Work: {len(networks):,} networks, of which {len(networks & pending):,} are left to fit, "
            f"in {len(left):,} jobs{where}"
        )
        if not left:
            return pending, []
        weights = {f.key: rough_seconds(f, job, self.sizes) for job in left for f in job.fits if f.key in pending}
        if engine.device == "cpu" and not engine.cluster and sum(weights.values()) > LONG_RUN_SECONDS * engine.workers:
            say("This is a long run for a CPU. Timing a few steps of each network first.")
            if seconds := self.estimate(left, pending):
                say(f"It will take up to {duration(seconds)}, and less as fits stop early. Ctrl-C keeps finished fits.")
        with progress("Fitting", len(weights), sum(weights.values())) as advance:

            def finished(key: str) -> None:
                if key in weights:
                    advance(weights.pop(key))

            return pending, engine.execute(left, self.folder, finished)

    def environment(self) -> dict[str, Any]:
        """The device, the software and the methods. It may be published."""
        software, arms = self.planner.software, self.suite.arms.values()
        methods = dict.fromkeys((kind, getattr(arm, kind).name) for kind in METHODS for arm in arms)
        return {
            "device": self.engine.device,
            "backend": self.engine.backend,
            "workers": self.engine.workers,
            "versions": software["library versions"] | {name: version(name) for name in REPORTED_LIBRARIES},
            "sources": {"training": software["training code"]},
            "methods": [self.registry.describe(*method) for method in methods],
        }

    def close(self) -> None:
        """Stops the workers, if any were started."""
        if "engine" in vars(self):
            self.engine.pool.close()

    def _split(self, repeat: int, fraction: float, *setting: str) -> Split:
        labels = self.dataset.cohort.subjects["label"].to_numpy()
        try:
            return split(labels, self.suite.split, self.suite.seed, repeat, fraction)
        except ValueError as error:
            raise InputError(f"{self.suite.where(*setting)}: {error}; change it, or add subjects") from error


@contextmanager
def open_study(
    name: str | Path,
    data: str | Path | None = None,
    out: str | Path | None = None,
    work: str | Path | None = None,
    settings: Sequence[str] = (),
    placement: Placement | None = None,
    *,
    training: bool = True,
    reporting: bool = False,
) -> Iterator[Study]:
    """With `reporting`, an `out` that cannot be written is refused before the minutes that reading a cohort takes."""
    suite, registry = read_suite(name, data, settings)
    out, work = Path(out or Path("reports", suite.name)), Path(work or ".adpatch")
    if (work / suite.name).resolve().is_relative_to(out.resolve()):
        raise InputError(f"--out {out}: is for publishing, but would hold the private {work}; choose another folder")
    if reporting:
        require_writable(out)
    store = Store(work)
    with store.in_use():
        study = Study(suite, registry, store, *read_cohorts(suite, store), out, placement or Placement(), training)
        try:
            yield study
        finally:
            study.close()
