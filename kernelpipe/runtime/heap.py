"""Letting a worker's allocators reuse the memory that they free, until it is short of memory.

Dask starts workers with MALLOC_TRIM_THRESHOLD_=65536, so glibc maps every array above 128 kB
afresh, and the page faults nearly double the time of a tile.
"""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

lazy from distributed import get_worker

from kernelpipe import threads

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Arrays up to this size are reused, and twice as much may lie idle. These are glibc's usual limits.
_LARGEST_REUSED = 32 << 20
# From this share of its limit a worker gives idle memory back. At 80%, Dask would pause it.
_NEAR_LIMIT = 0.55
_IS_GLIBC = platform.libc_ver()[0] == "glibc"


@contextmanager
def on_worker() -> Iterator[None]:
    """Wraps every task: it keeps to one thread, and frees idle memory afterwards if needed."""
    _reuse_freed_memory()
    try:
        with threads.using(1):
            yield
    finally:
        _give_back_if_short()


def _give_back_if_short() -> None:
    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    if limit and worker.monitor.get_process_memory() > _NEAR_LIMIT * limit:
        if "pyarrow" in sys.modules:
            sys.modules["pyarrow"].default_memory_pool().release_unused()
        if _IS_GLIBC:
            ctypes.CDLL(None).malloc_trim(0)


@cache
def _reuse_freed_memory() -> None:
    """Undo Dask's setting for the rest of this process. Any other value is the user's own."""
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and _IS_GLIBC:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_REUSED)
