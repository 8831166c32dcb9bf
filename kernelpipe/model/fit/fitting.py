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
from kernelpipe.kernels.store import Store
from kernelpipe.kernels.tiles.blocks import Space
from kernelpipe.model.fit.approximating import approximate_pairs
from kernelpipe.model.fit.checkpoints import ArrayFolder, Journal
from kernelpipe.model.fit.duplicates import Duplicates, stacked
from kernelpipe.model.fit.history import History, Progress
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.pairs import PairFit, Pairs, Stop
from kernelpipe.model.fit.refining import refine_pairs
from kernelpipe.model.fit.scaling import Division
from kernelpipe.model.fit.starts import ScaledSnapshot, Start
from kernelpipe.model.fit.targets import Targets, TrainingSet, targets_of
from kernelpipe.model.fitted import Model, Outcome
from kernelpipe.solver.refine import OUT_OF_TIME, Budget
from kernelpipe.tasks import TASKS

# The bytes for each variable in two snapshots: the previous fit's and this one's.
SNAPSHOT_BYTES = 66
# A regression that aims below this share of tol may find that out of reach, and settle for tol.
FAR_FINER = 0.1


class Fit(NamedTuple):
    model: Model
    # Where this fit ended, for another to start from.
    start: Start
    kernel_entries: int
    entries_read: int
    seconds: dict[str, float]
    # Whether the fit went on from a checkpoint.
    resumed: bool
    # The products over all rows that refinement took, summed over class pairs.
    rounds: int
    division: Division


def fit_model(
    data: TrainingSet,
    kernel: Kernel,
    options: FitOptions,
    operator: KernelOperator,
    start: Start | None = None,
    *,
    progress: Callable[[Progress], None] | None = None,
    checkpoint: ArrayFolder | None = None,
) -> Fit:
    """Fit a model to the data, whose kernel entries come from the operator."""
    stop = Stop(time.time() + (options.max_time or math.inf))
    targets = targets_of(data, options)
    history = History(len(targets.pairs), progress)
    journal = Journal(checkpoint) if checkpoint and options.refine else None
    count, before = operator.entry_count, replace(operator.entry_count)
    count.timings = []
    if kernel.family.is_precomputed:
        assert isinstance(data.X, np.ndarray | Store)
        check_symmetry(data.X)
    indefinite = not kernel.is_psd and not check_sample(operator).is_psd
    duplicates = Duplicates(operator.first_duplicates(targets.groups), targets.bounds)
    pairs, fineness = Pairs(operator, targets, duplicates), targets.fineness(operator)

    start = start or Start()
    if journal and not start.pairs:
        start = journal.saved_start() or start
    landmarks = start.landmarks
    if not start.pairs:
        approximation = approximate_pairs(operator, pairs, landmarks, options, stop)
        landmarks, fits = approximation.landmarks, approximation.as_fits()
        if len(landmarks):
            start = Start(approximation.models, landmarks)
            if journal and not stop():
                journal.save_start(start)
    seconds, timings = {"nystrom": history.seconds}, list(count.timings)
    if options.refine:
        starts, budget = start.by_pair(duplicates), _budget(options, pairs, fineness, stop)
        with journal or nullcontext():
            fits = refine_pairs(operator, pairs, duplicates, starts, budget, history, journal)
        snapshots = [
            (n, ScaledSnapshot(fit.snapshot)) for n, fit in enumerate(fits) if fit.snapshot
        ]
        start = Start([fit.coefficients for fit in fits], snapshots=snapshots)
    seconds["refine"] = history.seconds - seconds["nystrom"]
    each, in_parallel = [fit.seconds for fit in fits], 0.0
    if len(fits) > 1 and operator.in_memory and any(each):
        in_parallel = seconds["refine"] * (1 - max(each) / sum(each))
    else:
        timings = count.timings

    # Accept a gap of tol when the tighter target is out of reach, but not when time ran out.
    short = (f for f in fits if f.cause == OUT_OF_TIME or not (f.gap or 0.0) <= options.tol)
    cause = next((fit.cause for fit in short), None)
    outcome = Outcome(
        objective=math.fsum(fit.objective for fit in fits),
        kkt_gap=None if any(fit.gap is None for fit in fits) else max(f.gap or 0.0 for f in fits),
        converged=bool(options.refine) and cause is None,
        cause=cause,
        landmarks=0 if landmarks is None else len(landmarks),
        history=history.entries,
        weighted=data.weights is not None,
        indefinite=indefinite,
        route=operator.traits.route_note,
        C=float(options.C),
        unit=float(options.unit),
        fineness=fineness,
        rows=data.X.shape[0],
        class_weights=targets.class_weights,
    )
    model = _assemble(data, kernel, targets, fits, outcome)
    return Fit(
        model=model,
        start=start,
        kernel_entries=count.computed - before.computed,
        entries_read=count.read - before.read,
        seconds=seconds,
        resumed=bool(journal and journal.names),
        rounds=sum(fit.rounds for fit in fits),
        division=Division.of(history.seconds, timings, in_parallel),
    )


def _budget(options: FitOptions, pairs: Pairs, fineness: float, stop: Stop) -> Budget:
    variables = pairs.typical_size * len(pairs.names)
    keeps = options.keep_snapshots and SNAPSHOT_BYTES * variables < options.block_memory
    may_settle = TASKS[options.task].has_numeric_target and fineness < FAR_FINER
    space, seed = Space(options.block_memory), int(options.random_state)
    return Budget(options.tol * fineness, space, stop, seed, keeps, options.tol * may_settle)


def _assemble(
    data: TrainingSet, kernel: Kernel, targets: Targets, fits: Sequence[PairFit], outcome: Outcome
) -> Model:
    X: Any = data.X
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
        vectors=np.empty((0, 0)) if kernel.family.is_precomputed else X[support],
        keys=None if data.keys is None else data.keys[support],
        coefficients=sparse.csr_array((values, (places[rows], pair)), (len(support), len(fits))),
        intercepts=np.array([fit.intercept for fit in fits]) * options.unit + targets.centre,
        tol=float(options.tol),
        route=options.route,
        task=options.task,
        class_rows=np.bincount(codes, minlength=len(classes)) if len(classes) else None,
        outcome=outcome,
    )
