"""Detect a CSV file's separator, title lines and header from its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.tables.formats.csv import Dialect, Record, records
from kernelpipe.tables.formats.text import Lines
from kernelpipe.tables.spelling import BOOLEANS, MISSING, NUMBERS, name_key, position
from kernelpipe.words import listed, quoted

_SEPARATORS = "\t;|,"  # a tie goes to the earlier, which is less likely to be part of a cell
# How many records to examine, and how many cells of each. More would only slow the start.
_RECORDS, _CELLS = 60, 100
_TYPED = re.compile(f"{NUMBERS}|{BOOLEANS}", re.IGNORECASE)
_NO_VALUE = re.compile(f"{MISSING}|-?inf", re.IGNORECASE)
_MARKDOWN = re.compile(r"(?:```|~~~)[\w`~ ]*|(?=.*---)\|?(?: *:?-+:? *\|)+(?: *:?-+:?)?")
_QUOTED_ROW_NAME = re.compile(rb'"[^"\n]+"\n"[^"\n]+" +[^\s,;|]')  # under a lone column's name


@dataclass(frozen=True)
class Hints:
    """Clues from the options or a model, which help to tell a header from a data row."""

    names: Sequence[str] = ()  # expected column names
    given: Collection[str] = ()  # the columns that options give, by name or by position
    values: Collection[str] = ()  # known categories, which mark a line as data


def find_dialect(lines: Lines, hints: Hints) -> Dialect:
    samples = {mark: list(islice(records(lines, mark), _RECORDS)) for mark in _SEPARATORS + " "}
    _refuse_markdown(lines.name, samples["\t"])
    separator = max(_SEPARATORS, key=lambda mark: _separator_rank(samples[mark]))
    # Fall back on spaces if no other separator splits the rows, unless the header is one word.
    uncommented = [row.cells for row in samples[" "] if not row.cells[0].startswith("#")]
    is_spaced = (uncommented and len(uncommented[0]) > 1) or _QUOTED_ROW_NAME.match(lines.content)
    if _width(samples[separator]) == 1 and is_spaced:
        separator = " "
    sample = samples[separator]
    if not sample:
        raise InputError(f"{lines.name} has no rows. Give a file with at least one.")
    named = [column for column in hints.given if position(column, _width(sample)) is None]
    hints = replace(hints, names=[*hints.names, *named])
    if separator == " ":
        sample = _without_comment_mark(sample)
    sample, row_names = _align_short_header(lines, sample, separator, hints)
    titles = _titles(sample, hints)
    header = row_names or _is_header(lines.name, sample[len(titles) :], hints)
    if not header:
        # Without a header, a title of several cells may be a row with missing values: keep it.
        titles = list(takewhile(lambda title: len(title.cells) == 1, titles))
    for line, _, cells in titles:
        title = quoted(separator.join(cells).rstrip(separator))
        log.warning("%s, line %d: %s is passed over as a title.", lines.name, line, title)
    first = sample[len(titles)]
    if header:
        _refuse_units(lines.name, sample[len(titles) :], hints)
        return Dialect(separator, tuple(first.cells), True, first.last_line, row_names)
    names = tuple(map(str, range(len(first.cells))))
    return Dialect(separator, names, False, titles[-1].last_line if titles else 0)


def _refuse_markdown(name: str, sample: list[Record]) -> None:
    for line, _, cells in sample:
        if _MARKDOWN.fullmatch(cells[0]) and not any(cells[1:]):
            what = "the rule of a Markdown table" if "|" in cells[0] else "a Markdown code fence"
            raise InputError(
                f"{name}, line {line:,}: {quoted(cells[0])} is {what}, not data. "
                "Delete the Markdown, and keep only the header and the rows."
            )


def _without_comment_mark(sample: list[Record]) -> list[Record]:
    """Drop the # that NumPy writes before a header, since spaces would split it off as a cell."""
    width = _width(sample)
    return [
        row._replace(cells=row.cells[1:])
        if row.cells[0] == "#" and len(row.cells) == width + 1
        else row
        for row in sample
    ]


def _align_short_header(
    lines: Lines, sample: list[Record], separator: str, hints: Hints
) -> tuple[list[Record], bool]:
    """The sample with its header as wide as its rows, and whether those start with row names.

    A header is one cell short if the rows end in a separator, or if they have names, as in R.
    """
    width = _width(sample)
    at = next(at for at, row in enumerate(sample) if len(row.cells) == width)
    if not at or len((header := sample[at - 1]).cells) != width - 1 or not all(header.cells):
        return sample, False
    rows = sample[at:]
    is_named = _has_expected_names(header.cells, hints, rows)
    is_quoted = lines.content.split(b"\n")[rows[0].first_line - lines.first].startswith(b'"')
    if _has_expected_names(rows[0].cells, hints, rows[1:]) or (
        width == 2 and not (is_named or is_quoted)
    ):
        return sample, False
    if not is_named and (_is_header(lines.name, rows, hints) or _has_value(header.cells)):
        return sample, False
    if not any(row.cells[-1] for row in rows):
        return [*sample[: at - 1], header._replace(cells=[*header.cells, ""]), *rows], False
    names = [row.cells[0] for row in rows]
    counts_up = any(names == [str(n + start) for n in range(len(names))] for start in (0, 1))
    # The extra cell is not a name if it may come from a stray comma, or is a decimal number.
    is_plausible = separator != "," and not any(
        _TYPED.fullmatch(name) and not name.isdigit() for name in names
    )
    if len(set(names)) < len(names) or not (is_quoted or counts_up or is_plausible):
        return sample, False
    log.info("%s: the header is one cell short, so each row starts with its name.", lines.name)
    return [*sample[:at], *(row._replace(cells=row.cells[1:]) for row in rows)], True


