"""Distances and angles in feature space for paired rows, in forms that do not cancel.

Row i of x goes with row i of y. The results are squares, which an indefinite kernel may make
negative. Each form starts from x − y, which is exact for near rows.
"""

import numpy as np

from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.tiles.entries import CHI2, JACCARD, MANHATTAN, TANH, formula_of


def squared_distances(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """k(x, x) + k(y, y) − 2k(x, y)."""
    formula = formula_of(kernel)
    if kernel.family.is_polynomial:
        return _polynomial_distances(_as_polynomial(kernel), x, y)
    if formula.transform == TANH:
        return _sigmoid(kernel, x, y)[0]
    step = x - y
    if formula.transform == JACCARD:
        squares = _dot(step, step)
        return 2 * _ratio(squares, squares + _dot(x, y))
    if formula.measure == MANHATTAN:
        distance = np.abs(step).sum(axis=1)
    else:
        distance = _dot(step, _ratio(step, x + y) if formula.measure == CHI2 else step)
    return -2 * np.expm1(-kernel.gamma * distance)


def squared_sines(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """1 − k(x, y)² / (k(x, x)·k(y, y)), where that is small."""
    if kernel.family.is_polynomial:
        return _polynomial_sines(_as_polynomial(kernel), x, y)
    if kernel.family.has_unit_diagonal:
        squares = squared_distances(kernel, x, y)
        return squares * (1 - squares / 4)
    # For the sigmoid kernel, with D the squared distance, G = k(x, x) − k(y, y) and C = k(x, y):
    # 4(kxx·kyy − C²) = D(D + 4C) − G².
    squares, gap = _sigmoid(kernel, x, y)
    xx, yy, xy = (np.tanh(_inner(kernel, *pair)) for pair in ((x, x), (y, y), (x, y)))
    return _ratio(squares * (squares + 4 * xy) - gap**2, 4 * xx * yy)


def _polynomial_distances(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(C + u)ᵖ + (C + v)ᵖ − 2Cᵖ for C = γ x·y + coef0. The first-order terms use u + v directly."""
    inner = _inner(kernel, x, y)
    # At an even degree, opposite rows are near too.
    sign = np.where((inner < 0) & (kernel.degree % 2 == 0), -1.0, 1.0)
    y, inner, constant = sign[:, None] * y, sign * inner, (1 - sign) * kernel.coef0
    step = x - y
    both = kernel.gamma * _dot(step, step) + 2 * constant
    total = kernel.degree * inner ** max(kernel.degree - 1, 0) * both
    for move in (kernel.gamma * _dot(step, x) + constant, constant - kernel.gamma * _dot(step, y)):
        beyond_first = np.zeros(len(x))
        for power in range(1, kernel.degree):
            beyond_first = (inner + move) * beyond_first + power * inner ** (power - 1) * move**2
        total += beyond_first
    return total


def _polynomial_sines(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The cosine at degree p is the cosine at degree 1 to the power p, whose sine is stable."""
    xx, yy, step = _dot(x, x), _dot(y, y), x - y
    # Scaling by a power of two brings y to about x's length without rounding.
    scale = np.copysign(np.ldexp(1.0, (np.frexp(xx)[1] - np.frexp(yy)[1] + 1) // 2), _dot(x, y))
    across = x - scale[:, None] * y
    across -= _ratio(_dot(across, x), xx)[:, None] * x
    a, b = kernel.gamma * xx + kernel.coef0, kernel.gamma * yy + kernel.coef0
    height = kernel.gamma * _dot(across, across) / scale / scale * (yy > 0)
    first = _ratio(kernel.gamma * xx, a) * _ratio(height, b)
    first += _ratio(kernel.gamma * _dot(step, step), a) * _ratio(kernel.coef0, b)
    with np.errstate(divide="ignore", invalid="ignore"):
        power = np.where(first < 1, np.log1p(-first), np.log(np.maximum(first - 1, 1e-300)))
    return -np.expm1(kernel.degree * power)


def _sigmoid(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared distance and k(x, x) − k(y, y), from tanh's addition formula where it holds."""
    step, inner = x - y, _inner(kernel, x, y)
    u, v = kernel.gamma * _dot(step, x), -kernel.gamma * _dot(step, y)
    side = np.where(inner < 0, -1.0, 1.0)

    def short_of_one(z: np.ndarray) -> np.ndarray:
        return 2 * np.exp(-np.logaddexp(0, 2 * side * z))

    xx, yy, xy = map(short_of_one, (_inner(kernel, x, x), _inner(kernel, y, y), inner))
    is_near = np.maximum(np.abs(u), np.abs(v)) < 1
    at, tu, tv = np.tanh(inner), np.tanh(u * is_near), np.tanh(v * is_near)
    slope = xy * (2 - xy) / ((1 + at * tu) * (1 + at * tv))
    both = np.tanh(kernel.gamma * _dot(step, step)) * (1 + tu * tv)
    return (
        np.where(is_near, slope * (both + 2 * at * tu * tv), side * (2 * xy - xx - yy)),
        np.where(is_near, slope * (tu - tv), side * (yy - xx)),
    )


def _as_polynomial(kernel: Kernel) -> Kernel:
    return kernel if kernel.family.has_degree else Kernel("poly", 1.0, 1, 0.0)


def _inner(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return kernel.gamma * _dot(x, y) + kernel.coef0


def _dot(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", x, y)


def _ratio(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(below), where=below != 0)
