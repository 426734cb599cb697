"""The cards, the cores and the memory: how many workers they can take, and the variables that give each its share."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
import pynvml
from joblib import cpu_count

from adpatch.errors import InputError

CPU_INSTEAD = "or pass --device cpu"

WORKERS_PER_CARD = 4  # one network of this size leaves a large card mostly idle
WORKSPACE_BYTES = 2 * 2**30  # the most scratch memory that one convolution may ask for
CONTEXT_BYTES = 2**30  # allowed for a process's CUDA context and libraries, which its memory cap does not cover

# TensorFlow's kernels reach newer cards as PTX, which only a recent driver can compile.
# Each row: from this compute capability on, this driver is needed, which brings this version of CUDA.
DRIVERS = ((10, 570, 12080), (9, 555, 12050), (0, 525, 12000))


@dataclass(frozen=True)
class Card:
    """An NVIDIA card, or a MIG slice of one, as it was before our workers started."""

    id: str  # as CUDA_VISIBLE_DEVICES takes it
    name: str
    memory: int  # free bytes, or 0 if the card does not tell
    capacity: int = 0  # all its bytes
    exclusive: bool = False  # in Exclusive_Process mode
    capability: int = 0  # the major compute capability
    driver: str = "0"
    cuda: int = 0  # the newest CUDA that the driver's library supports: 12050 is 12.5


@dataclass(frozen=True)
class Arithmetic:
    """How workers compute."""

    backend: str
    deterministic: bool = True
    precision: str = "float32"


def find_cards(device: str, *, insist: bool = True) -> list[Card]:
    """Lists the cards that `--device` and CUDA_VISIBLE_DEVICES allow, and that can take another process.

    Args:
        device: "auto", "cpu" or "gpu".
        insist: Whether "auto" refuses the CPU on a machine whose card cannot be reached.

    Returns:
        The cards. An empty list means the CPU.

    Raises:
        InputError: A card is wanted, and none can be used.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if device == "cpu":
        return []
    problem = ""
    if visible not in ("", "-1", "NoDevFiles"):
        try:
            listed = _query_cards(visible)
        except pynvml.NVMLError as error:
            listed = []
            if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and _card_on_bus():
                problem = f"This machine has an NVIDIA card, but its driver fails ({error}). Mend the driver"
        if cards := [card for card, available in listed if available]:
            return cards
        if listed:
            problem = (
                "No card can take another process: each is in Prohibited mode, or in Exclusive_Process mode and in "
                "use. Wait until one is free"
            )
        elif not problem and _card_on_bus():
            problem = (
                "This machine has an NVIDIA card, but it is not in reach. Install the driver, check "
                "CUDA_VISIBLE_DEVICES, give a container `--gpus all` (Apptainer: `--nv`)"
            )
    if problem and (insist or device == "gpu"):
        raise InputError(f"{problem}, {CPU_INSTEAD}")
    if device == "gpu":
        raise InputError(f"--device gpu: no NVIDIA card is visible; run `adpatch-bench doctor`, {CPU_INSTEAD}")
    return []


def _query_cards(visible: str | None) -> list[tuple[Card, bool]]:
    """Each visible card, and whether it can take another process."""
    pynvml.nvmlInit()
    try:
        return [_describe(handle, whole) for handle, whole in _handles(visible)]
    finally:
        pynvml.nvmlShutdown()


def _handles(visible: str | None) -> Iterator[tuple[Any, Any]]:
    """Each visible device, with the whole card that it is a part of."""
    handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    by_index = {str(index): handle for index, handle in enumerate(handles)}
    for wanted in dict.fromkeys(visible.replace(" ", "").split(",")) if visible else by_index:
        if wanted.startswith("MIG-"):
            part = pynvml.nvmlDeviceGetHandleByUUID(wanted)
            yield part, pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(part)
        elif wanted in by_index:
            yield from _slices(by_index[wanted])
        elif wanted and (named := [each for each in handles if pynvml.nvmlDeviceGetUUID(each).startswith(wanted)]):
            yield from _slices(named[0])
        else:
            return  # CUDA, too, stops at the first name that it does not know


def _slices(whole: Any) -> list[tuple[Any, Any]]:
    """A card in MIG mode computes only through its slices. Any other card is its own one slice."""
    mode = _if_supported(pynvml.nvmlDeviceGetMigMode, whole)
    if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [(whole, whole)]
    places = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(whole))  # some are empty, or hidden from us
    parts = [_if_supported(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, whole, place) for place in places]
    return [(part, whole) for part in parts if part is not None]


