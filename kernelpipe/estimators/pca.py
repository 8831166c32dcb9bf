"""KernelPCA, which stands in for scikit-learn's and never holds the kernel matrix."""

import warnings
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import cosine_similarity, pairwise_kernels
from sklearn.utils.validation import check_is_fitted, validate_data

from kernelpipe.errors import InputError
from kernelpipe.estimators.base import KernelEstimator
from kernelpipe.estimators.inputs import ROWS, opened
from kernelpipe.kernels.formulas import Kernel, KernelFunction, as_matrix, resolve_kernel
from kernelpipe.kernels.geometry.mercer import check_sample
from kernelpipe.kernels.geometry.symmetry import check_symmetry
from kernelpipe.kernels.operators.matrix_products import COLUMN_COST
from kernelpipe.kernels.operators.precomputed import PrecomputedKernel
from kernelpipe.kernels.shards import Shards
from kernelpipe.kernels.store import Store
from kernelpipe.limits import memory_budget
from kernelpipe.model.projection import Projection, moved, origin_for
from kernelpipe.runtime.arrays import as_rows, is_lazy, map_array
from kernelpipe.runtime.batches import map_rows
from kernelpipe.runtime.cluster import connect
from kernelpipe.runtime.memory import working_memory
from kernelpipe.runtime.placing import placed
from kernelpipe.setting_kinds import NONNEGATIVE
from kernelpipe.solver.eigen import MOST_PASSES, leading_components

# Beyond this many rows n_components must be given, since all components fill a square matrix.
MOST_ROWS_FOR_ALL = 5000


