"""Explicit feature maps, and what they cost beside the kernel trick.

With z = (√γ·x, √coef0), the kernel (γ x·y + coef0)ᵖ is (z·z′)ᵖ. The multinomial theorem writes that
as a plain inner product, with one feature for each monomial of degree p in z.

The RBF kernel is exp(−γ|x|²)·exp(−γ|y|²)·Σ (2γ x·y)ⁿ / n!, so its features are those of every
degree n. Their squares sum to the Poisson probability of n at the rate 2γ|x|², and what is cut
after n = order is that distribution's tail.
"""

import math
from decimal import Decimal
from numbers import Integral

import numpy as np
lazy from scipy.special import gammainc

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix, as_dense
from kernelpipe.kernels.tiles.monomials import monomials
from kernelpipe.limits import available_memory

# Lifted values made at a time: few enough to stay in cache, enough to hide Python's overhead.
_STRETCH = 1 << 16
# Listing the monomials of a higher order takes longer than any use of them.
HIGHEST_ORDER = 200


def lifted_dimension(kernel: Kernel, features: int, order: int | None = None) -> int:
    """How many monomials there are. A constant term adds those of every lower degree."""
    degree = _degree(kernel, order)
    has_lower = kernel.family.has_taylor_lift or (kernel.family.has_degree and kernel.coef0 != 0)
    return math.comb(features + has_lower + degree - 1, degree)


def lift_operations(kernel: Kernel, rows: int, features: int, order: int | None = None) -> int:
    """Multiplications for a Gram matrix: those that lift each row, then the inner products.

    A monomial costs its degree. RBF adds one to scale each monomial, and 2 per feature for norms.
    """
    dimension, degree = lifted_dimension(kernel, features, order), _degree(kernel, order)
    each = dimension * degree if kernel.family.has_degree else 0
    if kernel.family.has_taylor_lift:
        counts = (math.comb(features + n - 1, n) for n in range(degree + 1))
        each = 2 * features + sum((n + 1) * count for n, count in enumerate(counts))
    return rows * (each + rows * dimension)


def trick_operations(kernel: Kernel, rows: int, features: int) -> int:
    """Multiplications for a Gram matrix: per entry an inner product, γ, and the power.

    Any other function, such as the exponential, counts as one.
    """
    beyond_dot = kernel.degree if kernel.family.has_degree else 0 if kernel.family.is_linear else 2
    return rows * rows * (features + beyond_dot)


def check_room(kernel: Kernel, rows: int, features: int, order: int | None = None) -> None:
    """Refuse a lift that, with its list of monomials, would take over half of the memory."""
    dimension = lifted_dimension(kernel, features, order)
    needed = 8 * dimension * (rows + 3 * _degree(kernel, order) + 4)
    if needed > available_memory() // 2:
        count = f"{dimension:,}" if dimension < 10**24 else f"{Decimal(dimension):.3g}"
        setting = "order" if kernel.family.has_taylor_lift else "degree"
        raise InputError(
            f"The lift has {count} dimensions, so {rows:,} rows take {Decimal(needed) / 10**9:.3g} "
            f"GB, and this machine has {available_memory() / 1e9:.3g} GB. Lower the {setting}, "
            "lift fewer rows at a time, or use the kernel itself, which needs no lift."
        )


def explicit_lift(kernel: Kernel, X: Matrix, order: int | None = None) -> np.ndarray:
    """φ(X) in float64, with φ(x)·φ(y) = k(x, y). For (x·y)² it is (x₁², √2·x₁x₂, x₂²).

    For RBF it is the Taylor lift, lowest degree first, and equal to within `taylor_bound`.
    """
    check_room(kernel, X.shape[0], X.shape[1], order)
    dense = as_dense(X)
    if kernel.family.is_linear:
        return dense.astype(np.float64)
    lifted = np.empty((lifted_dimension(kernel, X.shape[1], order), len(dense)))
    variables = dense.T.astype(np.float64, order="C")
    try:
        with np.errstate(over="raise", under="ignore"):
            variables *= math.sqrt(kernel.gamma)
            if kernel.family.has_taylor_lift:
                _fill_taylor(lifted, variables, _degree(kernel, order))
            else:
                constant = np.full((int(kernel.coef0 > 0), len(dense)), math.sqrt(kernel.coef0))
                _fill(lifted, np.vstack([variables, constant]), kernel.degree)
    except FloatingPointError:
        raise InputError("The lift overflows on these rows. Scale the columns.") from None
    return lifted.T


def taylor_bound(kernel: Kernel, X: Matrix, order: int | None) -> float:
    """The most that truncating the series changes any k(x, y) among these rows, rounding aside.

    The longest row loses exactly this from k(x, x), and by Cauchy–Schwarz no pair loses more.
    """
    degree = _degree(kernel, order)
    if not kernel.family.has_taylor_lift or not kernel.gamma:
        return 0.0
    rows = X.astype(np.float64, copy=False)
    with np.errstate(over="ignore"):
        return float(gammainc(degree + 1, 2 * kernel.gamma * (rows * rows).sum(axis=1).max()))


def _degree(kernel: Kernel, order: int | None) -> int:
    """The highest degree among the features, if the kernel has any."""
    if kernel.family.has_taylor_lift:
        if not isinstance(order, Integral) or not 0 <= int(order) <= HIGHEST_ORDER:
            raise InputError(
                f"order is {order!r}, but the RBF kernel's lift is endless and must be cut. "
                f"Give the highest degree to keep, from 0 to {HIGHEST_ORDER}."
            )
        return int(order)
    if not kernel.family.is_polynomial:
        raise InputError(f"The {kernel.name} kernel has no lift here. Choose linear, poly or rbf.")
    if not kernel.has_exact_lift:
        raise InputError(
            f"coef0 is {kernel.coef0:g}, and below 0 a polynomial kernel has no real feature map. "
            "Give a coef0 of 0 or more."
        )
    return kernel.degree if kernel.family.has_degree else 1


def _fill(lifted: np.ndarray, variables: np.ndarray, degree: int) -> int:
    """Write the features of (z·z′) ^ degree to the first rows of `lifted`, and count them."""
    factors, multinomials, _, _ = monomials(len(variables), degree)
    step = max(1, _STRETCH // variables.shape[1])
    for start in range(0, len(factors), step):
        part = slice(start, min(len(factors), start + step))
        lifted[part] = np.sqrt(multinomials[part, None])
        for factor in factors[part].T:
            lifted[part] *= variables[factor]
    return len(factors)


def _fill_taylor(lifted: np.ndarray, variables: np.ndarray, order: int) -> None:
    # Unit vectors are lifted, and then scaled by way of logarithms, as |x|ⁿ and n! would overflow.
    squares = np.maximum(np.square(variables).sum(axis=0), np.finfo(np.float64).tiny)
    directions, log_rates = variables / np.sqrt(squares), np.log(2 * squares)
    for n in range(order + 1):
        count = _fill(lifted, directions, n)
        lifted[:count] *= np.exp((n * log_rates - math.lgamma(n + 1)) / 2 - squares)
        lifted = lifted[count:]
