"""A start from an earlier model, whose support vectors are found again by their content."""

from typing import NamedTuple

import numpy as np

from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.hashes import row_hashes, with_classes
from kernelpipe.kernels.shards import Shards
from kernelpipe.kernels.store import Store
from kernelpipe.model.fit.duplicates import Coefficients
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.pairs import pair_number
from kernelpipe.model.fit.starts import Start
from kernelpipe.model.fit.targets import TrainingSet, targets_of
from kernelpipe.model.fitted import Model

# A warm start saves nothing if a smaller share of Σ|β| is on rows that are found again, or if γ or
# C has changed by a larger factor.
LEAST_FOUND, GAMMA_FACTOR, C_FACTOR = 0.8, 1.3, 10


class WarmStart(NamedTuple):
    """`start` is None where a cold start will be quicker. `note` tells the user which, and why."""

    start: Start | None
    note: str


def warm_start(
    earlier: Model | None, data: TrainingSet, kernel: Kernel, options: FitOptions
) -> WarmStart:
    """Match rows by their keys if both sides have them, since scaling changes as a table grows."""
    if earlier is None or not options.refine:
        return WarmStart(None, "")
    targets, X, keys, C = targets_of(data, options), data.X, data.keys, options.C
    classes, codes = targets.classes, targets.codes
    if earlier.task != options.task:
        return WarmStart(None, f"Starting cold: the earlier model's task is {earlier.task}.")
    if earlier.outcome.kkt_gap is None:
        return WarmStart(
            None, "Starting cold: a Nyström model has no support vectors to start from."
        )
    if not _is_close(earlier.kernel, kernel):
        return WarmStart(
            None, "Starting cold: the earlier model's kernel is too far from this one."
        )
    if not 1 / C_FACTOR <= C / earlier.outcome.C <= C_FACTOR:
        return WarmStart(None, "Starting cold: the earlier model's C is too far from this one.")
    if keys is not None and earlier.keys is not None:
        theirs = earlier.keys
    elif kernel.family.is_precomputed:
        theirs, keys = earlier.support.astype(np.uint64), np.arange(len(codes), dtype=np.uint64)
    else:
        assert not isinstance(X, Store)
        theirs = row_hashes(earlier.vectors)
        keys = X.hashes if isinstance(X, Shards) else row_hashes(X)
    places = {name: code for code, name in enumerate(classes.tolist())}
    # Each earlier class's code in this fit, or −1 if it is gone.
    now = np.array([places.get(name, -1) for name in earlier.classes.tolist()] or [0])
    own = np.repeat(now, earlier.n_support)
    rows = _matched(with_classes(theirs, own), with_classes(keys, codes))

    terms = earlier.coefficients.tocoo()
    a, b = (now[side[terms.col]] for side in np.triu_indices(len(now), int(len(now) > 1)))
    first, second, row = np.minimum(a, b), np.maximum(a, b), rows[terms.row]
    kept = (row >= 0) & (first >= 0)
    share = abs(terms.data) @ kept / max(abs(terms.data).sum(), 1e-300)
    found = f"{np.count_nonzero(rows >= 0):,} of the earlier model's {len(rows):,} support vectors"
    if share < LEAST_FOUND:
        return WarmStart(None, f"Starting cold: only {found} are among these rows.")
    pair, values = terms.col, terms.data / earlier.outcome.unit
    if len(classes):
        pair = pair_number(first, second, len(classes))
        values = np.where(codes[row] == first, 1, -1) * abs(values)
    # Coefficients at their bound mostly stay there, so they are scaled with C.
    values *= C / earlier.outcome.C
    order = np.flatnonzero(kept)[np.argsort(pair[kept], kind="stable")]
    by_pair = np.split(order, np.searchsorted(pair[order], np.arange(1, len(targets.pairs))))
    start = Start([Coefficients(row[at], values[at]) for at in by_pair])
    return WarmStart(start, f"Starting from {found}.")


def _is_close(one: Kernel, other: Kernel) -> bool:
    ours, theirs = one.in_use(), other.in_use()
    low, high = sorted(each.pop("gamma", 1.0) for each in (ours, theirs))
    return ours == theirs and high <= GAMMA_FACTOR * low


def _matched(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each wanted key is among the keys, or −1. Repeated keys are paired off in turn."""
    asking, order = np.argsort(wanted, kind="stable"), np.argsort(keys, kind="stable")
    wanted, keys = wanted[asking], keys[order]
    at = np.searchsorted(keys, wanted) + np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    rows = np.empty(len(wanted), np.int64)
    rows[asking] = np.where(
        at < np.searchsorted(keys, wanted, "right"), order[np.minimum(at, len(keys) - 1)], -1
    )
    return rows
