"""An operator whose large products are shared among workers that each hold all of its rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe.kernels.operators.interface import (
    KernelOperator,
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
        cuts = np.linspace(0, len(rows), min(len(rows), self.workers.pieces(nanoseconds)) + 1)
        parts = list(map(slice, cuts.astype(int), cuts[1:].astype(int)))
        jobs = [(rows[part], columns, *arguments) for part in parts]
        for number, result in self.workers.map(name, task, jobs):
            put(parts[number], result)


def _product(operator: KernelOperator, *arguments: Any) -> Product:
    return operator.product(*arguments)
