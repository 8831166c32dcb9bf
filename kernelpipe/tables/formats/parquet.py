"""Parquet files and folders, as runs of row groups that can be read independently."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from kernelpipe.errors import InputError
from kernelpipe.paths import is_url
from kernelpipe.tables.formats.cells import LEAST_COLUMN_BYTES, Cells
from kernelpipe.tables.formats.folders import check_same_columns, keys_of
from kernelpipe.tables.formats.streams import is_system_fault, open_stored

_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # what pandas and Dask add
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")  # as int64 writes it, so 007 stays text
_BUFFER_BYTES = 1 << 16  # for each column; without one, a whole row group is read at once
_PAGES_BYTES = 3 << 20  # per open column: a dictionary, and a page in raw and decoded form


@dataclass(frozen=True)
class RowGroups:
    """Neighbouring row groups of a file. `keys` are the columns that its folders' names hold."""

    path: Path
    names: tuple[str, ...]
    keys: dict[str, pa.Scalar]
    groups: Sequence[int]
    first_row: int
    nbytes: int  # an estimate of their size in memory
    batch_rows: int

    @property
    def working_bytes(self) -> int:
        """About the memory that reading them takes."""
        return min(self.nbytes, _PAGES_BYTES * len(self.names))

    def batches(self) -> Iterator[Cells]:
        row = self.first_row
        # At a URL, neighbouring columns share a request, if there is room to hold them whole.
        together = is_url(self.path) and self.nbytes <= self.working_bytes
        with _opened(self.path, together) as file:
            stored = tuple(file.schema_arrow.names)
            for columns in self._stored_columns(file):
                if stored != self.names:
                    by_name = dict(zip(stored, columns, strict=True))
                    for name, key in self.keys.items():
                        by_name.setdefault(name, pa.repeat(key, len(columns[0])))
                    columns = [by_name[name] for name in self.names]
                yield Cells(self.names, columns, True, partial(_place, str(self.path), row))
                row += len(columns[0])

    def _stored_columns(self, file: pyarrow.parquet.ParquetFile) -> Iterator[list[pa.Array]]:
        """Stream all the columns together or, if it takes less memory, load each one whole."""
        count = file.metadata.num_columns
        if self.nbytes > self.working_bytes or any(t.num_fields for t in file.schema_arrow.types):
            for batch in file.iter_batches(self.batch_rows, self.groups, use_threads=False):
                yield batch.columns
            return
        whole, step = [], -(-count // 16)
        for start in range(0, count, step):
            some = range(start, min(start + step, count))
            whole += file.reader.read_row_groups(self.groups, some, use_threads=False).columns
        for start in range(0, len(whole[0]), self.batch_rows):
            # Copied, as a slice would take its whole column along to a worker.
            yield [pa.concat_arrays(c.slice(start, self.batch_rows).chunks) for c in whole]


def row_groups(root: Path, files: Sequence[Path], size: int) -> Iterator[RowGroups]:
    """The files' rows in order, in runs of `size` bytes or more, read in batches of that size."""
    names: tuple[str, ...] = ()
    for path, keys in zip(files, _typed([keys_of(root, path) for path in files]), strict=True):
        with _opened(path) as file:
            metadata, schema = file.metadata, file.schema_arrow
        own = [name for name in schema.names if not _INDEX.fullmatch(name)]
        own += [name for name in keys if name not in own]
        names = names or tuple(own)
        check_same_columns(path, own, files[0], names)
        size = max(size, LEAST_COLUMN_BYTES * len(names))
        row_bytes = max(1, sum(4 if kind == pa.float32() else 8 for kind in schema.types))
        start = first_row = rows = nbytes = 0
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            rows += group.num_rows
            nbytes += max(group.num_rows * row_bytes, group.total_byte_size)
            if rows and (nbytes >= size or number == metadata.num_row_groups - 1):
                batch_rows = -(-rows // max(1, round(nbytes / size)))
                groups = range(start, number + 1)
                yield RowGroups(path, names, keys, groups, first_row, nbytes, batch_rows)
                start, first_row, rows, nbytes = number + 1, first_row + rows, 0, 0


def _typed(keys: Sequence[dict[str, str]]) -> Iterator[dict[str, pa.Scalar]]:
    """Each file's partition keys, as integers if all of a key's values are, and else as text."""
    texts = {
        name for own in keys for name, key in own.items() if not _INTEGER.fullmatch(key or "0")
    }
    for own in keys:
        yield {
            name: pa.scalar(key)
            if name in texts
            else pa.scalar(int(key) if key else None, pa.int64())
            for name, key in own.items()
        }


@contextmanager
def _opened(path: Path, together: bool = False) -> Iterator[pyarrow.parquet.ParquetFile]:
    with open_stored(path) as file:
        try:
            yield pyarrow.parquet.ParquetFile(
                file,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=together,
                page_checksum_verification=True,
                # In nanoseconds, Spark's timestamps would wrap around outside 1677 to 2262.
                coerce_int96_timestamp_unit="us",
            )
        except (pa.ArrowException, OSError) as error:
            if is_system_fault(error):
                raise
            raise InputError(
                f"{path} is a damaged Parquet file, or not one at all ({error}). Save it again."
            ) from None


def _place(name: str, first_row: int, row: int) -> str:
    return f"{name}, row {first_row + row + 1:,}"
