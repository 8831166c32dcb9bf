"""A batch of a table's cells as Arrow arrays, and conversions between Arrow and NumPy."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelpipe.errors import InputError

# A batch holds at least this much of each column. Each batch has a fixed cost for each column, so
# batches of a fixed size would make reading quadratic in the number of columns.
LEAST_COLUMN_BYTES = 300


@dataclass(frozen=True)
class Cells:
    """A batch of unconverted columns. `place(row)` names a row's file and line, for messages."""

    names: tuple[str, ...]
    columns: Sequence[pa.Array]
    header: bool
    place: Callable[[int], str]
    blank: int = 0  # Skipped blank lines. They are counted only under Dialect.keeps_empty.

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def fault(self, row: int, column: int, cause: str, cure: str) -> InputError:
        name = f'"{self.names[column]}"' if self.header else column
        return InputError(f"{self.place(row)}: column {name} {cause}. {cure}")

    def plain(self, column: int) -> pa.Array:
        """A column with any dictionary decoded, and any text-like type cast to string."""
        if is_text(values := self.columns[column]):
            return values
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if not re.match("(large_)?(string|binary)|null|decimal", str(values.type)):
            return values
        try:
            return values.cast(pa.string())
        except pa.ArrowInvalid:
            raise self.wrong_type(column) from None

    def wrong_type(self, column: int, wanted: str = "numbers, dates or text") -> InputError:
        cure = f"Convert it to {wanted}, or leave it out of training with --drop."
        return self.fault(0, column, f"is of type {self.columns[column].type}", cure)


def as_numpy(values: pa.Array) -> np.ndarray:
    """Numbers or booleans with no nulls. Arrow's to_numpy would spend 0.3 s importing pandas."""
    if pa.types.is_boolean(values.type):
        return as_numpy(values.cast(pa.uint8())).view(bool)
    return np.from_dlpack(values)


def as_arrow(values: np.ndarray) -> pa.Array:
    """Convert numbers, booleans or text to Arrow, avoiding pa.array, which imports pandas."""
    if values.dtype.kind == "b":
        return as_arrow(values.view(np.uint8)).cast(pa.bool_())
    if values.dtype.kind in "iuf":
        kind, parts = pa.from_numpy_dtype(values.dtype), [np.ascontiguousarray(values)]
    elif values.dtype.kind == "U":
        words = [word.encode() for word in values.tolist()]
        starts = np.cumsum([0, *map(len, words)], dtype=np.int32)
        kind, parts = pa.string(), [starts, np.frombuffer(b"".join(words), np.uint8)]
    else:
        return pa.array(values.tolist())
    return pa.Array.from_buffers(kind, len(values), [None, *map(pa.py_buffer, parts)])


def is_text(values: pa.Array) -> bool:
    return bool(values.type == pa.string())


def filled_rows(columns: Sequence[pa.Array]) -> np.ndarray:
    """A mask of the rows that hold more than spaces in any of these text columns."""
    filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        filled |= as_numpy(pc.binary_length(pc.utf8_trim_whitespace(column))) > 0
        if filled.all():
            break
    return filled


def full_match(text: pa.Array, pattern: str) -> pa.Array:
    """A mask of the cells that match the whole pattern, ignoring case."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True)


def cast_or_locate(values: pa.Array, kind: pa.DataType) -> pa.Array | int:
    """Cast the values, or return the index of the first one that cannot be cast."""
    try:
        return values.cast(kind)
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
