"""Writes a study's record before it trains, and finds that record again."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from adpatch._util.console import say
from adpatch._util.hashing import digest
from adpatch._util.store import locked
from adpatch.fitting.job import Job
from adpatch.records import older
from adpatch.records.collect import splits_table
from adpatch.records.record import (
    Command,
    Plan,
    Record,
    RecordedRepeat,
    RecordedSplit,
    describe,
    design_of,
    files_of_fits,
    layouts_of,
    study_folder,
)
from adpatch.records.shelf import studies_in
from adpatch.registry import KINDS
from adpatch.study.inputs import cohort_tables
from adpatch.study.planning import ArmRepeat
from adpatch.study.schedule import Schedule, schedule
from adpatch.study.study import Study

FEW_TEST_SUBJECTS = 10
REPORTED_LIBRARIES = "adpatch-bench", "pandas", "nibabel", "nilearn", "scikit-learn"


def record_run(work: Schedule, trained: Collection[str]) -> Record:
    """Records the whole plan. `trained` holds the keys that this run has to fit."""
    study, plan = work.study, _plan(work, trained)
    people = [(each.fingerprint, each.cohort.subjects["subject"].tolist()) for each in study.datasets.values()]
    with locked(study.folder / ".recording"):  # shards start together
        record = new_record(work, "run", work.jobs(), plan.design, people)
        if record.plan and not trained:  # nothing is fitted, so the same software made the study
            plan.software = record.plan.software
        else:
            record.workers = work.engine.workers
        record.plan = plan
        record.save()
        record.keep_means(study.datasets)
        record.keep_tables(cohort_tables(study.datasets) | {"splits": splits_table(study.splits, study.dataset)})
        record.show_as_latest()
    return record


def new_record(work: Schedule, command: Command, jobs: Sequence[Job], *identity: object) -> Record:
    """The record of the study that has these jobs, not yet saved. If that study has run before, it keeps its past."""
    study, planned = work.study, work.repeats
    store, engine, now = study.store, work.engine, datetime.now(UTC)
    keys = sorted({fit.key for job in jobs for fit in job.fits})
    record = Record(
        folder=study_folder(study.folder, command, keys, *identity),
        command=command,
        release=version("adpatch-bench"),
        created=now,
        last_run=now,
        device=engine.device,
        backend=engine.backend,
        workers=engine.workers,
        files=sorted(files_of_fits(keys) | {str(path.relative_to(store.root)) for path in store.used}),
        ingredients={each.arm: each.ingredients for each in planned if each.repeat == 0},
        people=study.people,
        layouts=layouts_of(_repeats(planned), {each.arm for each in planned if each.learned}),
        affine=study.suite.box.affine.tolist(),
    )
    for earlier in studies_in(store.work, study.folder.name):
        if earlier.folder == record.folder:
            past = "created", "release", "finished", "workers", "plan"
            return record.model_copy(update={name: getattr(earlier, name) for name in past})
    return record


def find_recorded(study: Study) -> Record | None:
    """The latest stored study of this design on these cohorts, whatever software made it."""
    device, backend = study.placement.device, os.environ.get("KERAS_BACKEND")
    on_device = [each for each in study.earlier() if device in ("auto", each.device)]
    records = [each for each in reversed(on_device) if not backend or backend == each.backend]
    for record in records:
        if (
            record.plan
            and record.plan.has_cohorts(study.datasets)
            and record.plan.given_splits == _given_splits(study)
            and record.plan.has_design_of(study.written)
        ):
            return record
    for record in filter(older.lacks_plan, records):
        with schedule(study, training=False) as work:
            today = new_record(work, "run", work.jobs())
            today.plan = _plan(work, ())
        jobs = {each.arm: each.job for each in work.repeats if each.repeat == 0}
        if older.recover_plan(record, today, jobs, study.datasets):
            return record
    return None


def explain_outdated(work: Schedule, pending: Collection[str]) -> None:
    """Says why the suite's last run cannot serve this one."""
    if not (earlier := work.study.earlier()):
        return
    last, arms = earlier[-1], defaultdict(list)
    for each in work.repeats:
        then = last.ingredients.get(each.arm)
        if each.repeat == 0 and then and each.job.fusions[0].key in pending:
            changed = [name for name, value in each.ingredients.items() if then.get(name, value) != value]
            arms[" and ".join(changed)].append(each.arm)
    for what, names in arms.items():
        if what:
            say(
                f"Some finished work no longer counts for {', '.join(names)}, because {what} changed. "
                f"The study {last.name} keeps it."
            )


def _repeats(planned: Sequence[ArmRepeat]) -> list[RecordedRepeat]:
    return [
        RecordedRepeat(
            arm=each.arm,
            repeat=each.repeat,
            tested_on=each.tested_on,
            trained_on=(each.job.parts["train"].labels.count(1), each.job.parts["train"].labels.count(0)),
            validation_labels=each.job.parts["validation"].labels,
            patches=each.patches,
            keys=[fit.key for fit in each.job.fits],
        )
        for each in planned
    ]


def _plan(work: Schedule, trained: Collection[str]) -> Plan:
    study = work.study
    splits = [
        RecordedSplit(**{part: rows.tolist() for part, rows in vars(split).items()}, matched=matched.tolist())
        for split, matched in zip(study.splits, study.matched(), strict=True)
    ]
    smallest = min(int((study.labels[split.test] == label).sum()) for split in splits for label in (0, 1))
    few = f"A class has only {smallest} test subjects, so every score is coarse and uncertain."
    return Plan(
        design=design_of(study.written),
        given_splits=_given_splits(study),
        settings=study.suite.as_plain_values(),
        rehearsal=study.suite.is_rehearsal,
        cohorts={role: describe(dataset, study.store.root) for role, dataset in study.datasets.items()},
        splits=splits,
        repeats=_repeats(work.repeats),
        sizes=work.sizes.of_arms(work.repeats),
        architectures=work.sizes.architectures(work.repeats),
        software=_software(work),
        warnings=[few] if smallest < FEW_TEST_SUBJECTS else [],
        trained=sorted(trained),
    )


def _given_splits(study: Study) -> str:
    return digest([parts.tolist() for parts in study.given_splits.values()])


def _software(work: Schedule) -> dict[str, Any]:
    study = work.study
    software, arms = work.planner.software, study.suite.arms.values()
    methods = dict.fromkeys((kind, getattr(arm, kind).name) for kind in KINDS for arm in arms)
    networks: dict[str, Any] = {
        name: study.registry.create("network", arm.network.name, arm.network.options)
        for name, arm in study.suite.arms.items()
    }
    return {
        "versions": software["library versions"] | {name: version(name) for name in REPORTED_LIBRARIES},
        "sources": {"training": software["training code"]},
        "methods": [study.registry.describe(*method) for method in methods],
        "optional_covariates": {name: list(network.optional_covariates) for name, network in networks.items()},
    }
