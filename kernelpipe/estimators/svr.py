"""KernelSVR, which stands in for scikit-learn's SVR."""

from typing import Any

from sklearn.base import RegressorMixin

from kernelpipe.estimators.inputs import computed
from kernelpipe.estimators.svm import KernelSVM
from kernelpipe.kernels.formulas import KernelFunction
from kernelpipe.storage.files import PathLike
from kernelpipe.tasks import REGRESSION


class KernelSVR(RegressorMixin, KernelSVM):
    """Exact kernel support vector regression, with a proof that it is optimal.

    `C`, `epsilon`, `kernel`, `degree`, `gamma`, `coef0`, `tol` and `verbose` mean what they do in
    `sklearn.svm.SVR`. The target is never scaled.
    """

    _task = REGRESSION

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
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
        self.C = C
        self.epsilon = epsilon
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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the targets' variance that the predictions explain."""
        return super().score(X, computed(y), computed(sample_weight))
