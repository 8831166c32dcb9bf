"""An operator whose large products are shared among workers that each hold all of its rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe.kernels.operators.interface import (
    KernelOperator,
    LocalKernel,
    Places,
    Product,
    Workers,
    product_in_parts,
)
from kernelpipe.kernels.operators.wrapper import Wrapper


class DistributedKernel(Wrapper):
    workers: Workers

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        if not self.workers.repays(self.nanoseconds(len(rows), len(columns), dtype)):
            return self.inner.product(rows, columns, coefficients, dtype, allowance)
        return product_in_parts(self, _product, rows, columns, coefficients, dtype, allowance)

    def two_way_product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        row_coefficients: np.ndarray,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> tuple[Product, Product]:
        nanoseconds = self.nanoseconds(len(rows), len(columns), dtype)
        if not self.workers.repays(nanoseconds):
            work = rows, columns, coefficients, row_coefficients, dtype, allowance
            return self.inner.two_way_product(*work)
        parts = self._parts(len(rows), nanoseconds)
        jobs = [
            (rows[at], columns, coefficients, row_coefficients[at], dtype, allowance)
            for at in parts
        ]
        done = dict(self.workers.map("refine-product", _two_way_product, jobs))
        direct, transposed = zip(*(done[number] for number in range(len(parts))), strict=True)
        return Product(*np.concatenate(direct, axis=1)), Product(*np.sum(transposed, axis=0))

    def in_parts(
        self,
        name: str,
        task: Callable[..., Any],
        rows: np.ndarray,
        columns: np.ndarray,
        arguments: tuple,
        nanoseconds_each: float,
        put: Callable[[Places, Any], None],
    ) -> None:
        nanoseconds = nanoseconds_each * len(rows)
        if not self.workers.repays(nanoseconds):
            return self.inner.in_parts(name, task, rows, columns, arguments, nanoseconds_each, put)
        parts = self._parts(len(rows), nanoseconds)
        jobs = [(rows[part], columns, *arguments) for part in parts]
        for number, result in self.workers.map(name, task, jobs):
            put(parts[number], result)

    def _parts(self, rows: int, nanoseconds: float) -> list[slice]:
        cuts = np.linspace(0, rows, min(rows, self.workers.pieces(nanoseconds)) + 1).astype(int)
        return list(map(slice, cuts, cuts[1:]))


def _two_way_product(operator: LocalKernel, *arguments: Any) -> tuple[Product, Product]:
    return operator.two_way_product(*arguments)


def _product(operator: KernelOperator, *arguments: Any) -> Product:
    return operator.product(*arguments)
