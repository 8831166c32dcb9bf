"""One writer to an output. The lock is the operating system's, so it ends with its process."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.paths import is_url, located
from kernelpipe.storage.files import (
    SCRATCH,
    PathLike,
    check_writable,
    name_digest,
    sweep_replacements,
)

_held: set[tuple[int, int, Path]] = set()


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Refuse every other writer of this file or folder meanwhile. An object store has no locks."""
    path = located(path)
    if is_url(path):
        yield
        return
    target = Path(os.path.realpath(path))
    holder = os.getpid(), threading.get_ident(), target
    if holder in _held:
        yield
        return
    check_writable(path)
    # Beside the output, which may not exist yet, unless only the output itself can be written.
    folder = target if target.is_dir() and not os.access(target.parent, os.W_OK) else target.parent
    file = folder / f"{SCRATCH}lock-{name_digest(target)}"
    made = [up for up in file.parents if not up.exists()]
    descriptor = _lock(file, path)
    _held.add(holder)
    try:
        sweep_replacements(target)
        yield
    finally:
        _held.discard(holder)
        with suppress(OSError):
            file.unlink()
            for up in made:
                up.rmdir()
        os.close(descriptor)


def _lock(file: Path, output: Path) -> int:
    while True:
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise InputError(
                f"Another job is writing {output}. Wait for it to end, or choose another path."
            ) from None
        except OSError:
            log.warning("The disk of %s has no locks: keep other jobs from writing there.", output)
        # The last holder may have removed the file since it was opened.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), file.stat()):
                return descriptor
        os.close(descriptor)
