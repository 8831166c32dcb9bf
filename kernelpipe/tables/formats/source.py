"""Open a file or folder, detect its format from its content, and stream it in batches.

Batch boundaries depend only on the source, never on memory limits or the number of workers.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kernelpipe.errors import InputError
from kernelpipe.paths import is_file, is_url
from kernelpipe.tables.formats.cells import LEAST_COLUMN_BYTES, Cells, as_arrow
from kernelpipe.tables.formats.csv import Dialect
from kernelpipe.tables.formats.folders import check_same_columns, files_in, keys_of
from kernelpipe.tables.formats.parquet import RowGroups, row_groups
from kernelpipe.tables.formats.sniffing import Hints, find_dialect
from kernelpipe.tables.formats.streams import open_stored
from kernelpipe.tables.formats.svmlight import is_svmlight
from kernelpipe.tables.formats.text import Lines, blocks, count_of

# Larger batches spread each one's overhead, and take several times their size while being parsed.
BATCH_BYTES = 8 << 20
MOST_COLUMNS = 100_000
_HEAD_BYTES = 1 << 18

# A batch is parsed in one step. A part is what one worker is sent, and holds one or more batches.
type Batch = Lines | Cells
type Part = Lines | RowGroups


@dataclass(frozen=True)
class FolderLines(Lines):
    """Lines of one CSV file among several, with its own layout and its folders' columns."""

    dialect: Dialect
    keys: dict[str, str]

    def cells(self, shared: Dialect) -> Cells:
        """The cells, in the order of the folder's columns."""
        own = replace(self.dialect, keeps_empty=shared.keeps_empty).cells(self)
        if own.names == shared.names:
            return own
        keys = {
            name: pa.repeat(as_arrow(np.array([key]))[0], len(own))
            for name, key in self.keys.items()
        }
        by_name = keys | dict(zip(own.names, own.columns, strict=True))
        return replace(own, names=shared.names, columns=[by_name[name] for name in shared.names])


