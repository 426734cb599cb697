"""The `plan` command."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adpatch.commands import options
from adpatch.study import DEFAULT_WORK

if TYPE_CHECKING:
    from adpatch.study.schedule import Schedule


def plan(
    suite: options.SuiteName,
    data: options.Data = None,
    out: options.Out = None,
    work: options.WorkFolder = DEFAULT_WORK,
    settings: options.Settings = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    measure: Annotated[bool, typer.Option("--measure", help="Time short fits, to estimate the whole run.")] = False,
    device: options.DeviceOption = options.Device.auto,
    jobs: options.Jobs = None,
) -> None:
    """Show the patches, parameters, fits left, memory and disk, and draw the patches."""
    from adpatch.study.schedule import schedule
    from adpatch.study.study import open_study

    with (
        open_study(suite, data, out, work, settings or (), options.placement(device, jobs), training=measure) as study,
        schedule(study, training=measure) as planned,
    ):
        facts = _facts(planned, measure)
    print(json.dumps(facts) if as_json else _as_text(facts))


def _facts(work: "Schedule", measure: bool) -> dict[str, Any]:
    from adpatch._util.console import say
    from adpatch.analysis.statistics.design import MIN_REPEATS, MIN_SITES
    from adpatch.report.figures.brain import draw_patches
    from adpatch.study.estimates import disk_bytes, worker_bytes

    study, jobs, sizes = work.study, work.jobs(), work.sizes
    pending, networks = work.pending(jobs), work.networks_among(jobs)
    first = {each.arm: each.patches for each in work.repeats if each.repeat == 0}
    draw_patches(study.dataset, study.suite.box, first, study.folder / "patches.png")
    say(f"The patches are drawn in {study.folder / 'patches.png'}")
    maps = sum(dataset.path.stat().st_size for dataset in study.datasets.values())
    facts = {
        "fits": len(networks),
        "fits_left": len(networks & pending),
        "worker_memory_gb": max(worker_bytes(job, sizes) for job in jobs) / 1e9,
        "disk_gb": (disk_bytes(jobs, sizes) + maps) / 1e9,
        "arms": {
            arm: {"patches": [patch.model_dump(mode="json") for patch in first[arm]], **vars(size)}
            for arm, size in sizes.of_arms(work.repeats).items()
        },
    }
    least, unit = (MIN_SITES, "held-out sites") if study.suite.split.by == "site" else (MIN_REPEATS, "repeats")
    if len(study.splits) < least:
        say(f"There will be scores but no verdict, which needs {least} {unit} or more.")
    if measure:
        work.choose_workers(jobs, pending)
        facts |= {"seconds": work.estimate(jobs, pending), "workers": work.engine.workers}
    return facts


def _as_text(facts: dict[str, Any]) -> str:
    from tabulate import tabulate

    from adpatch._util.console import duration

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
        time = duration(facts["seconds"])
        lines.append(f"Time: {time} of training with --jobs {facts['workers']}, if no fit stops early")
    elif "seconds" in facts:
        lines.append("Time: unknown, because a trial fit failed; a run will say why")
    return "\n".join(lines)
