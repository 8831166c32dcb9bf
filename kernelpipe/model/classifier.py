"""A fitted classifier: its vectors and coefficients, and the scores that they give new rows."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import FUNCTION_MISSING, Kernel, KernelFunction, Matrix
from kernelpipe.kernels.gram import operator_for
from kernelpipe.kernels.lifted import Route
from kernelpipe.kernels.operator import KernelOperator, LocalKernel, Product
from kernelpipe.kernels.precomputed import PrecomputedKernel
from kernelpipe.kernels.rounding import FLOAT64
from kernelpipe.kernels.store import Store
from kernelpipe.kernels.tiled import ArrayKernel
from kernelpipe.limits import available_memory
from kernelpipe.model.calibration import probabilities
from kernelpipe.model.stores import GramOrigin
from kernelpipe.model.votes import winners

# Cells of rows, or of scores, that one thread works on at a time.
BATCH_CELLS = 1 << 22


@dataclass(frozen=True)
class Outcome:
    """How a fit ended. A Nyström model has no gap, and no cause: it was not meant to converge."""

    objective: float
    kkt_gap: float | None
    converged: bool
    cause: str | None
    landmarks: int
    history: list[dict[str, Any]]
    # Whether its rows had weights of their own.
    weighted: bool = False
    # Whether a sample showed the kernel to be indefinite: then the point is only stationary.
    indefinite: bool = False
    # Whether products took the lift or the trick, and why, if there was a choice.
    route: str = ""
    C: float = 1.0


class TrainingRows(NamedTuple):
    """Some of the rows that the model was fitted among, ascending, and their operator."""

    operator: KernelOperator
    rows: np.ndarray


Scorable: TypeAlias = Matrix | Store | TrainingRows


class _Terms(NamedTuple):
    """An operator whose `columns` are the model's vectors, and the coefficients in that order."""

    operator: KernelOperator
    columns: np.ndarray
    coefficients: sparse.csr_array


