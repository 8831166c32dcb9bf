"""What the support vector estimators share: fitting, fitted attributes, scoring and saving."""

import math
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from kernelpipe.estimators import saving
from kernelpipe.estimators.base import KernelEstimator
from kernelpipe.estimators.inputs import ROWS, opened, prepared_for_fit, training_set
from kernelpipe.kernels.formulas import KernelFunction, Matrix, as_matrix, resolve_kernel
from kernelpipe.kernels.store import Store
from kernelpipe.limits import memory_budget
from kernelpipe.model.fit.history import Progress
from kernelpipe.model.fit.options import HARD_MARGIN, FitOptions
from kernelpipe.model.fit.unscaled import check_scaling
from kernelpipe.model.fit.warm import warm_start
from kernelpipe.model.fitted import Model
from kernelpipe.model.scoring import GramRows
from kernelpipe.model.stores import GramOrigin
from kernelpipe.model.votes import by_other_class
from kernelpipe.runtime.arrays import is_lazy, map_array
from kernelpipe.runtime.batches import map_rows
from kernelpipe.runtime.cluster import connect
from kernelpipe.runtime.fits import fit_anywhere
from kernelpipe.runtime.workers import WORTH_SENDING
from kernelpipe.storage.files import PathLike
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tasks import Task
lazy from kernelpipe.exports.sklearn import to_sklearn


def from_model(read: Callable[[Model], Any]) -> Any:
    """A fitted attribute, worked out from the model when it is asked for."""

    def get(self: KernelSVM) -> Any:
        check_is_fitted(self)
        found = read(self.model_)
        return self._sparse_type(found) if sparse.issparse(found) else found

    return property(get)


def recorded(model: Model, name: str) -> Any:
    """A fact about the fit that older files lack."""
    if (value := getattr(model.outcome, name)) is None:
        raise AttributeError(f"This model was saved without its {name}. Train it again.")
    return value


def _sign(model: Model) -> int:
    """With two classes SVC flips its signs, so that a positive score means the second."""
    return -1 if len(model.classes) == 2 else 1


def _dual_coef(model: Model) -> Any:
    # A Nyström model's landmark serves every pair, not only those of its class.
    if len(model.classes) <= 2 or model.outcome.kkt_gap is None:
        found = model.coefficients.T.toarray()
    else:
        found = by_other_class(model.coefficients, model.n_support)
    found *= _sign(model)
    return sparse.csr_array(found) if sparse.issparse(model.vectors) else found


def _coef(model: Model) -> Any:
    if not model.kernel.family.is_linear:
        raise AttributeError("coef_ is only available when using a linear kernel")
    return _sign(model) * (model.coefficients.T @ model.vectors.astype(np.float64))


