"""One pool of threads for all compiled work, in which the caller takes part.

Because a caller works through its own items, maps may nest without deadlock: idle threads join
whichever map is open, and when none is idle the caller does everything itself.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

from threadpoolctl import ThreadpoolController

from kernelpipe.interrupts import reported_to
from kernelpipe.limits import available_cores


class Cancelled(BaseException):
    """Unwinds a thread whose caller was interrupted, or has failed."""


@dataclass(eq=False)
class _Map:
    function: Callable[[Any], Any]
    items: Sequence[Any]
    parent: _Map | None
    results: list[Any]
    taken: int = 0
    running: int = 0
    error: BaseException | None = None

    def self_and_ancestors(self) -> Iterator[_Map]:
        yield self
        if self.parent:
            yield from self.parent.self_and_ancestors()


@dataclass
class _Pool:
    size: int
    changed: threading.Condition = field(default_factory=threading.Condition)
    open: list[_Map] = field(default_factory=list)

    def work(self, own: _Map | None = None) -> None:
        """Run items until `own` is done, taking only its items and those nested in them."""
        while claim := self._claim(own):
            job, index = claim
            token = _current.set((self, job))
            try:
                job.results[index] = job.function(job.items[index])
            except BaseException as error:
                job.error = job.error or error
            finally:
                _current.reset(token)
                with self.changed:
                    job.running -= 1
                    if not job.running:
                        self.changed.notify_all()
            del job, claim

    def _claim(self, own: _Map | None) -> tuple[_Map, int] | None:
        with self.changed:
            while True:
                self.open = [j for j in self.open if j.taken < len(j.items) and not j.error]
                for job in self.open:
                    if own is None or own in job.self_and_ancestors():
                        job.taken += 1
                        job.running += 1
                        return job, job.taken - 1
                if own and not own.running:
                    return None
                self.changed.wait()


_current: ContextVar[tuple[_Pool, _Map] | None] = ContextVar("current", default=None)


@cache
def _pool(size: int) -> _Pool:
    pool = _Pool(size)
    for _ in range(size - 1):
        threading.Thread(target=pool.work, name="kernelpipe", daemon=True).start()
    return pool


os.register_at_fork(after_in_child=_pool.cache_clear)


def process_lock() -> threading.Lock:
    """A lock for the life of the process. A fork waits for it, so that it is free in the child."""
    lock = threading.Lock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


class _SingleThreadedBlas:
    """Holds BLAS to one thread while any thread is inside, since the pool uses every core."""

    def __init__(self) -> None:
        self.lock = process_lock()
        # The threads that are inside, each once for every time that it has entered.
        self.users: list[int] = []
        self.controller: Any = None
        self.limit: Any = None
        os.register_at_fork(after_in_child=self._forget_other_threads)

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.controller = self.controller or ThreadpoolController().select(user_api="blas")
                self.limit = self.controller.limit(limits=1)
            self.users.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users.remove(threading.get_ident())
            if not self.users:
                self.limit.restore_original_limits()

    def _forget_other_threads(self) -> None:
        """Only the thread that forked lives on in the child, so the others will never leave."""
        own = [user for user in self.users if user == threading.get_ident()]
        if self.users and not own:
            self.limit.restore_original_limits()
        self.users = own


_blas = _SingleThreadedBlas()


@contextmanager
def using(n_jobs: int | None) -> Iterator[None]:
    """Run the maps inside on n_jobs threads: -1 is every core, -2 all but one, None is one."""
    n_jobs = n_jobs or 1
    pool = _pool(n_jobs if n_jobs > 0 else max(1, available_cores() + 1 + n_jobs))
    # The `with` block counts as a map with one running item, so an interrupt cancels like an error.
    block = _Map(id, (), None, [], running=1)
    token = _current.set((pool, block))
    try:
        with _blas, reported_to(partial(setattr, block, "error")):
            yield
    finally:
        _current.reset(token)
        if block.error:
            raise block.error from None


def count() -> int:
    """How many threads a map from here may use."""
    current = _current.get()
    return current[0].size if current else 1


def idle() -> int:
    """How many other threads are likely to join a map from here."""
    current = _current.get()
    if current is None:
        return 0
    pool, job = current
    return max(0, pool.size - job.running - (len(job.items) - job.taken))


def check_cancelled() -> None:
    """Long work calls this now and then, so that Ctrl-C on the main thread ends it too."""
    current = _current.get()
    if current and any(job.error for job in current[1].self_and_ancestors()):
        raise Cancelled


_turn: ContextVar[Any] = ContextVar("turn", default=None)


def in_turns[Item, Result](function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """Wrap a function of very brief items so that one thread runs it at a time, except in `aside`.

    Threads that trade the GIL at every NumPy call spend longer waking than working.
    """
    # A queue with one token serves as the lock: after Ctrl-C it can be released without being held.
    lock: SimpleQueue[None] = SimpleQueue()
    lock.put(None)

    def in_turn(item: Item) -> Result:
        token = _turn.set(lock)
        try:
            lock.get()
            return function(item)
        finally:
            lock.put(None)
            _turn.reset(token)

    return in_turn


def aside[Result](compiled: Callable[..., Result], *arguments: Any) -> Result:
    """Call compiled code, and let another thread have its turn meanwhile."""
    lock = _turn.get()
    if lock is None:
        return compiled(*arguments)
    lock.put(None)
    result = compiled(*arguments)
    lock.get()
    return result


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Map in parallel, keeping order. The first error cancels the rest, and is raised here."""
    current = _current.get()
    if current is None or current[0].size == 1 or len(items) < 2 or _turn.get():
        return [function(item) for item in items]
    pool, parent = current
    job = _Map(function, items, parent, [None] * len(items))
    try:
        with pool.changed:
            pool.open.append(job)
            pool.changed.notify_all()
        pool.work(job)
    except BaseException as error:
        job.error = error
    if job.error:
        raise job.error
    return job.results
