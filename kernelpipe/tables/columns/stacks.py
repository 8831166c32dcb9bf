"""Join short columns end to end into a stack, since an Arrow call costs as much as 1,000 cells."""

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
    """Stack neighbouring columns of one type. Each stack comes with its number of columns."""
    for (_, rows), run in groupby(columns, lambda column: (column.type, len(column))):
        for some in batched(run, max(1, _CELLS // max(1, rows)), strict=False):
            yield len(some), pa.concat_arrays(some) if len(some) > 1 else some[0]


def stacked_numbers(
    cells: Cells,
    features: Sequence[tuple[int, Column]],
    read: Callable[[Cells, int, Column], np.ndarray],
) -> np.ndarray:
    """Rows × features, as `read` gives each column."""
    blocks = [np.empty((0, len(cells)), np.float32)]
    for _, run in groupby(features, lambda one: _reading(one[1])):
        alike, start = list(run), 0
        for count, stack in stacks(cells.columns[at] for at, _ in alike):
            some, start = alike[start : start + count], start + count
            with suppress(InputError):
                as_one = replace(cells, names=("",), columns=[stack], place=str)
                blocks.append(read(as_one, 0, some[0][1]).reshape(count, -1))
                continue
            # The stack failed. Read its columns one by one, so that the error names the cell.
            blocks += [read(cells, *one)[None] for one in some]
    return np.concatenate(blocks).T


def _reading(column: Column) -> tuple[object, ...]:
    """Columns that agree on these are read the same way, and so can share a stack."""
    return column.kind, column.date_format, column.fill is None
