"""What there is to compute on, and the environment that makes a worker use it."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from joblib import cpu_count

from adpatch.errors import InputError

WORKERS_PER_CARD = 4  # one network of this size leaves a large card mostly idle
CPU_INSTEAD = "or pass --device cpu"


@dataclass(frozen=True)
class Card:
    id: str  # as CUDA_VISIBLE_DEVICES takes it
    name: str
    memory: int


@dataclass(frozen=True)
class Arithmetic:
    """How workers compute."""

    backend: str
    deterministic: bool = True
    precision: str = "float32"


def find_cards(device: str, *, insist: bool = True) -> list[Card]:
    """The cards to use; none means the CPU. With `insist`, a card that lacks a driver is an error too."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    hidden = device == "cpu" or visible in ("", "-1", "NoDevFiles")
    cards = [] if hidden else _listed_cards(visible, insist)
    if not cards and not hidden and insist and _card_on_bus():
        raise InputError(
            "This machine has an NVIDIA card, but no driver for it is in reach. Install the driver, give a container "
            f"`--gpus all` (Apptainer: `--nv`), {CPU_INSTEAD}"
        )
    if not cards and device == "gpu":
        raise InputError(f"--device gpu: no NVIDIA card is visible; run `adpatch-bench doctor`, {CPU_INSTEAD}")
    return cards


def _listed_cards(visible: str | None, insist: bool) -> list[Card]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index,uuid,name,memory.total", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    if answer.returncode and insist and _card_on_bus():
        cause = (answer.stdout + answer.stderr).strip()
        raise InputError(f"An NVIDIA card is present, but nvidia-smi fails: {cause}\nMend the driver, {CPU_INSTEAD}")
    rows = [line.split(", ") for line in answer.stdout.splitlines() if not answer.returncode]
    cards = []
    for wanted in visible.split(",") if visible and rows else [row[1] for row in rows]:
        # A MIG slice is not listed, and neither is its memory.
        row = next((row for row in rows if wanted == row[0] or row[1].startswith(wanted)), [*rows[0][:3], ""])
        cards.append(Card(wanted, row[2], int(row[3]) * 2**20 if row[3].isdigit() else 0))
    return cards


def _card_on_bus() -> bool:
    devices = Path("/sys/bus/pci/devices").glob("*")
    return any((d / "vendor").read_text() == "0x10de\n" and (d / "class").read_text()[:4] == "0x03" for d in devices)


def total_memory() -> int:
    limits = [psutil.virtual_memory().total]
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):  # a container's
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    if allocated := os.environ.get("SLURM_MEM_PER_NODE"):
        limits.append(int(allocated) * 2**20 or limits[0])
    return min(limits)


def worker_count(cards: Sequence[Card], memory: int) -> int:
    """How many workers that each need `memory` bytes to start."""
    count = min(cpu_count(), int(0.9 * total_memory() / memory))
    if cards:
        per_card = min(WORKERS_PER_CARD, *(card.memory // memory for card in cards))
        count = min(count, len(cards) * max(per_card, 1))
    return max(count, 1)


def environment(arithmetic: Arithmetic, card: Card | None, home: Path) -> dict[str, str]:
    """A worker's variables. Libraries read them when they load, so they must be set before it starts."""
    reduced = arithmetic.precision == "tensorfloat32"
    variables = {
        "KERAS_BACKEND": arithmetic.backend,
        "KERAS_HOME": str(home / "keras"),  # a user's keras.json could change the results
        "TF_CPP_MIN_LOG_LEVEL": "1",
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "TF_DETERMINISTIC_OPS": str(int(arithmetic.deterministic)),
        # An operation on several threads sums in an order that depends on their number. So each gets one thread,
        # and spare cores run other operations.
        **dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
        "TF_NUM_INTEROP_THREADS": str(min(cpu_count(), 4)),
        # Without these, glibc returns each step's tensors to the kernel and faults them in again.
        "GLIBC_TUNABLES": ":".join(
            f"glibc.malloc.{setting}"
            for setting in ("hugetlb=1", "arena_max=1", f"mmap_threshold={2**25}", f"trim_threshold={2**29}")
        ),
        "CUDA_VISIBLE_DEVICES": card.id if card else "-1",
        "JAX_PLATFORMS": "cuda" if card else "cpu",
        "ADPATCH_CARD": card.name if card else "",
    }
    if card:
        flags = ["--xla_gpu_deterministic_ops=true"] if arithmetic.deterministic else []
        variables |= {
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # as nvidia-smi counts
            "CUDA_CACHE_PATH": str(home / "cuda"),
            "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # workers share a card
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "XLA_FLAGS": " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip(),
            "JAX_DEFAULT_MATMUL_PRECISION": arithmetic.precision,
            **({} if reduced else {"NVIDIA_TF32_OVERRIDE": "0"}),
        }
    return variables
