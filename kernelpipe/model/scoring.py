"""A model's scores for new rows: in batches, in float32 where that is enough, else in float64."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.operators.cached import COSTLY
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.kernels.operators.given import ArrayKernel
from kernelpipe.kernels.operators.interface import KernelOperator, LocalKernel, Product
from kernelpipe.kernels.operators.precomputed import PrecomputedKernel
from kernelpipe.kernels.store import Store
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.kernels.tiles.spans import spans
from kernelpipe.limits import available_memory
from kernelpipe.model.early_votes import SAMPLE, ClassPairs, sides_of, unbeaten
from kernelpipe.model.votes import champions, winners
lazy from kernelpipe.model.fitted import Model

# Cells of rows, or of scores, that one thread works on at a time.
BATCH_CELLS = 1 << 22
# From so many classes, scoring a few pairs one by one beats scoring all with vectors. That
# takes float64 entries, so it needs as many classes for each nanosecond that an entry costs.
MANY_CLASSES, CLASSES_PER_COST = 80, 10
# Roughly the nanoseconds of a class's duels, for one row.
DUELS_COST = 300.0
# Rows, and vectors, for each class, from which it can pay to guess the winner first.
GUESSING_FROM = 200


class TrainingRows(NamedTuple):
    """Some of the rows that the model was fitted among, ascending, and their operator."""

    operator: KernelOperator
    rows: np.ndarray


type Scorable = Matrix | Store | TrainingRows


class _Terms(NamedTuple):
    """An operator whose `columns` are the model's vectors, and the coefficients in that order."""

    operator: KernelOperator
    columns: np.ndarray
    coefficients: sparse.csr_array


