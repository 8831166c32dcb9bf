"""CSV and its relatives. Arrow reads the cells; Python's csv finds the separator and the lines."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kernelpipe.errors import InputError
from kernelpipe.tables.cells import Cells, as_numpy

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|true|false", re.IGNORECASE)
_SEPARATORS = "\t;|, "  # a tie goes to the earlier, which is less likely to be part of a cell
_SAMPLE_RECORDS = 20
_BLOCK_BYTES = 8 << 20  # Arrow's unit of work, and so the longest line


def read_delimited(name: str, content: bytes, is_header: Callable[[list[str]], bool]) -> Cells:
    """Every cell as text. Rows and unnamed last columns that hold nothing at all are left out."""
    separator = max(_SEPARATORS, key=lambda separator: _merit(content, separator))
    if separator == " ":
        content = re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]+", b" ", content))
    try:
        first = next(_records(content, separator), (0, []))[1]
        if not first:
            raise InputError(f"{name} has no rows. Give a file with at least one.")
        columns = _columns(content, separator, len(first))
    except (pa.ArrowInvalid, csv.Error) as error:
        raise _ragged(name, content, separator, error) from None
    while not first[-1] and _is_blank(columns[-1]).all():
        del first[-1], columns[-1]
    header = is_header(first)

    def place(row: int) -> str:
        with suppress(csv.Error, StopIteration):
            line, _ = next(islice(_records(content, separator), row + header, None))
            return f"{name}, line {line:,}"
        return f"{name}, row {row + 1:,}"

    names = first if header else map(str, range(len(first)))
    return Cells(tuple(names), [column[int(header) :] for column in columns], header, place)


def _records(content: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The first line number and the cells of each record that holds anything."""
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    reader, line = csv.reader(text, delimiter=separator, skipinitialspace=True), 1
    for record in reader:
        cells = [cell.strip() for cell in record]
        if any(cells):
            yield line, cells
        line = reader.line_num + 1


def _merit(content: bytes, separator: str) -> tuple[int, bool]:
    """How many numbers a separator finds in the first records, then whether it splits them."""
    sample = []
    with suppress(csv.Error):
        for _, cells in islice(_records(content, separator), _SAMPLE_RECORDS):
            sample.append(cells)
    # Spaces separate cells only where the first line has nothing else that could.
    if separator == " " and sample and set("".join(sample[0])) & set(";|,"):
        return 0, False
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cells in sample for cell in cells)
    return numbers, all(len(cells) > 1 for cells in sample)


def _columns(content: bytes, separator: str, width: int) -> list[pa.ChunkedArray]:
    names = [str(position) for position in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content if content.endswith(b"\n") else content + b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=b'"' in content,
            invalid_row_handler=lambda row: (
                "error" if row.text.strip(f' \t"{separator}') else "skip"
            ),
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), check_utf8=False
        ),
    )
    # An unclosed quote in the last column would swallow the lines after it without a word.
    if content.count(b'"') % 2 and pc.any(pc.match_substring(table.columns[-1], "\n")).as_py():
        raise pa.ArrowInvalid("a quote is never closed")
    blank = np.ones(len(table), bool)
    for column in table.columns:
        blank &= _is_blank(column)
        if not blank.any():
            return list(table.columns)
    return list(table.filter(~blank).columns)


def _is_blank(column: pa.ChunkedArray) -> np.ndarray:
    return as_numpy(pc.binary_length(pc.utf8_trim_whitespace(column))) == 0


def _ragged(name: str, content: bytes, separator: str, error: Exception) -> InputError:
    """Why Arrow could not read the file, with the line, which Arrow does not count."""
    first_line = width = line = 0
    with suppress(csv.Error):
        for line, cells in _records(content, separator):
            first_line, width = first_line or line, width or len(cells)
            if len(cells) != width:
                return InputError(
                    f"{name}, line {line:,}: there are {len(cells)} cells, but line {first_line} "
                    f"has {width}. Give each line one cell per column, quote cells that hold "
                    f"{separator!r}, and delete any title or note."
                )
    return InputError(f"{name}, near line {line:,}: {error}. Check the quotes there.")
