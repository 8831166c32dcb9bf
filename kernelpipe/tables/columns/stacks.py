"""Short columns joined end to end, since a call to Arrow costs as much as a thousand cells do."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched, groupby

import numpy as np
import pyarrow as pa

from kernelpipe.errors import InputError
from kernelpipe.tables.formats.cells import Cells
from kernelpipe.tables.table import Column

# Cells in a stack. More would spread a call's cost no further, and would only take memory.
_CELLS = 1 << 16


def stacks(columns: Iterable[pa.Array]) -> Iterator[tuple[int, pa.Array]]:
    """Runs of neighbouring columns of one type: how many each has, and their cells in turn."""
    for (_, rows), run in groupby(columns, lambda column: (column.type, len(column))):
        for some in batched(run, max(1, _CELLS // max(1, rows)), strict=False):
            yield len(some), pa.concat_arrays(some) if len(some) > 1 else some[0]


def stacked_numbers(
    cells: Cells,
    features: Sequence[tuple[int, Column]],
    read: Callable[[Cells, int, Column], np.ndarray],
) -> np.ndarray:
    """Rows × features, as `read` gives each column."""
    lines = [np.empty((0, len(cells)), np.float32)]
    for _, run in groupby(features, lambda one: _reading(one[1])):
        alike, start = list(run), 0
        for count, stack in stacks(cells.columns[at] for at, _ in alike):
            some, start = alike[start : start + count], start + count
            with suppress(InputError):
                as_one = replace(cells, names=("",), columns=[stack], place=str)
                lines.append(read(as_one, 0, some[0][1]).reshape(count, -1))
                continue
            # Read apart, the columns name the cell that is at fault.
            lines += [read(cells, *one)[None] for one in some]
    return np.concatenate(lines).T


def _reading(column: Column) -> tuple[object, ...]:
    """All that decides how a column's cells are read."""
    return column.kind, column.date_format, column.fill is None
