"""KernelOneClassSVM, which stands in for scikit-learn's OneClassSVM."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from kernelpipe.estimators.svm import KernelSVM, from_model
from kernelpipe.kernels.formulas import KernelFunction
from kernelpipe.storage.files import PathLike
from kernelpipe.tasks import NOVELTY


class KernelOneClassSVM(OutlierMixin, KernelSVM):
    """Exact one-class novelty detection, with a proof that it is optimal.

    `nu`, `kernel`, `degree`, `gamma`, `coef0`, `tol` and `verbose` mean what they do in
    `sklearn.svm.OneClassSVM`, and so does `offset_`.
    """

    _task = NOVELTY

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        verbose: bool | int = False,
        n_landmarks: int | str = "auto",
        refine: bool = True,
        max_time: float | None = None,
        memory_limit: int | str = "auto",
        n_jobs: int | None = -1,
        scheduler: Any = None,
        checkpoint: PathLike | None = None,
        warm_start: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.verbose = verbose
        self.n_landmarks = n_landmarks
        self.refine = refine
        self.max_time = max_time
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.scheduler = scheduler
        self.checkpoint = checkpoint
        self.warm_start = warm_start
        self.random_state = random_state

    offset_ = from_model(lambda model: -model.intercepts)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, gram: Any = None) -> Self:
        """Learn where the rows X lie. They are never scaled, and y is ignored.

        `gram` is a Gram store of X, made with this kernel, to read in place of computing it.
        """
        return super().fit(X, None, sample_weight, gram)

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores that are positive for normal rows, each within `tol` of its float64 value."""
        check_is_fitted(self)
        return self._each_row(self.model_.scores, X)[:, 0]

    def score_samples(self, X: Any) -> np.ndarray:
        """The scores before `offset_` is taken from them."""
        return self.decision_function(X) + self.offset_
