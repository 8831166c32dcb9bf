"""Fitting a classifier: a Nyström model of every class pair, and then its exact refinement."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.kernels.formulas import KERNELS, Kernel, Matrix
from kernelpipe.kernels.gram import check_symmetric, operator_for
from kernelpipe.kernels.operator import KernelOperator, Space
from kernelpipe.model.classifier import Classifier, Outcome
from kernelpipe.model.history import History, Progress
from kernelpipe.model.options import FitOptions, find_classes, row_bounds
from kernelpipe.model.pairs import PairFit, Pairs, Start, Stop, pairs_of, refine_pair
from kernelpipe.model.shared import sharing_classes
from kernelpipe.model.starts import approximate_pairs, choose_landmarks, from_duals, to_duals
from kernelpipe.model.twins import Twins, stacked
from kernelpipe.solver.refine import Budget, State

# Nanoseconds of kernel entries under which a class pair is mostly Python.
BRIEF_PAIR = 4e5


class Spread(Protocol):
    """Workers that hold the same rows as the operator."""

    # The operator, with its large products shared among the workers.
    operator: KernelOperator

    def repays(self, nanoseconds: float) -> bool:
        """Whether so much work is worth a round trip."""

    def map(self, function: Callable[..., Any], jobs: Sequence[tuple]) -> Iterator[tuple[int, Any]]:
        """Each job's number with function(operator, *job), as they finish."""


class Fit(NamedTuple):
    model: Classifier
    # A start for another fit.
    duals: np.ndarray
    kernel_entries: int
    entries_read: int
    seconds: dict[str, float]


def fit_classifier(
    X: Matrix,
    labels: np.ndarray,
    kernel: Kernel,
    options: FitOptions,
    *,
    weights: np.ndarray | None = None,
    operator: KernelOperator | None = None,
    landmarks: np.ndarray | None = None,
    start: np.ndarray | None = None,
    progress: Callable[[Progress], None] | None = None,
    spread: Spread | None = None,
) -> Fit:
    """Fit on the rows X. `landmarks` overrides their choice, and `start` the Nyström step."""
    stop = Stop(time.time() + (options.max_time or math.inf))
    classes, codes = find_classes(labels)
    bounds = row_bounds(options, classes, codes, weights)
    history = History(math.comb(len(classes), 2), progress)
    operator = spread.operator if spread else operator or operator_for(kernel, X)
    tally, before = operator.tally, replace(operator.tally)
    if kernel.name not in KERNELS:
        check_symmetric(operator)
    twins = Twins(operator.first_twins(codes), bounds)
    pairs = pairs_of(operator, codes, twins, len(classes))

    starts: Sequence[Any] = [None] * len(pairs.names)
    if start is not None:
        starts = list(from_duals(start, len(pairs.names), twins))
    else:
        landmarks, share = (
            choose_landmarks(operator, pairs, options) if landmarks is None else (landmarks, 1.0)
        )
        if len(landmarks):
            fits, starts = approximate_pairs(operator, pairs, landmarks, share, options, stop)
    seconds = {"nystrom": history.seconds}
    if options.refine:
        budget = Budget(options.tol, Space(options.block_memory), stop, int(options.random_state))
        fits = _refine(operator, pairs, starts, budget, history, spread)
        fits = [fit._replace(coefficients=twins.share_out(fit.coefficients)) for fit in fits]
        starts = [fit.coefficients for fit in fits]
    seconds["refine"] = history.seconds - seconds["nystrom"]

    cause = next((fit.cause for fit in fits if fit.cause), None)
    outcome = Outcome(
        objective=math.fsum(fit.objective for fit in fits),
        kkt_gap=max(fit.gap or 0.0 for fit in fits) if options.refine else None,
        converged=bool(options.refine) and cause is None,
        cause=cause,
        landmarks=0 if landmarks is None else len(landmarks),
        history=history.entries,
    )
    model = _assemble(X, kernel, classes, codes, fits, options.tol, outcome)
    entries = tally.computed - before.computed, tally.read - before.read
    return Fit(model, to_duals(starts), *entries, seconds)


def _refine(
    operator: KernelOperator,
    pairs: Pairs,
    starts: Sequence[Start | None],
    budget: Budget,
    history: History,
    spread: Spread | None,
) -> list[PairFit]:
    """Refine every pair: on workers, side by side on threads, or, if it is alone, right here."""
    members, numbers = [pairs.rows[places] for places in pairs.members], range(len(pairs.names))
    operator = sharing_classes(operator, members, budget.space.memory)

    def job(pair: int) -> tuple:
        return pairs.problem(pair), starts[pair], budget, pairs.near

    def fit(pair: int) -> PairFit:
        def on_round(state: State) -> None:
            history.note(pair, state.gap, state.finished)

        return refine_pair(operator, *job(pair), on_round=on_round)

    if len(numbers) == 1:
        return [fit(0)]
    # A pair takes about a tenth of its Gram matrix.
    nanoseconds = operator.cost * pairs.typical_size**2 / 10
    if spread and spread.repays(nanoseconds):
        fits = {}
        for pair, fits[pair] in spread.map(refine_pair, [job(pair) for pair in numbers]):
            history.note(pair, fits[pair].gap, True)
        return [fits[pair] for pair in numbers]
    is_fused = operator.cost < 2 and not operator.wide_is_free
    return threads.parallel_map(
        threads.in_turns(fit) if is_fused and nanoseconds < BRIEF_PAIR else fit, numbers
    )


def _assemble(
    X: Matrix,
    kernel: Kernel,
    classes: np.ndarray,
    codes: np.ndarray,
    fits: Sequence[PairFit],
    tol: float,
    outcome: Outcome,
) -> Classifier:
    pair, rows, values = stacked([fit.coefficients for fit in fits])
    places = np.zeros(len(codes), np.int64)
    places[rows] = 1
    support = places.nonzero()[0]
    support = support[np.argsort(codes[support], kind="stable")]
    places[support] = np.arange(len(support))
    return Classifier(
        kernel=kernel,
        classes=classes,
        n_features=X.shape[1],
        support=support,
        n_support=np.bincount(codes[support], minlength=len(classes)),
        vectors=np.empty((0, 0)) if kernel.name == "precomputed" else X[support],
        coefficients=sparse.csr_array((values, (places[rows], pair)), (len(support), len(fits))),
        intercepts=np.array([fit.intercept for fit in fits]),
        tol=float(tol),
        outcome=outcome,
    )
