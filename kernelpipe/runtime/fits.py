"""A whole fit, on threads or a cluster. The estimators and the commands both enter here."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np
lazy from distributed import Client

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.operators.stored import GramCache
from kernelpipe.kernels.shards import AnyRows, bytes_of
from kernelpipe.kernels.store import Store
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.model.fit.fitting import Fit, fit_model
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.starts import Start
from kernelpipe.model.fit.targets import TrainingSet
from kernelpipe.model.stores import GramOrigin
from kernelpipe.runtime import workers
from kernelpipe.runtime.memory import check_fits, working_memory
from kernelpipe.runtime.placing import placed
from kernelpipe.runtime.roster import NoWorkers, awaited_workers, present_workers
from kernelpipe.runtime.tile_tasks import agrees
from kernelpipe.storage.fingerprint import rows_fingerprint
from kernelpipe.storage.function_digest import function_digest

# A max_time that has run out. Zero would mean no limit.
_NO_TIME = 1e-9
# Entries of a Gram store that are compared with its function at a time.
_COMPARED_ENTRIES = 1 << 24


def fit_anywhere(
    data: TrainingSet,
    kernel: Kernel,
    options: FitOptions,
    client: Client | None,
    start: Start | None = None,
    *,
    gram: Store | None = None,
    cache: GramCache | None = None,
    **rest: Any,
) -> Fit:
    """Call `fit_model` with an operator that suits the rows, the memory and the cluster.

    All entries are read from `gram`, or from X if that is a store itself. A `cache` is read only
    where that is faster than computing. Other keywords go to `fit_model`.
    """
    X = data.X
    if client is not None and not present_workers(client):
        client, options = _wait_for_workers(client, X, kernel, options)
    check_fits(X.shape[0], 0 if isinstance(X, Store) else bytes_of(X) / X.shape[0], client)
    options = replace(options, memory_limit=working_memory(options.memory_limit, client))
    if isinstance(X, Store):
        gram = X
    elif gram and gram.attrs["fingerprint"] != rows_fingerprint(X):
        raise InputError(
            "The Gram store was made from other rows than these, or from rows scaled another "
            "way. Give the same data, in the same order, or make the store again."
        )
    source = X if gram is None else gram
    how = cache, options.route, options.max_time
    with placed(kernel, source, options.memory, client, *how) as operator:
        if gram is not None and kernel.function and not isinstance(X, Store):
            with placed(kernel, X, options.memory, client, max_time=options.max_time) as computed:
                is_known = gram.attrs.get("function") == function_digest(kernel.function)
                _check_same(operator, computed, gram.dtype, 3 if is_known else operator.size)
        fit = fit_model(data, kernel, options, operator, start, **rest)
    if gram is None:
        return fit
    if kernel.family.is_builtin and gram.dtype != np.float64 and fit.model.outcome.converged:
        # The model will compute its kernel, so its gap must not rest on rounded entries.
        spent = sum(fit.seconds.values())
        left = options.max_time and max(options.max_time - spent, _NO_TIME)
        options = replace(options, max_time=left)
        with placed(kernel, X, options.memory, client, max_time=options.max_time) as operator:
            exact = fit_model(data, kernel, options, operator, fit.start, **rest)
        seconds = {name: fit.seconds[name] + exact.seconds[name] for name in fit.seconds}
        fit = exact._replace(entries_read=fit.entries_read, seconds=seconds, resumed=fit.resumed)
    return fit._replace(model=replace(fit.model, origin=GramOrigin.of(gram)))


def _wait_for_workers(
    client: Client, X: AnyRows | Store, kernel: Kernel, options: FitOptions
) -> tuple[Client | None, FitOptions]:
    """Wait for an empty cluster's first worker, and take that time from `max_time`.

    The client is dropped if the fit is too small to need workers, or if none joins in time.
    """
    if kernel.family.is_builtin and X.shape[0] ** 2 * X.shape[1] < workers.WORTH_SENDING:
        return None, options
    deadline = time.monotonic() + (options.max_time or math.inf)
    try:
        awaited_workers(client, deadline)
    except NoWorkers:
        return None, replace(options, max_time=_NO_TIME)
    left = options.max_time and max(deadline - time.monotonic(), _NO_TIME)
    return client, replace(options, max_time=left)


def _check_same(
    stored: KernelOperator, computed: KernelOperator, dtype: np.dtype, columns: int
) -> None:
    """Refuse a Gram store whose first columns differ from those that the function computes."""
    rows, step = np.arange(stored.size), max(1, _COMPARED_ENTRIES // stored.size)
    for some in np.array_split(rows[:columns], math.ceil(min(columns, stored.size) / step)):
        theirs, ours = (each.tile(rows, some, FLOAT64) for each in (stored, computed))
        if not agrees(theirs, ours, dtype):
            raise InputError(
                "The Gram store was made by another kernel function than this one, or before it "
                "was edited. Make the store again, with overwrite=True."
            )
