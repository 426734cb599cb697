"""What `check` and `plan` show before any training."""

from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from adpatch._util.console import duration, say
from adpatch._util.hashing import digest
from adpatch._util.store import replacing
from adpatch.errors import InputError
from adpatch.execution import costs
from adpatch.execution.engine import Engine, Placement
from adpatch.execution.planning import merged_jobs
from adpatch.execution.study import Study
from adpatch.report.render.terminal import format_cohort
from adpatch.sampling.splits import split


def check_study(study: Study) -> str:
    """Writes who is in and out, and the picture of the box, and returns the cohort's table."""
    suite = study.suite
    study.write_cohorts()
    _write_box(study, study.folder / "box.png")
    say(f"Who is in and out, and a picture of the box: cohort.csv, exclusions.csv and box.png in {study.folder}")
    try:
        split(study.dataset.cohort.subjects["label"].to_numpy(), suite.split, suite.seed, 0)
    except ValueError as error:
        raise InputError(f"{suite.where('split')}: {error}; change it, or add subjects") from error
    return "\n\n".join(format_cohort(dataset, suite) for dataset in (study.dataset, study.test_dataset) if dataset)


def _write_box(study: Study, path: Path) -> None:
    """Keeps the picture in the store, since drawing it takes as long as all the rest of a second `check`."""
    key = digest(study.dataset.digests, study.suite.box.model_dump(), study.dataset.cohort.source)
    if entry := study.store.load("pictures", key):
        with replacing(path) as temporary:
            temporary.write_bytes(entry.arrays["png"].tobytes())
    else:
        from adpatch.report.figures.brain import draw_box

        draw_box(study.dataset, study.suite.box, path)
        study.store.save("pictures", key, png=np.fromfile(path, np.uint8))


def preview(study: Study, placement: Placement, measure: bool) -> dict[str, Any]:
    from adpatch.report.figures.brain import draw_patches

    with Engine(study, placement, training=measure) as engine:
        planned = engine.planner.plan()
        engine.sizes.count(planned)
        jobs = merged_jobs(planned)
        pending = engine.pending(jobs)
        first = {each.arm: each.patches for each in planned if each.repeat == 0}
        draw_patches(study.dataset, study.suite.box, first, study.folder / "patches.png")
        say(f"The patches are drawn in {study.folder / 'patches.png'}")
        facts = {
            "fits": engine.networks_among(jobs),
            "fits_left": engine.networks_among(jobs, pending),
            "worker_memory_gb": max(costs.memory(job, engine.sizes) for job in jobs) / 1e9,
            "disk_gb": (costs.disk(jobs, engine.sizes) + study.dataset.path.stat().st_size) / 1e9,
            "arms": {
                arm: {"patches": [patch.model_dump(mode="json") for patch in first[arm]], **vars(size)}
                for arm, size in engine.sizes.of_arms(planned).items()
            },
        }
        if measure:
            engine.announce()
            engine.choose_workers(jobs, pending)
            facts |= {"workers": engine.workers, "seconds": engine.estimate(jobs, pending)}
    return facts


def format_plan(facts: dict[str, Any]) -> str:
    rows = []
    for name, arm in facts["arms"].items():
        sizes = dict.fromkeys(" x ".join(map(str, patch["size"])) for patch in arm["patches"])
        rows.append([name, len(arm["patches"]), ", ".join(sizes), arm["network_parameters"], arm["fusion_parameters"]])
    headers = ["Arm", "Patches", "Size", "Parameters a network", "Fusion parameters"]
    lines = [
        tabulate(rows, headers, intfmt=",", missingval="unknown", disable_numparse=[0]),
        "",
        f"Networks: {facts['fits']:,}, of which {facts['fits_left']:,} are left to fit",
        f"Memory: up to about {facts['worker_memory_gb']:.1f} GB a worker",
        f"Disk: {facts['disk_gb']:.1f} GB before compression",
    ]
    if facts.get("seconds") is not None:
        lines.append(
            f"Time: {duration(facts['seconds'])} of training on {facts['workers']} workers, if none stops early"
        )
    elif "seconds" in facts:
        lines.append("Time: unknown, because a trial fit failed; a run will say why")
    return "\n".join(lines)
