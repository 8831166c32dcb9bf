"""Giving a replacement file or folder the permissions of the original, before it is written."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def create_like(earlier: Path, name: str, flags: int) -> int:
    """An opener for a new file that has earlier's group and mode, or the usual ones without it."""
    try:
        status = earlier.stat()
    except FileNotFoundError:
        return os.open(name, flags, 0o666)
    descriptor = os.open(name, flags, 0o600)
    _give(descriptor, status.st_gid, stat.S_IMODE(status.st_mode))
    return descriptor


def make_folder_like(folder: Path, earlier: Iterable[Path]) -> None:
    """Make a folder that only those may enter who may read every one of the earlier paths."""
    statuses = [path.stat() for path in earlier if path.exists()]
    if not statuses:
        return
    mode = 0o666
    for status in statuses:
        mode &= status.st_mode
    folder.mkdir(0o700, exist_ok=True)
    # Whoever may read may also enter, and a folder that passes its group on still does.
    mode |= 0o700 | (mode & 0o044) >> 2 | folder.stat().st_mode & stat.S_ISGID
    _give(folder, min(statuses, key=lambda status: status.st_mode & 0o007).st_gid, mode)


def _give(target: int | Path, group: int, mode: int) -> None:
    try:
        os.chown(target, -1, group)
    except OSError:
        # It stays in this user's group, whose members get no more than everybody else.
        mode &= ~0o070 | (mode & 0o007) << 3
    with suppress(OSError):  # Some disks have no modes.
        os.chmod(target, mode)
