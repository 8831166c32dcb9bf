"""How this package compiles its loops with Numba, and caches them."""

import hashlib
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _source_stamp() -> str:
    """A hash of every module that holds compiled code."""
    package = Path(__file__).parent
    sources = [path.read_bytes() for path in sorted(package.glob("*/*.py"))]
    compiled = (text for text in sources if b"kernelpipe.compiled" in text or b"numba" in text)
    return hashlib.sha256(b"".join(compiled)).hexdigest()


@cache
def _announce() -> None:
    # A logger of its own, which speaks even while a step silences the package's.
    logging.getLogger(__name__).info("Compiling for this processor. Later runs skip this.")


class _Cache(FunctionCache):
    """Numba's cache, which alone would miss an edit to a function inlined from another file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _source_stamp()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import and register all that it can compile, which takes 0.3 s.
        rtsys.initialize(context)
        try:
            found = self._load_overload(signature, context)
        except OSError:
            found = None
        except AttributeError, ImportError, EOFError, pickle.UnpicklingError:
            # Cut short, or left by a version whose types lived elsewhere.
            self.flush()
            found = None
        if found is None:
            _announce()
        return found


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def compile_lazily(function: Function) -> Function:
        dispatcher: Any = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(
            function
        )
        if not options.get("no_cpython_wrapper"):
            with suppress(RuntimeError):  # Nowhere is writable, so each process compiles.
                dispatcher._cache = _Cache(function)
        return cast(Function, dispatcher)

    return compile_lazily


# Long work, which lets other threads run meanwhile.
jit = _compiler(nogil=True)
# The same, for a loop over rows that allocates nothing, and so need not count references.
jit_lean = _compiler(nogil=True, _nrt=False)
# The same again, for sums whose error bound holds in any order, so that they can be vectorised.
jit_any_order = _compiler(nogil=True, _nrt=False, fastmath={"reassoc", "contract"})
# Work so short that handing over the interpreter lock would cost more than it frees.
jit_brief = _compiler()
# Called from compiled code only. It may not allocate, and so counts no references.
inner = _compiler(_nrt=False, no_cpython_wrapper=True)
inline = _compiler(_nrt=False, no_cpython_wrapper=True, forceinline=True)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba compiles apart for writable arrays, so all rows become this."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned(rows: int, columns: int, dtype: Any) -> np.ndarray:
    """An empty matrix that starts on a cache line, so that no vector load straddles two."""
    flat = np.empty(rows * columns + 64, dtype)
    start = -flat.ctypes.data % 64 // flat.itemsize
    return flat[start : start + rows * columns].reshape(rows, columns)
