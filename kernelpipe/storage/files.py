"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from kernelpipe.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

# Starts the name of unfinished work, so that what a crash left is never taken for a user's file.
SCRATCH = ".kernelpipe-"


@contextmanager
def replacing(path: PathLike, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes path's place if the block ends well. A durable one survives a power cut."""
    path = Path(os.path.realpath(path))
    scratch = path.with_name(SCRATCH + uuid.uuid4().hex)
    try:
        with scratch.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            scratch.chmod(path.stat().st_mode)
        scratch.replace(path)
    except BaseException:
        scratch.unlink(missing_ok=True)
        raise


def write_text_atomically(path: PathLike, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(text.encode())


def check_writable(path: PathLike) -> None:
    """Refuse a path whose folder can neither be written to nor made."""
    if "://" in str(path):
        raise InputError(f"{path} is a URL. Give a path on a local or mounted disk.")
    path = Path(path).absolute()
    folder = path if path.is_dir() else next(up for up in path.parents if up.exists())
    if not folder.is_dir():
        raise InputError(f"{path} cannot be made, because {folder} is a file. Choose another path.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"You may not write in {folder}. Choose another path for {path.name}.")
