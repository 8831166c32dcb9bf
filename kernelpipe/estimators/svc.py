"""KernelSVC, which stands in for scikit-learn's SVC."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from kernelpipe.errors import InputError
from kernelpipe.estimators.inputs import computed
from kernelpipe.estimators.svm import KernelSVM, from_model, recorded
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fitted import Model
from kernelpipe.model.votes import one_against_rest
from kernelpipe.tasks import CLASSIFICATION


@dataclass(kw_only=True, eq=False, repr=False)
class KernelSVC(ClassifierMixin, KernelSVM):
    """An exact kernel support vector classifier, with a proof that it is optimal.

    `C`, `kernel`, `degree`, `gamma`, `coef0`, `tol`, `class_weight`, `decision_function_shape`,
    `break_ties` and `verbose` mean what they do in `sklearn.svm.SVC`.
    """

    _task = CLASSIFICATION

    C: float = 1.0
    class_weight: str | dict[Any, float] | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False

    classes_ = from_model(lambda model: model.classes)
    class_weight_ = from_model(lambda model: np.array(recorded(model, "class_weights")))

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row."""
        check_is_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self.decision_function(X).argmax(axis=1)]
        return super().predict(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores laid out as SVC's, each within `tol` of its float64 value."""
        check_is_fitted(self)
        is_ovr = self.decision_function_shape == "ovr"
        return self._each_row(partial(_decisions, self.model_, is_ovr), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that are given their own class."""
        return super().score(X, computed(y), computed(sample_weight))

    @available_if(lambda self: self.model_.sigmoids is not None)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows × classes. Only a model that was trained with --calibrate has this method."""
        return self.model_.probabilities(self._each_row(self.model_.scores, X))

    def _options(self) -> FitOptions:
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise InputError(
                f'decision_function_shape is {self.decision_function_shape!r}. Give "ovr" or "ovo".'
            )
        return super()._options()


def _decisions(model: Model, is_ovr: bool, rows: Any) -> np.ndarray:
    if len(model.classes) == 2:
        return -model.scores(rows)[:, 0]
    return model.scores(
        rows, partial(one_against_rest, classes=len(model.classes)) if is_ovr else None
    )
