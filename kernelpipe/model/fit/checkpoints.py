"""Saving a fit's progress, so that it can resume after a crash."""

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
from kernelpipe.model.fit.starts import Start
from kernelpipe.solver.problem import DualProblem
from kernelpipe.solver.residuals import Snapshot

# The minimum seconds between two saves, and the largest share of the time that saving may take.
INTERVAL, SHARE = 0.5, 0.03

type Arrays = dict[str, np.ndarray]


class ArrayFolder(Protocol):
    """Named sets of arrays, each either complete or absent. It can be sent to workers."""

    def for_worker(self) -> ArrayFolder: ...
    def names(self) -> list[str]: ...
    def get(self, name: str) -> Arrays | None: ...
    def put(self, name: str, arrays: Arrays) -> None: ...
    def drop(self, name: str) -> None: ...


class _SaveTimer:
    """Skips saves that come too soon after the last one."""

    def __init__(self) -> None:
        self.due, self.cost = time.monotonic() + INTERVAL, math.inf

    def save(self, write: Callable[[], None], now: bool = False) -> None:
        started = time.monotonic()
        if now or started >= self.due:
            write()
            # The quickest save counts, so that one stall of the disk does not delay the next ones.
            self.cost = min(self.cost, time.monotonic() - started)
            self.due = started + max(INTERVAL, self.cost / SHARE)


class PairLog:
    """The checkpoint of one class pair's latest round, written by the process that solves it."""

    def __init__(self, checkpoint: ArrayFolder, pair: int, may_exist: bool) -> None:
        self.checkpoint, self.name, self.may_exist = checkpoint, f"pair-{pair}", may_exist

    def open(self, problem: DualProblem, is_built_in: bool) -> Snapshot | Coefficients | None:
        """The saved round. A user's kernel may have been edited, so its residuals are not used."""
        arrays = self.checkpoint.get(self.name) if self.may_exist else None
        self.timer, self.fields = (
            _SaveTimer(),
            Snapshot._fields if is_built_in else ("rows", "beta"),
        )
        if not arrays:
            return None
        # The round may be of the candidate support vectors alone. And if it merged duplicate rows
        # that this attempt does not, its coefficients may be beyond their bounds here.
        part = problem.subset(np.isin(problem.rows, arrays["rows"]))
        is_same = np.array_equal(arrays["rows"], part.rows)
        is_same = is_same and bool(
            np.all((part.lower <= arrays["beta"]) & (arrays["beta"] <= part.upper))
        )
        if is_built_in and "stale" in arrays and is_same:
            return Snapshot(**arrays)
        return Coefficients(arrays["rows"], arrays["beta"])

    def save(self, snapshot: Snapshot, now: bool = False) -> None:
        def write() -> None:
            if snapshot.beta.any():
                self.checkpoint.put(self.name, {n: getattr(snapshot, n) for n in self.fields})

        self.timer.save(write, now)


class Journal:
    """The checkpoint of a whole fit: its Nyström start, and the pairs that have converged."""

    def __init__(self, checkpoint: ArrayFolder) -> None:
        self.checkpoint, self.names = checkpoint, set(checkpoint.names())
        kept = filter(None, (checkpoint.get(n) for n in self.names if n.startswith("finished-")))
        fits = [each for arrays in kept for each in _unpacked(arrays).items()]
        # A pair that was finished twice, first on a Gram store's entries, keeps its smaller gap.
        self.finished = dict(sorted(fits, key=lambda each: -(each[1].gap or 0.0)))
        self._unsaved: dict[int, PairFit] = {}
        self._timer, self._lock = _SaveTimer(), threading.Lock()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # The fit's own result or error matters more.
            self._flush()

    def saved_start(self) -> Start | None:
        saved = self.checkpoint.get("start") if "start" in self.names else None
        return Start.from_array(saved["duals"], saved["landmarks"]) if saved else None

    def save_start(self, start: Start) -> None:
        def write() -> None:
            assert start.landmarks is not None
            self.checkpoint.put("start", {"duals": start.to_array(), "landmarks": start.landmarks})

        self._timer.save(write)

    def log_of(self, pair: int, is_sent: bool) -> PairLog:
        """A task on a worker may be a retry, so it always looks for a saved round."""
        checkpoint = self.checkpoint.for_worker() if is_sent else self.checkpoint
        return PairLog(checkpoint, pair, is_sent or f"pair-{pair}" in self.names)

    def proved(self) -> dict[int, PairFit]:
        return {pair: fit for pair, fit in self.finished.items() if fit.gap != math.inf}

    def finish(self, pair: int, fit: PairFit, is_built_in: bool) -> None:
        """Save a converged pair. Under a user's kernel, a later fit must check its gap again."""
        if fit.cause is None:
            with self._lock:
                self._unsaved[pair] = fit if is_built_in else fit._replace(gap=math.inf)
                self._timer.save(self._flush)

    def _flush(self) -> None:
        if self._unsaved:
            self.checkpoint.put(f"finished-{uuid.uuid4().hex}", _packed(self._unsaved))
            for name in {f"pair-{pair}" for pair in self._unsaved} & set(self.checkpoint.names()):
                self.checkpoint.drop(name)
            self._unsaved = {}


def _packed(fits: dict[int, PairFit]) -> Arrays:
    """The stored form of finished pairs."""
    places, rows, values = stacked([fit.coefficients for fit in fits.values()])
    numbers = [(pair, fit.intercept, fit.objective, fit.gap) for pair, fit in fits.items()]
    counts = np.bincount(places, minlength=len(fits))
    return {"numbers": np.array(numbers), "counts": counts, "rows": rows, "values": values}


def _unpacked(arrays: Arrays) -> dict[int, PairFit]:
    cuts = np.cumsum(arrays["counts"])[:-1]
    parts = map(Coefficients, np.split(arrays["rows"], cuts), np.split(arrays["values"], cuts))
    numbers = arrays["numbers"].tolist()
    return {int(n[0]): PairFit(part, *n[1:]) for n, part in zip(numbers, parts, strict=True)}
