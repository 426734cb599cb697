"""Fingerprints of the code that results depend on."""

import hashlib
import os
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from adpatch.errors import InputError, did_you_mean
from adpatch.hashing import digest
from adpatch.registry import Registry
from adpatch.suite.methods import files_among

BACKENDS = {"tensorflow": ("tensorflow",), "jax": ("jax", "jaxlib")}
TRAINING_CODE = "training/*.py", "layers.py", "contracts.py", "hashing.py", "patches.py", "jobs/fitting.py"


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
    files = sorted(file for pattern in TRAINING_CODE for file in Path(__file__).parents[1].glob(pattern))
    return {
        "library versions": {"python": f"{sys.version_info.major}.{sys.version_info.minor}", **versions},
        "training code": digest([_content(file) for file in files]),
    }


def method_source(registry: Registry, kind: str, name: str, options: dict[str, Any]) -> str:
    """A hash of a method's code, and of the files that its options name."""
    paths = files_among(registry.create(kind, name, options))
    files = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    # The name counts, since one function can make the classes of several methods.
    code = name.rpartition(":")[2], registry.describe(kind, name)["source"]
    return digest(code, [_content(file) for file in files if file.is_file()])


def _content(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
