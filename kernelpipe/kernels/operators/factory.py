"""The operator for a kernel, and whole tiles of its Gram matrix."""

from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import FUNCTION_MISSING, Kernel, Matrix
from kernelpipe.kernels.operators.computed import ComputedKernel
from kernelpipe.kernels.operators.given import ArrayKernel, FunctionKernel
from kernelpipe.kernels.operators.interface import LocalKernel
from kernelpipe.kernels.operators.lifted import LiftedKernel, Route, can_lift
from kernelpipe.kernels.tiles.panels import mirror
from kernelpipe.kernels.tiles.rounding import FLOAT32, FLOAT64


def operator_for(kernel: Kernel, X: Matrix, route: Route = None) -> LocalKernel:
    """The operator for K(X, X). For a precomputed kernel, X is that matrix."""
    if kernel.function is not None:
        return FunctionKernel(kernel.function, X)
    if kernel.family.is_builtin:
        return built_in_operator(kernel, X, route)
    if not kernel.family.is_precomputed:
        raise InputError(FUNCTION_MISSING)
    check_square(X)
    return ArrayKernel(X, np.arange(X.shape[0]))


def built_in_operator(kernel: Kernel, X: Matrix, route: Route = None) -> ComputedKernel:
    return LiftedKernel(kernel, X, route) if can_lift(kernel) else ComputedKernel(kernel, X)


def check_square(X: Any) -> None:
    is_against = getattr(X, "attrs", {}).get("against")
    if sparse.issparse(X) or X.shape[0] != X.shape[1] or is_against:
        how = " and sparse" if sparse.issparse(X) else ", against other rows" if is_against else ""
        raise InputError(
            "A precomputed kernel must be the dense, square matrix of the training rows, but this "
            f"one is {X.shape[0]} × {X.shape[1]}{how}."
        )


def gram_tile(
    kernel: Kernel, X: Matrix, Y: Matrix | None, dtype: Any, out: np.ndarray | None = None
) -> np.ndarray:
    """K(X, Y), accurate in dtype. Without Y it is K(X, X), symmetric bit for bit."""
    operator = operator_for(kernel, X) if Y is None else operator_for(kernel, Y).against(X)
    rows = np.arange(X.shape[0])
    columns = rows if Y is None else np.arange(Y.shape[0])
    tile = np.empty((len(rows), len(columns)), dtype) if out is None else out
    working = FLOAT32 if tile.dtype == FLOAT32 and operator.traits.is_sure_in_float32 else FLOAT64
    direct = tile.dtype == working and tile.flags.c_contiguous
    found = operator.tile(rows, columns, working, tile if direct else None)
    if Y is None:
        mirror(found, 0, len(rows))
        if kernel.family.has_unit_diagonal:
            np.fill_diagonal(found, 1)
    if not direct:
        try:
            with np.errstate(over="raise"):
                tile[...] = found
        except FloatingPointError:
            raise InputError(
                f"The kernel's values overflow {tile.dtype}. Scale the columns, or use float64."
            ) from None
    return tile
