"""The base class of operators that override part of another operator."""

from typing import Any

import numpy as np

from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.operators.interface import LocalKernel, Product
from kernelpipe.kernels.tiles.blocks import Block, Space


class Wrapper(LocalKernel):
    """Forwards every call to `inner`."""

    def __init__(self, inner: LocalKernel) -> None:
        self.inner, self.size = inner, inner.size
        self.traits, self.entry_count = inner.traits, inner.entry_count

    def nanoseconds(self, *arguments: Any, **named: Any) -> float:
        return self.inner.nanoseconds(*arguments, **named)

    def tile(self, *arguments: Any, **named: Any) -> np.ndarray:
        return self.inner.tile(*arguments, **named)

    def block(self, rows: np.ndarray, dtype: np.dtype, space: Space, likely: np.ndarray) -> Block:
        return self.inner.block(rows, dtype, space, likely)

    def product(self, *arguments: Any, **named: Any) -> Product:
        return self.inner.product(*arguments, **named)

    def two_way_product(self, *arguments: Any, **named: Any) -> tuple[Product, Product]:
        return self.inner.two_way_product(*arguments, **named)

    def product_from_sums(self, *arguments: Any, **named: Any) -> Product:
        return self.inner.product_from_sums(*arguments, **named)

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
