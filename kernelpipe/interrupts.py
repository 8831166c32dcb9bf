"""Keeping Ctrl-C out of the numerical code, which polls for it at safe points instead.

Numba runs a little Python as it hands a result back, and an exception there crashes the process.
"""

import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

_NUMERICAL = ("kernelpipe.kernels.", "kernelpipe.solver.", "kernelpipe.model.")
# These wait for a cluster or the compiler without polling, so an interrupt is raised in them.
_WAITING = (
    "distributed.",
    "kernelpipe.runtime.submission",
    "kernelpipe.runtime.roster",
    "numba.core.compiler",
)


@contextmanager
def reported_to(report: Callable[[BaseException], None]) -> Iterator[None]:
    """Pass any exception from a signal handler to `report`, and raise it only where safe."""
    is_main = threading.current_thread() is threading.main_thread()
    found = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    handlers = {number: each for number, each in found.items() if is_main and callable(each)}
    try:
        for number, handler in handlers.items():
            signal.signal(number, partial(_deliver, handler, report))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _deliver(
    handler: Callable[..., Any],
    report: Callable[[BaseException], None],
    number: int,
    frame: FrameType | None,
) -> None:
    try:
        handler(number, frame)
    except BaseException as error:
        report(error)
        modules = [each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(frame)]
        is_waiting = any(name.startswith(_WAITING) for name in modules)
        if is_waiting or not any(name.startswith(_NUMERICAL) for name in modules):
            raise
