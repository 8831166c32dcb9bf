"""Temporary folders that outlast a killed process only until the next one is made."""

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
    # Only this machine's are swept, since a shared disk's locks may not reach another.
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
        # Named only once it is held. On a disk without locks it never is, and so is never swept.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            Path(name, "new").rename(Path(name, _LOCK))
        yield Path(name)
