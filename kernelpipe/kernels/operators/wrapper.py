"""The base of operators that change a little of another's work."""

from typing import Any

import numpy as np

from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.operators.interface import LocalKernel, Product
from kernelpipe.kernels.tiles.blocks import Block, Space


class Wrapper(LocalKernel):
    """An operator that leaves to another whatever it does not do itself."""

    def __init__(self, inner: LocalKernel) -> None:
        self.inner, self.recipe, self.tally = inner, inner.recipe, inner.tally
        self.size, self.precision = inner.size, inner.precision
        self.cost, self.float64_is_free = inner.cost, inner.float64_is_free
        self.is_sure_in_float32 = inner.is_sure_in_float32
        self.is_fixed, self.is_lifted, self.route = inner.is_fixed, inner.is_lifted, inner.route

    def nanoseconds(self, *arguments: Any, **named: Any) -> float:
        return self.inner.nanoseconds(*arguments, **named)

    def tile(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype, out: np.ndarray | None = None
    ) -> np.ndarray:
        return self.inner.tile(rows, columns, dtype, out)

    def block(self, rows: np.ndarray, dtype: np.dtype, space: Space, likely: np.ndarray) -> Block:
        return self.inner.block(rows, dtype, space, likely)

    def product(self, *arguments: Any, **named: Any) -> Product:
        return self.inner.product(*arguments, **named)

    def settled(self, *arguments: Any, **named: Any) -> Product:
        return self.inner.settled(*arguments, **named)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.inner.diagonal(rows)

    def neighbour_order(self, rows: np.ndarray, always: bool = False) -> np.ndarray | None:
        return self.inner.neighbour_order(rows, always)

    def first_duplicates(self, groups: np.ndarray) -> np.ndarray:
        return self.inner.first_duplicates(groups)

    def entry_error(self, rows: np.ndarray) -> np.ndarray:
        return self.inner.entry_error(rows)

    def against(self, X: Matrix) -> LocalKernel:
        return self.inner.against(X)
