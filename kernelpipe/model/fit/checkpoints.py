"""What a fit keeps as it goes, so that after a crash it does only what is left."""

import math
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import numpy as np

from kernelpipe.model.fit.duplicates import Coefficients, stacked
from kernelpipe.model.fit.pairs import PairFit
from kernelpipe.solver.certificate import Snapshot
from kernelpipe.solver.refine import State

# The least seconds between two saves, and the most of the time that they may take.
INTERVAL, SHARE = 0.5, 0.03

Arrays = dict[str, np.ndarray]


class ArrayFolder(Protocol):
    """Named sets of arrays, each whole or absent. Tasks can carry it."""

    def lent(self) -> ArrayFolder: ...
    def names(self) -> list[str]: ...
    def get(self, name: str) -> Arrays | None: ...
    def put(self, name: str, arrays: Arrays) -> None: ...
    def drop(self, name: str) -> None: ...


class _Pace:
    def __init__(self) -> None:
        self.due, self.cost = time.monotonic() + INTERVAL, math.inf

    def save(self, write: Callable[[], None], now: bool = False) -> None:
        started = time.monotonic()
        if now or started >= self.due:
            write()
            # The quickest so far, or one stall of the disk would leave many rounds unsaved.
            self.cost = min(self.cost, time.monotonic() - started)
            self.due = started + max(INTERVAL, self.cost / SHARE)


class PairLog:
    """One class pair's latest round. The process that solves the pair keeps it."""

    def __init__(self, checkpoint: ArrayFolder, pair: int, may_exist: bool) -> None:
        self.checkpoint, self.name, self.may_exist = checkpoint, f"pair-{pair}", may_exist

    def open(self, rows: np.ndarray, is_fixed: bool) -> Snapshot | Coefficients | None:
        """Residuals count only if the kernel is fixed, both now and when they were kept."""
        arrays = self.checkpoint.get(self.name) if self.may_exist else None
        self.pace, self.kept = _Pace(), Snapshot._fields if is_fixed else ("rows", "beta")
        if not arrays:
            return None
        if is_fixed and "in_float64" in arrays and np.array_equal(arrays["rows"], rows):
            return Snapshot(**arrays)
        return Coefficients(arrays["rows"], arrays["beta"])

    def note(self, state: State) -> None:
        def write() -> None:
            if state.snapshot.beta.any():
                self.checkpoint.put(self.name, {n: getattr(state.snapshot, n) for n in self.kept})

        if state.cause or not state.finished:
            self.pace.save(write, now=state.finished)


class Journal:
    """A fit's Nyström start, and the class pairs that have converged."""

    def __init__(self, checkpoint: ArrayFolder) -> None:
        self.checkpoint, self.names = checkpoint, set(checkpoint.names())
        kept = filter(None, (checkpoint.get(n) for n in self.names if n.startswith("finished-")))
        fits = [each for arrays in kept for each in _unpacked(arrays).items()]
        # A pair that was finished twice, first on a store's entries, keeps its better proof.
        self.finished = dict(sorted(fits, key=lambda each: -(each[1].gap or 0.0)))
        self._unsaved: dict[int, PairFit] = {}
        self._pace, self._lock = _Pace(), threading.Lock()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # The fit's own result or error matters more.
            self._flush()

    def start(self) -> Arrays | None:
        return self.checkpoint.get("start") if "start" in self.names else None

    def keep_start(self, arrays: Callable[[], Arrays]) -> None:
        self._pace.save(lambda: self.checkpoint.put("start", arrays()))

    def log_of(self, pair: int, is_sent: bool) -> PairLog:
        """A task that is sent may be a second attempt, so it always looks for the first one's."""
        checkpoint = self.checkpoint.lent() if is_sent else self.checkpoint
        return PairLog(checkpoint, pair, is_sent or f"pair-{pair}" in self.names)

    def proved(self) -> dict[int, PairFit]:
        return {pair: fit for pair, fit in self.finished.items() if fit.gap != math.inf}

    def finish(self, pair: int, fit: PairFit, is_fixed: bool) -> None:
        """A gap found on entries that may change is no proof for a later fit."""
        if fit.cause is None:
            with self._lock:
                self._unsaved[pair] = fit if is_fixed else fit._replace(gap=math.inf)
                self._pace.save(self._flush)

    def _flush(self) -> None:
        if self._unsaved:
            self.checkpoint.put(f"finished-{uuid.uuid4().hex}", _packed(self._unsaved))
            for name in {f"pair-{pair}" for pair in self._unsaved} & set(self.checkpoint.names()):
                self.checkpoint.drop(name)
            self._unsaved = {}


def _packed(fits: dict[int, PairFit]) -> Arrays:
    places, rows, values = stacked([fit.coefficients for fit in fits.values()])
    numbers = [(pair, fit.intercept, fit.objective, fit.gap) for pair, fit in fits.items()]
    counts = np.bincount(places, minlength=len(fits))
    return {"numbers": np.array(numbers), "counts": counts, "rows": rows, "values": values}


def _unpacked(arrays: Arrays) -> dict[int, PairFit]:
    cuts = np.cumsum(arrays["counts"])[:-1]
    parts = map(Coefficients, np.split(arrays["rows"], cuts), np.split(arrays["values"], cuts))
    numbers = arrays["numbers"].tolist()
    return {int(n[0]): PairFit(part, *n[1:]) for n, part in zip(numbers, parts, strict=True)}
