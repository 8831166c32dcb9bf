"""Files that appear whole or not at all, on a disk or at a URL."""

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from kernelpipe.errors import DISK_FULL, InputError
from kernelpipe.paths import filesystem, is_url, located
from kernelpipe.storage.access import create_like
from kernelpipe.storage.temporary import temporary_folder

type PathLike = str | os.PathLike[str]

# The prefix of temporary names, so that what a crash leaves is never taken for a user's file.
SCRATCH = ".kernelpipe-"


@contextmanager
def replacing(
    path: PathLike, *, durable: bool = True, like: Path | None = None
) -> Iterator[BinaryIO]:
    """Open a file that replaces path unless the block raises. A durable one survives a power cut.

    It has the group and mode of the file that it replaces, or else of `like`.
    """
    path = located(path)
    if is_url(path):
        # Spooled, since fsspec's own files upload whatever they hold even when the block fails.
        with temporary_folder() as folder:
            with replacing(folder / "upload", durable=False) as spool:
                yield spool
            store, name = filesystem(path)
            store.put_file(str(folder / "upload"), name)
        return
    path = Path(os.path.realpath(path))
    scratch = path.with_name(SCRATCH + name_digest(path) + secrets.token_hex(8))
    opener = partial(create_like, like if like and not path.exists() else path)
    try:
        # NumPy would write past a write-only file object, and lose the cause of a failure.
        with open(scratch, "x+b", opener=opener) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        scratch.replace(path)
    except BaseException as error:
        scratch.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno in (*DISK_FULL, errno.EFBIG):
            error.filename = error.filename or str(path)
        raise


def name_digest(path: Path) -> str:
    """Stands for a file in the names of its lock and of its unfinished replacements."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]


def sweep_replacements(path: Path) -> None:
    """Remove what killed writers of this file have left. The caller holds its lock."""
    for leftover in path.parent.glob(f"{SCRATCH}{name_digest(path)}*"):
        with suppress(OSError):
            leftover.unlink()


def write_text_atomically(path: PathLike, text: str, like: Path | None = None) -> None:
    make_folder(located(path).parent)
    with replacing(path, like=like) as file:
        file.write(text.encode())


def make_folder(path: PathLike) -> None:
    """Make a folder and those above it. An object store needs none, and no bucket is ever made."""
    path = located(path)
    if not (is_url(path) and filesystem(path)[0].async_impl):
        path.mkdir(parents=True, exist_ok=True)


def remove_tree(path: PathLike) -> None:
    """Remove a folder and all that is in it, as far as that is allowed."""
    path = located(path)
    if not is_url(path):
        shutil.rmtree(path, ignore_errors=True)
        return
    store, name = filesystem(path)
    with suppress(FileNotFoundError):
        store.rm(name, recursive=True)


def remove_if_empty(folder: Path) -> None:
    if not is_url(folder):
        with suppress(OSError):
            folder.rmdir()


def remove_stale(path: Path) -> None:
    """Remove a folder whose files would be taken for new work, or fail if any of them remains."""
    remove_tree(path)
    # S3 reports success for a batch of deletions even when it has denied them all.
    if path.exists():
        raise PermissionError(
            f"The old files in {path} could not all be deleted, so nothing new was written there. "
            "Allow this user to delete them, or choose another path."
        )


def own_folder(within: Path) -> AbstractContextManager[Path]:
    """A folder that no other job uses, on a disk or at a URL. It is removed on exit."""
    make_folder(within)
    return scratch_folder(within) if is_url(within) else temporary_folder(within)


@contextmanager
def scratch_folder(within: Path) -> Iterator[Path]:
    """A new name for a folder of rows. If the folder is made, it is removed on exit."""
    folder = within / f"{SCRATCH}{secrets.token_hex(16)}-rows"
    try:
        yield folder
    finally:
        if folder.exists():
            remove_tree(folder)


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
    if store.async_impl and not _has_bucket(store, path.drive):
        raise InputError(
            f'The bucket "{path.drive}" of {path} does not exist, or cannot be reached with this '
            "process's credentials and endpoint. Check those, or create the bucket."
        )


def _has_bucket(store: Any, bucket: str) -> bool:
    """Whether the bucket exists. Unlike `exists`, this lets the store's own errors through."""
    try:
        return bool(store.info(bucket))
    except FileNotFoundError:
        return False
    except PermissionError:
        # A key that is limited to one prefix may not list the bucket, but may ask where it is.
        return bool(store.exists(bucket))
