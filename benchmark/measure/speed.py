"""Times the product beside the yardstick: one repeat, equal epochs, all cores for each, one after the other.

Both start from the same cached volumes, and end when every test subject is scored. Loading the libraries counts.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from math import ceil, prod
from pathlib import Path
from typing import Any

from tabulate import tabulate

from adpatch._util.console import say
from adpatch.execution.engine import Engine, Placement
from adpatch.execution.estimates import shape_of
from adpatch.execution.job import Job
from adpatch.execution.meter import processor
from adpatch.execution.planning import merged_jobs
from adpatch.execution.study import open_study

TARGETS = {"rehearsal": 6, "cubic24": 3, "cubic48": 2.5, "baseline": 1.3}
# A real fit runs for over 20. These are as few as keep the yardstick to minutes and starting up to a small part.
EPOCHS = {"rehearsal": 15, "cubic24": 3, "cubic48": 3, "baseline": 10}
MATRIX_PRODUCT = """
import time
from adpatch.training.probe import matrix_product
multiply, times = matrix_product(4096), []
for _ in range(5):
    started = time.perf_counter()
    multiply()
    times.append(time.perf_counter() - started)
print(2 * 4096**3 / min(times) / 1e9)
"""


def flop(job: Job, fusion_parameters: int) -> float:
    """What the method needs, not what either program does: a forward and two backward products a weight and voxel."""
    epochs, counts = job.networks[0].recipe.training.epochs, {name: len(part.rows) for name, part in job.parts.items()}
    passes = epochs * (3 * counts["train"] + counts["validation"]) + sum(counts.values())
    total = fusion_parameters * passes
    for fit in job.networks:
        shape: Sequence[int] = shape_of(fit, job)
        total -= 27 * 8 * prod(shape) * epochs * counts["train"]  # the first layer passes no gradient on
        for inputs, filters, pool in ((1, 8, fit.recipe.options["first_pool"]), (8, 16, 2), (16, 32, 2), (32, 64, 2)):
            total += 27 * inputs * filters * prod(shape) * passes
            shape = [ceil(length / pool) for length in shape]
        total += (64 * prod(shape) * 1024 + 1024 * 128) * passes
    return 2 * total


def for_yardstick(job: Job) -> dict[str, Any]:
    recipe = job.networks[0].recipe
    return {
        "volumes": str(job.parts["train"].volumes),
        "rows": {name: part.rows for name, part in job.parts.items()},
        "labels": {name: part.labels for name, part in job.parts.items()},
        "patches": [(fit.patch.corner, fit.patch.size) for fit in job.networks if fit.patch],
        "downsample": job.downsample,
        "first_pool": recipe.options["first_pool"],
        "training": recipe.training.model_dump(),
    }


def measure(case: str, epochs: int, work: Path, yardstick: bool) -> dict[str, Any]:
    full = case != "rehearsal"
    settings = ["repeats=1", "training.patience=null", "fusion_training.patience=null", f"max_epochs={epochs}"]
    with open_study("paper", "synthetic" if full else None, work / "unused", work, settings) as study:
        started = time.perf_counter()
        with Engine(study, Placement()) as engine:
            planned = engine.planner.plan([case] if full else None)
            engine.announce()
            engine.sizes.count(planned)
            jobs = engine.share(merged_jobs(planned))
            pending = engine.pending(jobs)
            engine.choose_workers(jobs, pending)
            if engine.execute(jobs, pending) or pending != {fit.key for job in jobs for fit in job.fits}:
                raise SystemExit(f"{case}: a fit failed, or came from the store")
        ours = time.perf_counter() - started
        fits = [entry.meta for key in pending if (entry := study.store.load("fits", key))]
        stored = sum(study.store.path("features", fit.key).stat().st_size for job in jobs for fit in job.networks)
        row = {
            "case": case,
            "epochs": jobs[0].networks[0].recipe.training.epochs,
            "product (s)": ours,
            "GFLOP/s": sum(flop(job, engine.sizes.parameters[job.fusions[0].key]) for job in jobs) / ours / 1e9,
            "peak GB a worker": max(fit["peak_memory_mb"] for fit in fits) / 1024,
            "features (MB)": stored / 1e6,
        }
        if yardstick:
            (work / "arms.json").write_text(json.dumps([for_yardstick(job) for job in jobs]))
            started = time.perf_counter()
            python(str(Path(__file__).with_name("yardstick.py")), str(work / "arms.json"))
            theirs = time.perf_counter() - started
            row |= {"yardstick (s)": theirs, "ratio": theirs / ours, "target": TARGETS[case]}
    say(json.dumps(row))
    return row


def python(*arguments: str) -> str:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=TARGETS, help="by default all")
    parser.add_argument("--epochs", type=int, help=f"by default {EPOCHS}")
    parser.add_argument("--alone", action="store_true", help="leave out the yardstick")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        rows = [
            measure(case, arguments.epochs or EPOCHS[case], Path(work), not arguments.alone)
            for case in arguments.case or TARGETS
        ]
    print(tabulate(rows, "keys", "github", floatfmt=".1f"))
    print(
        f"\nA 4096 x 4096 matrix product: {float(python('-c', MATRIX_PRODUCT)):.0f} GFLOP/s. Processor: {processor()}."
    )
    if any(row["ratio"] < row["target"] for row in rows if "ratio" in row):
        raise SystemExit("A target was missed.")


if __name__ == "__main__":
    main()