@dataclass(eq=False, repr=False)
class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """Principal components in a kernel's feature space, with no rows × rows array.

    `n_components`, `kernel`, `gamma`, `degree`, `coef0`, `kernel_params`, `remove_zero_eig` and
    `copy_X` mean what they do in `sklearn.decomposition.KernelPCA`. There is no inverse transform.
    The kernel may also be "laplacian", "chi2" or "tanimoto", and gamma "scale".
    `memory_limit`, `n_jobs` and `scheduler` are as in `KernelSVC`.

    Parameters
    ----------
    tol : float
        The residual allowed to a component, as a share of its eigenvalue. 0 is 1e-10, or 1e-6
        where the rows are float32.
    max_iter : int or None
        The most passes over the kernel matrix.
    random_state : int, RandomState or None
        Chooses the start. The components do not depend on it, unless eigenvalues tie.

    Attributes
    ----------
    eigenvalues_, eigenvectors_, X_fit_, gamma_ : as in scikit-learn
    n_iter_ : the passes made
    """

    n_components: int | None = None
    _: KW_ONLY
    kernel: str | KernelFunction = "linear"
    gamma: float | str | None = None
    degree: int = 3
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    tol: float = 0
    max_iter: int | None = None
    remove_zero_eig: bool = False
    copy_X: bool = True  # noqa: N815 (scikit-learn's name)
    memory_limit: int | str = "auto"
    n_jobs: int | None = -1
    scheduler: Any = None
    random_state: Any = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of the rows X, which are never scaled."""
        # A spare estimator takes note of the columns, so that a failed fit changes nothing.
        spare = KernelPCA()
        X = self._checked(spare, X, reset=True)
        with connect(self.scheduler) as client, self._threads(), self._rows(X, client) as rows:
            count, kernel = self._count(rows.shape[0]), self._kernel(rows)
            origin, memory = origin_for(kernel, rows), working_memory(self.memory_limit, client)
            with placed(kernel, moved(rows, origin), memory, client) as operator:
                if kernel.family.is_precomputed:
                    check_symmetry(rows)
                elif not operator.traits.is_built_in:
                    check_sample(operator)
                limits = rows.dtype, self.tol, self.max_iter or MOST_PASSES
                found = leading_components(operator, count, self._seed(), *limits)
        drops_zeros = self.remove_zero_eig or self.n_components is None
        kept = slice(np.count_nonzero(found.eigenvalues) if drops_zeros else None)
        self.eigenvalues_ = found.eigenvalues[kept].astype(rows.dtype)
        self.eigenvectors_ = found.eigenvectors[:, kept].astype(rows.dtype)
        coefficients = np.ascontiguousarray(found.coefficients[:, kept])
        self._projection = Projection(kernel, origin, coefficients, found.offsets[kept])
        self.X_fit_ = X if isinstance(rows, Shards) and is_lazy(X) else rows if is_lazy(X) else X
        if self.copy_X and self.X_fit_ is X and not (kernel.family.is_precomputed or is_lazy(X)):
            self.X_fit_ = X.copy()
        self.n_features_in_, self.n_iter_ = rows.shape[1], found.passes
        self.gamma_ = kernel.gamma
        self.__dict__.pop("feature_names_in_", None)
        if (names := getattr(spare, "feature_names_in_", None)) is not None:
            self.feature_names_in_ = names
        if not found.converged:
            message = f"The components had not settled after {found.passes} passes. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and give the same rows' coordinates at no further cost."""
        self.fit(X)
        return self.eigenvectors_ * np.sqrt(self.eigenvalues_)

    def transform(self, X: Any) -> np.ndarray:
        """Rows × components. For a precomputed kernel, X is new rows × fitted rows."""
        check_is_fitted(self)
        X, projection = self._checked(self, X, reset=False), self._projection
        is_float32 = X.dtype == self.eigenvalues_.dtype == np.float32
        with connect(self.scheduler) as client, self._threads():
            if isinstance(X, Store):
                memory = memory_budget(self.memory_limit)
                found = projection.of_entries(PrecomputedKernel(X, memory))
            elif projection.kernel.family.is_precomputed:
                found = projection.of_rows(X, X)
            else:
                with self._rows(self.X_fit_, client) as fitted:
                    project = partial(projection.of_rows, fitted)
                    each = fitted.shape[0] * (1 + COLUMN_COST * self._n_features_out)
                    found = (
                        map_array(project, X, client)
                        if is_lazy(X)
                        else map_rows(project, X, client, each)
                    )
        return found.astype(np.float32) if is_float32 else found

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)

    def _checked(self, spare: BaseEstimator, X: Any, reset: bool) -> Any:
        X = opened(X)
        if isinstance(X, Store) and self.kernel != "precomputed":
            raise InputError('X is a Gram store. Use kernel="precomputed", or give the rows.')
        if not isinstance(X, Store) and (not is_lazy(X) or self.kernel == "precomputed"):
            return as_matrix(validate_data(spare, X, reset=reset, **ROWS))
        if not reset and X.shape[1:] != (self.n_features_in_,):
            raise InputError(
                f"X has shape {X.shape}, but the fit had {self.n_features_in_} columns."
            )
        return X

    def _rows(self, X: Any, client: Any) -> AbstractContextManager[Any]:
        if self.kernel == "precomputed":
            return nullcontext(X)
        return as_rows(X, client, None, self.memory_limit)

    def _count(self, rows: int) -> int:
        """The components to find, once the settings are checked."""
        for name in ("n_components", "max_iter"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, Integral) or int(value) < 1):
                raise InputError(f"{name} is {value!r}. Give a whole number from 1 up, or None.")
        NONNEGATIVE.check("tol", self.tol)
        if self.n_components is None and rows > MOST_ROWS_FOR_ALL:
            raise InputError(
                f"n_components is None, and all the components of {rows:,} rows would fill a "
                f"{rows:,} × {rows:,} array. Give n_components."
            )
        return int(self.n_components or rows)

    def _kernel(self, rows: Any) -> Kernel:
        kernel = cosine_similarity if self.kernel == "cosine" else self.kernel
        if callable(self.kernel):
            kernel = _on_blocks(partial(self.kernel, **(self.kernel_params or {})), rows)
        gamma = "auto" if self.gamma is None else self.gamma
        return resolve_kernel(kernel, gamma, self.degree, self.coef0, rows)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "eigenvalues_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _on_blocks(function: KernelFunction, rows: Any) -> KernelFunction:
    """The kernel as a function of two blocks. One that takes two single rows is looped over."""
    # Neither height is the rows' width, so that np.dot(x, y) cannot pass for a block's values.
    heights = (2, 3) if rows.shape[1] > 3 else (4, 5)
    blocks = [rows[np.arange(height) % rows.shape[0]].astype(np.float64) for height in heights]
    with suppress(Exception):
        if np.shape(function(*blocks)) == heights:
            return function
    if np.size(value := function(blocks[0][0], blocks[1][0])) != 1:
        raise InputError(
            f"The kernel function returned shape {np.shape(value)}. It must take two blocks of "
            "rows and return a value for each pair, or take two rows and return one."
        )
    return partial(pairwise_kernels, metric=function)
