"""A CSV file's separator, titles and header, settled from its first lines."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from kernelpipe.errors import InputError
from kernelpipe.tables.columns import folded, position
from kernelpipe.tables.delimited import Dialect, Record, records
from kernelpipe.tables.text import Lines
from kernelpipe.tables.values import BOOLEANS, MISSING, NUMBERS
from kernelpipe.words import quoted

log = logging.getLogger("kernelpipe")

_SEPARATORS = "\t;|,"  # a tie goes to the earlier, which is less likely to be part of a cell
# Records that are looked at, and cells in each. More would only slow the start on wide tables.
_RECORDS, _CELLS = 60, 100
_TYPED = re.compile(f"{NUMBERS}|{BOOLEANS}", re.IGNORECASE)
_NO_VALUE = re.compile(f"{MISSING}|-?inf", re.IGNORECASE)


@dataclass(frozen=True)
class Hints:
    """What the options, or a model, lead one to expect of a file's first line."""

    names: Sequence[str] = ()  # a header would hold these
    given: Collection[str] = ()  # the columns that options give, by name or by position
    values: Collection[str] = ()  # a row might hold these, and a header would not


def find_dialect(lines: Lines, hints: Hints) -> Dialect:
    samples = {mark: list(islice(records(lines, mark), _RECORDS)) for mark in _SEPARATORS + " "}
    separator = max(_SEPARATORS, key=lambda mark: _merit(samples[mark]))
    # Spaces separate cells only where nothing else does, and not under a lone column's name.
    uncommented = [row.cells for row in samples[" "] if not row.cells[0].startswith("#")]
    if _width(samples[separator]) == 1 and uncommented and len(uncommented[0]) > 1:
        separator = " "
    sample = samples[separator]
    if not sample:
        raise InputError(f"{lines.name} has no rows. Give a file with at least one.")
    named = [column for column in hints.given if position(column, _width(sample)) is None]
    hints = replace(hints, names=[*hints.names, *named])
    titles = _titles(sample, hints)
    header = _is_header(lines.name, sample[len(titles) :], hints)
    if not header:
        # With no header after it, a line that might be a row with gaps must stay one.
        titles = list(takewhile(lambda title: len(title.cells) == 1, titles))
    for line, _, cells in titles:
        title = quoted(separator.join(cells).rstrip(separator))
        log.warning("%s, line %d: %s is passed over as a title.", lines.name, line, title)
    first = sample[len(titles)]
    if header:
        return Dialect(separator, tuple(first.cells), True, first.last_line)
    names = tuple(map(str, range(len(first.cells))))
    return Dialect(separator, names, False, first.first_line - 1)


def _body(sample: list[Record]) -> list[list[str]]:
    """The later half, which titles do not reach."""
    return [record.cells for record in sample[(len(sample) - 1) // 2 :]]


def _width(sample: list[Record]) -> int:
    widths = Counter(map(len, _body(sample)))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _merit(sample: list[Record]) -> tuple[bool, bool, int, int]:
    """Whether a separator splits the rows, and evenly; then how many cells it types."""
    width, body = _width(sample), _body(sample)
    even = sum(len(cells) == width for cells in body)
    typed = sum(bool(_TYPED.fullmatch(cell)) for cells in body for cell in cells[:_CELLS])
    return width > 1, even >= 0.8 * len(body), typed, even


def _titles(sample: list[Record], hints: Hints) -> list[Record]:
    """The records above the table: those with few cells, or any text above a known header."""
    width = _width(sample)
    named = next((at for at, row in enumerate(sample) if _is_named(row.cells, hints)), None)

    def is_title(record: Record) -> bool:
        filled = [cell for cell in record.cells if cell]
        if len(filled) <= width // 2 or len(record.cells) <= 2 < width:
            return named is not None or not _TYPED.fullmatch(filled[0])
        return named is not None and not any(map(_TYPED.fullmatch, filled))

    return list(takewhile(is_title, sample[: -1 if named is None else named]))


def _is_named(cells: list[str], hints: Hints) -> bool:
    """Whether a record holds most of the expected names, and not just as numbers by chance."""
    wanted = dict.fromkeys(map(folded, hints.names))
    found = [cell for cell in map(folded, cells) if cell in wanted]
    if not found or 2 * len(set(found)) < len(wanted):
        return False
    return not all(map(_TYPED.fullmatch, found)) or found == list(wanted)


def _is_header(name: str, sample: list[Record], hints: Hints) -> bool:
    first, *rest = (record.cells for record in sample)
    if _is_named(first, hints):
        return True
    width = len(first) - (not first[-1])
    aside = {position(column, width) for column in hints.given}
    cells = [cell for at, cell in enumerate(first) if at not in aside]
    if len(cells) > 2 and cells == [str(at) for at in range(len(cells))]:
        raise InputError(
            f"{name}: the first line counts 0, 1, 2, so it could be a header or a row. "
            "Name the target, or put a header of words on the first line."
        )
    cells = [cell for cell in cells if not _NO_VALUE.fullmatch(cell)]
    # One number, or one cell that recurs below, makes it a row: taken for a header, it is lost.
    if any(re.match(r"[-+.]?\d", cell) or _TYPED.fullmatch(cell) for cell in cells):
        return False
    recurs = any(a and a == b for row in rest for a, b in zip(first, row, strict=False))
    return bool(cells) and not recurs and not any(cell in hints.values for cell in cells)
