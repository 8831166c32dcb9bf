"""KernelSVC, which stands in for scikit-learn's SVC."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from kernelpipe.errors import InputError
from kernelpipe.estimators import saving
from kernelpipe.estimators.base import KernelEstimator
from kernelpipe.estimators.inputs import ROWS, laid_out, opened, training_set
from kernelpipe.kernels.formulas import KernelFunction, Matrix, as_matrix, resolve_kernel
from kernelpipe.kernels.store import Store
from kernelpipe.model.fitted import Model
from kernelpipe.model.history import Progress
from kernelpipe.model.options import FitOptions
from kernelpipe.model.stores import GramOrigin
from kernelpipe.model.votes import by_other_class, one_against_rest
from kernelpipe.runtime.arrays import is_lazy, map_array
from kernelpipe.runtime.batches import map_rows
from kernelpipe.runtime.cluster import connect
from kernelpipe.runtime.fits import fit_anywhere
from kernelpipe.runtime.workers import WORTH_SENDING
from kernelpipe.storage.files import PathLike
from kernelpipe.tables.preprocessing import Preprocessing


def _from_model(read: Callable[[Model], Any]) -> Any:
    """A fitted attribute, worked out from the model when it is asked for."""

    def get(self: "KernelSVC") -> Any:
        check_is_fitted(self)
        return read(self.model_)

    return property(get)


def _sign(model: Model) -> int:
    """With two classes SVC turns its signs, so that a positive score means the second."""
    return -1 if len(model.classes) == 2 else 1


def _dual_coef(model: Model) -> Any:
    if model.outcome.kkt_gap is None:  # A landmark serves every pair, not only its class's.
        return _sign(model) * model.coefficients.T.toarray()
    found = _sign(model) * by_other_class(model.coefficients, model.n_support)
    return sparse.csr_array(found) if sparse.issparse(model.vectors) else found


def _coef(model: Model) -> Any:
    if model.kernel.name != "linear":
        raise AttributeError("coef_ is only available when using a linear kernel")
    return _sign(model) * (model.coefficients.T @ model.vectors.astype(np.float64))


class KernelSVC(ClassifierMixin, KernelEstimator):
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
    checkpoint : path, URL or None
        A folder for the fit's progress, from which the same fit resumes after a crash. Rows too
        large for memory are kept there meanwhile, so workers on other machines must share it.
    warm_start : bool
        Start from the last fit's support vectors, wherever they are among the new rows.
    random_state : int, RandomState or None
        Chooses the landmarks and breaks ties. The optimum does not depend on it.

    Attributes
    ----------
    objective_ : the dual objective, with LIBSVM's sign, summed over class pairs
    kkt_gap_ : a float64 upper bound on the worst pair's stopping measure; None without refinement
    converged_ : whether that bound is within `tol`; if not, `cause_` says why
    indefinite_ : whether the kernel was seen to be indefinite, so that the point is only stationary
    n_landmarks_, gamma_ : the values that the fit used
    history_ : the gap over time
    resumed_ : whether the fit went on from its checkpoint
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
        checkpoint: PathLike | None = None,
        warm_start: bool = False,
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
        self.checkpoint = checkpoint
        self.warm_start = warm_start
        self.random_state = random_state

    classes_ = _from_model(lambda model: model.classes)
    support_ = _from_model(lambda model: model.support)
    support_vectors_ = _from_model(lambda model: model.vectors)
    n_support_ = _from_model(lambda model: model.n_support)
    dual_coef_ = _from_model(_dual_coef)
    intercept_ = _from_model(lambda model: _sign(model) * model.intercepts)
    coef_ = _from_model(_coef)
    gamma_ = _from_model(lambda model: model.kernel.gamma)
    objective_ = _from_model(lambda model: model.outcome.objective)
    kkt_gap_ = _from_model(lambda model: model.outcome.kkt_gap)
    converged_ = _from_model(lambda model: model.outcome.converged)
    cause_ = _from_model(lambda model: model.outcome.cause)
    n_landmarks_ = _from_model(lambda model: model.outcome.landmarks)
    indefinite_ = _from_model(lambda model: model.outcome.indefinite)
    history_ = _from_model(lambda model: model.outcome.history)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, gram: Any = None) -> Self:
        """Train on the rows X, which are never scaled, and their labels y.

        `gram` is a Gram store of X, made with this kernel, to read in place of computing it.
        """
        options = self._options()
        given, gram = training_set(KernelSVC(kernel=self.kernel), X, y, sample_weight), opened(gram)
        with (
            connect(self.scheduler) as client,
            self._threads(),
            laid_out(given, self.get_params(), client) as (rows, checkpoint),
        ):
            kernel = resolve_kernel(self.kernel, self.gamma, self.degree, self.coef0, rows)
            if gram is not None:
                GramOrigin(gram.attrs["fingerprint"], kernel.to_json()).is_turned(gram)
            fit = fit_anywhere(
                rows,
                given.y,
                kernel,
                options,
                client,
                gram=gram,
                weights=given.weights,
                progress=_print_progress if self.verbose else None,
                shelf=checkpoint,
                earlier=getattr(self, "model_", None) if self.warm_start else None,
            )
        self._adopt(fit.model, given.names, None)
        self.kernel_entries_, self.entries_read_ = fit.kernel_entries, fit.entries_read
        self.resumed_ = fit.resumed
        if self.verbose:
            print(*filter(None, [fit.warm.note, fit.model.outcome.route]), file=sys.stderr)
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
        return self._each_row(self.model_.predict, X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores laid out as SVC's, each within `tol` of its float64 value."""
        check_is_fitted(self)
        is_ovr = self.decision_function_shape == "ovr"
        return self._each_row(partial(_decisions, self.model_, is_ovr), X)

    @available_if(lambda self: self.model_.sigmoids is not None)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows × classes. Only a model that was trained with --calibrate has this method."""
        return self.model_.probabilities(self._each_row(self.model_.scores, X))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Store the model as arrays and JSON. Another model there is replaced only on request."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        saving.save(
            path,
            saving.Saved(self.model_, self.get_params(), names, self.preprocessing_),
            overwrite,
        )

    def to_sklearn(self) -> Any:
        """The model and any preprocessing as scikit-learn's own objects, with no kernelpipe."""
        from kernelpipe.exports.sklearn import to_sklearn

        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        return to_sklearn(self.model_, self.preprocessing_, self.get_params(), names)

    def _adopt(self, model: Model, names: Any, preprocessing: Preprocessing | None) -> None:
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
        given = {
            one.name: getattr(self, one.name)
            for one in fields(FitOptions)
            if hasattr(self, one.name)
        }
        given["random_state"] = self._seed()
        return FitOptions(**given)

    def _each_row(self, function: Callable[[Any], np.ndarray], X: Any) -> np.ndarray:
        """function(X), on the cluster where there is one and the work repays it."""
        with self._threads():
            if isinstance(X := opened(X), Store):
                return function(X)
            if is_lazy(X):
                with connect(self.scheduler) as client:
                    prepare = self.preprocessing_.transform if self.preprocessing_ else None
                    return map_array(function, X, client, prepare)
            rows = self._rows(X)
            if rows.shape[0] * self.model_.cost < WORTH_SENDING:
                return function(rows)
            with connect(self.scheduler) as client:
                return map_rows(function, rows, client, self.model_.cost)

    def _rows(self, X: Any) -> Matrix:
        if self.preprocessing_:
            return self.preprocessing_.transform(X)
        # as_matrix finds NaN too, but scikit-learn expects that before any fault of shape.
        first = self.kernel == "precomputed"
        return as_matrix(validate_data(self, X, reset=False, ensure_all_finite=first, **ROWS))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")


def load_model(path: PathLike, kernel: KernelFunction | None = None) -> KernelSVC:
    """The model stored at path, with any preprocessing. Pass a custom kernel in again."""
    saved = saving.load(path, kernel)
    estimator = KernelSVC(**saved.parameters)
    estimator._adopt(saved.model, saved.feature_names, saved.preprocessing)
    return estimator


def _decisions(model: Model, is_ovr: bool, rows: Any) -> np.ndarray:
    if len(model.classes) == 2:
        return -model.scores(rows)[:, 0]
    return model.scores(
        rows, partial(one_against_rest, classes=len(model.classes)) if is_ovr else None
    )


def _print_progress(progress: Progress) -> None:
    pairs = f", {progress.pairs_done} of {progress.pairs} pairs" if progress.pairs > 1 else ""
    print(f"{progress.seconds:8.2f} s  gap {progress.gap:.3g}{pairs}", file=sys.stderr)
