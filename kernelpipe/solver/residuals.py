"""A point of the whole problem, with its residuals and their error bounds kept up to date."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kernelpipe.kernels.operators.interface import KernelOperator, Places, Product
from kernelpipe.kernels.tiles.rounding import FLOAT64, UNIT
from kernelpipe.solver import slices
from kernelpipe.solver.problem import DualPoint, DualProblem

# The share of tol that the entries left out of one product may add up to.
ALLOWANCE = 1e-3
# A first product under this many nanoseconds is done in float64, which saves recomputing it.
BRIEF_PRODUCT = 1e5


class Snapshot(NamedTuple):
    """The state of `Residuals`. The arrays are not copies, so they change as the solve goes on."""

    rows: np.ndarray
    beta: np.ndarray
    residual: np.ndarray
    errors: np.ndarray
    in_float64: np.ndarray
    # In the middle of a long product, the `stale` residuals still lack K @ step. Otherwise empty.
    step: np.ndarray = np.zeros(0)
    stale: np.ndarray = np.zeros(0, bool)

    def extended(self, problem: DualProblem, mine: np.ndarray) -> Snapshot:
        """Add the problem's other variables, at 0 and with stale residuals."""
        beta, errors, residual = np.zeros(len(mine)), np.zeros(len(mine)), problem.linear.copy()
        in_float64 = np.full(len(mine), self.in_float64.all())
        for whole, part in zip((beta, residual, errors, in_float64), self[1:5], strict=True):
            whole[mine] = part
        return Snapshot(problem.rows, beta, residual, errors, in_float64, beta.copy(), ~mine)

    def rescaled(self, problem: DualProblem, factor: float) -> Snapshot:
        """Scale the solution for a box `factor` times as large. This computes no kernel entry."""
        residual = problem.linear - factor * (problem.linear - self.residual)
        beta, in_float64 = problem.boxed(factor * self.beta), np.zeros_like(self.in_float64)
        return Snapshot(self.rows, beta, residual, factor * self.errors, in_float64)


# Called during long work with a state to resume from, and in a product with the seconds that it has
# left. It may raise, to end the solve.
type Watch = Callable[[Residuals, Snapshot, float | None], None]