def _describe(handle: Any, whole: Any) -> tuple[Card, bool]:
    memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    mode = _if_supported(pynvml.nvmlDeviceGetComputeMode, handle)
    card = Card(
        id=pynvml.nvmlDeviceGetUUID(handle),
        name=pynvml.nvmlDeviceGetName(handle),
        memory=memory.free if memory else 0,
        capacity=memory.total if memory else 0,
        exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        capability=pynvml.nvmlDeviceGetCudaComputeCapability(whole)[0],
        driver=pynvml.nvmlSystemGetDriverVersion(),
        cuda=_if_supported(pynvml.nvmlSystemGetCudaDriverVersion_v2) or 0,
    )
    taken = card.exclusive and _if_supported(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    return card, not taken and mode != pynvml.NVML_COMPUTEMODE_PROHIBITED


def _if_supported(query: Callable[..., Any], *arguments: Any) -> Any:
    """MIG slices, virtual cards and WSL each refuse some queries."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _card_on_bus() -> bool:
    devices = Path("/sys/bus/pci/devices").glob("*")
    return any((d / "vendor").read_text() == "0x10de\n" and (d / "class").read_text()[:4] == "0x03" for d in devices)


def require_driver(cards: Sequence[Card]) -> None:
    """Raises InputError if the driver is too old for TensorFlow on one of the cards."""
    problems = []
    for card in cards:
        driver, cuda = next((driver, cuda) for capability, driver, cuda in DRIVERS if card.capability >= capability)
        # NVIDIA's forward compatibility package brings a newer CUDA to an old driver.
        if int(card.driver.partition(".")[0]) < driver and card.cuda < cuda:
            problems.append(
                f"{card.name}: TensorFlow needs NVIDIA driver {driver} or newer for this card, and this machine has "
                f"{card.driver}; upgrade the driver, {CPU_INSTEAD}"
            )
    if problems:
        raise InputError(*problems)


def cores() -> int:
    """The cores that this process may use, within a container's or a Slurm job's limit."""
    return min(cpu_count(), _slurm_number("SLURM_CPUS_ON_NODE") or cpu_count())


def total_memory() -> int:
    """The bytes that this process and its workers may use, within a container's or a Slurm job's limit."""
    megabytes = (
        _slurm_number("SLURM_MEM_PER_NODE"),
        _slurm_number("SLURM_MEM_PER_CPU") * _slurm_number("SLURM_CPUS_ON_NODE"),
        _slurm_number("SLURM_MEM_PER_GPU") * _slurm_number("SLURM_GPUS_ON_NODE"),
    )
    allocated = [number * 2**20 for number in megabytes if number]  # to Slurm, 0 means all
    return min([psutil.virtual_memory().total, *_cgroup_limits(), *allocated])


def _slurm_number(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def _cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits of our control group, and of every group that holds it."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            mount, file = "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        inner = Path(group.lstrip("/"))
        for folder in (inner, *inner.parents):
            with suppress(OSError, ValueError):  # the group is hidden from us, or its limit is "max"
                yield int((root / mount / folder / file).read_text())


def worker_count(cards: Sequence[Card], memory: int, *, card_memory: int, wanted: int | None = None) -> int:
    """Chooses how many workers to start.

    Args:
        cards: The cards to share. An empty list means the CPU.
        memory: The bytes of host memory that a worker needs.
        card_memory: The bytes that a worker's tensors need on a card.
        wanted: The user's `--jobs`. On cards it is lowered until every worker has room for its whole workspace,
            because TensorFlow would otherwise choose other algorithms, and the predictions could change.
    """
    count = wanted or min(cores(), int(0.9 * total_memory() / memory))
    if cards:
        needed = card_memory + WORKSPACE_BYTES + CONTEXT_BYTES
        room = sum(min(card.memory // needed, 1 if card.exclusive else wanted or WORKERS_PER_CARD) for card in cards)
        count = min(count, room + sum(not card.memory for card in cards))
    return max(count, 1)


def share_cards(cards: Sequence[Card], workers: int) -> list[tuple[Card, int]]:
    """Gives each worker a card, and a cap in bytes on the memory that it takes there.

    Each worker in turn goes to the card where its share is largest. A card in Exclusive_Process mode takes one worker,
    so the list may be shorter than `workers`. The cap is 0 where a card does not tell its memory.
    """
    chosen: list[Card] = []
    load: Counter[Card] = Counter()

    def preference(card: Card) -> tuple[bool, float, int]:
        unknown_and_idle = not card.memory and not load[card]
        return unknown_and_idle, card.memory / (load[card] + 1), -load[card]

    for _ in range(workers):
        if candidates := [card for card in cards if not (card.exclusive and load[card])]:
            chosen.append(max(candidates, key=preference))
            load[chosen[-1]] += 1
    shares = [(card, card.memory // load[card]) for card in chosen]
    return [(card, max(share - CONTEXT_BYTES, share // 2)) for card, share in shares]


def worker_variables(arithmetic: Arithmetic, home: Path, cards: Sequence[Card], workers: int) -> list[dict[str, str]]:
    """What to add to each worker's environment."""
    on_cards = [card_variables(arithmetic, home, card, cap) for card, cap in share_cards(cards, workers)]
    return on_cards or [cpu_variables(arithmetic, home)] * workers


def cpu_variables(arithmetic: Arithmetic, home: Path) -> dict[str, str]:
    """The variables of a worker that uses no card. Libraries read them on loading, and keep their caches in `home`."""
    return {
        "KERAS_BACKEND": arithmetic.backend,
        "KERAS_HOME": str(home / "keras"),  # a user's keras.json could change the results
        "TF_CPP_MIN_LOG_LEVEL": "1",
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "TF_DETERMINISTIC_OPS": str(int(arithmetic.deterministic)),
        # An operation on several threads sums in an order that depends on their number. So each gets one thread,
        # and spare cores run other operations.
        **dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
        "TF_NUM_INTEROP_THREADS": str(min(cores(), 4)),
        # Without these, glibc returns each step's tensors to the kernel and faults them in again.
        "GLIBC_TUNABLES": ":".join(
            f"glibc.malloc.{setting}"
            for setting in ("hugetlb=1", "arena_max=1", f"mmap_threshold={2**25}", f"trim_threshold={2**29}")
        ),
        "CUDA_VISIBLE_DEVICES": "-1",
        "JAX_PLATFORMS": "cpu",
        "ADPATCH_CARD": "",
    }


def card_variables(arithmetic: Arithmetic, home: Path, card: Card, cap: int) -> dict[str, str]:
    """The variables of a worker that may take `cap` bytes of a card. A cap of 0 sets no limit."""
    workspace = str(WORKSPACE_BYTES // 2**20)
    variables = cpu_variables(arithmetic, home) | {
        "CUDA_VISIBLE_DEVICES": card.id,
        "JAX_PLATFORMS": "cuda",
        "ADPATCH_CARD": card.name,
        "CUDA_CACHE_PATH": str(home / "cuda"),
        # A worker takes memory as it needs it, up to its cap, and leaves the rest to other programs.
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # With a fixed limit, the choice of algorithm does not depend on how much memory happens to be free.
        "TF_CUDNN_WORKSPACE_LIMIT_IN_MB": workspace,
        "TF_CUBLAS_WORKSPACE_LIMIT_IN_MB": workspace,
        "JAX_DEFAULT_MATMUL_PRECISION": arithmetic.precision,
        # TensorFlow's own search path omits some of the wheels' libraries, and ptxas.
        "LD_LIBRARY_PATH": _search_path("LD_LIBRARY_PATH", cuda_wheel_folders("lib")),
        "PATH": _search_path("PATH", cuda_wheel_folders("bin")),
    }
    if cap:
        variables["ADPATCH_CARD_MEMORY_MB"] = str(cap // 2**20)
        variables["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{cap / card.capacity:.4f}"
    if arithmetic.deterministic:
        variables["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true".strip()
    if arithmetic.precision != "tensorfloat32":
        variables["NVIDIA_TF32_OVERRIDE"] = "0"
    return variables


def cuda_wheel_folders(name: str) -> list[Path]:
    """The folders called `name` ("lib" or "bin") in the CUDA wheels, which the `cuda` extra installs."""
    package = find_spec("nvidia")
    roots = package.submodule_search_locations if package else None
    return [folder for root in roots or [] for folder in sorted(Path(root).glob(f"*/{name}"))]


def _search_path(variable: str, first: list[Path]) -> str:
    return os.pathsep.join(filter(None, [*map(str, first), os.environ.get(variable)]))