class Scorer:
    def __init__(self, model: Model) -> None:
        self.model, self.classes = model, max(2, len(model.classes))

    @cached_property
    def base(self) -> LocalKernel:
        """The vectors' operator. A Gram store is scored without it, and so without its function."""
        model = self.model
        if model.kernel.name == "precomputed" or not len(model.support):
            return ArrayKernel(np.empty((0, 0)), model.support)
        return operator_for(model.kernel, model.vectors, model.route)

    @cached_property
    def prepared(self) -> _Terms:
        return self._terms(self.base, np.arange(len(self.model.support)))

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that it takes to score a row."""
        operator, sizes = self.prepared.operator, (1024, len(self.model.support))
        each = operator.nanoseconds(*sizes, operator.precision, len(self.model.intercepts)) / 1024
        return 50 + each + self.model.coefficients.nnz / 20 * (not operator.is_lifted)

    def votes(self, X: Scorable) -> np.ndarray:
        """The place of the class that the float64 scores vote for."""

        work, width = self._vote, len(self.model.intercepts)
        if isinstance(X, np.ndarray | sparse.csr_array) and not self.base.is_lifted:
            if self.classes >= max(MANY_CLASSES, CLASSES_PER_COST * self.base.cost):
                work, width = self._duels, len(self.model.support)
            elif self._repays_guessing(X.shape[0]):
                work, width = self._guess, max(width, SAMPLE * self.classes)
        return self._in_batches(X, work, width)

    def _vote(self, terms: _Terms, rows: np.ndarray) -> np.ndarray:
        precision = terms.operator.precision
        best, doubtful = winners(*self._score(terms, rows, precision), self.classes)
        if precision != FLOAT64 and doubtful.any():
            again = self._score(terms, rows[doubtful], FLOAT64)
            best[doubtful] = winners(*again, self.classes)[0]
        return best

    def _guess(self, terms: _Terms, rows: np.ndarray) -> np.ndarray:
        best = unbeaten(terms.operator, rows, self._sides)
        best[best < 0] = self._vote(terms, rows[best < 0])
        return best

    def _repays_guessing(self, rows: int) -> bool:
        least = GUESSING_FROM * self.classes
        is_large = self.classes > 2 and min(rows, len(self.model.support)) >= least
        return is_large and self.base.cost >= COSTLY and bool(self._sides)

    @cached_property
    def _sides(self) -> list[ClassPairs]:
        return sides_of(self.model.coefficients, self.model.intercepts, self.model.n_support)

    def _duels(self, terms: _Terms, rows: np.ndarray) -> np.ndarray:
        tile, by_pair = terms.operator.tile(rows, terms.columns, FLOAT64), self._by_pair
        about = by_pair.indptr, by_pair.indices, by_pair.data, self.model.intercepts, self.classes
        parts = spans(len(rows), DUELS_COST * self.classes, 256)
        return np.concatenate(threads.parallel_map(lambda at: champions(tile[at], *about), parts))

    @cached_property
    def _by_pair(self) -> sparse.csc_array:
        return self.prepared.coefficients.tocsc()

    def scores(
        self, X: Scorable, then: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        """Rows × pairs, each within tol of its float64 value, and of the same sign.

        `then` turns each batch of them into something smaller, so that they are never all held.
        """

        def score(terms: _Terms, rows: np.ndarray) -> np.ndarray:
            def attempt(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                values, errors = self._score(terms, rows, terms.operator.precision)
                return values, ~(errors < np.minimum(np.abs(values), self.model.allowance)).all(
                    axis=1
                )

            # Where a few rows show that float32 will mostly not do, it is not tried on the rest.
            if (
                terms.operator.precision == FLOAT64
                or len(rows) < 512
                or attempt(rows[:: len(rows) // 63])[1].mean() > 0.5
            ):
                return self._score(terms, rows, FLOAT64).values
            values, doubtful = attempt(rows)
            values[doubtful] = self._score(terms, rows[doubtful], FLOAT64).values
            return values

        return self._in_batches(
            X,
            lambda *batch: then(score(*batch)) if then else score(*batch),
            len(self.model.intercepts),
        )

    def _score(self, terms: _Terms, rows: np.ndarray, dtype: np.dtype) -> Product:
        allowance = (1e-11 if dtype == FLOAT64 else 1e-3) * self.model.allowance
        values, errors = terms.operator.product(rows, *terms[1:], dtype, allowance)
        values += self.model.intercepts
        if dtype == FLOAT64 and (is_faint := abs(values) <= allowance).any():
            # The entries that were left out may decide these signs.
            again = is_faint.any(axis=1)
            values[again] = terms.operator.product(rows[again], *terms[1:], dtype).values
            values[again] += self.model.intercepts
        return Product(values, errors)

    def _in_batches(
        self, X: Scorable, work: Callable[[_Terms, np.ndarray], np.ndarray], width: int
    ) -> np.ndarray:
        """work for each batch of the rows, which holds `width` numbers for each."""

        def in_neighbour_order(terms: _Terms, rows: np.ndarray) -> np.ndarray:
            threads.check_cancelled()
            order = terms.operator.neighbour_order(rows) if len(rows) >= 256 else None
            if order is None:
                return work(terms, rows)
            return work(terms, order)[np.argsort(order)]

        length = max(64, BATCH_CELLS // max(width, 32))
        if isinstance(X, TrainingRows):
            terms = self._terms(X.operator, self.model.support)
            parts = np.split(X.rows, range(length, len(X.rows), length))
            return np.concatenate([in_neighbour_order(terms, rows) for rows in parts])
        if not isinstance(X, np.ndarray | sparse.csr_array):
            stored = self._stored(X)
            terms, bands = (
                self._terms(stored, self.model.support),
                map(np.arange, stored.edges, stored.edges[1:]),
            )
            return np.concatenate(threads.parallel_map(partial(work, terms), list(bands)))
        rows, size = self._conformed(X), X.shape[0]
        base, terms = self.base, self.prepared
        held = rows.shape[1] if isinstance(rows, np.ndarray) else rows.nnz // size
        count = -(-size // min(length, max(64, BATCH_CELLS // max(held, 1))))
        if size >= 1024:
            count += -count % threads.count()

        def batch(number: int) -> np.ndarray:
            span = slice(number * size // count, (number + 1) * size // count)
            operator = base.against(rows[span] if count > 1 else rows)
            return in_neighbour_order(terms._replace(operator=operator), np.arange(operator.size))

        return np.concatenate(threads.parallel_map(batch, range(count)))

    def _terms(self, operator: KernelOperator, columns: np.ndarray) -> _Terms:
        order = operator.neighbour_order(columns)
        if order is None:
            return _Terms(operator, columns, self.model.coefficients)
        sorter = np.argsort(columns)
        places = sorter[np.searchsorted(columns, order, sorter=sorter)]
        return _Terms(operator, order, self.model.coefficients[places])

    def _stored(self, store: Store) -> PrecomputedKernel:
        """The operator on a store of new rows against the training rows."""
        if self.model.origin is None and self.model.kernel.name != "precomputed":
            raise InputError(
                "This model was not trained from a Gram store, so it cannot tell whether this one "
                "suits it. Give it the rows themselves."
            )
        if self.model.origin is None:
            return PrecomputedKernel(self._conformed(store), available_memory() // 4)
        return PrecomputedKernel(
            store, available_memory() // 4, self.model.origin.is_transposed(store)
        )

    def _conformed(self, X: Any) -> Any:
        """X, checked. Sparse rows may have further features, which are 0 in every vector."""
        built_in = self.model.kernel.name not in ("custom", "precomputed")
        if X.shape[1] > self.model.n_features and sparse.issparse(X) and built_in:
            return X
        if X.shape[1] != self.model.n_features:
            raise InputError(
                f"The rows have {X.shape[1]} features, but the model was trained on "
                f"{self.model.n_features}. Give the same columns, in the same order."
            )
        return X