class Residuals:
    """The current point of the whole problem, with a bound on each residual's error."""

    def __init__(
        self, problem: DualProblem, kernel: KernelOperator, tol: float, watch: Watch | None = None
    ) -> None:
        self.problem, self.kernel, self.allowance = problem, kernel, ALLOWANCE * tol
        # The largest Σ|Δβ| of any step so far. The rounding error of Σβ is proportional to it.
        size, self.largest_move = len(problem.rows), 0.0
        self.point = problem.origin()
        self.errors = np.zeros(size)
        # Which residuals were computed from float64 entries alone.
        self.in_float64 = np.full(size, kernel.traits.precision == FLOAT64)
        self.step, self.stale = np.zeros(0), np.zeros(0, bool)
        # `rounds` counts the products over all rows.
        self.watch, self.rounds = watch, 0
        # Products on rows in neighbour order skip far entries, which saves more than symmetry does.
        self.is_ordered = False

    def snapshot(self) -> Snapshot:
        point, rest = self.point, (self.errors, self.in_float64, self.step, self.stale)
        return Snapshot(point.rows, point.beta, point.residual, *rest)

    def restore(self, saved: Snapshot) -> None:
        """Go back to a snapshot, and finish any product that it was in the middle of."""
        for own, values in zip(self.snapshot()[1:5], saved[1:5], strict=True):
            own[:] = values
        if len(saved.step):
            dtype = FLOAT64 if self.in_float64[saved.stale].all() else self.kernel.traits.precision
            self._apply_in_slices(saved.step.copy(), saved.stale.copy(), dtype)
            self.rounds += 1

    def move(self, index: np.ndarray, beta: np.ndarray, dtype: np.dtype) -> float:
        """Set some variables, update every residual, and return the objective's decrease."""
        point = self.point
        change = beta - point.beta[index]
        moved = change.nonzero()[0]
        if not len(moved):
            return 0.0
        moved, change = index[moved], change[moved]
        self.largest_move = max(self.largest_move, float(abs(change).sum()))
        before, columns = point.residual[moved], point.rows[moved]
        nanoseconds = len(columns) * len(point.rows) * self.kernel.traits.cost
        if nanoseconds < BRIEF_PRODUCT and not point.beta.any():
            self.in_float64[:] = True
        if self.in_float64.all():
            dtype = FLOAT64
        tube_cost = point.tube_cost(index, beta)
        point.beta[index] = beta
        if nanoseconds < slices.SHORT_PRODUCT:
            self._subtract(
                slice(None), self._product(slice(None), columns, change, dtype, self.allowance)
            )
        else:
            step = np.zeros(len(point.rows))
            step[moved] = change
            self._apply_in_slices(step, np.ones(len(step), bool), dtype)
        self.rounds += 1
        return float(change @ (before + point.residual[moved])) / 2 - tube_cost

    def _apply_in_slices(self, step: np.ndarray, stale: np.ndarray, dtype: np.dtype) -> None:
        """Subtract K @ step from the stale residuals, a slice of the step's columns at a time.

        By symmetry, a slice's entries also give its own rows what all the later columns owe them.
        Those rows are then up to date, and drop out of the later slices.
        """
        kernel, self.step, self.stale = self.kernel, step, stale
        moved, index = step.nonzero()[0], stale.nonzero()[0]
        is_one_precision = dtype == FLOAT64 or not self.in_float64.any()
        own = moved[stale[moved]]
        is_symmetric = slices.is_symmetric(kernel, len(index), len(own), dtype)
        if self.is_ordered or not (is_one_precision and is_symmetric):
            own = own[:0]
        one_way = slices.cut(kernel, np.setdiff1d(moved, own, True), len(index), dtype)
        two_way = slices.cut(kernel, own, len(index), dtype, symmetric=True)
        allowance = self.allowance / max(1, len(one_way) + len(two_way))
        if two_way:
            # A panel of rows is quickest if their coefficients have one sign, or are all 0.
            index = index[np.argsort(np.sign(step[index]), kind="stable")]
        for number, (part, seconds_left) in enumerate(slices.with_time_left(one_way + two_way)):
            if self.watch and number:
                self.watch(self, self.snapshot(), seconds_left)
            change, step[part] = step[part], 0
            if number < len(one_way):
                product = self._product(index, self.point.rows[part], change, dtype, allowance)
                self._subtract(index, product)
            else:
                self._subtract_both_ways(index, part, change, dtype, allowance)
                stale[part] = False
                index = index[stale[index]]
        self.step, self.stale = step[:0], stale[:0]

    def _subtract_both_ways(
        self,
        index: np.ndarray,
        part: np.ndarray,
        change: np.ndarray,
        dtype: np.dtype,
        allowance: float,
    ) -> None:
        kernel, rows, shape = self.kernel.in_memory, self.point.rows, (len(index), len(part))
        assert kernel is not None
        with kernel.entry_count.timing(kernel.nanoseconds(*shape, dtype), *shape):
            product, transposed = kernel.two_way_product(
                rows[index], rows[part], change, self.step[index], dtype, allowance
            )
        self._subtract(index, product)
        self._subtract(part, transposed)

    def _product(
        self,
        index: Places,
        columns: np.ndarray,
        change: np.ndarray,
        dtype: np.dtype,
        allowance: float,
    ) -> Product:
        """K(rows at the index, columns) @ change. A float64 residual gets float64 entries only."""
        rows = self.point.rows[index]
        product = self.kernel.timed_product(rows, columns, change, dtype, allowance)
        if dtype != FLOAT64 and len(in_float64 := self.in_float64[index].nonzero()[0]):
            product.values[in_float64], product.errors[in_float64] = self.kernel.timed_product(
                rows[in_float64], columns, change, FLOAT64, allowance
            )
        return product

    def _subtract(self, index: Places, product: Product) -> None:
        self.point.residual[index] -= product.values
        self.errors[index] += product.errors
        if len(self.step):  # Between slices a residual can be large, and so can its rounding.
            self.errors[index] += UNIT[FLOAT64] * abs(self.point.residual[index])

    def report_unfinished(self, parts: Sequence[DualPoint]) -> None:
        """Show `watch` the state that these nested working sets have reached so far."""
        if self.watch:
            beta, places = self.point.beta.copy(), np.zeros(self.kernel.size, np.int64)
            places[self.point.rows] = np.arange(len(beta))
            for part in parts:
                beta[places[part.rows]] = part.beta
            step, stale = beta - self.point.beta, np.ones(len(beta), bool)
            self.watch(self, self.snapshot()._replace(beta=beta, step=step, stale=stale), None)

    def move_all(self, beta: np.ndarray, dtype: np.dtype) -> None:
        self.move(np.arange(len(beta)), beta, dtype)

    def recompute(self, index: np.ndarray) -> None:
        """Recompute these residuals from scratch, in float64."""
        point = self.point
        support = point.beta.nonzero()[0]
        point.residual[index], self.errors[index] = self.problem.linear[index], 0
        self.in_float64[index] = True
        if len(index) * len(support) * self.kernel.traits.cost < slices.SHORT_PRODUCT:
            work = point.rows[support], point.beta[support], FLOAT64, self.allowance
            self._subtract(index, self.kernel.product(point.rows[index], *work))
        else:
            stale = np.zeros(len(point.rows), bool)
            stale[index] = True
            self._apply_in_slices(point.beta.copy(), stale, FLOAT64)