@dataclass(kw_only=True, eq=False, repr=False)
class KernelSVM(KernelEstimator):
    """The kernel may also be "laplacian", "chi2" or "tanimoto".

    Parameters
    ----------
    n_landmarks : "auto", int, or indices of training rows
        The landmarks of the Nyström model that refinement starts from, or how many to draw.
        0 is a cold start.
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
    kkt_gap_ : a float64 upper bound on the worst pair's stopping measure; None without
        refinement, or if max_time ended the fit within a long kernel product
    converged_ : whether that bound is within `tol`; if not, `cause_` says why
    indefinite_ : whether the kernel was seen to be indefinite, so that the point is only stationary
    n_landmarks_, gamma_ : the values that the fit used
    history_ : the gap over time
    rounds_ : the kernel products over all rows that refinement took, summed over class pairs
    serial_share_ : the share of the fit's seconds that more workers could not shorten
    resumed_ : whether the fit went on from its checkpoint
    """

    _task: ClassVar[Task]
    # Sparse attributes are matrices if the training rows were, and arrays otherwise.
    _sparse_type = sparse.csr_array

    kernel: str | KernelFunction = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    verbose: bool | int = False
    n_landmarks: int | str | ArrayLike = "auto"
    refine: bool = True
    max_time: float | None = None
    memory_limit: int | str = "auto"
    n_jobs: int | None = -1
    scheduler: Any = None
    checkpoint: PathLike | None = None
    warm_start: bool = False
    random_state: Any = 0

    def __init_subclass__(cls, **named: Any) -> None:
        super().__init_subclass__(**named)
        if "_task" in vars(cls):
            cls.__doc__ = f"{cls.__doc__}\n    {KernelSVM.__doc__}"

    support_ = from_model(lambda model: model.support)
    support_vectors_ = from_model(lambda model: model.vectors)
    n_support_ = from_model(lambda model: model.n_support)
    dual_coef_ = from_model(_dual_coef)
    intercept_ = from_model(lambda model: _sign(model) * model.intercepts)
    coef_ = from_model(_coef)
    shape_fit_ = from_model(lambda model: (recorded(model, "rows"), model.n_features))
    gamma_ = from_model(lambda model: model.kernel.gamma)
    objective_ = from_model(lambda model: model.outcome.objective)
    kkt_gap_ = from_model(lambda model: model.outcome.kkt_gap)
    converged_ = from_model(lambda model: model.outcome.converged)
    cause_ = from_model(lambda model: model.outcome.cause)
    n_landmarks_ = from_model(lambda model: model.outcome.landmarks)
    indefinite_ = from_model(lambda model: model.outcome.indefinite)
    history_ = from_model(lambda model: model.outcome.history)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, gram: Any = None) -> Self:
        """Train on the rows X, which are never scaled, and their labels or targets y.

        `gram` is a Gram store of X, made with this kernel, to read in place of computing it.
        """
        options, spare = self._options(), type(self)().set_params(kernel=self.kernel)
        given, gram = training_set(spare, self._task, X, y, sample_weight), opened(gram)
        with (
            connect(self.scheduler, options.max_time) as client,
            self._threads(),
            prepared_for_fit(given, self.get_params(), client) as (data, checkpoint),
        ):
            kernel = resolve_kernel(self.kernel, self.gamma, self.degree, self.coef0, data.X)
            if gram is not None:  # This raises if the store was made with another kernel.
                GramOrigin(gram.attrs["fingerprint"], kernel.to_json()).is_transposed(gram)
            earlier = getattr(self, "model_", None) if self.warm_start else None
            warm = warm_start(earlier, data, kernel, options)
            fit = fit_anywhere(
                data,
                kernel,
                options,
                client,
                warm.start,
                gram=gram,
                progress=_print_progress if self.verbose else None,
                checkpoint=checkpoint,
            )
            check_scaling(fit.model, data, options)
        self._adopt(fit.model, getattr(spare, "feature_names_in_", None), None)
        self.kernel_entries_, self.entries_read_ = fit.kernel_entries, fit.entries_read
        self.resumed_, self.rounds_ = fit.resumed, fit.rounds
        self.serial_share_ = fit.division.serial_share
        self._sparse_type = (
            sparse.csr_matrix if isinstance(X, sparse.spmatrix) else sparse.csr_array
        )
        if self.verbose:
            print(*filter(None, [warm.note, fit.model.outcome.route]), file=sys.stderr)
        if self.cause_:
            gap = "an unknown gap" if self.kkt_gap_ is None else f"a gap of {self.kkt_gap_:.3g}"
            message = f"Stopped short, at {gap}: {self.cause_}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class or value. In novelty detection, 1 for a normal row and −1 otherwise."""
        check_is_fitted(self)
        return self._each_row(self.model_.predict, X)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Store the model as arrays and JSON. Another model there is replaced only on request."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        saved = saving.Saved(self.model_, self.get_params(), names, self.preprocessing_)
        saving.save(path, saved, overwrite)

    def to_sklearn(self) -> Any:
        """The model and any preprocessing as scikit-learn's own objects, with no kernelpipe."""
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
        given = {
            one.name: getattr(self, one.name)
            for one in fields(FitOptions)
            if hasattr(self, one.name)
        }
        if given.get("C") == math.inf:
            given["C"] = HARD_MARGIN
        given["random_state"] = self._seed()
        return FitOptions(task=self._task.name, **given)

    def _each_row(self, function: Callable[[Any], np.ndarray], X: Any) -> np.ndarray:
        """function(X), on the cluster where there is one and the work repays it."""
        with self._threads():
            if isinstance(X := opened(X), Store):
                return function(GramRows(X, memory_budget(self.memory_limit)))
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
        is_plain = type(X) is np.ndarray and X.dtype.char in "fd" and X.size
        is_plain = is_plain and X.shape[1:] == (self.n_features_in_,)
        if is_plain and not hasattr(self, "feature_names_in_"):
            return as_matrix(X)  # The other checks would take a fifth of one row's time.
        # as_matrix finds NaN too, but scikit-learn's checks expect it reported before a bad shape.
        first = self.kernel == "precomputed"
        return as_matrix(validate_data(self, X, reset=False, ensure_all_finite=first, **ROWS))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")


def _print_progress(progress: Progress) -> None:
    pairs = f", {progress.pairs_done} of {progress.pairs} pairs" if progress.pairs > 1 else ""
    print(
        f"{progress.seconds:8.2f} s  gap {progress.gap:.3g}{pairs}{progress.product_note}",
        file=sys.stderr,
    )
