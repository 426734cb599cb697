"""Measures a fit: its time, its memory, and how fast the machine was meanwhile."""

import os
import platform
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

CALIBRATION_SHARE, CALIBRATION_SECONDS = 0.02, (0.008, 1.0)


class Meter:
    def __init__(self) -> None:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # restarts the peak, on Linux
        self.started = time.perf_counter()

    def read(self) -> dict[str, Any]:
        seconds = time.perf_counter() - self.started
        return {
            "seconds": seconds,
            "peak_memory_mb": _peak_memory_mb(),
            "calibration_gflops": calibrate(float(np.clip(CALIBRATION_SHARE * seconds, *CALIBRATION_SECONDS))),
            "hardware": os.environ.get("ADPATCH_CARD") or processor(),
        }


def calibrate(seconds: float) -> float:
    """The GFLOP/s of a matrix product on this worker's device: the mean, since a busy neighbour must show in it."""
    size, multiply = _workload()
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        multiply()
        count += 1
    return 2 * size**3 * count / elapsed / 1e9


@cache
def _workload() -> tuple[int, Callable[[], Any]]:
    if os.environ.get("ADPATCH_CARD"):
        from adpatch.training.probe import matrix_product

        return 2048, matrix_product(2048)
    matrix = np.ones((256, 256), np.float32)
    return 256, lambda: matrix @ matrix


def _proc_field(path: str, name: str) -> str | None:
    lines = Path(path).read_text().splitlines() if sys.platform == "linux" else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), None)


def _peak_memory_mb() -> float:
    if peak := _proc_field("/proc/self/status", "VmHWM"):
        return int(peak.split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # bytes on macOS


@cache
def processor() -> str:
    return _proc_field("/proc/cpuinfo", "model name") or platform.machine()
