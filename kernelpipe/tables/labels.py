"""Labels: kept as their file gives them, and matched across files by meaning."""

from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa

from kernelpipe.tables.cells import Cells, as_numpy, trimmed

_MANY_ROWS = 10  # in fewer, a class of one row is no surprise


def read_labels(cells: Cells, column: int, *, typed: bool, training: bool) -> np.ndarray | None:
    """A column as labels. Where the file has no types, text that is plainly numbers becomes them.

    Outside training a label may be missing: it is then "", and a column of those is no labels.
    """
    values = cells.columns[column]
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if values.type in (pa.binary(), pa.large_binary()):
        values = values.cast(pa.large_string())
    if values.null_count == len(values) and not training:
        return None
    if pa.types.is_nested(values.type):
        raise cells.fault(0, column, f"is of type {values.type}", "Choose another --target.")
    encoded = pa.concat_arrays(values.chunks).dictionary_encode(null_encoding="encode")
    codes, distinct = as_numpy(encoded.indices), encoded.dictionary
    names = (distinct if typed else trimmed(distinct)).to_pylist()
    missing = [
        name in (None, "") or name != name or (not typed and name.lower() == "nan")
        for name in names
    ]
    if training and any(missing):
        row = int(np.array(missing)[codes].argmax())
        raise cells.fault(row, column, "has no label", "Fill the cell in, or delete the row.")
    if all(missing):
        return None
    if isinstance(names[0], int | float) and not any(missing):
        return as_numpy(distinct)[codes]
    text = ["" if absent else str(name) for name, absent in zip(names, missing, strict=True)]
    if typed:
        return np.array(text)[codes]
    for code, name in enumerate(text):
        if "\n" in name:  # stray quotes make one label of all the rows between them
            row = int((codes == code).argmax())
            raise cells.fault(row, column, "runs over several lines", "Check its quotes.")
    if training:
        _refuse_two_spellings(cells, column, text, codes)
        _refuse_header_as_row(cells, column, text, codes)
    return _as_numbers_if_plain(text)[codes]


def match_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's index in classes, or -1. Equal text matches first, then equal value."""
    by_text = {str(name): index for index, name in enumerate(classes)}
    by_value = {_value(name): index for index, name in enumerate(classes)}
    distinct, codes = np.unique(labels, return_inverse=True)
    found = [by_text.get(str(name), by_value.get(_value(name), -1)) for name in distinct]
    return np.array(found, dtype=np.intp)[codes]


def _value(label: Any) -> Decimal | str:
    """One key for 1, 1.0, "+1", True and "true"."""
    text = str(label).strip()
    with suppress(InvalidOperation):
        number = Decimal({"true": "1", "false": "0"}.get(text.lower(), text))
        if number.is_finite() and "_" not in text:
            return number
    return text


def _as_numbers_if_plain(text: list[str]) -> np.ndarray:
    """Numbers only if writing them gives the same text back, so "007" and "+1" stay as they are."""
    for kind in (np.int64, np.float64):
        with suppress(ValueError, OverflowError):
            numbers = np.array(text).astype(kind)
            if [str(number) for number in numbers] == text:
                return numbers
    return np.array(text)


def _refuse_two_spellings(cells: Cells, column: int, text: list[str], codes: np.ndarray) -> None:
    spellings: dict[Decimal | str, str] = {}
    for code, name in enumerate(text):
        first = spellings.setdefault(_value(name), name)
        if first != name:
            raise cells.fault(
                int((codes == code).argmax()),
                column,
                f'holds "{name}", and an earlier row "{first}"',
                "Spell them alike if they are one class, or give them distinct names.",
            )


def _refuse_header_as_row(cells: Cells, column: int, text: list[str], codes: np.ndarray) -> None:
    """A header whose features are named by numbers shows only in a label that no row shares."""
    counts, first = np.bincount(codes), text[codes[0]]
    if cells.header or counts[codes[0]] > 1 or not isinstance(_value(first), str):
        return
    others_are_numbers = sum(isinstance(_value(name), str) for name in text) == 1
    others_repeat = len(codes) >= _MANY_ROWS and np.count_nonzero(counts == 1) == 1
    if len(codes) > 1 and (others_are_numbers or others_repeat):
        raise cells.fault(
            0,
            column,
            f'holds "{first}", as no other row does, so the line may be a header',
            f"If it is, give --target {first}; if not, add a header above it.",
        )
