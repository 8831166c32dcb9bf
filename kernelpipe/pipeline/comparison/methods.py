"""The methods that compute or approximate a kernel: the trick, lifts, Fourier and Nyström."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.kernels.geometry import lift
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.kernels.operators.lifted import MOST_WEIGHTS, LiftedKernel, can_lift
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.solver import nystrom

# A method is not run if its features, with the tables that make them, exceed this size.
MOST_BYTES = 128 * 2**20
# The default order of a Taylor lift is the first whose bound is this close, within this dimension.
TAYLOR_ERROR, TAYLOR_DIMENSION = 1e-3, 1024
# A lift that takes longer than this to score a row would not finish a fit within its time limit.
SLOWEST_ROW_NANOSECONDS = 40_000


class Method(ABC):
    """A Gram matrix is gram(prepare(X)): work for each row, and then work for each pair."""

    name: str
    is_exact = False
    order: int | None = None

    def __init__(self, kernel: Kernel, features: int, dimension: int) -> None:
        self.kernel, self.features, self.dimension = kernel, features, dimension

    @abstractmethod
    def operations(self, rows: int) -> int:
        """Multiplications for the Gram matrix of so many dense rows."""

    def feature_bytes(self, rows: int) -> int:
        return 4 * rows * self.dimension

    def can_build(self, rows: int) -> bool:
        return self.feature_bytes(rows) <= MOST_BYTES

    @abstractmethod
    def prepare(self, X: Matrix) -> Any: ...

    def gram(self, prepared: Any) -> np.ndarray:
        return prepared @ prepared.T

    def can_fit(self, X: Matrix, pairs: int) -> bool:
        return True

    def inputs(self, X: Matrix) -> Matrix:
        """The rows as its SVM takes them."""
        return X

    @abstractmethod
    def svm(self, options: FitOptions) -> tuple[Kernel, FitOptions]: ...


class Trick(Method):
    name, is_exact = "trick", True

    def __init__(self, kernel: Kernel, features: int) -> None:
        super().__init__(kernel, features, features)

    def operations(self, rows: int) -> int:
        return lift.trick_operations(self.kernel, rows, self.features)

    def feature_bytes(self, rows: int) -> int:
        return 0

    def prepare(self, X: Matrix) -> Any:
        return operator_for(self.kernel, X, "trick")

    def gram(self, prepared: Any) -> np.ndarray:
        rows = np.arange(prepared.size)
        return prepared.tile(rows, rows, FLOAT64)

    def svm(self, options: FitOptions) -> tuple[Kernel, FitOptions]:
        return self.kernel, replace(options, route="trick")


class _Lift(Method):
    name = "lift"

    def __init__(self, kernel: Kernel, features: int, order: int | None = None) -> None:
        super().__init__(kernel, features, lift.lifted_dimension(kernel, features, order))
        self.order = order

    def operations(self, rows: int) -> int:
        return lift.lift_operations(self.kernel, rows, self.features, self.order)

    def feature_bytes(self, rows: int) -> int:
        return 8 * rows * self.dimension

    def can_build(self, rows: int) -> bool:
        # The table of monomials takes as much as two rows for each degree.
        return super().can_build(rows + 2 * (self.order or self.kernel.degree))

    def prepare(self, X: Matrix) -> np.ndarray:
        return lift.explicit_lift(self.kernel, X, self.order)


class ExactLift(_Lift):
    """Its fits take the lifted route, which never writes a row's features out."""

    is_exact = True

    def can_fit(self, X: Matrix, pairs: int) -> bool:
        if not can_lift(self.kernel):
            return False
        operator = LiftedKernel(self.kernel, X)
        if operator.dimension * max(pairs, operator.degree) > MOST_WEIGHTS:
            return False
        each = operator_for(self.kernel, X, "lift").nanoseconds(1, 1, FLOAT64, 1)
        return each < SLOWEST_ROW_NANOSECONDS

    def svm(self, options: FitOptions) -> tuple[Kernel, FitOptions]:
        return self.kernel, replace(options, route="lift")


class _Explicit(Method):
    """A method whose features are written out, and given to a linear SVM."""

    def can_fit(self, X: Matrix, pairs: int) -> bool:
        return self.can_build(X.shape[0])

    def inputs(self, X: Matrix) -> Matrix:
        return np.ascontiguousarray(self.prepare(X), np.float32)

    def svm(self, options: FitOptions) -> tuple[Kernel, FitOptions]:
        return Kernel("linear"), options


