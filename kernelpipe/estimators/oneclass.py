"""KernelOneClassSVM, which stands in for scikit-learn's OneClassSVM."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from kernelpipe.estimators.svm import KernelSVM, from_model
from kernelpipe.tasks import NOVELTY


@dataclass(kw_only=True, eq=False, repr=False)
class KernelOneClassSVM(OutlierMixin, KernelSVM):
    """Exact one-class novelty detection, with a proof that it is optimal.

    `nu`, `kernel`, `degree`, `gamma`, `coef0`, `tol` and `verbose` mean what they do in
    `sklearn.svm.OneClassSVM`, and so does `offset_`.
    """

    _task = NOVELTY

    nu: float = 0.5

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
