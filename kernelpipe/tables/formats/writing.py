"""Prediction files, written a batch at a time."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from kernelpipe.errors import InputError
from kernelpipe.storage.files import make_folder, replacing
from kernelpipe.tables.formats.cells import as_arrow
from kernelpipe.tables.formats.text import LONGEST_LINE
from kernelpipe.tables.spelling import NUMBERS
from kernelpipe.tables.table import Coded

PARQUET = (".parquet", ".pq")
# A spreadsheet may skip spaces and invisible characters, and may take a full-width sign for a sign.
_FORMULA = re.compile(
    rf"(?!\s*{NUMBERS}\s*\Z)(?:[\t\r]|[\s\x00-\x1f\u200b\ufeff]*[-+=@\uff0d\uff0b\uff1d\uff20]).",
    re.IGNORECASE | re.DOTALL,
)
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')

# Labels, cells that are carried through, or scores.
type OutputColumn = Coded | pa.Array | np.ndarray


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET


def written_names(path: Path) -> list[str]:
    """The columns of a file, if it is in the format that `table_writer` gives this path."""
    with path.open("rb") as file:
        try:
            if is_parquet(path):
                return list(pyarrow.parquet.read_schema(file).names)
            opening = (gzip.GzipFile(fileobj=file) if _is_gzip(path) else file).read(LONGEST_LINE)
            return next(csv.reader(line.decode() for line in io.BytesIO(opening)), [])
        except ValueError, EOFError, csv.Error, zlib.error, gzip.BadGzipFile:
            return []


def rendered(
    names: Sequence[str], columns: Sequence[OutputColumn], *, parquet: bool
) -> tuple[Any, Counter[str]]:
    """Render a batch as an Arrow table or CSV lines, and count each column's escaped cells."""
    if parquet:
        return pa.Table.from_arrays(list(map(_array, columns)), list(names)), Counter()
    cells, escaped = zip(*map(_cells, columns), strict=True)
    lines = "\n".join(map(",".join, zip(*cells, strict=True))) + "\n"
    return lines.encode(), Counter(dict(zip(names, escaped, strict=True)))


def is_formula(value: Any) -> bool:
    """Whether a spreadsheet would run this cell, which a CSV file therefore escapes."""
    return bool(_FORMULA.match(str(value)))


@contextmanager
def table_writer(path: Path, names: Sequence[str]) -> Iterator[Callable[[Any], None]]:
    """Yield a function that writes rendered batches. The file appears only if no error occurs."""
    make_folder(path.parent)
    with replacing(path) as file, ExitStack() as stack:
        sink: Any = None

        def write_table(table: pa.Table) -> None:
            nonlocal sink
            sink = sink or stack.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
            try:
                sink.write_table(table.cast(sink.schema))
            except pa.ArrowException as error:
                raise InputError(
                    f"A --keep column changes its type from file to file ({error}). "
                    "Give --out a CSV file."
                ) from None

        if is_parquet(path):
            yield write_table
            return
        sink = file
        if _is_gzip(path):
            sink = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        sink.write((",".join(map(_cell, names)) + "\n").encode())
        yield sink.write


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _array(column: OutputColumn) -> pa.Array:
    if isinstance(column, Coded):
        return as_arrow(np.array(column.values)).take(as_arrow(column.codes))
    return as_arrow(column) if isinstance(column, np.ndarray) else column


def _cells(column: OutputColumn) -> tuple[list[str], int]:
    """A column as CSV, and how many of its cells are escaped."""
    if isinstance(column, np.ndarray):
        return list(map(repr, column.tolist())), 0
    if isinstance(column, Coded):
        escaped = np.array(list(map(is_formula, column.values)))[column.codes].sum()
        return list(np.array(list(map(_cell, column.values)), object)[column.codes]), int(escaped)
    values = column.to_pylist()
    return list(map(_cell, values)), sum(map(is_formula, values))


def _cell(value: Any) -> str:
    """A cell of CSV, with an apostrophe first if it is text that a spreadsheet would run."""
    text = "" if value is None else str(value)
    if is_formula(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
