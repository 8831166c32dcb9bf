"""A data source, known by its content, as a stream of parts that can be parsed apart.

Where the parts begin and end follows from the source alone, never from limits or workers.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelpipe.errors import InputError
from kernelpipe.tables.cells import Cells
from kernelpipe.tables.delimited import Dialect
from kernelpipe.tables.dialect import Hints, find_dialect
from kernelpipe.tables.parquet import RowGroups, files_in, row_groups
from kernelpipe.tables.svmlight import is_svmlight
from kernelpipe.tables.text import Lines, blocks, count_of

# Larger batches spread each one's overhead, and take several times their size while being parsed.
BATCH_BYTES = 8 << 20
MOST_COLUMNS = 100_000
_OPENING_BYTES = 1 << 18

type Batch = Lines | Cells
type Part = Lines | RowGroups


@dataclass(frozen=True)
class Source:
    path: Path
    format: str  # "csv", "parquet" or "svmlight"
    files: tuple[Path, ...]
    stamps: tuple[tuple[int, Any], ...]  # each file's size and time when it was opened
    encoding: str
    dialect: Dialect | None = None
    swell: float = 1.0  # how many times its size a block of text takes while it is parsed

    def parts(self, size: int = BATCH_BYTES) -> Iterator[Part]:
        if self.format == "parquet":
            return row_groups(self.path, self.files, size)
        size = max(1, int(size / self.swell))
        if self.dialect:
            skip, is_cut = self.dialect.skip, self.dialect.is_cut
            return blocks(self.path, self.encoding, size, skip, is_cut)
        return blocks(self.path, self.encoding, size)

    def batches(self, size: int = BATCH_BYTES) -> Iterator[Batch]:
        for part in self.parts(size):
            yield from batches_of(part)

    def cells(self) -> Iterator[Cells]:
        """A table's batches that hold rows, of which there is at least one."""
        is_empty = True
        for batch in self.batches():
            if len(cells := cells_of(batch, self.dialect)):
                is_empty = False
                self._check_width(len(cells.names))
                yield cells
        if is_empty:
            raise self.no_rows()

    @property
    def nbytes(self) -> int:
        """Roughly what the rows take once read."""
        if self.format == "parquet":
            return sum(part.nbytes for part in row_groups(self.path, self.files, BATCH_BYTES))
        return self.stamps[0][0]

    @property
    def working_bytes(self) -> int:
        """About the memory that it takes to read any one part of a Parquet source."""
        parts = row_groups(self.path, self.files, BATCH_BYTES)
        return max(part.working_bytes for part in parts)

    def digest(self) -> str:
        """A name for the content, which must not have changed since the source was opened."""
        digest = hashlib.sha256()
        for path in self.files:
            digest.update(repr(path.parts[len(self.path.parts) :]).encode())
            with path.open("rb") as file:
                while content := file.read(BATCH_BYTES):
                    digest.update(content)
        if _stamps(self.files) != self.stamps:
            raise self.changed()
        return digest.hexdigest()

    def changed(self) -> OSError:
        """Not bad input, since the same job may well pass next time."""
        return OSError(f"{self.path} changed while it was read. Run the command again.")

    def no_rows(self) -> InputError:
        return InputError(f"{self.path} has no rows. Give a file with at least one.")

    def _check_width(self, width: int) -> None:
        if width > MOST_COLUMNS:
            raise InputError(
                f"{self.path} has {width:,} columns, and the limit is {MOST_COLUMNS:,}. "
                "Save data that wide as svmlight."
            )


def open_source(
    path: Path, encoding: str, hints: Hints, *, expect_svmlight: bool = False
) -> Source:
    try:
        if path.is_dir():
            files = tuple(files_in(path))
            return Source(path, "parquet", files, _stamps(files), encoding)
        source = Source(path, "parquet", (path,), _stamps((path,)), encoding)
        if not path.is_file():
            raise InputError(f"{path} is a pipe or a device. Save the data in a file.")
        mark = _first_bytes(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        cause = error.strerror or "No such file, or no right to read it"
        raise InputError(f"{path}: {cause}. Give the path of a data file.") from None
    if mark.startswith(b"PAR1") and not mark[4:].decode("latin-1").isprintable():
        return source
    stream: Any = blocks(path, encoding, _OPENING_BYTES)
    with closing(stream):
        opening = next(stream, Lines(str(path), 1, b""))
    if is_svmlight(opening.content, expected=expect_svmlight):
        return replace(source, format="svmlight", swell=_swell(opening, ":", 48))
    dialect = find_dialect(opening, hints)
    source._check_width(len(dialect.names))
    return replace(
        source, format="csv", dialect=dialect, swell=_swell(opening, dialect.separator, 16)
    )


def batches_of(part: Part | Batch) -> Iterator[Batch]:
    return part.batches() if isinstance(part, RowGroups) else iter([part])


def cells_of(batch: Batch, dialect: Dialect | None) -> Cells:
    if isinstance(batch, Cells):
        return batch
    assert dialect is not None
    return dialect.cells(batch)


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        mark = file.read(5)
        try:
            file.seek(-len(mark), os.SEEK_END)
            file.read()
        except ValueError:
            raise InputError(
                f"The server of {path} cannot send parts of a file. Download it, and give the copy."
            ) from None
    return mark


def _swell(opening: Lines, mark: str, bytes_per_cell: int) -> float:
    cells = count_of(mark.encode(), opening.content) + count_of(b"\n", opening.content)
    return max(2.0, bytes_per_cell * cells / len(opening.content))


def _stamps(files: tuple[Path, ...]) -> tuple[tuple[int, Any], ...]:
    return tuple((found.st_size, found.st_mtime) for found in (path.stat() for path in files))
