"""Prediction files, written a batch at a time."""

import gzip
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from kernelpipe.errors import InputError
from kernelpipe.paths import is_url
from kernelpipe.storage.files import check_writable, make_folder, replacing
from kernelpipe.tables.cells import as_arrow
from kernelpipe.tables.table import Coded
from kernelpipe.tables.values import NUMBERS

_PARQUET = (".parquet", ".pq")
_FORMULA = re.compile(rf"(?!\s*{NUMBERS}\s*\Z)(?:[\t\r]| *[-+=@])(?s:.)", re.IGNORECASE)
_STORED = re.compile(r"(model|zarr|promoted|metrics)\.json|arrays-[0-9a-f]{32}\.npz")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')

# Labels, cells that are carried through, or scores.
type OutputColumn = Coded | pa.Array | np.ndarray


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, a path that predictions must not or cannot replace."""
    check_writable(path)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Give --out the name of a file.")
    is_table = path.suffix.lower() in (".csv", ".tsv", ".gz", *_PARQUET)
    for source in inputs:
        is_local = not (is_url(path) or is_url(source))
        own, other = (path.resolve(), source.resolve()) if is_local else (path, source)
        is_inside = str(own).startswith(str(other).rstrip("/") + "/")
        is_same = is_local and path.exists() and source.exists() and path.samefile(source)
        if is_same or str(own) == str(other) or (is_inside and path.exists() and not is_table):
            raise InputError(f"{path} is one of this command's inputs. Choose another --out.")
    if path.exists() and not is_table and _STORED.fullmatch(path.name):
        raise InputError(f"{path} is part of a model, a store or a run. Choose another --out.")


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in _PARQUET


def rendered(names: Sequence[str], columns: Sequence[OutputColumn], *, parquet: bool) -> Any:
    """A batch of rows, ready for a writer: an Arrow table, or lines of CSV."""
    if parquet:
        return pa.Table.from_arrays(list(map(_array, columns)), list(names))
    return ("\n".join(map(",".join, zip(*map(_cells, columns), strict=True))) + "\n").encode()


def formulas_in(cells: pa.Array) -> int:
    """How many of these cells a CSV file would alter, by an apostrophe."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if cells.type not in (pa.string(), pa.large_string()):
        return 0
    suspects = cells.filter(pc.match_substring_regex(cells, r"^\s*[-+=@]|^[\t\r]"))
    return sum(bool(_FORMULA.match(cell)) for cell in suspects.to_pylist())


@contextmanager
def table_writer(path: Path, names: Sequence[str]) -> Iterator[Callable[[Any], None]]:
    """Takes rendered batches. The file appears, whole, only if the block ends well."""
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
        if path.suffix.lower() == ".gz":
            sink = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        sink.write((",".join(map(_cell, names)) + "\n").encode())
        yield sink.write


def _array(column: OutputColumn) -> pa.Array:
    if isinstance(column, Coded):
        return as_arrow(np.array(column.values)).take(as_arrow(column.codes))
    return as_arrow(column) if isinstance(column, np.ndarray) else column


def _cells(column: OutputColumn) -> Iterable[str]:
    if isinstance(column, Coded):
        return list(np.array(list(map(_cell, column.values)), object)[column.codes])
    if isinstance(column, np.ndarray):
        return map(repr, column.tolist())
    return map(_cell, column.to_pylist())


def _cell(value: Any) -> str:
    """A cell of CSV, with an apostrophe first if it is text that a spreadsheet would run."""
    text = "" if value is None else str(value)
    if _FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
