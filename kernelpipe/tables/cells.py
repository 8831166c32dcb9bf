"""From columns of cells to numbers, naming the first cell that is not one."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelpipe.errors import InputError

# Rows are assembled this many cells at a time, so that turning columns into rows stays in cache.
_STRETCH = 1 << 18
_EXACT_INTEGERS = {np.float32: 2**24, np.float64: 2**53}


@dataclass(frozen=True)
class Cells:
    """A table as its file has it. place(row) says where in the file a row is, for messages."""

    names: tuple[str, ...]
    columns: Sequence[pa.ChunkedArray]
    header: bool
    place: Callable[[int], str]

    def fault(self, row: int, column: int, cause: str, cure: str) -> InputError:
        name = f'"{self.names[column]}"' if self.header else column
        return InputError(f"{self.place(row)}: column {name} {cause}. {cure}")


def feature_rows(cells: Cells, chosen: Sequence[int], *, droppable: bool) -> tuple[np.ndarray, str]:
    """The chosen columns as rows, in float32 if that loses nothing, and the decimals' precision."""
    columns = [_numbers(cells, column, droppable) for column in chosen]
    is_narrow = all(_fits(column, np.float32) for column in columns)
    rows = np.empty((len(columns[0]), len(columns)), np.float32 if is_narrow else np.float64)
    step = max(256, _STRETCH // len(columns))
    for start in range(0, len(rows), step):
        part = [column[start : start + step] for column in columns]
        rows[start : start + step] = np.array(part, rows.dtype).T
    has_decimals = any(column.dtype.kind == "f" for column in columns)
    return rows, rows.dtype.name if has_decimals else "float64"


def as_numpy(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Numbers or booleans with no nulls. Arrow's to_numpy would spend 0.3 s importing pandas."""
    if isinstance(values, pa.ChunkedArray):
        values = pa.concat_arrays(values.chunks)
    if pa.types.is_boolean(values.type):
        return as_numpy(values.cast(pa.uint8())).view(bool)
    return np.from_dlpack(values)


def is_text(values: pa.Array | pa.ChunkedArray) -> bool:
    return values.type in (pa.string(), pa.large_string(), pa.string_view())


def cast_or_locate(values: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> np.ndarray | int:
    """The values as that type, or the position of the first that cannot be."""
    try:
        return as_numpy(values.cast(kind))
    except pa.ArrowInvalid:
        low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            values[low:middle].cast(kind)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def trimmed(text: pa.Array | pa.ChunkedArray) -> Any:
    """Text without the spaces around it, or the quotes that such a space hid from the reader."""
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r'^\s+"(.*)"\s*$', r"\1"))


def _numbers(cells: Cells, column: int, droppable: bool) -> np.ndarray:
    def fault(row: int, cause: str, cure: str) -> InputError:
        name = cells.names[column]
        name = name if re.fullmatch(r"[\w.]+", name) else f'"{name}"'
        other = f", or leave the column out with --drop {name}" if droppable else ""
        return cells.fault(row, column, cause, f"{cure}{other}.")

    values = cells.columns[column]
    if values.null_count:
        raise fault(int(as_numpy(values.is_null()).argmax()), "is empty", "Fill the cell in")
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string())
    if is_text(values):
        numbers = _parsed(values.cast(pa.large_string()))
        if isinstance(numbers, int):
            raise fault(numbers, *_diagnosis(values[numbers].as_py().strip()))
    elif (
        values.type == pa.bool_()
        or pa.types.is_integer(values.type)
        or pa.types.is_floating(values.type)
    ):
        numbers = as_numpy(values)
    else:
        raise fault(0, f"is of type {values.type}, not a number", "Convert it to numbers")
    if not np.isfinite(numbers).all():
        row = int(np.isfinite(numbers).argmin())
        raise fault(
            row, "holds NaN" if np.isnan(numbers[row]) else "holds infinity", "Correct the cell"
        )
    if not _fits(numbers, np.float64):
        row = int(np.abs(numbers.astype(np.float64)).argmax())
        raise fault(row, f"holds {numbers[row]}, which a float would round", "Store it as floats")
    return numbers


def _parsed(text: pa.ChunkedArray) -> np.ndarray | int:
    """Text as floats or, if it is all "true" and "false", as booleans; else the row at fault."""
    try:
        return as_numpy(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        text = trimmed(text)
    is_boolean = text[0].as_py().lower() in ("true", "false")
    return cast_or_locate(text, pa.bool_() if is_boolean else pa.float64())


def _diagnosis(cell: str) -> tuple[str, str]:
    if not cell:
        return "is empty", "Fill the cell in"
    cause = f'holds "{cell[:60]}", which is not a number'
    if re.fullmatch(r"[-+]?[\d.]*,[\d.,]+([eE][-+]?\d+)?", cell):
        return cause, "Write numbers with a decimal point and no thousands separator"
    return cause, "Correct the cell"


def _fits(column: np.ndarray, dtype: type[np.float32] | type[np.float64]) -> bool:
    if column.dtype.kind == "f":
        return column.itemsize <= np.dtype(dtype).itemsize
    return max(-int(column.min()), int(column.max())) <= _EXACT_INTEGERS[dtype]
