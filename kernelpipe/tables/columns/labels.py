"""Read the target column. Labels keep their file's spelling, and match across files by value."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa

from kernelpipe.errors import InputError
from kernelpipe.model.fit.options import MOST_CLASSES
from kernelpipe.model.fit.targets import LARGEST_TARGET
from kernelpipe.storage.labels import label_array
from kernelpipe.tables.columns.values import is_numeric, read_categories, read_numbers
from kernelpipe.tables.formats.cells import Cells, as_numpy
from kernelpipe.tables.spelling import MISSING, appearance, normalised
from kernelpipe.tables.table import Coded, Column
from kernelpipe.words import listed, option, quoted

# Novelty detection's labels: normal, then novel. So novel is the positive class of a metric.
NORMAL_NOVEL = np.array([1, -1])
_NO_LABEL = re.compile(f"(?!none)(?:{MISSING})", re.IGNORECASE)  # "none" may well be a class
_MANY_ROWS = 10  # in fewer, a class of one row is no surprise
_MANY_CLASSES = 30  # among fewer, classes of one or two rows are no sign of a wrong column


def read_labels(
    cells: Cells, at: int, *, typed: bool, training: bool, exact: bool = False
) -> Coded:
    """A batch's labels: as they are stored, or as text. Outside training, "" is a missing one.

    Training refuses two spellings of one label, unless they are `exact`.
    """
    stored = cells.plain(at)
    if pa.types.is_nested(stored.type):
        raise cells.fault(0, at, f"is of type {stored.type}", "Choose another --target.")
    if typed:
        encoded = stored.dictionary_encode(null_encoding="encode")
        values = ["" if x is None or x != x else x for x in encoded.dictionary.to_pylist()]
        values = values if is_numeric(stored) else list(map(str, values))
        codes = as_numpy(encoded.indices)
    else:
        values, codes = read_categories(cells, at)
        values = ["" if name.lower() == "nan" else name for name in values]

    def fault(code: int, cause: str, cure: str) -> InputError:
        return cells.fault(int((codes == code).argmax()), at, cause, cure)

    if training and "" in values:
        raise fault(values.index(""), "has no label", "Fill the cell in, or delete the row.")
    if training and not exact:
        _refuse_two_spellings(values, fault)
    words = [name for name in values if isinstance(label_value(name), str)] if training else []
    # Among words NA may be a country, but among numbers it is a gap.
    if 0 < len(words) < len(values) - 1 and all(map(_NO_LABEL.fullmatch, words)):
        cause = f"holds {quoted(words[0])} for a label, where its other labels are numbers"
        raise fault(values.index(words[0]), cause, "Fill it in, delete the row, or name the class.")
    return Coded(values, codes)


def read_numeric_targets(
    cells: Cells, at: int, decimal: str | None, *, training: bool
) -> np.ndarray:
    """A batch's targets for regression. Outside training, NaN is a missing one."""
    try:
        targets = read_numbers(cells, at, Column(""), decimal).astype(np.float64)
    except InputError as fault:
        otherwise = "for classes, leave out --task" if training else "--no-target passes over it"
        raise InputError(f"{fault} The target of a regression is numbers: {otherwise}.") from None
    if training and (missing := np.isnan(targets)).any():
        cure = "Fill the cell in, or delete the row."
        raise cells.fault(int(missing.argmax()), at, "has no number to learn", cure)
    return targets


def joined_numeric_targets(source: str, batches: Sequence[np.ndarray]) -> np.ndarray:
    targets = np.concatenate(batches)
    if (huge := np.abs(targets) > LARGEST_TARGET).any():
        raise InputError(
            f"{source}: the target of row {huge.argmax() + 1:,} is {targets[huge][0]:g}, beyond "
            f"the limit of {LARGEST_TARGET:g}. Correct it, or give the target in a larger unit."
        )
    return targets


def coded(labels: np.ndarray) -> Coded:
    values, codes = np.unique(labels, return_inverse=True)
    return Coded(values.tolist(), codes.astype(np.int32))


