"""A model's scores for new rows: in batches, in float32 where that is enough, else in float64."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.kernels.operators.cached import COSTLY
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.kernels.operators.given import ArrayKernel
from kernelpipe.kernels.operators.interface import KernelOperator, LocalKernel, Product
from kernelpipe.kernels.operators.lifted import Route
from kernelpipe.kernels.operators.precomputed import PrecomputedKernel
from kernelpipe.kernels.store import Store
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.kernels.tiles.spans import spans
from kernelpipe.model.early_votes import SAMPLE, ClassPairs, pairs_by_class, sure_winners
from kernelpipe.model.stores import GramOrigin
from kernelpipe.model.votes import winners, winners_by_elimination

# Cells of rows, or of scores, that one thread works on at a time.
BATCH_CELLS = 1 << 22
# From this many classes, scoring a few pairs one by one beats scoring them all in one product.
# That needs float64 entries, so it also takes this many classes per nanosecond of an entry.
MANY_CLASSES, CLASSES_PER_COST = 80, 10
# Roughly the nanoseconds that elimination takes for one row and one class.
ELIMINATION_COST = 300.0
# Guessing the winner first can pay from this many rows, and support vectors, for each class.
GUESSING_FROM = 200


class TrainingRows(NamedTuple):
    """Ascending indices of some training rows, and the operator that the model was fitted with."""

    operator: KernelOperator
    rows: np.ndarray


class GramRows(NamedTuple):
    """A Gram store of new rows against the training rows, and the bytes to read it in."""

    store: Store
    memory: int


type Scorable = Matrix | GramRows | TrainingRows


class _Terms(NamedTuple):
    """An operator whose `columns` are the model's vectors, and the coefficients in that order."""

    operator: KernelOperator
    columns: np.ndarray
    coefficients: sparse.csr_array


