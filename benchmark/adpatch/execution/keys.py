"""Fingerprints of the code that results depend on."""

import os
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from adpatch._util.hashing import code_digest, digest, file_digest
from adpatch.errors import InputError, did_you_mean
from adpatch.registry import Registry
from adpatch.suite.method_options import files_among

BACKENDS = {"tensorflow": ("tensorflow",), "jax": ("jax", "jaxlib")}
TRAINING_CODE = (
    "adpatch.training",
    "adpatch.layers",
    "adpatch.contracts",
    "adpatch._util.hashing",
    "adpatch.sampling.patches",
    "adpatch.execution.fitting",
)


def chosen_backend(default: str = "tensorflow") -> str:
    backend = os.environ.get("KERAS_BACKEND") or default
    if backend not in BACKENDS:
        raise InputError(f"KERAS_BACKEND={backend}: is not supported; {did_you_mean(backend, BACKENDS)}")
    return backend


@cache
def software(backend: str) -> dict[str, Any]:
    try:
        versions = {name: version(name) for name in ("numpy", "keras", *BACKENDS[backend])}
    except PackageNotFoundError as error:
        raise InputError(f"{error.name} is not installed; install adpatch-bench with its `{backend}` extra") from error
    return {
        "library versions": {"python": f"{sys.version_info.major}.{sys.version_info.minor}", **versions},
        "training code": code_digest(*TRAINING_CODE),
    }


def method_source(registry: Registry, kind: str, name: str, options: dict[str, Any]) -> str:
    """A hash of a method's code, and of the files that its options name."""
    paths = files_among(registry.create(kind, name, options))
    files = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    # The name counts, since one function can make the classes of several methods.
    code = name.rpartition(":")[2], registry.describe(kind, name)["source"]
    return digest(code, [file_digest(file) for file in files if file.is_file()])
