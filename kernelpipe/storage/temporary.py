"""Temporary folders that outlast a killed process only until the next one is made."""

import fcntl
import hashlib
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kernelpipe.storage.files import remove_tree

_LOCK = ".lock"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A private folder under TMPDIR. Its process holds a lock in it, which ends as that does."""
    # Only this machine's are swept, since a shared disk's locks may not reach another.
    prefix = f"kernelpipe-{hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]}-"
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with suppress(OSError), (folder / _LOCK).open("r+") as lock:
            if folder.lstat().st_uid == os.getuid():
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_tree(folder)
    with tempfile.TemporaryDirectory(prefix=prefix) as name, Path(name, "new").open("w") as lock:
        # Named only once it is held. On a disk without locks it never is, and so is never swept.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            Path(name, "new").rename(Path(name, _LOCK))
        yield Path(name)
