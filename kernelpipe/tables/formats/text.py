"""A text file, compressed or not, as blocks of whole lines in UTF-8."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.tables.formats.streams import decompressed

LONGEST_LINE = 16_000_000
_CURE = (
    'Give its encoding, such as --encoding cp1252 or --encoding utf-16, or save it as "CSV UTF-8", '
    "Parquet or svmlight."
)


@dataclass(frozen=True)
class Lines:
    """Whole lines, each ending in a line feed. `first` is the line number of the first."""

    name: str
    first: int
    content: bytes

    def place(self, offset: int) -> str:
        """Where in the file a byte of the content is."""
        line = self.first + self.content.count(b"\n", 0, offset)
        return f"{self.name}, line {line:,}"


def count_of(byte: bytes, content: bytes) -> int:
    """Count a byte. This is ten times as fast as bytes.count, and releases the GIL."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(byte)))


def blocks(
    path: Path,
    encoding: str,
    size: int,
    skip: int = 0,
    is_cut: Callable[[bytes], bool] = lambda content: False,
) -> Iterator[Lines]:
    """The lines after the first `skip`, in blocks of about `size` characters.

    A block grows while `is_cut` says that it ends inside a record.
    """
    name, line = str(path), skip + 1

    def read(count: int, before: bytes) -> bytes:
        whole = text.read(count)
        whole += (last := text.readline(LONGEST_LINE))
        if line == 1 and not before:
            whole = whole.removeprefix("\ufeff")
        try:
            content, cause = whole.encode(), None
        except UnicodeEncodeError as error:
            whole, cause = whole[: error.start], f"this is not {encoding.upper()} text. {_CURE}"
        if (nul := whole.find("\0")) >= 0:
            cause = _nul_cause(whole if line == 1 and not before else "", encoding, cause)
            whole = whole[:nul]
        if len(last) == LONGEST_LINE and not cause:
            whole = whole.removesuffix("\n")
            cause = f"it has over {LONGEST_LINE:,} characters, the limit. Save the data as Parquet."
        if cause:
            at = line + before.count(b"\n") + whole.count("\n")
            raise InputError(f"{name}, line {at:,}: {cause}")
        return content if content[-1:] in b"\n" else content + b"\n"

    with decompressed(path) as file:
        # Undecodable bytes become lone surrogates, so `read` can find their line when it encodes.
        text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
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


def _nul_cause(start: str, encoding: str, undecoded: str | None) -> str:
    """Explain a NUL byte. `start` is its block if that is the file's first, and else empty."""
    if start[257:262] == "ustar":
        return "this is a tar archive. Unpack it, and give the file or the folder with the data."
    # Read a byte at a time, UTF-16 has a NUL beside every Latin letter.
    if "\0" in start[:2] or (start and undecoded):
        return f"this is not {encoding.upper()} text. {_CURE}"
    return "there is a NUL byte, which is no part of text. Remove it, or save the file again."
