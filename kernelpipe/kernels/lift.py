"""The explicit feature map of a polynomial kernel, and what it costs beside the kernel trick.

With z = (√γ·x, √coef0), the kernel (γ x·y + coef0)ᵖ is (z·z′)ᵖ. The multinomial theorem writes that
as a plain inner product, with one feature for each monomial of degree p in z.
"""

import math

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.kernels.monomials import monomials

# Lifted values made at a time: few enough to stay in cache, enough to hide Python's overhead.
_STRETCH = 1 << 16


def lifted_dimension(kernel: Kernel, features: int) -> int:
    """How many monomials there are. A constant term adds those of every lower degree."""
    return math.comb(features + (kernel.coef0 != 0) + kernel.degree - 1, kernel.degree)


def lift_operations(kernel: Kernel, rows: int, features: int) -> int:
    """Multiplications for a Gram matrix: `degree` per lifted value, then the inner products."""
    return rows * lifted_dimension(kernel, features) * (kernel.degree + rows)


def trick_operations(kernel: Kernel, rows: int, features: int) -> int:
    """Multiplications for a Gram matrix: per entry an inner product, γ, and the power."""
    return rows * rows * (features + kernel.degree)


def polynomial_lift(kernel: Kernel, X: Matrix) -> np.ndarray:
    """φ(X) in float64, with φ(x)·φ(y) = k(x, y). For (x·y)² it is (x₁², √2·x₁x₂, x₂²)."""
    if kernel.coef0 < 0:
        raise InputError(
            f"coef0 is {kernel.coef0:g}, and below 0 a polynomial kernel has no real feature map. "
            "Give a coef0 of 0 or more."
        )
    dense = X if isinstance(X, np.ndarray) else X.toarray()
    variables = math.sqrt(kernel.gamma) * dense.T.astype(np.float64, order="C")
    if kernel.coef0:
        variables = np.vstack([variables, np.full(len(dense), math.sqrt(kernel.coef0))])
    factors, multinomials, _, _ = monomials(len(variables), kernel.degree)
    lifted = np.empty((len(factors), len(dense)))
    step = max(1, _STRETCH // len(dense))
    for start in range(0, len(lifted), step):
        part = slice(start, start + step)
        lifted[part] = np.sqrt(multinomials[part, None])
        for factor in factors[part].T:
            lifted[part] *= variables[factor]
    return lifted.T
