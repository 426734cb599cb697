"""Compiles the kernels with Numba, and keeps the machine code for the next process."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal
from unittest.mock import patch

import numba
from numba.core.caching import UserProvidedCacheLocator
from numba.core.registry import cpu_target
from platformdirs import user_cache_dir

from adpatch._util.hashing import code_digest, digest

PROCESSOR = cpu_target.target_context.codegen().magic_tuple()  # what Numba compiles for: system, model and features

# No kernel allocates memory, so none needs Numba's runtime, which would count the references to every slice.
OPTIONS: Any = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

helper = numba.njit(**OPTIONS | {"forceinline": True, "no_cpython_wrapper": True})  # for what only kernels call


def kernel(*argument_types: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """A decorator that compiles a function for these types. Other threads can run while the function does."""

    def compile_function(function: Callable[..., None]) -> Callable[..., None]:
        with patch.object(numba.config, "CACHE_LOCATOR_CLASSES", f"{__name__}.CacheLocator"):
            return numba.njit(numba.void(*argument_types), cache=cache_folder() is not None, nogil=True, **OPTIONS)(
                function
            )

    return compile_function


def reads(dtype: Any, axes: int, layout: Literal["C", "A"] = "C") -> Any:
    """The type of an array that a kernel only reads. With the layout "A", it need not be contiguous."""
    return numba.types.Array(dtype, axes, layout, readonly=True)


def writes(dtype: Any, axes: int, layout: Literal["C", "A"] = "C") -> Any:
    """The type of an array that a kernel changes."""
    return numba.types.Array(dtype, axes, layout)


@cache
def cache_folder() -> Path | None:
    """Where the machine code is kept, or None if no place can be written to."""
    # Numba itself notices an edit only in the file that holds a kernel, so the name covers the whole package.
    name = digest(code_digest("adpatch.training.kernels"), PROCESSOR, numba.__version__, sys.version)
    folder = Path("adpatch-bench", f"kernels-{name}")
    if (installed := Path(sys.prefix, "share", folder)).is_dir():  # compiled when the image was built
        return installed
    # A worker's KERAS_HOME is in the study's work folder, which can be written to even if the home folder cannot.
    for root in filter(None, [os.environ.get("NUMBA_CACHE_DIR"), user_cache_dir(), os.environ.get("KERAS_HOME")]):
        with suppress(OSError):
            Path(root, folder).mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=Path(root, folder)).close()
            return Path(root, folder)
    return None


class CacheLocator(UserProvidedCacheLocator):
    """Sends Numba to `cache_folder`. Numba's own locators refuse a folder that is read-only."""

    def get_cache_path(self) -> str:
        return str(cache_folder())

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> "CacheLocator":
        return cls(py_func, py_file)
