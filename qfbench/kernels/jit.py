"""How kernels are compiled, and where the compiled code is kept between runs."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numba.extending

# Kernels allocate nothing, so they need no reference counts, for which threads would contend.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_INTERNAL: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def intrinsic(function: Callable[..., Any]) -> Any:
    """Define a kernel function by the LLVM code that it emits."""
    return numba.extending.intrinsic(function)


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call."""
    return numba.njit(**_INTERNAL)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a few lines of an inner loop into their caller."""
    return numba.njit(forceinline=True, **_INTERNAL)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the result on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    config: Any = numba.config
    users_choice, package = config.CACHE_DIR, Path(function.__code__.co_filename).parent
    config.CACHE_DIR = str(_cache_folder(users_choice, package))
    try:
        compiled.enable_caching()
    except RuntimeError:
        pass  # Nothing is writable, Numba's own fallbacks included: compile in each process.
    finally:
        config.CACHE_DIR = users_choice
    return compiled


@cache
def _cache_folder(users_choice: str, package: Path) -> Path:
    """A folder outside the install, which may be read-only, named after the kernels' source.

    Numba notices a change in a kernel's own file, but not in the files of the routines it calls.
    Those must lie in the kernel's own package, or in this one.
    """
    paths = sorted({*package.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(users_choice or home) / "qfbench" / digest[:16]
