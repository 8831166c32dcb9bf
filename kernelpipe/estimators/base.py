"""The base of every estimator, which handles `n_jobs`, `scheduler` and `random_state`."""

import copy
from numbers import Integral
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from kernelpipe.errors import InputError
from kernelpipe.runtime.cluster import address_of, own_threads


class KernelEstimator(BaseEstimator):
    kernel: Any
    n_jobs: int | None
    scheduler: Any
    random_state: Any

    def _threads(self) -> Any:
        if not isinstance(self.n_jobs, Integral | None) or self.n_jobs == 0:
            raise InputError(f"n_jobs is {self.n_jobs!r}. Give a count, or -1 for every core.")
        return own_threads(self.n_jobs)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(1 << 30))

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
        """A client or a cluster cannot be pickled, so its address is stored instead."""
        return super().__getstate__() | {"scheduler": address_of(self.scheduler)}
