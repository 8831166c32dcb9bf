"""New rows' coordinates along fitted kernel components."""

from typing import Any, NamedTuple

import numpy as np

from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.kernels.operators.given import ArrayKernel
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.operators.matrix_products import times
from kernelpipe.kernels.shards import AnyRows, Shards, cut


class Projection(NamedTuple):
    """x goes to K(x − origin, fitted rows − origin) @ coefficients − offsets."""

    kernel: Kernel
    origin: np.ndarray | None
    coefficients: np.ndarray
    offsets: np.ndarray

    def of_rows(self, fitted: AnyRows, X: Matrix) -> np.ndarray:
        if self.kernel.family.is_precomputed:
            return self.of_entries(ArrayKernel(X, np.arange(X.shape[1])))
        X, total, done = moved(X, self.origin), -self.offsets, 0
        for part in cut(fitted) if isinstance(fitted, Shards) else [fitted]:
            operator = operator_for(self.kernel, moved(part, self.origin)).against(X)
            columns = np.arange(part.shape[0])
            total = total + times(operator, columns, self.coefficients[done + columns])
            done += len(columns)
        return total

    def of_entries(self, operator: KernelOperator) -> np.ndarray:
        return times(operator, np.arange(len(self.coefficients)), self.coefficients) - self.offsets


def origin_for(kernel: Kernel, X: Any) -> np.ndarray | None:
    """A shift leaves linear components unchanged, so centre the rows to avoid cancellation."""
    is_movable = kernel.family.is_linear and isinstance(X, np.ndarray)
    return X.mean(axis=0, dtype=np.float64) if is_movable else None


def moved(X: Any, origin: np.ndarray | None) -> Any:
    return X if origin is None else np.ascontiguousarray(X - origin)