def joined_labels(
    source: str, batches: Sequence[Coded], *, typed: bool, training: bool, exact: bool = False
) -> np.ndarray:
    """Join the batches' labels into one array. CSV labels become numbers if that loses nothing."""
    values = list(dict.fromkeys(value for batch in batches for value in batch.values))
    places = {value: place for place, value in enumerate(values)}
    if training and not exact:
        _refuse_two_spellings(
            values, lambda _, cause, cure: InputError(f"{source}: the target {cause}. {cure}")
        )
    names = label_array(values) if typed else _as_numbers_if_plain(values)
    return np.concatenate(
        [names[[places[value] for value in values]][codes] for values, codes in batches]
    )


def check_classes(source: str, column: str | None, distinct: int, rows: int = 0) -> None:
    """Refuse a target that is an identifier or a continuous number."""
    if distinct > MOST_CLASSES:
        cause = f"{distinct:,} or more distinct values, and the limit is {MOST_CLASSES:,} classes"
    elif rows and distinct > max(_MANY_CLASSES, rows / 2):
        cause = f"{distinct:,} distinct values in {rows:,} rows, too few rows for each class"
    else:
        return
    if column is None:
        raise InputError(
            f"{source}: the labels have {cause}. Give classes or, for numbers, --task regression."
        )
    raise InputError(
        f"{source}: the target {quoted(column)} has {cause}. To predict a number, give --task "
        "regression. If it is an identifier, give --target the column of classes, and give "
        f"{option('--drop', column)} or {option('--group', column)}."
    )


def unusable_labels(labels: Sequence[Any]) -> str:
    """The warning for labels other than ±1. With 0 and 1, either could mean normal."""
    return (
        f"The labels ({listed(labels)}) give no score. To score novelty detection, label every "
        "normal row 1 and every novel one -1."
    )


def match_labels(
    labels: Sequence[Any] | np.ndarray, classes: Sequence[Any] | np.ndarray
) -> np.ndarray:
    """Each label's index in classes, or -1. Equal text matches first, then equal value."""
    by_text = {str(name): index for index, name in enumerate(classes)}
    by_value = {label_value(name): index for index, name in enumerate(classes)}
    if isinstance(labels, np.ndarray):
        distinct, codes = np.unique(labels, return_inverse=True)
        return match_labels(list(distinct), classes)[codes]
    found = [by_text.get(str(name), by_value.get(label_value(name), -1)) for name in labels]
    return np.array(found, dtype=np.intp)


def label_value(label: Any) -> Decimal | str:
    """One key for 1, 1.0, "+1", True and "true"."""
    text = normalised(label)
    with suppress(InvalidOperation):
        number = Decimal({"true": "1", "false": "0"}.get(text.lower(), text))
        if number.is_finite() and "_" not in text:
            return number
    return text


def _as_numbers_if_plain(text: list[str]) -> np.ndarray:
    """Convert to numbers only if they print as the same text, so "007" and "+1" stay text."""
    names = label_array(text)
    for kind in (np.int64, np.float64):
        with suppress(ValueError, OverflowError):
            numbers = names.astype(kind)
            if [str(number) for number in numbers] == text:
                return numbers
    return names


def _refuse_two_spellings(labels: list[Any], fault: Callable[[int, str, str], InputError]) -> None:
    spellings: dict[Decimal | str, str] = {}
    for code, name in enumerate(labels):
        if not isinstance(name, str):
            continue
        if (first := spellings.setdefault(label_value(appearance(name)), name)) != name:
            raise fault(
                code,
                f"holds {quoted(name)}, and an earlier row {quoted(first)}",
                "Spell them alike if they are one class, or keep them apart with --exact-labels.",
            )


def refuse_header_as_row(cells: Cells, column: int, labels: Coded) -> None:
    """Refuse a first row with a unique text label: it may be a header with numeric names."""
    text, codes = labels
    counts, first = np.bincount(codes), text[codes[0]]
    if cells.header or counts[codes[0]] > 1 or not isinstance(label_value(first), str):
        return
    others_are_numbers = sum(isinstance(label_value(name), str) for name in text) == 1
    others_repeat = len(codes) >= _MANY_ROWS and np.count_nonzero(counts == 1) == 1
    if len(codes) > 1 and (others_are_numbers or others_repeat):
        raise cells.fault(
            0,
            column,
            f"holds {quoted(first)}, as no other row does, so the line may be a header",
            f"If it is, give {option('--target', first)}; if not, add a header above it.",
        )
