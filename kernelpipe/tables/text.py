"""A text file, gzipped or not, as blocks of whole lines in UTF-8."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernelpipe.errors import InputError

LONGEST_LINE = 16_000_000
GZIP = b"\x1f\x8b"
_CURE = (
    'Give its encoding, such as --encoding cp1252 or --encoding utf-16, or save it as "CSV UTF-8", '
    "Parquet or svmlight; only gzip is unpacked."
)


@dataclass(frozen=True)
class Lines:
    """Whole lines, each ending in a line feed. `first` is the number of the first in its file."""

    name: str
    first: int
    content: bytes

    def place(self, offset: int) -> str:
        """Where in the file a byte of the content is."""
        line = self.first + self.content.count(b"\n", 0, offset)
        return f"{self.name}, line {line:,}"


def count_of(byte: bytes, content: bytes) -> int:
    """Ten times as quick as bytes.count, and other threads run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(byte)))


def blocks(
    path: Path,
    encoding: str,
    size: int,
    skip: int = 0,
    is_cut: Callable[[bytes], bool] = lambda content: False,
) -> Iterator[Lines]:
    """The lines after the first `skip`, about `size` characters at a time, more while is_cut."""
    name, line = str(path), skip + 1

    def read(count: int, before: bytes) -> bytes:
        whole = text.read(count)
        whole += (last := text.readline(LONGEST_LINE))
        if line == 1 and not before:
            whole = whole.removeprefix("\ufeff")
        try:
            content, cause = whole.encode(), None
            if b"\0" in content:
                raise UnicodeEncodeError(encoding, whole, whole.index("\0"), 0, "")
        except UnicodeEncodeError as error:
            whole, cause = whole[: error.start], f"this is not {encoding.upper()} text. {_CURE}"
        if len(last) == LONGEST_LINE and not cause:
            whole = whole.removesuffix("\n")
            cause = f"it has over {LONGEST_LINE:,} characters, the limit. Save the data as Parquet."
        if cause:
            at = line + before.count(b"\n") + whole.count("\n")
            raise InputError(f"{name}, line {at:,}: {cause}")
        return content if content[-1:] in b"\n" else content + b"\n"

    with path.open("rb") as file:
        is_packed = file.read(2) == GZIP
        file.seek(0)
        unpacked: Any = gzip.GzipFile(fileobj=file) if is_packed else file
        # Bytes that do not decode become lone surrogates, whose line encoding then reveals.
        text = io.TextIOWrapper(unpacked, encoding, errors="surrogateescape")
        try:
            for _ in range(skip):
                text.readline()
            while content := read(size, b""):
                while is_cut(content) and len(content) < size + LONGEST_LINE:
                    if not (more := read(max(len(content) - size, 0), content)):
                        break
                    content += more
                yield Lines(name, line, content)
                line += count_of(b"\n", content)
        except UnicodeError:
            raise InputError(f"{name} is not {encoding.upper()} text. {_CURE}") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{name} is a damaged gzip file ({error}). Copy it again.") from None
