"""Convert a data frame or an array to `Cells`, so that it is read exactly as a file would be."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from kernelpipe.errors import InputError
from kernelpipe.tables.columns.labels import label_value
from kernelpipe.tables.columns.values import read_categories
from kernelpipe.tables.formats.cells import Cells, is_text
from kernelpipe.tables.spelling import name_key
from kernelpipe.tables.table import Column, Schema
from kernelpipe.words import listed, quoted

# The words that pandas.read_csv takes for a missing cell, in any column.
PANDAS_BLANKS = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"}
    | {"NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)


def frame_cells(X: Any, schema: Schema) -> Cells:
    """A frame has a header if its labels are all strings, or are numbers that training used."""
    if len(X.shape) != 2:
        raise InputError(f"X has shape {X.shape}. Give a table of rows × features.")
    if isinstance(X, np.ndarray):
        names, columns = [], list(X.T)
    elif hasattr(X, "iloc"):
        names, columns = list(X.columns), [column for _, column in X.items()]
    else:
        table = pa.table(X)
        names, columns = table.column_names, table.columns
    header = bool(names) and all(isinstance(name, str) for name in names)
    if not header and schema.header and names != list(range(len(names))):
        header = not set(map(name_key, schema.columns)).isdisjoint(map(name_key, map(str, names)))
    names = list(map(str, names if header else range(len(columns))))
    return Cells(tuple(names), list(map(_as_arrow, columns)), header, "X, row {:,} (from 0)".format)


def refuse_merged_categories(cells: Cells, at: int, column: Column) -> None:
    """Refuse a column in which pandas may have merged two categories, such as "NA" and a blank."""
    values = cells.plain(at)
    words = sorted(PANDAS_BLANKS.intersection(column.categories))
    if is_text(values) and not (words and values.null_count):
        return
    held = read_categories(cells, at).values
    # A frame that still holds one of those words was read in a way that keeps them.
    if words and values.null_count and PANDAS_BLANKS.isdisjoint(held):
        raise InputError(
            f"X: column {quoted(column.name)} has missing cells, which may be blanks or the "
            f"category {listed(words)}: pandas.read_csv makes both missing. Read the file with "
            'keep_default_na=False or, if they are blanks, fill them with "".'
        )
    if is_text(values):
        return
    spellings = Counter(map(label_value, column.categories))
    for value in (value for value in map(label_value, held) if spellings[value] > 1):
        alike = [name for name in column.categories if label_value(name) == value]
        raise InputError(
            f"X: column {quoted(column.name)} is not text, so its categories {listed(alike)} "
            "cannot be told apart. Read the file with dtype=str."
        )


def _as_arrow(column: Any) -> pa.Array:
    try:
        values = pa.array(column, from_pandas=True)
    except pa.ArrowException, TypeError:
        # Cells of several types are read as text, as they would be from a CSV file.
        is_absent = column.isna() if hasattr(column, "isna") else column != column
        cells = zip(column, is_absent, strict=True)
        values = pa.array([None if absent or x is None else str(x) for x, absent in cells])
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
