"""KernelSVR, which stands in for scikit-learn's SVR."""

from dataclasses import dataclass
from typing import Any

from sklearn.base import RegressorMixin

from kernelpipe.estimators.inputs import computed
from kernelpipe.estimators.svm import KernelSVM
from kernelpipe.tasks import REGRESSION


@dataclass(kw_only=True, eq=False, repr=False)
class KernelSVR(RegressorMixin, KernelSVM):
    """Exact kernel support vector regression, with a proof that it is optimal.

    `C`, `epsilon`, `kernel`, `degree`, `gamma`, `coef0`, `tol` and `verbose` mean what they do in
    `sklearn.svm.SVR`. The target is never scaled.
    """

    _task = REGRESSION

    C: float = 1.0
    epsilon: float = 0.1

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the targets' variance that the predictions explain."""
        return super().score(X, computed(y), computed(sample_weight))
