"""Measures a fit: its time, its memory, and how fast the machine was meanwhile."""

import os
import platform
import resource
import signal
import sys
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil

MEASURES = ("seconds", "peak_memory_mb", "calibration_gflops", "work_gflop", "warm_up_fits")
# On a CPU, a calibration takes about a millisecond. They are this far apart, or this share of the fit so far.
CALIBRATION_GAP_SECONDS, CALIBRATION_GAP_SHARE = 0.025, 0.02
CARD_CALIBRATION_SHARE, CARD_CALIBRATION_SECONDS = 0.02, (0.003, 1.0)  # of the fit's time; the least and the most

_kinds_seen: set[Hashable] = set()


class Meter:
    """Measures the one fit in its `with` block, on the main thread.

    A shared core's speed changes within milliseconds, so its speed before and after a fit says little about the fit.
    A timer therefore interrupts the fit again and again, to time a matrix product on the same thread.

    Args:
        kind: Equal for fits that share compiled steps. A process's first fit of each kind pays for compiling them,
            so it is marked as a warm-up.
    """

    def __init__(self, kind: Hashable) -> None:
        self.warm_up = kind not in _kinds_seen
        _kinds_seen.add(kind)
        self.speeds: list[tuple[float, float]] = []  # the process's CPU time, and the GFLOP/s then
        self.calibrating = 0.0  # CPU seconds, which are not the fit's
        self.running = False

    def __enter__(self) -> Self:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # restarts the peak, on Linux
        self._calibrate(0)
        self.started, self.running = _clocks(), True
        if not _card():
            signal.signal(signal.SIGVTALRM, self._interrupt)
            signal.siginterrupt(signal.SIGVTALRM, False)  # a library's system calls go on
            signal.setitimer(signal.ITIMER_VIRTUAL, CALIBRATION_GAP_SECONDS)
        return self

    def __exit__(self, *error: object) -> None:
        self.running = False
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        self.seconds, self.computing, self.queueing = (_clocks() - self.started).tolist()
        self.peak_memory_mb = _peak_memory_mb()

    def read(self) -> dict[str, Any]:
        """The `MEASURES`, and the `hardware`, straight after the block.

        `work_gflop` is how much the calibration's matrix product would have computed in the time that the fit took.
        Unlike `seconds`, it stays about the same when the machine is busy.
        """
        # Time spent waiting for a free core is not the fit's doing, but time spent asleep or reading is.
        own_seconds = self.seconds if _card() else float(np.fmax(self.computing, self.seconds - self.queueing))
        self._calibrate(self.seconds)
        times, speeds = np.transpose(self.speeds)
        spans = np.diff(times) + 1e-6  # the clock may not tick in a tiny fit
        gflops = float(np.average((speeds[:-1] + speeds[1:]) / 2, weights=spans))
        return {
            "seconds": self.seconds - self.calibrating,
            "peak_memory_mb": self.peak_memory_mb,
            "calibration_gflops": gflops,
            "work_gflop": (own_seconds - self.calibrating) * gflops,
            "warm_up_fits": int(self.warm_up),
            "hardware": _card() or processor(),
        }

    def _calibrate(self, fit_seconds: float) -> None:
        seconds = np.clip(CARD_CALIBRATION_SHARE * fit_seconds, *CARD_CALIBRATION_SECONDS) if _card() else 0
        gflops = calibrate(float(seconds))
        self.speeds.append((time.process_time(), gflops))

    def _interrupt(self, *_: object) -> None:
        if self.running:  # the signal may have been on its way when the fit ended
            started = time.thread_time()
            self._calibrate(0)
            self.calibrating += time.thread_time() - started
            gap = CALIBRATION_GAP_SHARE * (self.speeds[-1][0] - self.speeds[0][0])
            signal.setitimer(signal.ITIMER_VIRTUAL, max(gap, CALIBRATION_GAP_SECONDS))


def calibrate(seconds: float) -> float:
    """The GFLOP/s of a matrix product on this worker's device: per second of CPU time, or of real time on a card."""
    size, multiply = _workload()
    clock = time.perf_counter if _card() else time.thread_time
    multiply()  # brings the matrix back into the cache
    started, count = clock(), 0
    while (elapsed := clock() - started) <= seconds or not count:
        multiply()
        count += 1
    return 2 * size**3 * count / elapsed / 1e9


def _card() -> str | None:
    return os.environ.get("ADPATCH_CARD")


def _clocks() -> np.ndarray:
    """Seconds of real time, of this process's CPU time, and of its threads' waiting for a core (NaN if unknown)."""
    waits = []
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            waits.append(int(path.read_text().split()[1]) / 1e9)
    stolen = getattr(psutil.cpu_times(), "steal", 0)  # a virtual machine's cores wait for real ones too
    return np.array([time.perf_counter(), time.process_time(), sum(waits) + stolen if any(waits) else np.nan])


@cache
def _workload() -> tuple[int, Callable[[], Any]]:
    if _card():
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
