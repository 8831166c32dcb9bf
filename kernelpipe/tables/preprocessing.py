"""Turn parsed rows into a kernel's input: fill missing values, scale, and one-hot encode."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.kernel_families import FAMILIES
from kernelpipe.kernels.formulas import Matrix, as_matrix, stored_values
from kernelpipe.limits import available_memory
from kernelpipe.tables.columns.gaps import Gaps
from kernelpipe.tables.columns.labels import match_labels
from kernelpipe.tables.formats.svmlight import rebased
from kernelpipe.tables.frames import frame_cells, refuse_merged_categories
from kernelpipe.tables.matching import matched_reader
from kernelpipe.tables.table import CATEGORY, CHUNK_CELLS, Column, Parsed, Schema

# Rows are sparse where one-hot columns would make them this many times wider than the table.
_SPARSE_FROM = 3


@dataclass(frozen=True)
class Preprocessing:
    """An output row holds the non-categorical columns in order, and then the one-hot columns.

    An svmlight file has `columns` only if it is scaled.
    """

    schema: Schema
    scale: str = "none"
    columns: tuple[Column, ...] = ()
    nonnegative: bool = False  # Clip scaled values at 0, for a kernel that takes no negatives.

    @cached_property
    def numeric(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.kind != CATEGORY)

    @cached_property
    def categorical(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.kind == CATEGORY)

    @property
    def width(self) -> int:
        """The number of features in a preprocessed row."""
        return self.schema.width + sum(len(column.categories) - 1 for column in self.categorical)

    @property
    def is_sparse(self) -> bool:
        if self.schema.format == "svmlight":
            return not self._arrays[1].any()
        return self.width > _SPARSE_FROM * self.schema.width

    def transform(self, X: Any) -> Matrix:
        """Preprocess a data frame with the training columns, or an array of the features.

        It warns of missing cells and of categories that training never saw.
        """
        if not hasattr(X, "columns") and not sparse.issparse(X):
            X = np.asarray(X)
        if self.schema.format == "svmlight":
            X = as_matrix(X)
            if X.shape[1] < self.width or (X.shape[1] > self.width and isinstance(X, np.ndarray)):
                raise InputError(
                    f"X has {X.shape[1]} features, but the model was trained on {self.width}. "
                    "Give the same columns, in the same order."
                )
            return self._scaled(X)
        cells = frame_cells(X.toarray() if sparse.issparse(X) else X, self.schema)
        reader = matched_reader("X", cells, self.schema, self.columns)
        for at, column in reader.features:
            if column.kind == CATEGORY:
                refuse_merged_categories(cells, at, column)
        read = replace(reader, target=None).read(cells)
        if read is None:
            raise InputError("X has no rows. Give at least one.")
        rows, gaps = self.encode(read.rows)
        for message in gaps.messages():
            warnings.warn(message, stacklevel=2)
        return rows

    def encode(self, rows: Parsed, width: int = 0) -> tuple[Matrix, Gaps]:
        """Preprocess a batch, and count its gaps. svmlight rows get at least `width` columns."""
        gaps = Gaps()
        if not isinstance(rows.numbers, np.ndarray):
            placed = rebased(rows.numbers, self.schema.index_base, self.schema.width, width)
            return self._scaled(placed), gaps
        numbers, missing = rows.numbers, np.isnan(rows.numbers)
        if missing.any():
            numbers = np.where(missing, self._arrays[0].astype(self._dtype(numbers)), numbers)
            for column, count in zip(self.numeric, missing.sum(axis=0).tolist(), strict=True):
                gaps.missing[column.name] += count
        numbers = self._scaled(numbers)
        if not self.categorical:
            return numbers, gaps
        places, start = np.empty((len(rows), len(self.categorical)), np.int32), numbers.shape[1]
        for column, (values, codes), out in zip(
            self.categorical, rows.categories, places.T, strict=True
        ):
            found = _places(values, column.categories)
            out[:] = np.where(found < 0, -1, found + start)[codes]
            gaps.note_unseen(column.name, values, np.bincount(codes[out < 0]))
            start += len(column.categories)
        return self._with_one_hot(numbers, places), gaps

    def to_json(self) -> dict[str, Any]:
        columns = [vars(one) | {"categories": list(one.categories)} for one in self.columns]
        schema = vars(self.schema) | {"columns": list(self.schema.columns)}
        plain = {"scale": self.scale, "nonnegative": self.nonnegative}
        return plain | {"schema": schema, "columns": columns}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Preprocessing:
        schema = Schema(**stored["schema"] | {"columns": tuple(stored["schema"]["columns"])})
        columns = (Column(**c | {"categories": tuple(c["categories"])}) for c in stored["columns"])
        return cls(schema, stored["scale"], tuple(columns), stored["nonnegative"])

    @cached_property
    def _arrays(self) -> np.ndarray:
        """The numeric columns' fill values, offsets and spreads."""
        lines = [[column.fill, column.offset, column.spread] for column in self.numeric]
        return np.array(lines, np.float64).reshape(-1, 3).T.copy()

    def _dtype(self, rows: Matrix) -> np.dtype[Any]:
        return np.result_type(rows.dtype, self.schema.precision)

    def _scaled(self, rows: Matrix) -> Matrix:
        """Scale the rows, computing in float64. Sparse rows stay sparse if every offset is 0."""
        dtype, (_, offset, spread) = self._dtype(rows), self._arrays
        if self.scale == "none":
            return np.ascontiguousarray(rows, dtype) if isinstance(rows, np.ndarray) else rows
        # Features that training never saw are left as they are.
        more = 0, rows.shape[1] - len(offset)
        offset, spread = np.pad(offset, more), np.pad(spread, more, constant_values=1)
        with np.errstate(over="ignore"):
            if isinstance(rows, np.ndarray) or offset.any():
                scaled: Matrix = self._dense_like(rows, dtype)
                step = max(1, CHUNK_CELLS // max(1, rows.shape[1]))
                for part in (slice(at, at + step) for at in range(0, rows.shape[0], step)):
                    block = rows[part] if isinstance(rows, np.ndarray) else rows[part].toarray()
                    scaled[part] = (block - offset) / spread
            else:
                scaled = rows.astype(dtype)
                scaled.data /= spread[scaled.indices]
        values = stored_values(scaled)
        if np.isinf(values).any():
            raise InputError("Some values overflow when they are scaled. Correct the largest.")
        if self.nonnegative:
            np.maximum(values, 0, out=values)
        return sparse.csr_array(scaled) if more[1] else scaled

    def _dense_like(self, rows: Matrix, dtype: np.dtype[Any]) -> np.ndarray:
        size = rows.shape[0] * rows.shape[1] * dtype.itemsize
        if sparse.issparse(rows) and size > available_memory() / 16:
            raise InputError(
                f"--scale {self.scale} would fill in the zeros of these sparse rows, and "
                f"{rows.shape[0]:,} of them would take {size / 1e9:.1f} GB. Use --scale none."
            )
        return np.empty(rows.shape, dtype)

    def _with_one_hot(self, numbers: Any, places: np.ndarray) -> Matrix:
        """Append the one-hot columns. `places` has the column of each 1, or −1 if unseen."""
        size, count = numbers.shape
        if not self.is_sparse:
            rows = np.zeros((size, self.width), numbers.dtype)
            rows[:, :count] = numbers
            rows[np.nonzero(places >= 0)[0], places[places >= 0]] = 1
            return rows
        values = np.hstack([numbers, places >= 0])
        own = np.broadcast_to(np.arange(count, dtype=np.int32), numbers.shape)
        columns, held = np.hstack([own, places]), values != 0
        starts = np.concatenate([[0], held.sum(axis=1).cumsum()]).astype(np.int32)
        return sparse.csr_array((values[held], columns[held], starts), (size, self.width))


def chosen_scale(scale: str | None, kernel: str, schema: Schema) -> str:
    """The scale that was asked for, or the default for this file and this kernel."""
    family = FAMILIES[kernel]
    if scale == "standard" and family.needs_nonnegative:
        raise InputError(
            f"--scale standard makes negative values, which {kernel} cannot take. "
            "Use minmax or none."
        )
    as_given = schema.format == "svmlight" or not family.scales_by_default
    return scale or ("none" if as_given else "standard")


def _places(values: list[str], categories: tuple[str, ...]) -> np.ndarray:
    """Each value's index among the categories, or −1. Failing an exact match, 7 matches 007."""
    known = {category: place for place, category in enumerate(categories)}
    if all(value in known for value in values):
        return np.array([known[value] for value in values])
    return match_labels(values, categories)
