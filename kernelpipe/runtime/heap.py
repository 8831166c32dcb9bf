"""Letting a worker's allocator reuse the memory that it frees.

Dask starts workers with MALLOC_TRIM_THRESHOLD_=65536, so glibc maps every array above 128 kB
afresh, and the page faults nearly double the time of a tile.
"""

import ctypes
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Arrays up to this size are reused, and twice it may lie idle: glibc's own limits, left to itself.
_LARGEST_REUSED = 32 << 20


@cache
def reuse_freed_memory() -> None:
    """Undo Dask's setting for the rest of this process. Any other value is the user's own."""
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_REUSED)