@dataclass(frozen=True)
class Source:
    path: Path
    format: str  # "csv", "parquet" or "svmlight"
    files: tuple[Path, ...]
    stamps: dict[Path, tuple[Any, ...]]  # each file's size, times and version when it was opened
    encoding: str
    hints: Hints
    dialect: Dialect | None = None
    expansion: float = 1.0  # the memory that parsing takes for each byte of text

    def parts(self, size: int = BATCH_BYTES) -> Iterator[Part]:
        with self.unchanged():
            if self.format == "parquet":
                yield from row_groups(self.path, self.files, size)
                return
            for path in self.files:
                yield from self._checked(
                    path, self._blocks(path, max(1, int(size / self.expansion)))
                )

    def batches(self, size: int = BATCH_BYTES) -> Iterator[Batch]:
        with self.unchanged():
            for part in self.parts(size):
                if isinstance(part, RowGroups):
                    yield from self._checked(part.path, part.batches())
                else:
                    yield part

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
            return sum(part.nbytes for part in self.parts() if isinstance(part, RowGroups))
        return sum(size for size, *_ in self.stamps.values())

    @property
    def working_bytes(self) -> int:
        """About the memory that it takes to read any one part of a Parquet source."""
        return max(part.working_bytes for part in self.parts() if isinstance(part, RowGroups))

    def digest(self) -> str:
        """A hash of the content, which must not have changed since the source was opened."""
        digest = hashlib.sha256()
        with self.unchanged():
            for path in self.files:
                digest.update(repr(path.parts[len(self.path.parts) :]).encode())
                with open_stored(path) as file:
                    while content := file.read(BATCH_BYTES):
                        digest.update(content)
        return digest.hexdigest()

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raise if a file changes during the block, in place of any error that this caused."""
        try:
            yield
        except Exception:
            self._check_stamps(self.files)
            raise
        self._check_stamps(self.files)

    def changed(self) -> OSError:
        """This is not an InputError, since the same job may well pass next time."""
        return OSError(f"{self.path} changed while it was read. Run the command again.")

    def no_rows(self) -> InputError:
        return InputError(f"{self.path} has no rows. Give a file with at least one.")

    def _check_stamps(self, files: Iterable[Path]) -> None:
        with suppress(FileNotFoundError):
            if all(_stamp(path) == self.stamps[path] for path in files):
                return
        raise self.changed() from None

    def _checked[Item](self, path: Path, items: Iterable[Item]) -> Iterator[Item]:
        """Check the file before yielding each item, so that none mixes two versions of it."""
        for item in items:
            self._check_stamps([path])
            yield item

    def _blocks(self, path: Path, size: int) -> Iterator[Lines]:
        if not (shared := self.dialect):
            yield from blocks(path, self.encoding, size)
            return
        size = max(size, LEAST_COLUMN_BYTES * len(shared.names))
        if path == self.path:
            yield from blocks(path, self.encoding, size, shared.skip, shared.is_cut)
        elif head := _head(path, self.encoding):
            keys, first = keys_of(self.path, path), self.files[0]
            names = [name for name in shared.names if name not in keys] if shared.header else []
            own = find_dialect(head, replace(self.hints, names=names))
            check_same_columns(path, [*own.names, *keys], first, shared.names)
            for lines in blocks(path, self.encoding, size, own.skip, own.is_cut):
                yield FolderLines(lines.name, lines.first, lines.content, own, keys)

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
        is_folder = path.is_dir()
        stamps = {file: _stamp(file) for file in (files_in(path) if is_folder else [path])}
        if not is_folder and not is_file(path):
            raise InputError(f"{path} is a pipe or a device. Save the data in a file.")
        source = Source(path, "parquet", tuple(stamps), stamps, encoding, hints)
        with source.unchanged():
            return _detect_format(source, expect_svmlight)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        cause = error.strerror or "No such file, or no right to read it"
        raise InputError(f"{path}: {cause}. Give the path of a data file.") from None


def _detect_format(source: Source, expect_svmlight: bool) -> Source:
    """The source with the format of its first file that is not empty."""
    for path in source.files:
        if _is_parquet(path):
            return source
        if head := _head(path, source.encoding):
            break
    else:
        raise source.no_rows()
    if is_svmlight(head.content, expected=expect_svmlight):
        return replace(source, format="svmlight", expansion=_expansion(head, ":", 48))
    dialect = find_dialect(head, source.hints)
    keys = [name for name in keys_of(source.path, path) if name not in dialect.names]
    dialect = replace(dialect, names=(*dialect.names, *keys))
    source._check_width(len(dialect.names))
    return replace(
        source, format="csv", dialect=dialect, expansion=_expansion(head, dialect.separator, 16)
    )


def batches_of(part: Part | Batch) -> Iterator[Batch]:
    return part.batches() if isinstance(part, RowGroups) else iter([part])


def cells_of(batch: Batch, dialect: Dialect | None) -> Cells:
    if isinstance(batch, Cells):
        return batch
    assert dialect is not None
    return batch.cells(dialect) if isinstance(batch, FolderLines) else dialect.cells(batch)


def _head(path: Path, encoding: str) -> Lines | None:
    """The first lines of a text file, or None if it has only blank ones."""
    stream: Any = blocks(path, encoding, _HEAD_BYTES)
    with closing(stream):
        return next((lines for lines in stream if not lines.content.isspace()), None)


def _is_parquet(path: Path) -> bool:
    with open_stored(path) as file:
        mark = file.read(5)
        try:
            file.seek(-len(mark), os.SEEK_END)
            file.read()
        except ValueError:
            raise InputError(
                f"The server of {path} cannot send parts of a file. Download it, and give the copy."
            ) from None
    return mark.startswith(b"PAR1") and not mark[4:].decode("latin-1").isprintable()


def _expansion(head: Lines, mark: str, bytes_per_cell: int) -> float:
    cells = count_of(mark.encode(), head.content) + count_of(b"\n", head.content)
    return max(2.0, bytes_per_cell * cells / len(head.content))


def _stamp(path: Path) -> tuple[Any, ...]:
    """A copy may keep a file's size and time, but not its ctime or, on S3, its ETag."""
    found: Any = path.stat()
    version = found.as_info().get("ETag") if is_url(path) else found.st_ctime_ns
    return found.st_size, found.st_mtime, version