@dataclass(eq=False)
class Scorer:
    """Scores rows with these fields of a Model, and caches the operators that it builds."""

    kernel: Kernel
    n_features: int
    support: np.ndarray
    n_support: np.ndarray
    vectors: Matrix
    coefficients: sparse.csr_array
    intercepts: np.ndarray
    allowance: float
    origin: GramOrigin | None
    route: Route

    @property
    def classes(self) -> int:
        """Novelty detection votes between two classes, normal and novel."""
        return max(2, len(self.n_support))

    @cached_property
    def base(self) -> LocalKernel:
        """The vectors' operator. Scoring a Gram store never builds it, so needs no function."""
        if self.kernel.family.is_precomputed or not len(self.support):
            return ArrayKernel(np.empty((0, 0)), self.support)
        return operator_for(self.kernel, self.vectors, self.route)

    @cached_property
    def prepared(self) -> _Terms:
        return self._terms(self.base, np.arange(len(self.support)))

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that it takes to score a row."""
        operator, sizes = self.prepared.operator, (1024, len(self.support))
        each = operator.nanoseconds(*sizes, operator.traits.precision, len(self.intercepts)) / 1024
        return 50 + each + self.coefficients.nnz / 20 * (not operator.traits.is_lifted)

    def votes(self, X: Scorable) -> np.ndarray:
        """For each row, the index of the class that the float64 scores vote for."""
        work, width = self._vote, len(self.intercepts)
        if isinstance(X, np.ndarray | sparse.csr_array) and not self.base.traits.is_lifted:
            if self.classes >= max(MANY_CLASSES, CLASSES_PER_COST * self.base.traits.cost):
                work, width = self._eliminate, len(self.support)
            elif self._repays_guessing(X.shape[0]):
                work, width = self._guess, max(width, SAMPLE * self.classes)
        return self._in_batches(X, work, width)

    def _vote(self, terms: _Terms, rows: np.ndarray) -> np.ndarray:
        precision = terms.operator.traits.precision
        best, doubtful = winners(*self._score(terms, rows, precision), self.classes)
        if precision != FLOAT64 and doubtful.any():
            again = self._score(terms, rows[doubtful], FLOAT64)
            best[doubtful] = winners(*again, self.classes)[0]
        return best

    def _guess(self, terms: _Terms, rows: np.ndarray) -> np.ndarray:
        best = sure_winners(terms.operator, rows, self._by_class)
        best[best < 0] = self._vote(terms, rows[best < 0])
        return best

    def _repays_guessing(self, rows: int) -> bool:
        least = GUESSING_FROM * self.classes
        is_large = self.classes > 2 and min(rows, len(self.support)) >= least
        return is_large and self.base.traits.cost >= COSTLY and bool(self._by_class)

    @cached_property
    def _by_class(self) -> list[ClassPairs]:
        return pairs_by_class(self.coefficients, self.intercepts, self.n_support)

    def _eliminate(self, terms: _Terms, rows: np.ndarray) -> np.ndarray:
        tile, by_pair = terms.operator.tile(rows, terms.columns, FLOAT64), self._by_pair
        about = by_pair.indptr, by_pair.indices, by_pair.data, self.intercepts, self.classes
        parts = spans(len(rows), ELIMINATION_COST * self.classes, 256)
        return np.concatenate(
            threads.parallel_map(lambda at: winners_by_elimination(tile[at], *about), parts)
        )

    @cached_property
    def _by_pair(self) -> sparse.csc_array:
        return self.prepared.coefficients.tocsc()

    def scores(
        self, X: Scorable, then: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        def work(terms: _Terms, rows: np.ndarray) -> np.ndarray:
            scores = self._accurate_scores(terms, rows)
            return then(scores) if then else scores

        return self._in_batches(X, work, len(self.intercepts))

    def _accurate_scores(self, terms: _Terms, rows: np.ndarray) -> np.ndarray:
        """Scores in float32, recomputed in float64 where the error bound is too large."""

        def attempt(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, errors = self._score(terms, rows, terms.operator.traits.precision)
            is_accurate = errors < np.minimum(np.abs(values), self.allowance)
            return values, ~is_accurate.all(axis=1)

        # Skip float32 if a sample shows that most rows would have to be recomputed.
        if (
            terms.operator.traits.precision == FLOAT64
            or len(rows) < 512
            or attempt(rows[:: len(rows) // 63])[1].mean() > 0.5
        ):
            return self._score(terms, rows, FLOAT64).values
        values, doubtful = attempt(rows)
        values[doubtful] = self._score(terms, rows[doubtful], FLOAT64).values
        return values

    def _score(self, terms: _Terms, rows: np.ndarray, dtype: np.dtype) -> Product:
        allowance = (1e-11 if dtype == FLOAT64 else 1e-3) * self.allowance
        values, errors = terms.operator.product(rows, *terms[1:], dtype, allowance)
        values += self.intercepts
        if dtype == FLOAT64 and (is_tiny := abs(values) <= allowance).any():
            # The negligible entries that the product skipped may decide these signs.
            again = is_tiny.any(axis=1)
            values[again] = terms.operator.product(rows[again], *terms[1:], dtype).values
            values[again] += self.intercepts
        return Product(values, errors)

    def _in_batches(
        self, X: Scorable, work: Callable[[_Terms, np.ndarray], np.ndarray], width: int
    ) -> np.ndarray:
        """Apply `work` to the rows in batches. It needs memory for `width` numbers a row."""

        def in_neighbour_order(terms: _Terms, rows: np.ndarray) -> np.ndarray:
            threads.check_cancelled()
            order = terms.operator.neighbour_order(rows) if len(rows) >= 256 else None
            if order is None:
                return work(terms, rows)
            return work(terms, order)[np.argsort(order)]

        length = max(64, BATCH_CELLS // max(width, 32))
        if isinstance(X, TrainingRows):
            terms = self._terms(X.operator, self.support)
            parts = np.split(X.rows, range(length, len(X.rows), length))
            return np.concatenate([in_neighbour_order(terms, rows) for rows in parts])
        if not isinstance(X, np.ndarray | sparse.csr_array):
            stored = self._stored(X)
            terms = self._terms(stored, self.support)
            bands = map(np.arange, stored.edges, stored.edges[1:])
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
            return _Terms(operator, columns, self.coefficients)
        sorter = np.argsort(columns)
        places = sorter[np.searchsorted(columns, order, sorter=sorter)]
        return _Terms(operator, order, self.coefficients[places])

    def _stored(self, rows: GramRows) -> PrecomputedKernel:
        if self.origin is not None:
            return PrecomputedKernel(rows.store, rows.memory, self.origin.is_transposed(rows.store))
        if not self.kernel.family.is_precomputed:
            raise InputError(
                "This model was not trained from a Gram store, so it cannot tell whether this one "
                "suits it. Give it the rows themselves."
            )
        return PrecomputedKernel(self._conformed(rows.store), rows.memory)

    def _conformed(self, X: Any) -> Any:
        """X, checked. Sparse rows may have further features, which are 0 in every vector."""
        if X.shape[1] > self.n_features and sparse.issparse(X) and self.kernel.family.is_builtin:
            return X
        if X.shape[1] != self.n_features:
            raise InputError(
                f"The rows have {X.shape[1]} features, but the model was trained on "
                f"{self.n_features}. Give the same columns, in the same order."
            )
        return X
