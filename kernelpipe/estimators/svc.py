"""KernelSVC, which stands in for scikit-learn's SVC."""

import copy
import sys
import warnings
from collections.abc import Callable
from dataclasses import fields
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.estimators import saving
from kernelpipe.kernels.formulas import KernelFunction, Matrix, as_matrix, resolve_kernel
from kernelpipe.kernels.gram import operator_for
from kernelpipe.model.classifier import Classifier
from kernelpipe.model.fitting import fit_classifier
from kernelpipe.model.history import Progress
from kernelpipe.model.options import FitOptions
from kernelpipe.model.votes import by_other_class, one_against_rest
from kernelpipe.runtime.cluster import address_of, connect, inside_task
from kernelpipe.runtime.sharded import spread_over
from kernelpipe.storage.files import PathLike
from kernelpipe.tables.preprocessing import Preprocessing

_ROWS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def _from_model(read: Callable[[Classifier], Any]) -> Any:
    """A fitted attribute, worked out from the model when it is asked for."""

    def get(self: "KernelSVC") -> Any:
        check_is_fitted(self)
        return read(self.model_)

    return property(get)


def _sign(model: Classifier) -> int:
    """With two classes SVC turns its signs, so that a positive score means the second."""
    return -1 if len(model.classes) == 2 else 1


def _dual_coef(model: Classifier) -> Any:
    if model.outcome.kkt_gap is None:  # A landmark serves every pair, not only its class's.
        return _sign(model) * model.coefficients.T.toarray()
    found = _sign(model) * by_other_class(model.coefficients, model.n_support)
    return sparse.csr_array(found) if sparse.issparse(model.vectors) else found


