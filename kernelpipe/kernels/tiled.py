"""Operators whose entries come a tile at a time from elsewhere: a user's function, or an array."""

import copy
from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.compiled import aligned
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import KernelFunction, Matrix
from kernelpipe.kernels.operator import Block, KernelOperator, Product, Tally, filled_block, spans
from kernelpipe.kernels.overlaps import padded
from kernelpipe.kernels.rounding import FLOAT64, UNIT

# The side of the tiles that are fetched: small enough to stay in the cache.
SIDE = 512


class TiledKernel(KernelOperator):
    """Everything that an operator does, from `_fetch` alone."""

    precision = FLOAT64

    @abstractmethod
    def _fetch(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray: ...

    def tile(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype, out: np.ndarray | None = None
    ) -> np.ndarray:
        tile = np.empty((len(rows), len(columns)), dtype) if out is None else out

        def fill(span: slice) -> None:
            for left in range(0, len(columns), SIDE):
                threads.check_cancelled()
                part = columns[left : left + SIDE]
                tile[span, left : left + len(part)] = self._fetch(rows[span], part)

        threads.parallel_map(fill, spans(len(rows), self.cost * (len(columns) + 1), SIDE))
        return tile

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        shape = len(rows), *coefficients.shape[1:]
        values, errors = np.zeros(shape), np.zeros(shape)
        parts = [slice(left, left + SIDE) for left in range(0, len(columns), SIDE)]
        weights = [coefficients[part] for part in parts]
        # The entries define the problem, so only the sums round.
        rounding = UNIT[FLOAT64] * (min(SIDE, len(columns)) + len(parts) + 2)
        masses = [rounding * abs(weight).sum(axis=0) for weight in weights]

        def multiply(span: slice) -> None:
            for part, weight, mass in zip(parts, weights, masses, strict=True):
                threads.check_cancelled()
                tile = self._fetch(rows[span], columns[part])
                values[span] += tile @ weight
                errors[span] += max(tile.max(), -tile.min()) * mass

        threads.parallel_map(multiply, spans(len(rows), self.cost * (len(columns) + 1), SIDE))
        if not np.isfinite(errors).all():
            raise InputError("The kernel's values overflow. Scale the columns, or the kernel.")
        return Product(values, errors)

    def block(self, rows: np.ndarray, dtype: np.dtype) -> Block:
        matrix = aligned(len(rows), padded(len(rows), dtype), dtype)
        return filled_block(self.tile(rows, rows, dtype, matrix))

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        parts = np.split(rows, range(64, len(rows), 64))
        return np.concatenate([self._fetch(part, part).diagonal() for part in parts])

    def near_order(self) -> None:
        return None


class FunctionKernel(TiledKernel):
    """A user's function of two blocks of rows, which it is given in float64."""

    def __init__(self, function: KernelFunction, Y: Matrix) -> None:
        self.function, self.X, self.Y = function, Y, Y
        self.size, self.tally, self.recipe = Y.shape[0], Tally(), partial(FunctionKernel, function, Y)
        # From the rows' width, not from a clock: the same fit must take the same path twice.
        self.cost = 5 + 0.04 * (Y.shape[1] if isinstance(Y, np.ndarray) else 10 * Y.nnz / self.size)

    def against(self, X: Matrix) -> "FunctionKernel":
        other = copy.copy(self)
        other.X, other.size = X, X.shape[0]
        return other

    def _fetch(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        blocks = (
            self.X[rows].astype(FLOAT64, copy=False),
            self.Y[columns].astype(FLOAT64, copy=False),
        )
        found: Any = self.function(*blocks)
        tile = np.asarray(found.toarray() if sparse.issparse(found) else found, FLOAT64)
        if tile.shape != (len(rows), len(columns)):
            raise InputError(
                f"The kernel function was given {len(rows)} and {len(columns)} rows, and returned "
                f"shape {tile.shape}. It must return one value for each pair of rows."
            )
        if not np.isfinite(tile).all():
            raise InputError("The kernel function returned NaN or infinity. Return finite numbers.")
        self.tally.add(computed=tile.size)
        return tile


class ArrayKernel(TiledKernel):
    """Kernel values that the user computed. Column j of the operator is the array's columns[j]."""

    cost = 2.0

    def __init__(self, values: np.ndarray, columns: np.ndarray) -> None:
        self.values, self.columns = values, columns
        self.size, self.tally = len(values), Tally()
        self.recipe = partial(ArrayKernel, values, columns)

    def against(self, X: Matrix) -> "ArrayKernel":
        return ArrayKernel(X if isinstance(X, np.ndarray) else X.toarray(), self.columns)

    def _fetch(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        self.tally.add(read=len(rows) * len(columns))
        flat = np.add.outer(rows * self.values.shape[1], self.columns[columns])
        return self.values.take(flat).astype(FLOAT64, copy=False)
