"""The cells in a block of CSV lines. Arrow reads them; Python's csv finds their line numbers."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kernelpipe.errors import InputError
from kernelpipe.tables.cells import Cells, as_numpy
from kernelpipe.tables.text import LONGEST_LINE, Lines, count_of


class Record(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    """How a CSV file is laid out. Its rows start after `skip` lines of titles and header."""

    separator: str
    names: tuple[str, ...]
    header: bool
    skip: int

    def cells(self, lines: Lines) -> Cells:
        """Every cell as text. Rows that hold nothing at all are left out."""
        lines = self._tidied(lines)
        try:
            table = self._table(lines.content)
        except pa.ArrowInvalid as error:
            self._check_quotes(lines)
            raise self._ragged(lines, error) from None
        # A quote left open swallows the lines after it, and the reader does not complain.
        if b'"' in lines.content and (
            len(table) != count_of(b"\n", lines.content) or count_of(b'"', lines.content) % 2
        ):
            self._check_quotes(lines)
        columns = _without_blank_rows([pa.concat_arrays(c.chunks) for c in table.columns])
        place = partial(_place, lines, self.separator)
        return Cells(self.names, columns, self.header, place, len(table) - len(columns[0]))

    def is_cut(self, content: bytes) -> bool:
        """Whether these lines end inside a quoted cell."""
        if b'"' not in content or not count_of(b'"', content) % 2:
            return False
        return any(not cell[2] for cell in self._quoted.finditer(content))

    @property
    def _quoted(self) -> re.Pattern[bytes]:
        """A quoted cell after any spaces, and its closing quote if it has one."""
        return re.compile(rb'(?<![^%b\n]) *+("(?:[^"]++|"")*+("?))' % self.separator.encode())

    def _tidied(self, lines: Lines) -> Lines:
        """Without the spaces that Arrow would take for cells, or that would hide a quote."""
        content = lines.content
        if self.separator == " ":
            content = re.sub(rb"(?m)^ | $", b"", re.sub(rb"[ \t]+", b" ", content))
        elif b'"' in content and b" " in content and b' "' in content:
            content = self._quoted.sub(rb"\1", content)
        return Lines(lines.name, lines.first, content)

    def _table(self, content: bytes) -> pa.Table:
        names = [str(position) for position in range(len(self.names))]
        blank = f' \t"{self.separator}'
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=b'"' in content,
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )

    def _check_quotes(self, lines: Lines) -> None:
        ends = re.compile(rb" *[%b\n]" % self.separator.encode())
        for cell in self._quoted.finditer(lines.content):
            if b"\n" in cell[1] and not (cell[2] and ends.match(lines.content, cell.end())):
                raise InputError(
                    f"{lines.place(cell.start())}: a quote opens a cell and never closes it. "
                    'Close it, and write a quote inside a cell as "".'
                )

    def _ragged(self, lines: Lines, error: Exception) -> InputError:
        for line, _, cells in records(lines, self.separator):
            if len(cells) != len(self.names):
                return InputError(
                    f"{lines.name}, line {line:,}: there are {len(cells)} cells, but the table has "
                    f"{len(self.names)} columns. Give each line one cell per column, quote cells "
                    f"that hold {self.separator!r}, and delete any note."
                )
        return InputError(f"{lines.name}, from line {lines.first:,}: {error}. Check the quotes.")


def records(lines: Lines, separator: str) -> Iterator[Record]:
    """Each record that holds anything, with its cells trimmed."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * LONGEST_LINE))
    text = io.TextIOWrapper(io.BytesIO(lines.content), encoding="utf-8", newline="")
    spaced = (line.expandtabs(1).strip() + "\n" for line in text)
    reader = csv.reader(
        spaced if separator == " " else text, delimiter=separator, skipinitialspace=True
    )
    line = lines.first
    for record in reader:
        cells, following = [cell.strip() for cell in record], lines.first + reader.line_num
        if any(cells):
            yield Record(line, following - 1, cells)
        line = following


def _place(lines: Lines, separator: str, row: int) -> str:
    record = next(islice(records(lines, separator), row, None), None)
    return f"{lines.name}, line {record.first_line:,}" if record else lines.name


def _without_blank_rows(columns: list[pa.Array]) -> list[pa.Array]:
    filled = None
    for column in columns:
        held = pc.binary_length(pc.utf8_trim_whitespace(column)).cast(pa.bool_())
        filled = held if filled is None else pc.or_(filled, held)
        if np.all(as_numpy(filled)):
            return columns
    return [column.filter(filled) for column in columns]
