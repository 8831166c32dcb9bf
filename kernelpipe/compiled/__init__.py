"""How this package compiles its loops with Numba, and caches them."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, cast

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from kernelpipe.compiled.cache import Cache

# A fork waits for any thread that is compiling or loading code, as the child would wait for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


class _Decorator(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function: ...


def _compiler(**options: Any) -> _Decorator:
    def compile_lazily[Function: Callable[..., Any]](function: Function) -> Function:
        dispatcher: Any = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(
            function
        )
        if not options.get("no_cpython_wrapper"):
            with suppress(RuntimeError):  # Nowhere is writable, so each process compiles.
                dispatcher._cache = Cache(function)
        return cast(Function, dispatcher)

    return compile_lazily


# For long work: it releases the GIL.
jit = _compiler(nogil=True)
# The same, for a loop over rows that allocates nothing, and so need not count references.
jit_lean = _compiler(nogil=True, _nrt=False)
# The same again, for sums whose error bound holds in any order, so that they can be vectorised.
jit_any_order = _compiler(nogil=True, _nrt=False, fastmath={"reassoc", "contract"})
# For work so short that releasing the GIL would cost more than it gains.
jit_brief = _compiler()
# For functions that only compiled code calls. They count no references, so they may not allocate.
inner = _compiler(_nrt=False, no_cpython_wrapper=True)
inline = _compiler(_nrt=False, no_cpython_wrapper=True, forceinline=True)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. Passing only these saves Numba compiling a second, writable version."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned(rows: int, columns: int, dtype: Any) -> np.ndarray:
    """An empty matrix that starts on a cache line, so that no vector load straddles two."""
    flat = np.empty(rows * columns + 64, dtype)
    start = -flat.ctypes.data % 64 // flat.itemsize
    return flat[start : start + rows * columns].reshape(rows, columns)
