"""Files that appear whole or not at all, on a disk or at a URL."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from kernelpipe.errors import InputError
from kernelpipe.paths import filesystem, is_url, located

type PathLike = str | os.PathLike[str]

# Starts the name of unfinished work, so that what a crash left is never taken for a user's file.
SCRATCH = ".kernelpipe-"


@contextmanager
def replacing(path: PathLike, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes path's place if the block ends well. A durable one survives a power cut."""
    path = located(path)
    if is_url(path):
        # Spooled, since fsspec's own files upload whatever they hold even when the block fails.
        with tempfile.NamedTemporaryFile() as spool:
            yield cast(BinaryIO, spool.file)
            spool.flush()
            store, name = filesystem(path)
            store.put_file(spool.name, name)
        return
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
    make_folder(located(path).parent)
    with replacing(path) as file:
        file.write(text.encode())


def make_folder(path: PathLike) -> None:
    """Make a folder and those above it. An object store needs none, and no bucket is ever made."""
    path = located(path)
    if not (is_url(path) and filesystem(path)[0].async_impl):
        path.mkdir(parents=True, exist_ok=True)


def remove_tree(path: PathLike) -> None:
    """Remove a folder and all that is in it, if it is there."""
    path = located(path)
    if not is_url(path):
        shutil.rmtree(path, ignore_errors=True)
        return
    store, name = filesystem(path)
    with suppress(FileNotFoundError):
        store.rm(name, recursive=True)


def check_writable(path: PathLike) -> None:
    """Refuse a path whose folder can neither be written to nor made."""
    path = located(path)
    if is_url(path):
        _check_bucket(path)
        return
    folder = _nearest_folder(path)
    if not folder.is_dir():
        raise InputError(f"{path} cannot be made, because {folder} is a file. Choose another path.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"You may not write in {folder}. Choose another path for {path.name}.")


def free_bytes(path: PathLike) -> int | None:
    """The space left on the disk that path is on, or would be. None for a URL."""
    path = located(path)
    return None if is_url(path) else shutil.disk_usage(_nearest_folder(path)).free


def _nearest_folder(path: Path) -> Path:
    path = path.absolute()
    return path if path.is_dir() else next(up for up in path.parents if up.exists())


def _check_bucket(path: Path) -> None:
    store = filesystem(path)[0]
    if str(path).startswith(("http://", "https://")):
        raise InputError(f"{path} can only be read. Write to a disk or an object store.")
    if store.async_impl and not store.exists(path.drive):
        raise InputError(
            f'The bucket "{path.drive}" of {path} does not exist, or cannot be reached with this '
            "process's credentials and endpoint. Check those, or create the bucket."
        )
