"""Convert a column of cells to numbers or categories. Errors name the first bad cell."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelpipe.tables.columns import dates
from kernelpipe.tables.columns.stacks import stacks
from kernelpipe.tables.formats.cells import Cells, as_numpy, cast_or_locate, full_match, is_text
from kernelpipe.tables.spelling import BOOLEANS, MISSING, normalised
from kernelpipe.tables.table import BOOLEAN, DATE, NUMBER, Coded, Column
from kernelpipe.words import option, quoted

_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # ambiguous: thousands, or three decimal places


def present(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The cells that hold a value, trimmed, and a mask of where they are."""
    is_present = values.is_valid()
    if is_text(values):
        values = pc.utf8_trim_whitespace(values)
        is_present = pc.and_kleene(is_present, pc.invert(full_match(values, MISSING)))
    elif pa.types.is_floating(values.type):
        is_present = pc.invert(values.is_null(nan_is_null=True))
    return values.filter(is_present), as_numpy(is_present)


def plain_numbers(text: pa.Array) -> np.ndarray | None:
    """The fast path: cast text straight to float64, or return None if any cell fails."""
    with suppress(pa.ArrowInvalid):
        if not text.null_count:
            text[:20].cast(pa.float64())  # Arrow is slow to fail on many cells
            return as_numpy(text.cast(pa.float64()))
    return None


def decimal_mark(columns: Iterable[pa.Array], earlier: str | None = None) -> str | None:
    """The mark that most of these cells use, or None if nothing points to a decimal comma."""
    texts = [stack for _, stack in stacks(filter(is_text, columns))]

    def count(mark: str, texts: Iterable[pa.Array]) -> int:
        sure = (
            pc.and_not(
                full_match(text, rf"\s*[-+]?\d*[{mark}]\d+(e[-+]?\d+)?\s*"),
                full_match(text, rf"\s*{_THOUSANDS}\s*"),
            )
            for text in texts
        )
        return sum(cells.true_count for cells in sure)

    commas = count(",", (text for text in texts if plain_numbers(text) is None))
    if not commas and earlier != ",":
        return None
    return "," if commas >= count(".", texts) else "."


def read_numbers(
    cells: Cells, at: int, column: Column, decimal: str | None, *, training: bool = False
) -> np.ndarray:
    """A column of numbers, booleans or dates, with NaN for a missing cell."""
    values = cells.plain(at)
    numbers = None
    if column.kind == NUMBER and is_text(values) and decimal != ",":
        numbers = plain_numbers(values)
    elif column.kind == NUMBER and is_numeric(values) and not values.null_count:
        numbers = as_numpy(values)
    is_present = None
    if numbers is None:
        values, is_present = present(values)
        found = _converted(values, column, decimal) if len(values) else np.zeros(0, np.float32)
        if found is None:
            raise cells.wrong_type(at, f"{column.kind}s")
        if isinstance(found, int):
            cause, cure = _diagnosis(values[found].as_py(), column.kind, decimal)
            if training:
                name = cells.names[at]
                cure += (
                    f", read the column as text with {option('--categorical', name)}, "
                    f"or leave it out with {option('--drop', name)}"
                )
            raise cells.fault(int(np.flatnonzero(is_present)[found]), at, cause, f"{cure}.")
        numbers = found

    def refuse(index: np.intp, cause: str, cure: str) -> Exception:
        return cells.fault(
            int(index if is_present is None else is_present.nonzero()[0][index]), at, cause, cure
        )

    if numbers.dtype.kind != "f":
        largest = max(-int(numbers.min()), int(numbers.max()))
        if largest > 2**53:
            index = np.abs(numbers.astype(np.float64)).argmax()
            cure = "Store it as floats or, if it is an identifier, leave it out with --drop."
            raise refuse(index, f"holds {numbers[index]}, which a float would round", cure)
        numbers = numbers.astype(np.float32 if largest <= 2**24 else np.float64)
    elif np.isinf(numbers).any():
        cure = "Correct the cell, or empty it." if training else "Correct the cell."
        raise refuse(np.isinf(numbers).argmax(), "holds infinity", cure)
    if is_present is None or is_present.all():
        return numbers
    with_gaps = np.full(len(is_present), np.nan, numbers.dtype)
    with_gaps[is_present] = numbers
    return with_gaps


def read_categories(cells: Cells, at: int) -> Coded:
    """A column as text, with "" for a missing cell. Spaces around it are no part of a value."""
    values = cells.plain(at)
    if pa.types.is_nested(values.type):
        raise cells.wrong_type(at)
    encoded = values.dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary
    if pa.types.is_floating(distinct.type):
        names = [None if x is None or x != x else f"{x:.15g}" for x in distinct.to_pylist()]
    else:
        names = distinct.to_pylist()
    names = [normalised(name) for name in names]
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    codes = np.array([places[name] for name in names], np.int32)[as_numpy(encoded.indices)]
    return Coded(list(places), codes)


def is_numeric(values: pa.Array) -> bool:
    kind = values.type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def _converted(values: pa.Array, column: Column, decimal: str | None) -> np.ndarray | int | None:
    """The values as numbers, or the index of an invalid one, or None if the type is wrong."""
    if column.kind == DATE:
        return dates.days(values, column.date_format)
    if not is_text(values):
        if not is_numeric(values):
            return None
        numbers = as_numpy(values)
        is_odd = (numbers != 0) & (numbers != 1) & (column.kind == BOOLEAN)
        return int(is_odd.argmax()) if is_odd.any() else numbers
    if column.kind == BOOLEAN or full_match(values[:1], BOOLEANS).true_count:
        found = cast_or_locate(values, pa.bool_())
    else:
        if (decimal or decimal_mark([values])) == ",":
            # A point may separate thousands here. Replacing it makes the cast report that cell.
            values = pc.replace_substring(pc.replace_substring(values, ".", "x"), ",", ".")
        found = cast_or_locate(values, pa.float64())
    return found if isinstance(found, int) else as_numpy(found)


def _diagnosis(cell: object, kind: str, decimal: str | None) -> tuple[str, str]:
    cause = f"holds {quoted(cell)}, which is not a {kind}"
    if kind == DATE:
        if re.match(r"\d\d?/\d\d?/[56]\d\b", str(cell)):
            return f"holds {quoted(cell)}, whose century is in doubt", "Write dates as 2024-01-31"
        return f"{cause} like the others", "Write dates as 2024-01-31"
    if kind == NUMBER and re.fullmatch(r"[-+]?\d+([.,'\s]\d+)+", str(cell)):
        cause = f"holds {quoted(cell)}, where a mark may separate thousands or decimals"
        mark = "comma" if decimal == "," else "point"
        return cause, f"Write every number with a decimal {mark} and no thousands separator"
    return cause, "Correct the cell"
