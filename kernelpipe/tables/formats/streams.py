"""A data file's bytes: local or remote, as stored or decompressed."""

import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast
lazy import lzma
lazy import zipfile
lazy from compression import zstd

from kernelpipe.errors import InputError
from kernelpipe.paths import is_url
from kernelpipe.words import listed

# Read-ahead for text at a URL. More saves requests, but is wasted when only detecting the format.
_AHEAD_BYTES = 2 << 20
# Some web servers refuse range requests. fsspec's defaults cope with that up to this file size.
_WHOLE_BYTES = 5 << 20
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh\d(?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    "Zstandard": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zip": rb"PK\x03\x04|PK\x05\x06",
}
_MODULES = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma", "Zstandard": "compression.zstd"}


def open_stored(path: Path, ahead: int = 0) -> IO[bytes]:
    """The bytes as stored. At a URL, a read fetches `ahead` bytes more than it asks for.

    By default s3fs would fetch 50 MB more after every seek.
    """
    if not is_url(path) or (str(path).startswith("http") and path.stat().st_size <= _WHOLE_BYTES):
        return path.open("rb")
    options = {"cache_type": "readahead", "block_size": ahead} if ahead else {"cache_type": "none"}
    return cast(IO[bytes], cast(Any, path).open("rb", **options))


@contextmanager
def decompressed(path: Path) -> Iterator[IO[bytes]]:
    """The content, whichever compression the file's first bytes show."""
    with ExitStack() as stack:
        file = stack.enter_context(open_stored(path, _AHEAD_BYTES))
        start = file.read(10)
        file.seek(0)
        kind = next((name for name, mark in _SIGNATURES.items() if re.match(mark, start)), None)
        if kind is None:
            yield file
            return
        try:
            if kind == "zip":
                yield stack.enter_context(_only_member(path, file))
            else:
                yield stack.enter_context(import_module(_MODULES[kind]).open(file))
        except (
            OSError,
            EOFError,
            zlib.error,
            lzma.LZMAError,
            zstd.ZstdError,
            zipfile.BadZipFile,
        ) as error:
            if is_system_fault(error):
                raise
            raise InputError(f"{path} is a damaged {kind} file ({error}). Copy it again.") from None


def is_system_fault(error: Exception) -> bool:
    """Libraries report bad content as a bare OSError, but the system's errors have a number."""
    is_transient = isinstance(error, MemoryError | ConnectionError | TimeoutError)
    return is_transient or bool(getattr(error, "errno", None))


def _only_member(path: Path, file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    # macOS adds a hidden file for each one that it packs.
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not PurePosixPath(name).name.startswith(".")
    ]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise InputError(f'{path} is a spreadsheet or a document. Save it as "CSV UTF-8".')
    if len(names) != 1:
        raise InputError(
            f"{path} is a zip archive of {len(names):,} files ({listed(names)}). "
            "Unpack it, and give the file or the folder that holds the data."
        )
    try:
        return archive.open(names[0])
    except RuntimeError:
        raise InputError(
            f"{path} is a zip archive with a password or a rare compression. Unpack it first."
        ) from None
