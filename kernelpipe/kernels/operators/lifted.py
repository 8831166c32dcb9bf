"""The operator for linear and polynomial kernels, whose products can go through their lift.

K(x, Y) @ c is φ(x)·w with w = Σ c φ(y). That costs rows + columns, not rows × columns, times the
monomials of a row. Each product takes the cheaper route. Tiles and blocks always take the trick.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.compiled import aligned
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.kernels.operators.computed import ComputedKernel, csr_parts
from kernelpipe.kernels.operators.interface import Product
from kernelpipe.kernels.tiles.moments import (
    LANES,
    MonomialTree,
    add_moments,
    multiply_lifted,
    multiply_lifted_panels,
    stack_for,
)
from kernelpipe.kernels.tiles.monomials import monomials
from kernelpipe.kernels.tiles.rounding import FLOAT64, MARGIN, UNIT
from kernelpipe.kernels.tiles.spans import spans
from kernelpipe.kernels.tiles.split_rows import SplitRows

type Route = Literal["lift", "trick"] | None

# Nanoseconds for a row; for each of its monomials, and each further output; and for each weight.
ROW_COST, MONOMIAL_COST, OUTPUT_COST, WEIGHT_COST = 20.0, 1.5, 0.15, 4.0
# Nanoseconds for each weight of each output, zeros included, when rows are taken a panel at a time.
PANEL_COST = 0.06
# The most weights, over all outputs, that are ever held.
MOST_WEIGHTS = 1 << 22
# Beyond this degree the multinomial coefficients are no longer whole numbers in float64.
MOST_DEGREE = 16


def can_lift(kernel: Kernel) -> bool:
    family = kernel.family
    return family.is_linear or (family.has_degree and 0 < kernel.degree <= MOST_DEGREE)


class _Weights(NamedTuple):
    values: np.ndarray
    # For each output: Σ|c|·r(y), and the length of its weight vector.
    masses: np.ndarray
    lengths: np.ndarray


class LiftedKernel(ComputedKernel):
    """`route` forces the lift or the trick, to compare them."""

    def __init__(self, kernel: Kernel, Y: Matrix, route: Route = None) -> None:
        super().__init__(kernel, Y)
        self.forced, is_linear, layout = route, kernel.family.is_linear, self.layout
        self.degree = 1 if is_linear else kernel.degree
        self.gamma, self.coef0 = (1.0, 0.0) if is_linear else (kernel.gamma, kernel.coef0)
        self.first_rare = (self.coef0 != 0) + max(layout.dense, layout.lines - 1)
        self.variables = self.first_rare + layout.rare * len(layout.places)
        self.dimension = self._monomials(self.variables)
        held = (self.coef0 != 0) + layout.dense + len(self.columns.values) / self.size
        self.work = min(self._monomials(math.ceil(held)), MOST_WEIGHTS)
        if route == "lift" and self.dimension * self.degree > MOST_WEIGHTS:
            raise InputError(f"A lift of {self.dimension:,} dimensions is too large to hold.")
        is_lifted = self._lifts(self.size, self.size // 16)
        self.traits = self.traits._replace(is_lifted=is_lifted, route_note=self._reason(is_lifted))
        # This cache is shared with the operators that `against` makes.
        self._made: dict[str, tuple] = {}

    def _set_rows(self, source: SplitRows, radius: np.ndarray) -> None:
        super()._set_rows(source, radius)
        self.most_held = 1 + self.layout.dense + int(np.diff(source.starts[::2]).max())

    def _reason(self, is_lifted: bool) -> str:
        if self.dimension > 1e15:
            return "Products take the kernel trick: the lift has over 10¹⁵ dimensions."
        return (
            f"Products take the {'lift' if is_lifted else 'kernel trick'}: a row has "
            f"{self.work:,}{'+' * (self.work == MOST_WEIGHTS)} of the lift's "
            f"{self._monomials(len(self.layout.places) + (self.coef0 != 0)):,} dimensions, which "
            f"cost about as much as {self._row_cost(1) / self.traits.cost:,.0f} kernel entries."
        )

    def nanoseconds(self, rows: int, columns: int, dtype: np.dtype, outputs: int = 0) -> float:
        if self._lifts(rows, columns, outputs):
            return self._lifted_cost(rows, columns, outputs)
        return super().nanoseconds(rows, columns, dtype, outputs)

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        if not self._lifts(len(rows), len(columns), sum(coefficients.shape[1:])):
            return super().product(rows, columns, coefficients, dtype, allowance)
        weights, lift = self._weights(columns, coefficients), self._tree()[0]
        values = np.empty((len(rows), len(weights.masses)))

        def multiply(span: slice) -> None:
            threads.check_cancelled()
            work = self.rows, rows[span], weights.values, values[span]
            if self._by_panels(values.shape[1]):
                lines = aligned(1, (lift.variables + len(lift.offsets) + 1) * LANES, FLOAT64)[0]
                threads.aside(multiply_lifted_panels, lift, stack_for(lift), *work, lines)
            else:
                threads.aside(multiply_lifted, lift, stack_for(lift), *work)

        threads.parallel_map(
            multiply, spans(len(rows), self._row_cost(values.shape[1]), 1 << 20, 1)
        )
        # Rounding grows with the degree within a monomial, and with the number of terms in a sum.
        terms = min(self.dimension, self._monomials(self.most_held)) + 2 * self.degree + 4
        each = (6 * self.degree + 6) * weights.masses + terms * weights.lengths
        errors = np.outer(self.radii[rows], MARGIN * UNIT[FLOAT64] * each) + 1e-290
        shape = len(rows), *coefficients.shape[1:]
        return Product(values.reshape(shape), errors.reshape(shape))

    def _weights(
        self, columns: np.ndarray, coefficients: np.ndarray | sparse.csr_array
    ) -> _Weights:
        """Compute w. Sparse coefficients are a fitted model's, so their w is cached."""
        last = self._made.get("weights")
        if last and last[0] is coefficients and last[1] is columns:
            return last[2]
        indptr, outputs, data, width = csr_parts(coefficients)
        lift, scales = self._tree()

        def add(span: slice) -> np.ndarray:
            threads.check_cancelled()
            sums = np.zeros((2, width, self.dimension))
            work = self.columns, columns[span], indptr[span.start :], outputs, data, sums
            threads.aside(add_moments, lift, stack_for(lift), *work)
            return sums[0] + sums[1]

        # Use few parts: each needs its own copy of the weights, and adds rounding error.
        is_long = len(columns) * self._row_cost(1) > 1e6 and width == 1
        cuts = np.linspace(0, len(columns), 2 + is_long * min(3, threads.idle())).astype(int)
        moments = np.sum(threads.parallel_map(add, list(map(slice, cuts, cuts[1:]))), axis=0)
        masses = np.atleast_1d(self.column_radii[columns] @ abs(coefficients))
        lengths = np.sqrt(np.square(moments) @ abs(scales))
        values = (moments * scales).ravel("C" if self._by_panels(width) else "F")
        weights = _Weights(values, masses, lengths)
        if not isinstance(coefficients, np.ndarray):
            self._made["weights"] = coefficients, columns, weights
        return weights

    def _tree(self) -> tuple[MonomialTree, np.ndarray]:
        """Return the monomials, and each one's multinomial coefficient in the kernel."""
        if "tree" not in self._made:
            factors, scales, offsets, depths = monomials(self.variables, self.degree)
            if self.coef0 < 0:
                scales *= (-1) ** (factors == 0).sum(axis=1)
            roots = math.sqrt(abs(self.coef0)), math.sqrt(self.gamma)
            lift = MonomialTree(
                offsets, depths, self.degree, self.variables, *roots, self.first_rare
            )
            self._made["tree"] = lift, scales
        return self._made["tree"]

    def _lifts(self, rows: int, columns: int, outputs: int = 0) -> bool:
        """Whether the lift is cheaper. `outputs` is a model's number of pairs, or 0 in a fit."""
        if self.forced == "trick" or self.dimension * max(outputs, self.degree) > MOST_WEIGHTS:
            return False
        by_trick = rows * (columns + 50) * self.traits.cost
        return self.forced == "lift" or self._lifted_cost(rows, columns, outputs) < by_trick

    def _lifted_cost(self, rows: int, columns: int, outputs: int) -> float:
        weights = 0 if outputs else columns * (ROW_COST + self._costs(1)[0])
        return (
            rows * self._row_cost(outputs) + weights + WEIGHT_COST * self.dimension * (not outputs)
        )

    def _row_cost(self, outputs: int) -> float:
        return ROW_COST + min(self._costs(outputs))

    def _by_panels(self, outputs: int) -> bool:
        by_rows, by_panels = self._costs(outputs)
        return by_panels < by_rows

    def _costs(self, outputs: int) -> tuple[float, float]:
        by_rows = self.work * (MONOMIAL_COST + OUTPUT_COST * outputs * (outputs > 1))
        cells = min(self.dimension, MOST_WEIGHTS) * max(outputs, 1)
        return by_rows, self.variables + PANEL_COST * cells

    def _monomials(self, variables: int) -> int:
        return math.comb(variables + self.degree - 1, self.degree)
