"""Finds out whether this machine can train, and what it lacks."""

import ctypes
import shutil
import site
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from joblib import cpu_count

from adpatch._util.store import Store
from adpatch.errors import InputError
from adpatch.execution.keys import chosen_backend, software
from adpatch.execution.meter import processor
from adpatch.execution.workers import devices
from adpatch.execution.workers.local import Probe, open_pool, require_working
from adpatch.registry import Registry

CUDA_LIBRARIES = {
    "cudart": 12,
    "cublas": 12,
    "cudnn": 9,
    "cufft": 11,
    "curand": 10,
    "cusolver": 11,
    "cusparse": 12,
    "nvJitLink": 12,
    "nvrtc": 12,
}
EXTRAS = {"jax": "jax", "slurm": "submitit", "prepare": "ants"}


def examine(device: str) -> Iterator[tuple[str, str]]:
    """Findings, each "ok", "note" or "FAULT"."""
    backend = chosen_backend()
    yield "ok", ", ".join(f"{name} {version}" for name, version in software(backend)["library versions"].items())
    yield "ok", f"{processor()}, {cpu_count()} cores, {devices.total_memory() / 2**30:.0f} GiB"
    for problem in Registry().problems():
        yield "note", f"plugin: {problem}"
    for extra, module in EXTRAS.items():
        if not find_spec(module):
            yield "note", f"the optional `{extra}` extra is not installed"
    cards: list[devices.Card] = []
    try:
        cards = devices.find_cards(device)
        yield _backward_pass(backend, cards)
    except InputError as error:
        yield "FAULT", str(error)
        if cards:
            yield from (("FAULT", finding) for finding in _missing_cuda())


def _backward_pass(backend: str, cards: list[devices.Card]) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        pool = open_pool(devices.Arithmetic(backend), cards, Store(Path(folder)))
        with pool:
            require_working(pool, cards)
            if not cards and (fault := pool.map([Probe(on_gpu=False)])[0]):
                return "FAULT", f"a Conv3D backward pass failed on the CPU: {fault}"
    return (
        "ok",
        f"a Conv3D backward pass ran on {', '.join(card.name for card in cards) or 'the CPU; no GPU is in use'}",
    )


def _missing_cuda() -> Iterator[str]:
    wheels = [Path(folder, "nvidia") for folder in site.getsitepackages()]
    for library in ("libcuda.so.1", *(f"lib{name}.so.{version}" for name, version in CUDA_LIBRARIES.items())):
        try:
            ctypes.CDLL(library)
        except OSError:
            if found := [file for folder in wheels for file in folder.glob(f"*/lib/{library}")]:
                yield f"{library} is not on the library path; add {found[0].parent} to LD_LIBRARY_PATH"
            else:
                source = "the NVIDIA driver, 525 or newer" if library == "libcuda.so.1" else "the `cuda` extra"
                yield f"{library} is missing; it comes with {source}"
    if not shutil.which("ptxas"):
        yield "ptxas is not on PATH; the `cuda` extra puts it in site-packages/nvidia/cuda_nvcc/bin"
