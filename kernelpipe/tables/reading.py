"""Parse one batch of a source into features, labels, weights and fold keys."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kernelpipe.tables.columns.labels import coded, read_labels, read_numeric_targets
from kernelpipe.tables.columns.stacks import stacked_numbers
from kernelpipe.tables.columns.values import read_categories, read_numbers
from kernelpipe.tables.formats.cells import Cells, filled_rows
from kernelpipe.tables.formats.csv import Dialect
from kernelpipe.tables.formats.source import Batch, cells_of
from kernelpipe.tables.formats.svmlight import blank_lines, read_svmlight
from kernelpipe.tables.formats.text import Lines
from kernelpipe.tables.holdout import hashed_keys
from kernelpipe.tables.table import CATEGORY, Coded, Column, Parsed, Schema
from kernelpipe.tasks import TASKS


class Read(NamedTuple):
    """One parsed batch, with the cells that it came from unless the source is svmlight."""

    rows: Parsed
    # An array of numbers for regression.
    labels: Coded | np.ndarray | None
    cells: Cells | None
    blank_lines: int = 0


@dataclass(frozen=True)
class Reader:
    """Which columns to read, by position, and how. It holds no data, so workers can be sent it.

    For svmlight, `target` only says whether to read the labels.
    """

    schema: Schema
    dialect: Dialect | None = None
    features: tuple[tuple[int, Column], ...] = ()
    target: int | None = None
    decimal: str | None = None
    training: bool = False
    weight: int | None = None
    group: int | None = None
    time: tuple[int, Column] | None = None
    keep: tuple[tuple[int, str], ...] = ()
    task: str = "classification"
    # The columns given to --numeric, which are never taken for identifiers.
    forced_numeric: tuple[int, ...] = ()
    exact_labels: bool = False

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for _, column in self.features)

    @property
    def label_rules(self) -> dict[str, bool]:
        """How to read labels. Every format but CSV is typed."""
        typed = self.dialect is None
        return {"typed": typed, "training": self.finds_classes, "exact": self.exact_labels}

    @property
    def lacks_target(self) -> bool:
        return self.target is None and TASKS[self.task].is_supervised

    @property
    def finds_classes(self) -> bool:
        """Whether the labels become a model's classes, so that none may be missing."""
        return self.training and TASKS[self.task].has_classes

    def read(self, batch: Batch) -> Read | None:
        """Parse a batch. The result is None if it has no rows."""
        try:
            return self._read(batch)
        finally:
            # Otherwise Arrow's pool keeps freed memory, which NumPy cannot reuse.
            pa.default_memory_pool().release_unused()

    def _read(self, batch: Batch) -> Read | None:
        if self.schema.format == "svmlight":
            assert isinstance(batch, Lines)
            rows, given = read_svmlight(batch)
            blank = blank_lines(batch, len(given))
            return Read(Parsed(rows), self._labels(given), None, blank) if len(given) else None
        if not len(cells := cells_of(batch, self.dialect)):
            return None
        numeric = [one for one in self.features if one[1].kind != CATEGORY]
        numbers = stacked_numbers(cells, numeric, self._numbers)
        texts = (read_categories(cells, at) for at, one in self.features if one.kind == CATEGORY)
        parsed = Parsed(numbers, tuple(texts))
        return Read(parsed, self._labels(cells), cells, cells.blank)

    def _labels(self, given: Cells | np.ndarray) -> Coded | np.ndarray | None:
        if self.target is None:
            return None
        is_numeric = TASKS[self.task].has_numeric_target
        if isinstance(given, np.ndarray):
            return given.astype(np.float64) if is_numeric else coded(given)
        if is_numeric:
            return read_numeric_targets(given, self.target, self.decimal, training=self.training)
        return read_labels(given, self.target, **self.label_rules)

    def weights(self, read: Read) -> np.ndarray | None:
        if self.weight is None or read.cells is None:
            return None
        weights = read_numbers(read.cells, self.weight, Column(""), self.decimal)
        if self.dialect and self.dialect.keeps_empty:
            weights = np.where(filled_rows(read.cells.columns), weights, 0)
        _refuse_gaps(read.cells, self.weight, weights)
        if (weights < 0).any():
            row = int(weights.argmin())
            raise read.cells.fault(row, self.weight, "is negative", "Give weights from 0 up.")
        return weights.astype(np.float64)

    def keys(self, read: Read, seed: int) -> np.ndarray:
        """Each row's key for the hold-out and the folds (see holdout.py)."""
        if read.cells is not None and self.time:
            return self._numbers(read.cells, *self.time, is_time=True).astype(np.float64)
        if read.cells is None or self.group is None:
            return hashed_keys(read.rows, seed)
        groups = read_categories(read.cells, self.group)
        if "" in groups.values:
            row = int((groups.codes == groups.values.index("")).argmax())
            raise read.cells.fault(row, self.group, "is empty", "Give every row a group.")
        return hashed_keys(Parsed(np.empty((len(read.rows), 0)), (groups,)), seed)

    def _numbers(self, cells: Cells, at: int, column: Column, is_time: bool = False) -> np.ndarray:
        can_fill = self.training and not is_time
        numbers = read_numbers(cells, at, column, self.decimal, training=can_fill)
        if column.fill is None and not can_fill:
            _refuse_gaps(cells, at, numbers)
        return numbers


def _refuse_gaps(cells: Cells, at: int, numbers: np.ndarray) -> None:
    if np.isnan(numbers).any():
        row = int(np.isnan(numbers).argmax())
        raise cells.fault(row, at, "is empty or NaN", "Fill the cell in, or delete the row.")
