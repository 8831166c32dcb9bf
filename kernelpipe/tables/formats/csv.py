"""Parse a block of CSV lines. Arrow reads the cells, and Python's csv finds their line numbers."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kernelpipe.errors import InputError
from kernelpipe.tables.formats.cells import Cells, as_arrow, as_numpy, filled_rows
from kernelpipe.tables.formats.text import LONGEST_LINE, Lines, count_of
from kernelpipe.tables.spelling import NUMBERS

# What may surround a header's names where files were joined: spaces, a byte-order mark, NumPy's #.
_AROUND_NAMES = ' \t\ufeff"#'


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
    row_names: bool = False  # each row starts with an extra cell that names it, as R writes
    keeps_empty: bool = False  # a line of empty cells is a row, as it is to pandas

    def cells(self, lines: Lines) -> Cells:
        """Every cell as text. Blank lines are left out, and so by default are empty rows."""
        lines, blank = self._without_spaces(lines), 0
        columns = self._columns(lines)
        filled = filled_rows(columns)
        if self.keeps_empty and filled.sum() < count_of(b"\n", lines.content):
            lines, blank = self._with_empty_rows(lines)
            columns = self._columns(lines)
        elif not filled.all():
            columns = [column.filter(as_arrow(filled)) for column in columns]
        place = partial(_place, lines, self.separator, self.keeps_empty)
        cells = Cells(self.names, columns[self.row_names :], self.header, place, blank)
        if self.header:
            _refuse_repeated_header(cells)
        return cells

    @property
    def _width(self) -> int:
        return len(self.names) + self.row_names

    def _columns(self, lines: Lines) -> list[pa.Array]:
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
        return [pa.concat_arrays(column.chunks) for column in table.columns]

    def is_cut(self, content: bytes) -> bool:
        """Whether these lines end inside a quoted cell."""
        if b'"' not in content or not count_of(b'"', content) % 2:
            return False
        return any(not cell[2] for cell in self._quoted.finditer(content))

    @property
    def _quoted(self) -> re.Pattern[bytes]:
        """A quoted cell after any spaces, and its closing quote if it has one."""
        return re.compile(rb'(?<![^%b\n]) *+("(?:[^"]++|"")*+("?))' % self.separator.encode())

    def _without_spaces(self, lines: Lines) -> Lines:
        """Remove the spaces that Arrow would read as empty cells, or that would hide a quote."""
        content = lines.content
        if self.separator == " ":
            content = re.sub(rb"(?m)^ | $", b"", re.sub(rb"[ \t]+", b" ", content))
        elif b'"' in content and b" " in content and b' "' in content:
            content = self._quoted.sub(rb"\1", content)
        return Lines(lines.name, lines.first, content)

    def _with_empty_rows(self, lines: Lines) -> tuple[Lines, int]:
        """Pad each empty row to the full width. Also returns the number of blank lines."""
        mark = self.separator.encode()
        space = rb"[%b]*+" % b" \t".replace(mark, b"")
        cell = rb'%b(?:"[ \t]*+"%b)?+' % (space, space)
        # Quoted cells are matched too, so that the blank lines inside them are passed over.
        pattern = rb"(?m)^(?P<blank>%b)\n|^(?P<empty>%b(?:[%b]%b)*+)\n|%b"
        parts = space, cell, mark, cell, self._quoted.pattern
        empty_row, blank = mark.join([b'""'] * self._width) + b"\n", 0

        def rewritten(found: re.Match[bytes]) -> bytes:
            nonlocal blank
            blank += found.lastgroup == "blank"
            return {"blank": b"\n", "empty": empty_row}.get(found.lastgroup or "", found[0])

        content = re.sub(pattern % parts, rewritten, lines.content)
        return replace(lines, content=content), blank

    def _table(self, content: bytes) -> pa.Table:
        names = [str(position) for position in range(self._width)]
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
            # With any null_values, Arrow would build a 7 kB lookup table for each column.
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False, null_values=[]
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
            if len(cells) != self._width:
                return InputError(
                    f"{lines.name}, line {line:,}: there are {len(cells)} cells, but the table has "
                    f"{self._width} columns. Give each line one cell per column, quote cells "
                    f"that hold {self.separator!r}, and delete any note."
                )
        return InputError(f"{lines.name}, from line {lines.first:,}: {error}. Check the quotes.")


def records(lines: Lines, separator: str, keeps_empty: bool = False) -> Iterator[Record]:
    """Each record with its cells trimmed. Empty records are skipped unless `keeps_empty`."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * LONGEST_LINE))
    text = io.TextIOWrapper(io.BytesIO(lines.content), encoding="utf-8", newline="")
    spaced = (line.expandtabs(1).strip() + "\n" for line in text)
    reader = csv.reader(
        spaced if separator == " " else text, delimiter=separator, skipinitialspace=True
    )
    line = lines.first
    for record in reader:
        cells, following = [cell.strip() for cell in record], lines.first + reader.line_num
        if any(cells) or (cells and keeps_empty):
            yield Record(line, following - 1, cells)
        line = following


def _place(lines: Lines, separator: str, keeps_empty: bool, row: int) -> str:
    record = next(islice(records(lines, separator, keeps_empty), row, None), None)
    return f"{lines.name}, line {record.first_line:,}" if record else lines.name


def _refuse_repeated_header(cells: Cells) -> None:
    """Files that were joined end to end leave a header among the rows."""
    named = [at for at, name in enumerate(cells.names) if name]
    names = [cells.names[at].strip(_AROUND_NAMES).lower() for at in named]
    if all(re.fullmatch(NUMBERS, name) for name in names):
        return
    rows, known, columns = np.arange(len(cells)), as_arrow(np.array(names)), []
    for at in named:
        column = pc.utf8_lower(pc.utf8_trim(cells.columns[at], _AROUND_NAMES))
        columns.append(column)
        if not len(rows := rows[as_numpy(pc.is_in(column, known))[rows]]):
            return
    # Single letters in another order may well be values.
    in_any_order = max(map(len, names)) > 1
    for row in rows.tolist():
        found = [column[row].as_py() for column in columns]
        if found == names or (in_any_order and sorted(found) == sorted(names)):
            raise InputError(
                f"{cells.place(row)}: the header is repeated, as when files are joined. Delete "
                "the line, or put the separate files in a folder and give that."
            )
