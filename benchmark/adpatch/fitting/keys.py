"""Fingerprints of the code that results depend on."""

import os
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from adpatch._util.hashing import code_digest
from adpatch.errors import InputError, did_you_mean

BACKENDS = {"tensorflow": ("tensorflow",), "jax": ("jax", "jaxlib")}
SAMPLING_CODE = (
    "adpatch._util.hashing",
    "adpatch.contracts",
    "adpatch.fitting.cutting",
    "adpatch.fitting.fit",
    "adpatch.fitting.job",
    "adpatch.fitting.normalise",
    "adpatch.sampling.patches",
    "adpatch.volumes.array",
)
TRAINING_CODE = (*SAMPLING_CODE, "adpatch.layers", "adpatch.training")


def chosen_backend(default: str = "tensorflow") -> str:
    backend = os.environ.get("KERAS_BACKEND") or default
    if backend not in BACKENDS:
        raise InputError(f"KERAS_BACKEND={backend}: is not supported; {did_you_mean(backend, BACKENDS)}")
    return backend


@cache
def software(backend: str) -> dict[str, Any]:
    try:
        versions = {name: version(name) for name in ("numpy", "scipy", "numba", "keras", *BACKENDS[backend])}
    except PackageNotFoundError as error:
        raise InputError(f"{error.name} is not installed; install adpatch-bench with its `{backend}` extra") from error
    return {
        "library versions": {"python": f"{sys.version_info.major}.{sys.version_info.minor}", **versions},
        "training code": code_digest(*TRAINING_CODE),
    }