class TaylorLift(_Lift, _Explicit):
    """The series is taken about the rows' mean, where it converges soonest."""

    def __init__(self, kernel: Kernel, X: Matrix, order: int | None) -> None:
        self.centre, features = X.mean(axis=0, dtype=np.float64), X.shape[1]

        def is_last(order: int) -> bool:
            return (
                lift.lifted_dimension(kernel, features, order + 1) > TAYLOR_DIMENSION
                or lift.taylor_bound(kernel, X - self.centre, order) < TAYLOR_ERROR
            )

        super().__init__(kernel, features, order or next(filter(is_last, range(1, 32)), 32))

    def prepare(self, X: Matrix) -> np.ndarray:
        return super().prepare(X - self.centre)


class Fourier(_Explicit):
    """Random features: cos(w·x) and sin(w·x), with each w drawn from the kernel's spectrum."""

    name = "fourier"

    def __init__(self, kernel: Kernel, X: Matrix, dimension: int, seed: int) -> None:
        super().__init__(kernel, X.shape[1], dimension + dimension % 2)
        # Far from the origin, float32 would keep none of a phase's digits.
        self.centre = X.mean(axis=0, dtype=np.float64) if isinstance(X, np.ndarray) else None
        self.seed = seed

    def operations(self, rows: int) -> int:
        return rows * (self.dimension // 2 * self.features + self.dimension * (2 + rows))

    def feature_bytes(self, rows: int) -> int:
        return super().feature_bytes(rows + self.features // 2)

    @cached_property
    def frequencies(self) -> np.ndarray:
        random, shape = np.random.default_rng(self.seed), (self.features, self.dimension // 2)
        if self.kernel.family.spectrum == "cauchy":
            return (self.kernel.gamma * random.standard_cauchy(shape)).astype(np.float32)
        return math.sqrt(2 * self.kernel.gamma) * random.standard_normal(shape, np.float32)

    def prepare(self, X: Matrix) -> np.ndarray:
        centred = X if self.centre is None else X - self.centre.astype(X.dtype)
        phases = centred.astype(np.float32, copy=False) @ self.frequencies
        features = np.hstack([np.cos(phases), np.sin(phases)])
        features *= math.sqrt(2 / self.dimension)
        return features


class Nystrom(Method):
    name = "nystrom"

    def __init__(self, kernel: Kernel, landmarks: Matrix) -> None:
        self.landmarks, self.count = landmarks, landmarks.shape[0]
        super().__init__(kernel, landmarks.shape[1], self.count)
        # Landmarks that add nothing to the others are dropped.
        self.dimension = self.prepare(landmarks[:1]).shape[1]

    def operations(self, rows: int) -> int:
        entry, rank = lift.trick_operations(self.kernel, 1, self.features), self.dimension
        factor = self.count**2 * entry + rank**3 // 3
        return factor + rows * (rank * entry + rank * (rank + 1) // 2) + rows**2 * rank

    def prepare(self, X: Matrix) -> np.ndarray:
        parts = [self.landmarks, X]
        both = sparse.vstack(parts, "csr") if sparse.issparse(X) else np.vstack(parts)
        operator = operator_for(self.kernel, both)
        factor = nystrom.factorise(operator, *np.split(np.arange(operator.size), [self.count]))
        features = (factor.Z + factor.mean.astype(np.float32))[:, : len(factor.landmarks)]
        return features * operator.traits.precision.type(factor.scale)

    def svm(self, options: FitOptions) -> tuple[Kernel, FitOptions]:
        return self.kernel, replace(options, refine=False, n_landmarks=self.count)


def methods_of(kernel: Kernel, landmarks: Matrix, order: int | None, seed: int) -> list[Method]:
    """Each method that the kernel has. There are as many random features as landmarks."""
    count, features = landmarks.shape
    methods: list[Method] = [Trick(kernel, features), Nystrom(kernel, landmarks)]
    if kernel.has_exact_lift:
        methods.insert(0, ExactLift(kernel, features))
    if kernel.family.has_taylor_lift:
        methods.insert(0, TaylorLift(kernel, landmarks, order))
    if kernel.family.spectrum:
        methods.append(Fourier(kernel, landmarks, count, seed))
    return methods
