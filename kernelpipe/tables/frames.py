"""A data frame or an array, as the cells that a file of it would give."""

from typing import Any

import numpy as np
import pyarrow as pa

from kernelpipe.errors import InputError
from kernelpipe.tables.cells import Cells


def frame_cells(X: Any) -> Cells:
    """Columns have names only if all of a frame's are text."""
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
    names = names if header else list(map(str, range(len(columns))))
    return Cells(tuple(names), list(map(_as_arrow, columns)), header, "X, row {:,} (from 0)".format)


def _as_arrow(column: Any) -> pa.Array:
    try:
        values = pa.array(column, from_pandas=True)
    except pa.ArrowException, TypeError:
        # Cells of several types are read as text, as they would be from a CSV file.
        is_absent = column.isna() if hasattr(column, "isna") else column != column
        cells = zip(column, is_absent, strict=True)
        values = pa.array([None if absent or x is None else str(x) for x, absent in cells])
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
