"""Fitting a classifier: a Nyström model of every class pair, and then its exact refinement."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix
from kernelpipe.kernels.gram import operator_for
from kernelpipe.kernels.operator import KernelOperator
from kernelpipe.model.classifier import Classifier, Outcome
from kernelpipe.model.history import History, Progress
from kernelpipe.model.options import FitOptions, find_classes, row_bounds
from kernelpipe.model.pairs import Coefficients, PairFit, Pairs, Stop, pairs_of, refine_pair
from kernelpipe.solver import nystrom
from kernelpipe.solver.landmarks import random_landmarks, starting_count, useful_landmarks
from kernelpipe.solver.refine import Budget, State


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
    # A row (pair, training row, β) for each β that is not 0: a start for another fit.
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
    names = list(combinations(range(len(classes)), 2))
    history = History(len(names), progress)
    operator = spread.operator if spread else operator or operator_for(kernel, X)
    computed, read = operator.tally.computed, operator.tally.read
    pairs = pairs_of(operator, codes, bounds, len(classes))
    seed = int(options.random_state)

    starts: Sequence[Coefficients | None] = [None] * len(names)
    if start is not None:
        starts = _unstack(start, len(names))
    elif len(landmarks := _choose_landmarks(operator, pairs, options, seed, landmarks)):
        fits, starts = _approximate(operator, pairs, names, landmarks, options, seed, stop)
    seconds = {"nystrom": history.seconds}
    if options.refine:
        budget = Budget(options.tol, options.memory // threads.count(), stop)
        fits = _refine(operator, pairs, names, starts, budget, seed, history, spread)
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
    duals = np.column_stack(_stack([each for each in starts if each is not None]))
    return Fit(model, duals, operator.tally.computed - computed, operator.tally.read - read, seconds)


def _choose_landmarks(
    operator: KernelOperator, pairs: Pairs, options: FitOptions, seed: int, given: np.ndarray | None
) -> np.ndarray:
    if given is not None:
        return given
    # The landmarks' own matrix and its factors, in float64, may take half of the memory.
    most = math.isqrt(options.memory // 2 // 32)
    if options.n_landmarks != "auto":
        count = min(int(options.n_landmarks), len(pairs.rows))
        if count > most:
            raise InputError(
                f"{count:,} landmarks need {count**2 * 64 / 1e9:.2g} GB, beyond the memory limit. "
                f"Ask for {most:,} or fewer, or raise the limit."
            )
    elif options.refine:
        count = min(most, starting_count(operator, 2 * len(pairs.rows) // len(pairs.members)))
    else:
        count = len(useful_landmarks(operator, seed, most))
    return np.sort(pairs.rows[random_landmarks(len(pairs.rows), count, seed)]) if count else np.empty(0, int)


def _approximate(
    operator: KernelOperator,
    pairs: Pairs,
    names: list[tuple[int, int]],
    landmarks: np.ndarray,
    options: FitOptions,
    seed: int,
    stop: Stop,
) -> tuple[list[PairFit], list[Coefficients]]:
    """Each pair's Nyström model, and its β. A factor too large for the memory gets a sample."""
    room = options.memory // 2 // (4 * (len(landmarks) + 64))
    rows = np.sort(pairs.rows[random_landmarks(len(pairs.rows), room, seed)] if room < len(pairs.rows) else pairs.rows)
    factor = nystrom.factorise(operator, landmarks, rows)

    def fit(name: tuple[int, int]) -> tuple[PairFit, Coefficients]:
        problem = pairs.problem(*name)
        beta, weights, intercept, objective = nystrom.approximate(problem, factor, seed, stop)
        model = PairFit(Coefficients(factor.landmarks, weights), intercept, objective)
        return model, Coefficients(problem.rows[beta != 0], beta[beta != 0])

    found = threads.parallel_map(fit, names)
    return [model for model, _ in found], [beta for _, beta in found]


def _refine(
    operator: KernelOperator,
    pairs: Pairs,
    names: list[tuple[int, int]],
    starts: Sequence[Coefficients | None],
    budget: Budget,
    seed: int,
    history: History,
    spread: Spread | None,
) -> list[PairFit]:
    def job(pair: int) -> tuple:
        return pairs.problem(*names[pair]), starts[pair], budget, pairs.near, seed

    def fit(pair: int) -> PairFit:
        def on_round(state: State) -> None:
            history.note(pair, state.gap, state.finished)

        return refine_pair(operator, *job(pair), on_round)

    # A pair takes about a tenth of its Gram matrix.
    pair_rows = 2 * len(pairs.rows) / len(pairs.members)
    if len(names) == 1 or not spread or not spread.repays(operator.cost * pair_rows**2 / 10):
        return threads.parallel_map(fit, range(len(names)))
    fits = {}
    for pair, fits[pair] in spread.map(refine_pair, [job(pair) for pair in range(len(names))]):
        history.note(pair, fits[pair].gap, True)
    return [fits[pair] for pair in range(len(names))]


def _stack(each_pair: list[Coefficients]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pair, the row and the value of every coefficient."""
    pair = np.repeat(np.arange(len(each_pair)), [len(each.rows) for each in each_pair])
    rows, values = map(np.concatenate, zip(*each_pair, strict=True))
    return pair, rows, values


def _unstack(duals: np.ndarray, pairs: int) -> list[Coefficients]:
    parts = np.split(duals, np.searchsorted(duals[:, 0], np.arange(1, pairs)))
    return [Coefficients(part[:, 1].astype(np.int64), part[:, 2]) for part in parts]


def _assemble(
    X: Matrix,
    kernel: Kernel,
    classes: np.ndarray,
    codes: np.ndarray,
    fits: list[PairFit],
    tol: float,
    outcome: Outcome,
) -> Classifier:
    pair, rows, values = _stack([fit.coefficients for fit in fits])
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
