"""The lifted space, from Python: its coordinates, distances and angles, and whether it exists."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, KernelFunction, as_matrix, resolve_kernel
from kernelpipe.kernels.geometry import distances
from kernelpipe.kernels.geometry.lift import (
    check_room,
    explicit_lift,
    lifted_dimension,
    taylor_bound,
)
from kernelpipe.kernels.geometry.mercer import Mercer, examine
from kernelpipe.kernels.store import Store
from kernelpipe.runtime.arrays import FEWEST_ROWS, as_rows, is_lazy, map_array, map_lazily
from kernelpipe.runtime.cluster import own_threads
from kernelpipe.runtime.memory import working_memory
from kernelpipe.runtime.placing import placed


def lift(
    X: Any,
    *,
    kernel: str = "poly",
    gamma: float | str = 1.0,
    degree: int = 3,
    coef0: float = 0.0,
    order: int | None = None,
) -> Any:
    """The rows' features in float64, such that lift(X) @ lift(Y).T is the kernel.

    That is exact for "linear", and for "poly" with coef0 ≥ 0. For "rbf" the features stop at the
    degree `order`, and it holds to within `lift_bound`. A Dask array gives a lazy Dask array.
    gamma="scale" is resolved from X, so give a number to lift two sets of rows into one space.
    """
    if not hasattr(X, "dask") or not is_lazy(X):
        X = as_matrix(X)
        return explicit_lift(resolve_kernel(kernel, gamma, degree, coef0, X), X, order)
    resolved = _lazy_kernel(kernel, gamma, degree, coef0, X)
    check_room(resolved, min(FEWEST_ROWS, X.shape[0]), X.shape[1], order)
    width = lifted_dimension(resolved, X.shape[1], order)
    return map_lazily(partial(explicit_lift, resolved, order=order), X, width)


def lift_bound(X: Any, Y: Any = None, *, gamma: float = 1.0, order: int) -> float:
    """The most by which lift(X) @ lift(Y).T differs from the RBF kernel, rounding aside.

    It grows with γ|x|², so centre the rows first: that leaves the kernel as it is.
    """
    if gamma == "scale":
        raise InputError('gamma is "scale", which differs between sets of rows. Give a number.')

    def of(rows: Any) -> float:
        rows = as_matrix(rows)
        return taylor_bound(resolve_kernel("rbf", gamma, 0, 0, rows), rows, order)

    bounds = [
        map_array(lambda part: np.array([of(part)]), rows, None).max()
        if is_lazy(rows)
        else of(rows)
        for rows in ([X] if Y is None else [X, Y])
    ]
    return math.sqrt(bounds[0]) * math.sqrt(bounds[-1])


def feature_distances(
    X: Any,
    Y: Any = None,
    *,
    kernel: str | KernelFunction = "rbf",
    gamma: float | str = "scale",
    degree: int = 3,
    coef0: float = 0.0,
    n_jobs: int | None = -1,
) -> np.ndarray:
    """|φ(x) − φ(y)| for each row of X and each of Y, or of X again, without the lift.

    Identical rows give exactly 0. gamma="scale" and "auto" are resolved from X.
    """
    return _measured(distances.distances, X, Y, (kernel, gamma, degree, coef0), n_jobs)


def feature_angles(
    X: Any,
    Y: Any = None,
    *,
    kernel: str | KernelFunction = "rbf",
    gamma: float | str = "scale",
    degree: int = 3,
    coef0: float = 0.0,
    n_jobs: int | None = -1,
) -> np.ndarray:
    """The angle between φ(x) and φ(y), from 0 to π. The rest is as in `feature_distances`."""
    return _measured(distances.angles, X, Y, (kernel, gamma, degree, coef0), n_jobs)


def check_mercer(
    X: Any,
    *,
    kernel: str | KernelFunction = "rbf",
    gamma: float | str = "scale",
    degree: int = 3,
    coef0: float = 0.0,
    sample: int = 1000,
    random_state: int | None = 0,
) -> Mercer:
    """Whether the kernel is symmetric and positive semidefinite on `sample` random rows of X.

    A failure is proof, and a pass is only evidence. For "precomputed", X is the square matrix.
    """
    if not isinstance(sample, Integral) or sample < 1:
        raise InputError(f"sample is {sample!r}. Give a number of rows, 1 or more.")
    memory = working_memory("auto", None)

    def among(rows: Any) -> Mercer:
        resolved = resolve_kernel(kernel, gamma, degree, coef0, rows)
        with placed(resolved, rows, memory, None) as operator:
            return examine(operator, sample, random_state)

    with own_threads(-1):
        if kernel == "precomputed":
            return among(X if isinstance(X, Store) else as_matrix(X))
        if isinstance(X, Store):
            raise InputError('X is a Gram store. Use kernel="precomputed", or give the rows.')
        with as_rows(X, None, None) as rows:
            return among(rows)


def _measured(
    how: Callable[..., distances.Measured], X: Any, Y: Any, settings: tuple, n_jobs: int | None
) -> np.ndarray:
    rows, columns = as_matrix(X), None if Y is None or Y is X else as_matrix(Y)
    name, gamma, degree, coef0 = settings
    kernel = resolve_kernel(name, gamma, degree, coef0, rows)
    with own_threads(n_jobs):
        found = distances.measure(how, kernel, rows, columns)
    if found.impossible:
        warnings.warn(
            f"The kernel is not an inner product on these rows, so {found.impossible:,} pairs have "
            "no true value, and were given the nearest that is possible. See check_mercer.",
            RuntimeWarning,
            stacklevel=3,
        )
    return found.values


def _lazy_kernel(name: str, gamma: float | str, degree: int, coef0: float, X: Any) -> Kernel:
    """The kernel for a Dask array, which is read only where γ depends on its values."""
    if gamma == "scale" and name != "linear":
        with as_rows(X, None, None) as rows:
            return resolve_kernel(name, gamma, degree, coef0, rows)
    shape = [int(X.shape[0] != 0), *X.shape[1:]] if X.ndim else []
    return resolve_kernel(name, gamma, degree, coef0, as_matrix(np.zeros(shape)))
