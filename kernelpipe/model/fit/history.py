"""The gap of a fit over time, as its class pairs report it from their threads."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from kernelpipe.words import duration

# Entries are this many seconds apart, plus this share of the elapsed time, to keep them few.
INTERVAL, INTERVAL_SHARE = 0.02, 0.01


class Progress(NamedTuple):
    """`gap` is the worst among the class pairs begun so far."""

    seconds: float
    gap: float
    pairs_done: int
    pairs: int
    # Within a long product, the seconds that it has left.
    seconds_left: float | None = None

    @property
    def product_note(self) -> str:
        left = self.seconds_left
        return "" if left is None else f", {duration(left)} left in this kernel product"


class History:
    def __init__(self, pairs: int, listener: Callable[[Progress], None] | None) -> None:
        self.pairs, self.listener = pairs, listener
        self.entries: list[dict[str, Any]] = []
        self._started, self._due = time.perf_counter(), 0.0
        self._lock = threading.Lock()
        self._running: dict[int, float] = {}
        self._done, self._worst_done = 0, 0.0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def report(self, pair: int, gap: float | None, seconds_left: float | None) -> None:
        """Note a running pair's new gap, or pass on how long its current product will take."""
        if gap is not None:
            self.note(pair, gap, False)
        elif self.listener:
            worst = self.entries[-1]["gap"] if self.entries else math.inf
            self.listener(Progress(self.seconds, worst, self._done, self.pairs, seconds_left))

    def note(self, pair: int, gap: float, finished: bool) -> None:
        with self._lock:
            self._running[pair] = gap
            if finished:
                del self._running[pair]
                self._done, self._worst_done = self._done + 1, max(self._worst_done, gap)
            seconds = self.seconds
            if seconds < self._due and self._done < self.pairs:
                return
            self._due = seconds * (1 + INTERVAL_SHARE) + (INTERVAL if self.pairs > 1 else 0)
            worst = max([self._worst_done, *self._running.values()])
            self.entries.append({"seconds": seconds, "gap": worst, "pairs_done": self._done})
            if self.listener:
                self.listener(Progress(seconds, worst, self._done, self.pairs))
