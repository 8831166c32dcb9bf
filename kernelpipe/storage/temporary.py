"""Temporary folders. Those that a killed process leaves are removed when the next is made."""

import fcntl
import hashlib
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LOCK = ".lock"


@contextmanager
def temporary_folder(within: Path | None = None) -> Iterator[Path]:
    """A private folder, by default under TMPDIR. Its process holds a lock in it while it lives."""
    within = within or Path(tempfile.gettempdir())
    # Only this machine's folders are removed, since a shared disk's locks may not reach another.
    prefix = f"kernelpipe-{hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]}-"
    for folder in within.glob(f"{prefix}*"):
        with suppress(OSError), (folder / _LOCK).open("r+") as lock:
            if folder.lstat().st_uid == os.getuid():
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder, ignore_errors=True)
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=within, ignore_cleanup_errors=True) as name,
        Path(name, "new").open("w") as lock,
    ):
        # The file is named only once it is locked, so a disk without locks never loses a folder.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            Path(name, "new").rename(Path(name, _LOCK))
        yield Path(name)
