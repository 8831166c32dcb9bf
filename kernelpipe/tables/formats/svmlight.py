"""svmlight (LIBSVM) files, split and converted by Arrow's string functions.

scikit-learn's loader takes a second to import, and cannot name the line at fault.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.tables.formats.cells import as_numpy, cast_or_locate
from kernelpipe.tables.formats.text import Lines, count_of
from kernelpipe.words import quoted

# Layouts and scaling hold a few numbers for every feature, used or not.
LARGEST_INDEX = 100_000_000
# After blank lines, comments and rows that are only a label: a label, then an index and a colon.
_FIRST_ROW = re.compile(
    rb"(?:[ \t]*+[-+.\deE]*+[ \t]*+(?:#[^\r\n]*+)?+[\r\n])*+"
    rb"[ \t]*[^\s;|\"]+[ \t]+(?:qid|\d+):[^\s:,;]+(?:\s|#|\Z)"
)
_KERNEL_ROWS = 100  # enough rows to tell a kernel matrix from features
_ONLY_LABELS = re.compile(rb"(?:\s*+[-+.\deE]++[ \t]*+(?:[\r\n]|\Z))++\s*+")


def is_svmlight(content: bytes, *, expected: bool = False) -> bool:
    """Whether the content opens as svmlight. Bare labels count only where that is expected."""
    return bool(_FIRST_ROW.match(content) or (expected and _ONLY_LABELS.fullmatch(content)))


def read_svmlight(block: Lines) -> tuple[sparse.csr_array, np.ndarray]:
    """Rows in which a feature's column is its index in the file, and their labels."""
    name, lines = block.name, _lines(block.content)
    filled = pc.binary_length(lines).cast(pa.bool_())
    line_of_row = np.flatnonzero(as_numpy(filled)) + block.first
    words = pc.ascii_split_whitespace(lines.filter(filled))
    pairs = pc.list_slice(words, 1)
    indptr, entries = as_numpy(pairs.offsets), pairs.flatten()

    def refuse_label(row: int) -> InputError:
        return InputError(
            f"{name}, line {line_of_row[row]:,}: the label {quoted(words[row][0].as_py())} is not "
            "a finite number. Start each line with one, or save text labels in a CSV file."
        )

    def refuse_entry(
        at: int, cause: str = "is not index:value with a finite value. Correct it"
    ) -> InputError:
        line = line_of_row[np.searchsorted(indptr, at, side="right") - 1]
        return InputError(f"{name}, line {line:,}: {quoted(entries[at].as_py())} {cause}.")

    labels = _numbers(pc.list_slice(words, 0, 1).flatten(), pa.float64(), refuse_label)
    halves = pc.split_pattern(entries, ":")
    _require(as_numpy(pc.list_value_length(halves)) == 2, refuse_entry)
    indices = _numbers(pc.list_slice(halves, 0, 1).flatten(), pa.int32(), refuse_entry)
    values = _numbers(pc.list_slice(halves, 1, 2).flatten(), pa.float64(), refuse_entry)
    _require(indices >= 0, refuse_entry)
    too_large = f"has an index beyond the limit, {LARGEST_INDEX:,}. Number the features from 1"
    _require(indices <= LARGEST_INDEX, lambda at: refuse_entry(at, too_large))
    columns, width = indices.copy(), int(indices.max(initial=0)) + 1
    rows = sparse.csr_array((values.copy(), columns, indptr.copy()), shape=(len(labels), width))
    if not rows.has_canonical_format:
        cells = np.repeat(np.arange(len(labels)), np.diff(indptr)) * width + columns
        is_first = np.zeros(len(cells), bool)
        is_first[np.unique(cells, return_index=True)[1]] = True
        _require(is_first, lambda at: refuse_entry(at, "repeats an index. Give each one once"))
        rows.sort_indices()
    is_whole = (labels == np.round(labels)).all() and np.abs(labels).max(initial=0) < 2**53
    return rows, labels.astype(np.int64 if is_whole else np.float64)


def refuse_precomputed(block: Lines) -> None:
    """Refuse a LIBSVM precomputed kernel: a symmetric matrix with row numbers as feature 0."""
    if not re.search(rb"\s0:", block.content):
        return
    rows = read_svmlight(block)[0][:_KERNEL_ROWS]
    held = rows.tocoo()
    serials = held.data[held.col == 0]
    is_serial = (serials % 1 == 0) & (serials >= 1) & (serials < rows.shape[1])
    if not 1 < rows.shape[0] == len(np.unique(serials)) or not is_serial.all():
        return
    kernel = rows[:, serials.astype(np.intp)].toarray()
    is_symmetric = np.abs(kernel - kernel.T).max() <= 1e-3 * np.abs(kernel).max()
    if is_symmetric and 2 * np.count_nonzero(kernel.diagonal()) > len(kernel):
        raise InputError(
            f"{block.name} is a LIBSVM precomputed kernel: feature 0 is each row's serial number, "
            "and the others are kernel values. Give the rows' features or, in Python, fit "
            'KernelSVC(kernel="precomputed") to the matrix without its first column.'
        )


def blank_lines(block: Lines, rows: int) -> int:
    """How many of the lines are blank, given the number of rows among them."""
    if rows == count_of(b"\n", block.content):
        return 0
    return len(re.findall(rb"(?m)^[ \t]*\n", block.content))


def chosen_lines(block: Lines, chosen: np.ndarray) -> bytes:
    """The text of the rows that a mask picks."""
    lines = _lines(block.content)
    rows = lines.filter(pc.binary_length(lines).cast(pa.bool_())).filter(chosen)
    return "".join(f"{line}\n" for line in rows.to_pylist()).encode()


def rebased(rows: sparse.csr_array, base: int, known: int, width: int = 0) -> sparse.csr_array:
    """Shift index `base` to column 0, and pad to at least `known` and `width` columns."""
    columns, used = rows.indices - base, max(known, rows.shape[1] - base)
    width = max(width, used + bool((columns < 0).any()))
    # Training never saw feature 0, so it goes where any other new feature does: at the end.
    columns[columns < 0] = width - 1
    rows = sparse.csr_array((rows.data.copy(), columns, rows.indptr.copy()), (rows.shape[0], width))
    rows.sort_indices()
    rows.eliminate_zeros()
    return rows


def _lines(content: bytes) -> Any:
    """The lines, trimmed, without comments and query ids."""
    buffers = [None, pa.py_buffer(np.array([0, len(content)], np.int64)), pa.py_buffer(content)]
    lines = pc.split_pattern(pa.Array.from_buffers(pa.large_string(), 1, buffers), "\n").flatten()
    if b"#" in content or b"qid:" in content:
        lines = pc.replace_substring_regex(lines, r"#.*|\sqid:\d+", "")
    return pc.ascii_trim_whitespace(lines)


def _numbers(text: pa.Array, kind: pa.DataType, refuse: Callable[[int], InputError]) -> np.ndarray:
    numbers = cast_or_locate(text, kind)
    if isinstance(numbers, int):
        raise refuse(numbers)
    _require(np.isfinite(as_numpy(numbers)), refuse)
    return as_numpy(numbers)


def _require(is_sound: np.ndarray, refuse: Callable[[int], InputError]) -> None:
    if not is_sound.all():
        raise refuse(int(is_sound.argmin()))
