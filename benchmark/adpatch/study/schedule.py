"""From a study to its jobs, and to doing those that the store lacks. `schedule` has the steps in their order."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from adpatch._util.console import duration, progress, say
from adpatch.errors import InputError
from adpatch.fitting.job import Failure, Job
from adpatch.records.record import Record
from adpatch.study.estimates import Sizes, TimeLeft, card_bytes, measured_seconds, rough_seconds, worker_bytes
from adpatch.study.planning import ArmRepeat, Planner, merged_jobs
from adpatch.study.study import Study
from adpatch.workers.engine import Engine

LONG_RUN_SECONDS = 3600


@contextmanager
def schedule(
    study: Study, arms: Sequence[str] = (), *, training: bool = True, like: Record | None = None
) -> Iterator["Schedule"]:
    """Plans some arms, by default all, so that bad input is refused before any training.

    With `training=False`, nothing is started on a device. The device and the backend are those of the stored study
    `like`. Without one, a run finds its own, and other commands take those of the suite's last run.
    """
    last = like or (None if training else next(reversed(study.earlier()), None))
    try:
        engine = Engine(study.suite, study.store, study.placement, training, last.environment if last else None)
    except InputError as error:
        if like is None:
            raise
        ran = f"The study {like.name} ran on a {like.device.upper()} with {like.backend}"
        raise InputError(f"{ran}, and only these can fit its models again.", *error.problems) from error
    with closing(engine):
        planner = Planner(study, engine.device, engine.backend)
        repeats = planner.plan(arms or study.suite.arms)  # runs the samplers
        if training:
            engine.announce()
        sizes = Sizes(study.suite, study.store, engine.count)
        sizes.count(repeats)  # builds the models
        yield Schedule(study, engine, planner, repeats, sizes)


@dataclass(frozen=True)
class Schedule:
    """All that a study is to fit, and the workers to do it."""

    study: Study
    engine: Engine
    planner: Planner
    repeats: list[ArmRepeat]
    sizes: Sizes

    def jobs(self, arms: Collection[str] = ()) -> list[Job]:
        """The jobs of some arms, by default of all."""
        return merged_jobs(each.job for each in self.repeats if not arms or each.arm in arms)

    def share(self, jobs: Sequence[Job]) -> list[Job]:
        """This shard's jobs, longest first. The order depends on nothing that changes as work gets done."""

        def order(job: Job) -> tuple[float, str, str]:
            return -sum(rough_seconds(fit, job, self.sizes) for fit in job.fits), job.fits[-1].seed, job.label

        index, count = self.study.placement.shard or (0, 1)
        return sorted(jobs, key=order)[index::count]

    def pending(self, jobs: Sequence[Job]) -> set[str]:
        """The keys of the fits that the store lacks."""
        keys = {fit.key for job in jobs for fit in job.fits}
        return {key for key in keys if not self.study.store.load("fits", key)}

    def networks_among(self, jobs: Sequence[Job]) -> set[str]:
        """The keys of the fits that train a network. A fusion without parameters is no network."""
        return {fit.key for job in jobs for fit in job.fits if fit.is_network or self.sizes.parameters[fit.key]}

    def unfinished(self, jobs: Sequence[Job], pending: set[str]) -> list[Job]:
        """This shard's jobs that have a pending fit."""
        return [job for job in self.share(jobs) if any(fit.key in pending for fit in job.fits)]

    def choose_workers(self, jobs: Sequence[Job], pending: set[str]) -> None:
        """Sets the number of workers for `estimate` and `train`, and refuses a job that the memory cannot hold."""
        if left := self.unfinished(jobs, pending):
            needed, label = max((worker_bytes(job, self.sizes), job.label) for job in left)
            self.engine.choose_workers(needed, max(card_bytes(job, self.sizes) for job in left), label)

    def estimate(self, jobs: Sequence[Job], pending: set[str]) -> float | None:
        """Seconds of training if no fit stops early, or None if a fit cannot be timed because it fails."""
        left = self.unfinished(jobs, pending)
        return measured_seconds(left, pending, self.sizes, self.engine.workers, self.engine.pool.map)

    def train(self, jobs: Sequence[Job], pending: set[str]) -> list[Failure]:
        """Trains what is pending of this shard's jobs, and stops the workers."""
        left = self.unfinished(jobs, pending)
        engine, networks = self.engine, self.networks_among(self.share(jobs))
        where = "" if engine.cluster else f", {engine.workers} at a time"
        say(
            f"Work: {len(networks):,} networks, of which {len(networks & pending):,} are left to fit, "
            f"in {len(left):,} jobs{where}"
        )
        if not left:
            return []
        at_once = engine.workers * (min(engine.cluster.parallel, len(left)) if engine.cluster else 1)
        clock = TimeLeft(left, pending, self.sizes, at_once)
        if engine.device == "cpu" and not engine.cluster and clock.rough_seconds() > LONG_RUN_SECONDS:
            say("This is a long run for a CPU. Timing a few steps of each network first.")
            if seconds := self.estimate(jobs, pending):
                say(f"It will take up to {duration(seconds)}, and less as fits stop early. Ctrl-C keeps finished fits.")
        with progress("Fitting", len(clock.waiting), clock.seconds) as advance:

            def finished(key: str) -> None:
                if key in clock.waiting:
                    entry = self.study.store.load("fits", key)
                    clock.finish(key, entry.meta["seconds"] if entry else 0)
                    advance()

            failures = engine.execute(left, self.study.folder, finished)
        engine.close()
        return failures
