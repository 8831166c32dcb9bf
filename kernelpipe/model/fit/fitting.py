"""Fitting a model: a Nyström model of every class pair, and then its exact refinement."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.geometry.mercer import check_sample
from kernelpipe.kernels.geometry.symmetry import check_symmetry
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.shards import AnyRows
from kernelpipe.kernels.store import Store
from kernelpipe.kernels.tiles.blocks import Space
from kernelpipe.model.fit.checkpoints import ArrayFolder, Journal
from kernelpipe.model.fit.duplicates import Duplicates, stacked
from kernelpipe.model.fit.history import History, Progress
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.pairs import PairFit, Pairs, Start, Stop, Stretched
from kernelpipe.model.fit.refining import refine_pairs
from kernelpipe.model.fit.starts import approximate_pairs, choose_landmarks, from_duals, to_duals
from kernelpipe.model.fit.targets import Targets, targets_of
from kernelpipe.model.fit.warm import Warm, warm_start
from kernelpipe.model.fitted import Model, Outcome
from kernelpipe.solver.certificate import Snapshot
from kernelpipe.solver.refine import OUT_OF_TIME, Budget

# What two snapshots take for each variable.
SNAPSHOT_BYTES = 66
# A regression that aims below this share of tol may find that out of reach, and settle for tol.
FAR_FINER = 0.1


class Fit(NamedTuple):
    model: Model
    # A start for another fit.
    duals: np.ndarray
    kernel_entries: int
    entries_read: int
    seconds: dict[str, float]
    # Whether it went on from a checkpoint.
    resumed: bool
    snapshots: list[Snapshot | None]
    warm: Warm

    def stretched(self, factor: float) -> np.ndarray | list[Start | None]:
        """A start for the same fit with C so many times as large: bounded values stay bounded."""
        if not any(self.snapshots):
            return self.duals * [1, 1, factor]
        return [snapshot and Stretched(snapshot, factor) for snapshot in self.snapshots]


def fit_model(
    X: AnyRows | Store,
    y: np.ndarray | None,
    kernel: Kernel,
    options: FitOptions,
    operator: KernelOperator,
    *,
    weights: np.ndarray | None = None,
    landmarks: np.ndarray | None = None,
    start: np.ndarray | list[Start | None] | None = None,
    earlier: Model | None = None,
    keys: np.ndarray | None = None,
    keep_snapshots: bool = False,
    progress: Callable[[Progress], None] | None = None,
    checkpoint: ArrayFolder | None = None,
) -> Fit:
    """Fit the rows X to any labels or targets y, through their operator, saving on the checkpoint.

    `landmarks` overrides their choice, and `start` the Nyström step. An `earlier` model
    overrides both, if enough of its rows are here: those with the same `keys`, or else values.
    """
    stop = Stop(time.time() + (options.max_time or math.inf))
    targets = targets_of(X.shape[0], y, weights, options)
    history = History(len(targets.pairs), progress)
    journal = Journal(checkpoint) if checkpoint and options.refine else None
    tally, before = operator.tally, replace(operator.tally)
    if kernel.name == "precomputed":
        assert isinstance(X, np.ndarray | Store)
        check_symmetry(X)
    indefinite = not kernel.is_psd and not check_sample(operator).is_psd
    duplicates = Duplicates(operator.first_duplicates(targets.groups), targets.bounds)
    pairs, fineness = Pairs(operator, targets, duplicates), targets.fineness(operator)

    starts: Sequence[Any] = [None] * len(pairs.names)
    warm = Warm(None, "")
    if earlier and options.refine:
        warm = warm_start(earlier, X, keys, targets, kernel)
        if warm.duals is not None:
            start, landmarks = warm.duals, None
    if start is None and (saved := journal and journal.start()):
        start, landmarks = saved["duals"], saved["landmarks"]
    if isinstance(start, list):
        starts = start
    elif start is not None:
        starts = list(from_duals(start, len(pairs.names), duplicates))
    else:
        landmarks, share = (
            choose_landmarks(operator, pairs, options) if landmarks is None else (landmarks, 1.0)
        )
        if len(chosen := landmarks):
            fits, starts = approximate_pairs(operator, pairs, chosen, share, options, stop)
            if journal and not stop():
                journal.keep_start(lambda: {"duals": to_duals(starts), "landmarks": chosen})
    seconds = {"nystrom": history.seconds}
    if options.refine:
        variables = pairs.typical_size * len(pairs.names)
        keeps = keep_snapshots and SNAPSHOT_BYTES * variables < options.block_memory
        space, seed = Space(options.block_memory), int(options.random_state)
        enough = options.tol if options.task == "regression" and fineness < FAR_FINER else 0.0
        budget = Budget(options.tol * fineness, space, stop, seed, keeps, enough)
        with journal or nullcontext():
            fits = refine_pairs(operator, pairs, duplicates, starts, budget, history, journal)
        starts = [fit.coefficients for fit in fits]
    seconds["refine"] = history.seconds - seconds["nystrom"]

    # Accept a gap of tol when the tighter target is out of reach, but not when time ran out.
    short = (f for f in fits if f.cause == OUT_OF_TIME or not (f.gap or 0.0) <= options.tol)
    cause = next((fit.cause for fit in short), None)
    outcome = Outcome(
        objective=math.fsum(fit.objective for fit in fits),
        kkt_gap=max(fit.gap or 0.0 for fit in fits) if options.refine else None,
        converged=bool(options.refine) and cause is None,
        cause=cause,
        landmarks=0 if landmarks is None else len(landmarks),
        history=history.entries,
        weighted=weights is not None,
        indefinite=indefinite,
        route=operator.route,
        C=float(options.C),
        unit=float(options.unit),
        fineness=fineness,
        rows=X.shape[0],
        class_weights=targets.class_weights,
    )
    model = _assemble(X, kernel, targets, fits, outcome)
    model = model if keys is None else replace(model, keys=keys[model.support])
    entries = tally.computed - before.computed, tally.read - before.read
    resumed, snapshots = bool(journal and journal.names), [fit.snapshot for fit in fits]
    return Fit(model, to_duals(starts), *entries, seconds, resumed, snapshots, warm)


def _assemble(
    X: Any, kernel: Kernel, targets: Targets, fits: Sequence[PairFit], outcome: Outcome
) -> Model:
    options, classes, codes = targets.options, targets.classes, targets.codes
    pair, rows, values = stacked([fit.coefficients for fit in fits])
    values = values * options.unit
    places = np.zeros(len(codes), np.int64)
    places[rows] = 1
    support = places.nonzero()[0]
    support = support[np.argsort(codes[support], kind="stable")]
    places[support] = np.arange(len(support))
    return Model(
        kernel=kernel,
        classes=classes,
        n_features=X.shape[1],
        support=support,
        n_support=np.bincount(codes[support], minlength=len(classes) or 1),
        vectors=np.empty((0, 0)) if kernel.name == "precomputed" else X[support],
        coefficients=sparse.csr_array((values, (places[rows], pair)), (len(support), len(fits))),
        intercepts=np.array([fit.intercept for fit in fits]) * options.unit + targets.centre,
        tol=float(options.tol),
        route=options.route,
        task=options.task,
        class_rows=np.bincount(codes, minlength=len(classes)) if len(classes) else None,
        outcome=outcome,
    )