@dataclass(frozen=True, eq=False)
class Classifier:
    """The score of class pair p is K(x, vectors) @ coefficients[:, p] + intercepts[p].

    The vectors are the training rows `support`, grouped by class, `n_support` of each.
    """

    kernel: Kernel
    classes: np.ndarray
    n_features: int
    support: np.ndarray
    n_support: np.ndarray
    vectors: Matrix
    coefficients: sparse.csr_array
    intercepts: np.ndarray
    tol: float
    outcome: Outcome
    origin: GramOrigin | None = None
    # Each pair's sigmoid, if the model is calibrated.
    sigmoids: np.ndarray | None = None
    # A name for each vector's row as it was read, by which a later fit finds it again.
    keys: np.ndarray | None = None
    route: Route = None

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that it takes to score a row."""
        operator, sizes = self._prepared[0], (1024, len(self.support))
        each = operator.nanoseconds(*sizes, operator.precision, len(self.intercepts)) / 1024
        return 50 + each + self.coefficients.nnz / 20 * (not operator.is_lifted)

    def predict(self, X: Scorable) -> np.ndarray:
        """The class that the float64 scores vote for."""

        def vote(terms: _Terms, rows: np.ndarray) -> np.ndarray:
            precision = terms.operator.precision
            best, doubtful = winners(*self._score(terms, rows, precision), len(self.classes))
            if precision != FLOAT64 and doubtful.any():
                again = self._score(terms, rows[doubtful], FLOAT64)
                best[doubtful] = winners(*again, len(self.classes))[0]
            return best

        return self.classes[self._in_batches(X, vote)]

    def scores(
        self, X: Scorable, then: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        """Rows × pairs, each within tol of its float64 value, and of the same sign.

        `then` turns each batch of them into something smaller, so that they are never all held.
        """

        def score(terms: _Terms, rows: np.ndarray) -> np.ndarray:
            def attempt(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                values, errors = self._score(terms, rows, terms.operator.precision)
                return values, ~(errors < np.minimum(np.abs(values), self.tol)).all(axis=1)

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

        return self._in_batches(X, lambda *batch: then(score(*batch)) if then else score(*batch))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Rows × classes, from a calibrated model's scores."""
        assert self.sigmoids is not None
        return probabilities(scores, self.sigmoids, len(self.classes))

    def _score(self, terms: _Terms, rows: np.ndarray, dtype: np.dtype) -> Product:
        allowance = 1e-3 * self.tol if dtype != FLOAT64 else 1e-14
        values, errors = terms.operator.product(rows, *terms[1:], dtype, allowance)
        values += self.intercepts
        return Product(values, errors)

    def _in_batches(
        self, X: Scorable, work: Callable[[_Terms, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        def in_near_order(terms: _Terms, rows: np.ndarray) -> np.ndarray:
            threads.check_cancelled()
            order = terms.operator.near_order(rows) if len(rows) >= 256 else None
            if order is None:
                return work(terms, rows)
            return work(terms, order)[np.argsort(order)]

        length = max(64, BATCH_CELLS // max(len(self.intercepts), 32))
        if isinstance(X, TrainingRows):
            terms = self._terms(X.operator, self.support)
            parts = np.split(X.rows, range(length, len(X.rows), length))
            return np.concatenate([in_near_order(terms, rows) for rows in parts])
        if not isinstance(X, np.ndarray | sparse.csr_array):
            stored = self._stored(X)
            terms, bands = (
                self._terms(stored, self.support),
                map(np.arange, stored.edges, stored.edges[1:]),
            )
            return np.concatenate(threads.parallel_map(partial(work, terms), list(bands)))
        rows, size = self._conformed(X), X.shape[0]
        base, terms = self._prepared
        held = rows.shape[1] if isinstance(rows, np.ndarray) else rows.nnz // size
        count = -(-size // min(length, max(64, BATCH_CELLS // max(held, 1))))
        if size >= 1024:
            count += -count % threads.count()

        def batch(number: int) -> np.ndarray:
            span = slice(number * size // count, (number + 1) * size // count)
            operator = base.against(rows[span] if count > 1 else rows)
            return in_near_order(terms._replace(operator=operator), np.arange(operator.size))

        return np.concatenate(threads.parallel_map(batch, range(count)))

    def _terms(self, operator: KernelOperator, columns: np.ndarray) -> _Terms:
        order = operator.near_order(columns)
        if order is None:
            return _Terms(operator, columns, self.coefficients)
        sorter = np.argsort(columns)
        places = sorter[np.searchsorted(columns, order, sorter=sorter)]
        return _Terms(operator, order, self.coefficients[places])

    def _stored(self, store: Store) -> PrecomputedKernel:
        """The operator on a store of new rows against the training rows."""
        if self.origin is None and self.kernel.name != "precomputed":
            raise InputError(
                "This model was not trained from a Gram store, so it cannot tell whether this one "
                "suits it. Give it the rows themselves."
            )
        if self.origin is None:
            return PrecomputedKernel(self._conformed(store), available_memory() // 4)
        return PrecomputedKernel(store, available_memory() // 4, self.origin.is_turned(store))

    def _conformed(self, X: Any) -> Any:
        """X, checked. Sparse rows may have further features, which are 0 in every vector."""
        built_in = self.kernel.name not in ("custom", "precomputed")
        if X.shape[1] > self.n_features and sparse.issparse(X) and built_in:
            return X
        if X.shape[1] != self.n_features:
            raise InputError(
                f"The rows have {X.shape[1]} features, but the model was trained on "
                f"{self.n_features}. Give the same columns, in the same order."
            )
        return X

    @cached_property
    def _prepared(self) -> tuple[LocalKernel, _Terms]:
        operator: LocalKernel = ArrayKernel(np.empty((0, 0)), self.support)
        if self.kernel.name != "precomputed" and len(self.support):
            operator = operator_for(self.kernel, self.vectors, self.route)
        return operator, self._terms(operator, np.arange(len(self.support)))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The model as JSON and arrays."""
        meta = {"kernel": self.kernel.to_json(), "features": self.n_features, "tol": self.tol}
        arrays = {name: getattr(self, name) for name in _PLAIN_ARRAYS}
        arrays |= {
            n: getattr(self, n) for n in ("sigmoids", "keys") if getattr(self, n) is not None
        }
        for name, matrix in (("vectors", self.vectors), ("coefficients", self.coefficients)):
            if isinstance(matrix, np.ndarray):
                arrays[name] = matrix
            else:
                arrays |= {f"{name}_{part}": getattr(matrix, part) for part in _SPARSE_PARTS}
        return meta | {"outcome": asdict(self.outcome), "origin": self.origin}, arrays

    @classmethod
    def from_parts(
        cls,
        meta: dict[str, Any],
        arrays: dict[str, np.ndarray],
        function: KernelFunction | None = None,
    ) -> "Classifier":
        def matrix(name: str, width: int) -> Any:
            if name in arrays:
                return arrays[name]
            parts = tuple(arrays[f"{name}_{part}"] for part in _SPARSE_PARTS)
            found = sparse.csr_array(parts, shape=(len(arrays["support"]), width))
            found.check_format()
            return found

        origin = meta.get("origin") and GramOrigin(*meta["origin"])
        if meta["kernel"]["name"] == "custom" and function is None and origin is None:
            raise InputError(FUNCTION_MISSING)
        return cls(
            route=None,
            origin=origin,
            keys=arrays.get("keys"),
            sigmoids=arrays.get("sigmoids"),
            kernel=Kernel.from_json(meta["kernel"], function),
            n_features=meta["features"],
            vectors=matrix("vectors", meta["features"]),
            coefficients=matrix("coefficients", len(arrays["intercepts"])),
            tol=meta["tol"],
            outcome=Outcome(**meta["outcome"]),
            **{name: arrays[name] for name in _PLAIN_ARRAYS},
        )


_PLAIN_ARRAYS = ("classes", "support", "n_support", "intercepts")
_SPARSE_PARTS = ("data", "indices", "indptr")
