"""The time and the memory that a piece of work takes, once its code is loaded."""

import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

from numba.core.event import install_recorder

# Work is repeated up to REPEATS times, within REPEAT_SECONDS in all. Its best time is kept.
REPEATS, REPEAT_SECONDS = 4, 0.02


def best_time[Result](work: Callable[[], Result]) -> tuple[Result, float]:
    """What the work returns, and its seconds. A run that loaded any code is not counted."""
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < REPEAT_SECONDS:
        modules = len(sys.modules)
        # Numba takes this lock to compile a function, and to read one from its cache.
        with install_recorder("numba:compiler_lock") as loads:
            start = time.perf_counter()
            result = work()
            seconds = time.perf_counter() - start
        if not loads.buffer and len(sys.modules) == modules:
            times.append(seconds)
    return result, min(times)


def peak_bytes(work: Callable[[], Any]) -> int:
    """The work's peak memory. Tracing slows it down, so this run is not timed."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
