"""A kernel with its parameters, and the checks on the rows that it takes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernel_families import CUSTOM, FAMILIES, KERNELS, PRECOMPUTED, KernelFamily

type Matrix = np.ndarray | sparse.csr_array
type KernelFunction = Callable[[Any, Any], Any]

FUNCTION_MISSING = (
    "This model was trained with a kernel function, and code is never stored. "
    "Pass the function in again: load_model(path, kernel=function)."
)


@dataclass(frozen=True)
class Kernel:
    """A kernel whose parameters are plain numbers. Its formula is in kernel_families.py."""

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    function: KernelFunction | None = None

    @property
    def family(self) -> KernelFamily:
        return FAMILIES[self.name]

    @property
    def decays(self) -> bool:
        return self.family.decays

    @property
    def is_psd(self) -> bool:
        """Whether the formula alone makes the kernel positive semidefinite."""
        return self.family.is_psd and not (self.family.has_degree and self.coef0 < 0)

    @property
    def has_exact_lift(self) -> bool:
        return self.family.is_polynomial and self.is_psd

    def in_use(self) -> dict[str, Any]:
        """The kernel's name, and the parameters that its formula has."""
        return {name: getattr(self, name) for name in ["name", *self.family.parameters]}

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}

    @classmethod
    def from_json(cls, stored: dict[str, Any], function: KernelFunction | None = None) -> Kernel:
        if stored["name"] != CUSTOM.name and function is not None:
            raise InputError(f"This model's kernel is {stored['name']}. Pass no kernel function.")
        return cls(**stored, function=function)


def resolve_kernel(
    kernel: str | KernelFunction, gamma: float | str, degree: int, coef0: float, X: Any
) -> Kernel:
    """Check a kernel's settings, and turn γ = "scale" or "auto" into a number from the rows X."""
    if not callable(kernel) and kernel not in (*KERNELS, PRECOMPUTED.name):
        raise InputError(f"There is no kernel {kernel!r}. Choose one of {', '.join(KERNELS)}.")
    if not isinstance(degree, Integral) or degree < 0:
        raise InputError(f"degree is {degree!r}. It must be a whole number, 0 or more.")
    if not isinstance(coef0, Real) or not math.isfinite(coef0):
        raise InputError(f"coef0 is {coef0!r}. It must be a finite number.")
    if gamma == "scale" and (callable(kernel) or kernel == PRECOMPUTED.name):
        gamma = 1.0
    elif gamma == "scale":
        variance = X.variance if hasattr(X, "variance") else moments_of(X).variance
        if not math.isfinite(variance):
            raise InputError("The rows' values are too large to square. Scale the columns.")
        gamma = 1 / (X.shape[1] * variance) if variance > 0 else 1.0
    elif gamma == "auto":
        gamma = 1 / X.shape[1]
    if isinstance(gamma, str) or not isinstance(gamma, Real) or not 0 <= gamma < math.inf:
        raise InputError(f'gamma is {gamma!r}. It must be a number from 0 up, "scale" or "auto".')
    name, function = (CUSTOM.name, kernel) if callable(kernel) else (kernel, None)
    return Kernel(name, float(gamma), int(degree), float(coef0), function)


def as_matrix(X: Any, first_row: int = 0) -> Matrix:
    """Rows as a C-ordered or CSR matrix of finite floats. float32 stays; the rest is float64."""
    if not sparse.issparse(X):
        X = np.asarray(X)
    if X.ndim != 2:
        raise InputError(f"The rows have shape {X.shape}. Give a table of rows × features.")
    if 0 in X.shape:
        missing = "rows" if X.shape[0] == 0 else "features"
        raise InputError(f"The data has no {missing}. Give at least one.")
    if X.dtype.kind in "cmM":
        raise InputError(f"The rows are of type {X.dtype}. Convert them to real numbers.")
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if sparse.issparse(X):
        X = sparse.csr_array(X, dtype=dtype)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    else:
        try:
            X = np.ascontiguousarray(X, dtype=dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"The rows are not all numbers: {error}.") from error
    _refuse_non_finite(X, first_row)
    return X


def as_dense(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def stored_values(X: Matrix) -> np.ndarray:
    """The values that X holds, flat and uncopied: all of them, or a sparse matrix's nonzeros."""
    return X.reshape(-1) if isinstance(X, np.ndarray) else X.data


def _stretches(values: np.ndarray, length: int) -> list[np.ndarray]:
    return [values[start : start + length] for start in range(0, len(values), length)]


def _refuse_non_finite(X: Matrix, first_row: int) -> None:
    values = stored_values(X)
    sums = threads.parallel_map(partial(np.einsum, "i->"), _stretches(values, 1 << 21))
    if all(map(math.isfinite, sums)):
        return
    for at in np.flatnonzero(~np.isfinite(values))[:1]:
        if isinstance(X, np.ndarray):
            row, column = divmod(at, X.shape[1])
        else:
            row, column = np.searchsorted(X.indptr, at, side="right") - 1, X.indices[at]
        raise InputError(
            f"Row {first_row + row}, column {column} (counting from 0) holds "
            f"{'NaN' if np.isnan(values[at]) else 'infinity'}. Fill the cell in, or drop the row."
        )


class Moments(NamedTuple):
    cells: int
    mean: float
    variance: float


def pooled(parts: Sequence[Moments], cells: int) -> Moments:
    """The moments of `cells` values, made up of the parts and enough zeros."""
    zeros = Moments(cells - sum(part.cells for part in parts), 0.0, 0.0)
    counts, means, variances = np.array([*parts, zeros]).T
    with np.errstate(all="ignore"):
        mean = counts / cells @ means
        return Moments(
            cells, float(mean), float(counts / cells @ (variances + (means - mean) ** 2))
        )


@np.errstate(all="ignore")
def moments_of(X: Matrix) -> Moments:
    """The mean and variance of all of X's cells, summed in float64 in cache-sized stretches."""
    values, cells = stored_values(X), X.shape[0] * X.shape[1]
    if not cells:
        return Moments(0, 0.0, 0.0)
    # Sums are taken about a typical value: about 0 they would cancel for data far from it.
    typical = values[:: 1 + len(values) // 1000]
    centre = float(typical.mean(dtype=np.float64)) * len(values) / cells if len(values) else 0.0
    zeros = cells - len(values)
    total, squares = -zeros * centre, zeros * centre * centre
    for some in _stretches(values, 1 << 15):
        part = np.subtract(some, centre, dtype=np.float64)
        total += np.einsum("i->", part)
        squares += np.einsum("i,i->", part, part)
    shift = np.float64(total) / cells
    return Moments(cells, float(centre + shift), float(squares / cells - shift**2))
