"""A fitted model: its vectors and coefficients, what it predicts, and its stored form."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.kernel_families import CUSTOM
from kernelpipe.kernels.formulas import FUNCTION_MISSING, Kernel, KernelFunction, Matrix
from kernelpipe.kernels.operators.lifted import Route
from kernelpipe.model.calibration import probabilities
from kernelpipe.model.scoring import Scorable, Scorer
from kernelpipe.model.stores import GramOrigin
from kernelpipe.tasks import TASKS


@dataclass(frozen=True)
class Outcome:
    """How a fit ended. A Nyström model is not meant to converge, so it has no gap or cause.

    A fit that max_time ended within a long product has a cause, but no gap.
    """

    objective: float
    kkt_gap: float | None
    converged: bool
    # Why the fit stopped before it converged.
    cause: str | None
    landmarks: int
    history: list[dict[str, Any]]
    # Whether sample weights were given.
    weighted: bool = False
    # Whether a sample showed the kernel to be indefinite: then the point is only stationary.
    indefinite: bool = False
    # Whether products took the lift or the trick, and why, if there was a choice.
    route: str = ""
    C: float = 1.0
    # The objective and the gap are for a regression's target divided by this.
    unit: float = 1.0
    # The fit aimed at a gap of tol × this. It is below 1 where the scores are small.
    fineness: float = 1.0
    # The count of training rows, and each class's factor on C. Older files lack them.
    rows: int | None = None
    class_weights: list[float] | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """The score of class pair p is K(x, vectors) @ coefficients[:, p] + intercepts[p].

    The vectors are the training rows `support`, grouped by class, `n_support` of each.
    Regression and novelty detection have no classes and one score, in the target's own units.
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
    # Each pair's Platt sigmoid, if the model is calibrated.
    sigmoids: np.ndarray | None = None
    # A hash of each vector's row before scaling, by which a warm start finds it again.
    keys: np.ndarray | None = None
    route: Route = None
    task: str = "classification"
    # The count of each class's training rows. Older files lack it.
    class_rows: np.ndarray | None = None

    @property
    def allowance(self) -> float:
        """How far a score may be from its float64 value: tol, or less if the scores are small."""
        return self.tol * min(1.0, self.outcome.unit * self.outcome.fineness)

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that it takes to score a row."""
        return self._scorer.cost

    def predict(self, X: Scorable) -> np.ndarray:
        """Each row's class; its value; or, in novelty detection, 1 if it is normal and else −1."""
        if TASKS[self.task].has_numeric_target:
            return self.scores(X)[:, 0]
        return (self.classes if len(self.classes) else np.array([1, -1]))[self._scorer.votes(X)]

    def scores(
        self, X: Scorable, then: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        """Rows × pairs, each within tol of its float64 value, and of the same sign.

        `then` reduces each batch of scores, so that they are never all in memory at once.
        """
        return self._scorer.scores(X, then)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Rows × classes, from a calibrated model's scores."""
        assert self.sigmoids is not None
        return probabilities(scores, self.sigmoids, len(self.classes))

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(**{field.name: getattr(self, field.name) for field in fields(Scorer)})

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The model as JSON and arrays."""
        meta = {"kernel": self.kernel.to_json(), "features": self.n_features, "tol": self.tol}
        arrays = {name: getattr(self, name) for name in _PLAIN_ARRAYS}
        arrays |= {n: getattr(self, n) for n in _OPTIONAL_ARRAYS if getattr(self, n) is not None}
        for name, matrix in (("vectors", self.vectors), ("coefficients", self.coefficients)):
            if isinstance(matrix, np.ndarray):
                arrays[name] = matrix
            else:
                arrays |= {f"{name}_{part}": getattr(matrix, part) for part in _SPARSE_PARTS}
        return meta | {
            "task": self.task,
            "outcome": asdict(self.outcome),
            "origin": self.origin,
        }, arrays

    @classmethod
    def from_parts(
        cls,
        meta: dict[str, Any],
        arrays: dict[str, np.ndarray],
        function: KernelFunction | None = None,
    ) -> Model:
        def matrix(name: str, width: int) -> Any:
            if name in arrays:
                return arrays[name]
            parts = tuple(arrays[f"{name}_{part}"] for part in _SPARSE_PARTS)
            found = sparse.csr_array(parts, shape=(len(arrays["support"]), width))
            found.check_format()
            return found

        origin = meta.get("origin") and GramOrigin(*meta["origin"])
        if meta["kernel"]["name"] == CUSTOM.name and function is None and origin is None:
            raise InputError(FUNCTION_MISSING)
        return cls(
            task=meta["task"],
            route=None,
            origin=origin,
            kernel=Kernel.from_json(meta["kernel"], function),
            n_features=meta["features"],
            vectors=matrix("vectors", meta["features"]),
            coefficients=matrix("coefficients", len(arrays["intercepts"])),
            tol=meta["tol"],
            outcome=Outcome(**meta["outcome"]),
            **{name: arrays[name] for name in _PLAIN_ARRAYS},
            **{name: arrays[name] for name in _OPTIONAL_ARRAYS if name in arrays},
        )


_PLAIN_ARRAYS = ("classes", "support", "n_support", "intercepts")
_OPTIONAL_ARRAYS = ("sigmoids", "keys", "class_rows")
_SPARSE_PARTS = ("data", "indices", "indptr")
