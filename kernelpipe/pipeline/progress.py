"""Progress as log lines, which read the same in a terminal, a file and Prefect's page."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kernelpipe.logs import log
from kernelpipe.model.fit.history import Progress

# The longest silence between lines, and the width of the bar in characters.
QUIET_SECONDS = 2.0
BAR = 20


class GapLog:
    """Logs the KKT gap when it has fallen tenfold, or after QUIET_SECONDS. It is thread-safe."""

    def __init__(self, tol: float) -> None:
        self.tol = tol
        self.shown_gap, self.shown_at = math.inf, 0.0
        self.lock = threading.Lock()

    def __call__(self, progress: Progress) -> None:
        seconds, gap, pairs_done, pairs, _ = progress
        with self.lock:
            if not gap < self.shown_gap / 10 and seconds < self.shown_at + QUIET_SECONDS:
                return
            self.shown_gap, self.shown_at = gap if gap > self.tol else 0.0, seconds
        # A cold start has a gap of 2, and each tenfold fall towards tol takes about equal time.
        closed = math.log(2 / gap, 2 / self.tol) if self.tol < gap < 2 else float(gap <= self.tol)
        bar = ("#" * int(BAR * (closed if pairs == 1 else pairs_done / pairs))).ljust(BAR, ".")
        suffix = f", {pairs_done} of {pairs} class pairs done" if pairs > 1 else ""
        state = f"gap {gap:.2g}, to reach {self.tol:g}" if gap < math.inf else "starting"
        log.info("%7.1f s [%s] %s%s%s", seconds, bar, state, suffix, progress.product_note)


class CountLog:
    """Logs how many items are done, at most once every QUIET_SECONDS."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.shown_at = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() >= self.shown_at + QUIET_SECONDS:
            self.shown_at = time.monotonic()
            log.info("  %s of %s %s", f"{done:,}", f"{total:,}", self.what)


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    """Record the duration of the `with` block in seconds[stage]."""
    start = time.perf_counter()
    yield
    seconds[stage] = time.perf_counter() - start