class KernelSVC(ClassifierMixin, BaseEstimator):
    """An exact kernel support vector classifier, with a proof that it is optimal.

    `C`, `kernel`, `degree`, `gamma`, `coef0`, `tol`, `class_weight`, `decision_function_shape`,
    `break_ties` and `verbose` mean what they do in `sklearn.svm.SVC`. The kernel may also be
    "laplacian", "chi2" or "tanimoto".

    Parameters
    ----------
    n_landmarks : "auto" or int
        Landmarks of the Nyström model that refinement starts from. 0 is a cold start.
    refine : bool
        False keeps the Nyström model, which predicts from its landmarks alone.
    max_time : float or None
        Seconds after which the fit returns what it has, marked unconverged.
    memory_limit : "auto", bytes, or text such as "2GB"
        Working memory, beyond the rows themselves. "auto" is a quarter of the machine's.
    n_jobs : int
        Threads. -1 is every core.
    scheduler : address, Client, cluster or None
        The Dask cluster to use. None is the active client if there is one, else threads.
    random_state : int, RandomState or None
        Chooses the landmarks and breaks ties. The optimum does not depend on it.

    Attributes
    ----------
    objective_ : the dual objective, with LIBSVM's sign, summed over class pairs
    kkt_gap_ : a float64 upper bound on the worst pair's stopping measure; None without refinement
    converged_ : whether that bound is within `tol`; if not, `cause_` says why
    n_landmarks_, gamma_ : the values that the fit used
    history_ : the gap over time
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        class_weight: str | dict[Any, float] | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        verbose: bool | int = False,
        n_landmarks: int | str = "auto",
        refine: bool = True,
        max_time: float | None = None,
        memory_limit: int | str = "auto",
        n_jobs: int | None = -1,
        scheduler: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.class_weight = class_weight
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.verbose = verbose
        self.n_landmarks = n_landmarks
        self.refine = refine
        self.max_time = max_time
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.scheduler = scheduler
        self.random_state = random_state

    classes_ = _from_model(lambda model: model.classes)
    support_ = _from_model(lambda model: model.support)
    support_vectors_ = _from_model(lambda model: model.vectors)
    n_support_ = _from_model(lambda model: model.n_support)
    dual_coef_ = _from_model(_dual_coef)
    intercept_ = _from_model(lambda model: _sign(model) * model.intercepts)
    gamma_ = _from_model(lambda model: model.kernel.gamma)
    objective_ = _from_model(lambda model: model.outcome.objective)
    kkt_gap_ = _from_model(lambda model: model.outcome.kkt_gap)
    converged_ = _from_model(lambda model: model.outcome.converged)
    cause_ = _from_model(lambda model: model.outcome.cause)
    n_landmarks_ = _from_model(lambda model: model.outcome.landmarks)
    history_ = _from_model(lambda model: model.outcome.history)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows X, which are never scaled, and their labels y."""
        options = self._options()
        # A failed fit leaves an earlier model whole, its feature names included.
        described = KernelSVC()
        X, y = validate_data(described, X, y, ensure_all_finite=False, **_ROWS)
        if y.dtype.kind not in "biu":
            check_classification_targets(y)
        X = as_matrix(X)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, X, dtype=np.float64)
        kernel = resolve_kernel(self.kernel, self.gamma, self.degree, self.coef0, X)
        with connect(self.scheduler) as client, self._threads():
            operator = operator_for(kernel, X)
            with spread_over(client, operator) as spread:
                fit = fit_classifier(
                    X,
                    y,
                    kernel,
                    options,
                    weights=sample_weight,
                    operator=operator,
                    progress=_print_progress if self.verbose else None,
                    spread=spread,
                )
        self._adopt(fit.model, getattr(described, "feature_names_in_", None), None)
        self.kernel_entries_ = fit.kernel_entries
        if self.cause_:
            message = f"Stopped at a gap of {self.kkt_gap_:.3g}, above tol: {self.cause_}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row."""
        check_is_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self.decision_function(X).argmax(axis=1)]
        with self._threads():
            return self.model_.predict(self._rows(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores laid out as SVC's, each within `tol` of its float64 value."""
        check_is_fitted(self)
        with self._threads():
            scores = self.model_.scores(self._rows(X))
        if len(self.classes_) == 2:
            return -scores[:, 0]
        if self.decision_function_shape == "ovr":
            return one_against_rest(scores, len(self.classes_))
        return scores

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Store the model as arrays and JSON. Another model there is replaced only on request."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        saving.save(
            path,
            saving.Saved(self.model_, self.get_params(), names, self.preprocessing_),
            overwrite,
        )

    def _adopt(self, model: Classifier, names: Any, preprocessing: Preprocessing | None) -> None:
        self.model_, self.preprocessing_ = model, preprocessing
        self.n_features_in_ = model.n_features
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = np.asarray(names, dtype=object)

    def _options(self) -> FitOptions:
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise InputError(
                f'decision_function_shape is {self.decision_function_shape!r}. Give "ovr" or "ovo".'
            )
        given = {field.name: getattr(self, field.name) for field in fields(FitOptions)}
        if not isinstance(self.random_state, Integral):
            given["random_state"] = int(check_random_state(self.random_state).randint(1 << 30))
        return FitOptions(**given)

    def _rows(self, X: Any) -> Matrix:
        if self.preprocessing_:
            X = saving.columns_as_trained(X, self.preprocessing_)
        rows = as_matrix(validate_data(self, X, reset=False, **_ROWS))
        return self.preprocessing_.apply(rows) if self.preprocessing_ else rows

    def _threads(self) -> Any:
        if not isinstance(self.n_jobs, Integral | None) or self.n_jobs == 0:
            raise InputError(f"n_jobs is {self.n_jobs!r}. Give a count, or -1 for every core.")
        return threads.using(1 if inside_task() else self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __sklearn_clone__(self) -> Self:
        """A client or a cluster cannot be copied, so clones share it."""
        local = copy.copy(self).set_params(scheduler=None)
        return BaseEstimator.__sklearn_clone__(local).set_params(scheduler=self.scheduler)

    def __getstate__(self) -> dict[str, Any]:
        """Nor can one be pickled, so its address is."""
        return super().__getstate__() | {"scheduler": address_of(self.scheduler)}


def load_model(path: PathLike, kernel: KernelFunction | None = None) -> KernelSVC:
    """The model stored at path, with any preprocessing. Pass a custom kernel in again."""
    saved = saving.load(path, kernel)
    estimator = KernelSVC(**saved.parameters)
    estimator._adopt(saved.model, saved.feature_names, saved.preprocessing)
    return estimator


def _print_progress(progress: Progress) -> None:
    pairs = f", {progress.pairs_done} of {progress.pairs} pairs" if progress.pairs > 1 else ""
    print(f"{progress.seconds:8.2f} s  gap {progress.gap:.3g}{pairs}", file=sys.stderr)
