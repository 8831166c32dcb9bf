"""The one logger through which every message reaches the user."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("kernelpipe")


@contextmanager
def silenced() -> Iterator[None]:
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = False