def _refuse_units(name: str, sample: list[Record], hints: Hints) -> None:
    """Refuse a line of words, such as units, between the header and columns of numbers."""
    if len(sample) < 3 or any(map(_TYPED.fullmatch, sample[1].cells)):
        return
    header, second, *rest = (record.cells for record in sample)
    given = set(map(name_key, hints.given))
    given_at = {position(column, len(header)) for column in hints.given}
    units = []
    for at, (column, cell) in enumerate(zip(header[:_CELLS], second, strict=False)):
        below = [row[at] for row in rest if at < len(row) and not _NO_VALUE.fullmatch(row[at])]
        if cell in below:
            return
        is_numbers = below and all(map(_TYPED.fullmatch, below))
        is_word = not _NO_VALUE.fullmatch(cell) and not re.search(r"^\W?\d[^/]*$", cell)
        if is_numbers and is_word and at not in given_at and name_key(column) not in given:
            units.append(cell)
    if units:
        raise InputError(
            f"{name}, line {sample[1].first_line:,}: it holds {listed(units)} above numbers, as a "
            "row of units or a second header does. Delete the line or, if it is a row, correct it."
        )


def _body(sample: list[Record]) -> list[list[str]]:
    """The second half of the sample, which is safely below any title lines."""
    return [record.cells for record in sample[(len(sample) - 1) // 2 :]]


def _width(sample: list[Record]) -> int:
    widths = Counter(map(len, _body(sample)))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _separator_rank(sample: list[Record]) -> tuple[bool, bool, int, int]:
    """Rank a separator: it should split the rows, evenly, into many numbers or booleans."""
    width, body = _width(sample), _body(sample)
    even = sum(len(cells) == width for cells in body)
    typed = sum(bool(_TYPED.fullmatch(cell)) for cells in body for cell in cells[:_CELLS])
    return width > 1, even >= 0.8 * len(body), typed, even


def _titles(sample: list[Record], hints: Hints) -> list[Record]:
    """The records above the table: those with few cells, or any text above a known header."""
    width = _width(sample)
    headers = (
        at
        for at, row in enumerate(sample)
        if _has_expected_names(row.cells, hints, sample[at + 1 :])
    )
    named = next(headers, None)

    def is_title(record: Record) -> bool:
        filled = [cell for cell in record.cells if cell]
        if len(filled) <= width // 2 or len(record.cells) <= 2 < width:
            return named is not None or not _TYPED.fullmatch(filled[0])
        return named is not None and not any(map(_TYPED.fullmatch, filled))

    return list(takewhile(is_title, sample[: -1 if named is None else named]))


def _has_expected_names(cells: list[str], hints: Hints, below: list[Record]) -> bool:
    """Whether a record holds at least half of the expected names, and so is the header."""
    wanted = dict.fromkeys(map(name_key, hints.names))
    found = [cell for cell in map(name_key, cells) if cell in wanted]
    if not found or 2 * len(set(found)) < len(wanted):
        return False
    if not all(map(_TYPED.fullmatch, found)) or found == list(wanted):
        return True
    if len(set(found)) < len(found):
        return False
    # A partial match of numeric names may be chance. Trust it if no row below holds those numbers.
    values = (name_key(cell) for row in below for cell in row.cells[:_CELLS])
    is_distinct = len(found) > 1 and bool(below) and not any(value in wanted for value in values)
    return len(found) == len(wanted) or is_distinct


def _has_value(cells: list[str]) -> bool:
    return any(re.match(r"[-+.]?\d", cell) or _TYPED.fullmatch(cell) for cell in cells)


def _is_header(name: str, sample: list[Record], hints: Hints) -> bool:
    first, *rest = (record.cells for record in sample)
    if _has_expected_names(first, hints, sample[1:]):
        return True
    width = len(first) - (not first[-1])
    given_at = {position(column, width) for column in hints.given}
    cells = [cell for at, cell in enumerate(first) if at not in given_at]
    if len(cells) > 2 and cells == [str(at) for at in range(len(cells))]:
        raise InputError(
            f"{name}: the first line counts 0, 1, 2, so it could be a header or a row. "
            "Name the target, or put a header of words on the first line."
        )
    cells = [cell for cell in cells if not _NO_VALUE.fullmatch(cell)]
    # One number, or one cell that recurs below, makes it a row. A wrong header would lose data.
    if _has_value(cells):
        return False
    # Copies of the line are repeated headers if they are rare, or if other rows hold numbers.
    others = [row for row in rest if row != first]
    if len(others) > 0.9 * len(rest) or any(map(_has_value, others)):
        rest = others
    recurs = any(a and a == b for row in rest for a, b in zip(first, row, strict=False))
    return bool(cells) and not recurs and not any(cell in hints.values for cell in cells)
