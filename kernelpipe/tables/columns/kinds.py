"""Infer each column's kind (number, boolean, date or category) from its first values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from kernelpipe.errors import InputError
from kernelpipe.tables.columns import dates
from kernelpipe.tables.columns.stacks import stacks
from kernelpipe.tables.columns.values import is_numeric, present
from kernelpipe.tables.formats.cells import Cells, as_numpy, full_match, is_text
from kernelpipe.tables.spelling import BOOLEANS, NUMBERS
from kernelpipe.tables.table import BOOLEAN, CATEGORY, DATE, NUMBER, Column
from kernelpipe.words import option, quoted

# Reads a source from its start.
type Batches = Callable[[], Iterable[Cells]]

MOST_CATEGORIES = 1000
# In fewer rows, values that never repeat are no sign of an identifier.
MANY_ROWS = 50
# A column in which over this share of the cells are distinct identifies rows.
IDENTIFYING = 0.9
_SAMPLE = 5000
# Numbers with a unit, a currency or thousands separators. As categories they would lose order.
_FORMATTED = r"[-+−(]?[$€£¥]?\s?\d+(?:[.,'\s\x{a0}\x{202f}]\d+)*(?:\s?[%$€£¥]|\s[a-z]{1,3})?[-)]?"
_DOTTED = r"\d+(?:\.\d+){2,}"  # versions and addresses


def find_kinds(first: Cells, batches: Batches, wanted: Sequence[int]) -> dict[int, Column]:
    """The wanted columns, less any empty ones. Reading stops once each has shown a value."""
    found: dict[int, Column] = {}
    for cells in chain([first], islice(batches(), 1, None)):
        places = [at for at in wanted if at not in found]
        for at, evident in zip(places, _evident_kinds(cells, places), strict=True):
            if kind := evident or _kind(cells, at):
                form = date_format(cells, batches, at) if kind == DATE else None
                found[at] = Column(cells.names[at], kind, date_format=form)
        if len(found) == len(wanted):
            break
    return found


def date_format(first: Cells, batches: Batches, at: int, earlier: str | None = None) -> str | None:
    """Choose a column's date format. If several fit, prefer `earlier`, or else read further."""
    forms, error = [earlier], None
    for cells in chain([first], batches()):
        values, is_present = present(cells.plain(at))
        if not len(values):
            continue
        readings = dates.formats_of(values)
        forms = list(readings)
        if earlier in forms or len(forms) == 1:
            return earlier if earlier in forms else forms[0]
        if not error and len(set(readings.values())) > 1:
            cause = (
                f"holds {quoted(values[0].as_py())}, and no date shows if day or month comes first"
            )
            error = cells.fault(int(is_present.argmax()), at, cause, "Write dates as 2024-01-31.")
    if error:
        raise error
    return forms[-1]


def check_categories(source: str, column: str, distinct: int, rows: int = 0) -> None:
    """Refuse a text column that identifies rows more than it describes them."""
    if distinct > MOST_CATEGORIES:
        cause = f"{distinct:,} or more distinct values, and the limit is {MOST_CATEGORIES:,}"
    elif rows >= MANY_ROWS and distinct > IDENTIFYING * rows:
        cause = f"{distinct:,} distinct values in {rows:,} rows, as an identifier would"
    else:
        return
    raise InputError(
        f"{source}: the text column {quoted(column)} has {cause}. Leave it out with "
        f"{option('--drop', column)}, or keep its rows together with {option('--group', column)}."
    )


def _evident_kinds(cells: Cells, places: Sequence[int]) -> Iterator[str | None]:
    """The fast path: each column's kind if its first cells all agree on it, and else None."""
    for count, stack in stacks(cells.plain(at)[:_SAMPLE] for at in places):
        kinds, (values, is_present) = np.full(count, None), present(stack)
        has_values = is_present.reshape(count, -1).any(axis=1)
        if is_numeric(stack):
            kinds[has_values] = BOOLEAN if stack.type == "bool" else NUMBER
        elif is_text(stack):
            encoded, owners = (
                values.dictionary_encode(),
                is_present.nonzero()[0] // (len(is_present) // count),
            )
            for kind, fits in _unambiguous(encoded.dictionary).items():
                misfits = np.bincount(owners, ~fits[as_numpy(encoded.indices)], count)
                kinds[(misfits == 0) & has_values] = kind
        yield from kinds


def _unambiguous(distinct: pa.Array) -> dict[str, np.ndarray]:
    """For each of three kinds, a mask of the values that can only be of that kind."""

    def fit(pattern: str) -> np.ndarray:
        return as_numpy(full_match(distinct, pattern))

    return {
        NUMBER: fit(NUMBERS) & ~fit(r"0\d+"),
        BOOLEAN: fit(BOOLEANS),
        CATEGORY: ~fit(rf".*\d.*|-?inf|{BOOLEANS}"),
    }


def _kind(cells: Cells, at: int) -> str | None:
    values = present(cells.plain(at))[0]
    if not len(values):
        return None
    if not is_text(values):
        if not is_numeric(values) and not dates.is_dated(values):
            raise cells.wrong_type(at)
        return DATE if dates.is_dated(values) else BOOLEAN if values.type == "bool" else NUMBER
    distinct = values[:_SAMPLE].unique()

    def share(pattern: str) -> float:
        return float(full_match(distinct, pattern).true_count / len(distinct))

    if share(r"0\d+") and share(r"\d+") == 1:
        return CATEGORY  # codes, such as 02139
    # The majority decides, so that a stray cell is reported and does not change the column's kind.
    if share(dates.DATES) >= 0.5:
        return DATE
    if share(f"{NUMBERS}|-?inf|{_FORMATTED}") - share(_DOTTED) >= 0.5:
        return NUMBER
    return BOOLEAN if share(BOOLEANS) > 0.5 else CATEGORY
