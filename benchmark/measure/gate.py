"""Does the regression gate fail on planted regressions, and pass reruns in which nothing changed?

Every run is of suites/regression-cpu.yaml on a fresh store, and is gated on all measures against a baseline made first.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from tabulate import tabulate

from adpatch.commands.gate.checks import Outcome, compare_reports
from adpatch.commands.gate.rules import Measure
from adpatch.errors import ExitCode

SUITE = Path(__file__).parents[2] / "suites/regression-cpu.yaml"
COMMAND = str(Path(sys.executable).with_name("adpatch-bench"))
# Loaded as a plugin, so that it reaches the workers. It spins, as slower code would.
SLOW_TRAINER = """
import time

import adpatch

def slowed(fit):
    def slow_fit(*arguments):
        started = time.perf_counter()
        fitted = fit(*arguments)
        until = started + {factor} * (time.perf_counter() - started)
        while time.perf_counter() < until:
            pass
        return fitted
    return slow_fit

adpatch.KerasNetwork.fit = slowed(adpatch.KerasNetwork.fit)
adpatch.KerasFusion.fit = slowed(adpatch.KerasFusion.fit)

@adpatch.hookimpl
def adpatch_samplers():
    return {{}}
"""

Change = Callable[[dict[str, Any], Path], None]


def change_nothing(suite: dict[str, Any], folder: Path) -> None:
    pass


def move_sampler(suite: dict[str, Any], folder: Path) -> None:
    suite["arms"]["hippocampi"]["sampler"]["centres_mm"] = [[-66, 69, -60], [66, 69, -60]]  # below the eyes


def slow_trainer(suite: dict[str, Any], folder: Path, factor: float) -> None:
    (folder / "slow.py").write_text(SLOW_TRAINER.format(factor=factor), encoding="utf-8")
    suite["plugins"] = ["slow.py"]


def drop_arm(suite: dict[str, Any], folder: Path) -> None:
    del suite["arms"]["slab"]


PLANTED: dict[str, tuple[Change, ExitCode, Measure | None]] = {
    "sampler off the brain": (move_sampler, ExitCode.FAILED, Measure.ACCURACY),
    "trainer at half the speed": (partial(slow_trainer, factor=2), ExitCode.FAILED, Measure.SPEED),
    "trainer takes half as long again": (partial(slow_trainer, factor=1.5), ExitCode.FAILED, Measure.SPEED),
    "dropped arm": (drop_arm, ExitCode.INCOMPLETE, None),
}


def run(change: Change, folder: Path) -> Path:
    folder.mkdir(parents=True)
    suite = yaml.safe_load(SUITE.read_text(encoding="utf-8"))
    change(suite, folder)
    (folder / SUITE.name).write_text(yaml.safe_dump(suite, sort_keys=False), encoding="utf-8")
    with TemporaryDirectory() as store:
        command = [COMMAND, SUITE.name, "--device", "cpu", "--out", "report", "--work", store]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return folder / "report"


def judge(baseline: Path, current: Path, expected: ExitCode, culprit: Measure | None) -> dict[str, Any]:
    code = subprocess.run([COMMAND, "compare", baseline, current], stdout=sys.stderr).returncode
    checks = compare_reports(baseline, current).checks
    regressed = {check.measure for check in checks if check.outcome is Outcome.REGRESSED}
    changes = {
        measure.capitalize(): ", ".join(f"{check.change:+z.1f}" for check in checks if check.measure is measure)
        for measure in Measure
    }
    right = code == expected and (culprit is None or culprit in regressed)
    return {**changes, "Exit code": code, "Right": "yes" if right else "NO"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reruns", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the reports")
    options = parser.parse_args()
    cases = PLANTED | {f"rerun {n + 1}": (change_nothing, ExitCode.OK, None) for n in range(options.reruns)}
    with TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        baseline = run(change_nothing, folder / "baseline")
        rows = [
            {"Case": name, **judge(baseline, run(change, folder / name), code, culprit)}
            for name, (change, code, culprit) in cases.items()
        ]
    print("Each arm's change from the baseline: accuracy in points, speed and memory in percent\n")
    print(tabulate(rows, "keys", "github", disable_numparse=True))
    sys.exit(any(row["Right"] != "yes" for row in rows))


if __name__ == "__main__":
    main()
