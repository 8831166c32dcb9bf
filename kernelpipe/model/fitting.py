"""Fitting a classifier: a Nyström model of every class pair, and then its exact refinement."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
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
from kernelpipe.model.pairs import PairFit, Pairs, Stop, pairs_of, refine_pair
from kernelpipe.model.shared import sharing_classes
from kernelpipe.model.twins import Coefficients, Twins
from kernelpipe.solver import nystrom
from kernelpipe.solver.guess import RoughModel
from kernelpipe.solver.landmarks import random_landmarks, starting_size, useful_count
from kernelpipe.solver.refine import Budget, State

# Nanoseconds of kernel entries under which a class pair is mostly Python.
BRIEF_PAIR = 4e5

Start = Coefficients | RoughModel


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
    # A start for another fit: a line (pair, training row, value) for each coefficient. A Nyström
    # model has two more for each pair, whose rows are −1 and −2: its intercept, and is_guide.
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
    if kernel.name not in KERNELS:
        check_symmetric(operator)
    twins = Twins(operator.first_twins(codes), bounds)
    pairs = pairs_of(operator, codes, twins, len(classes))
    seed = int(options.random_state)

    starts: Sequence[Start | None] = [None] * len(names)
    if start is not None:
        starts = [
            twins.merge(each) if isinstance(each, Coefficients) else each
            for each in _unstack(start, len(names))
        ]
    else:
        landmarks, share = _choose_landmarks(operator, pairs, options, seed, landmarks)
        if len(landmarks):
            fits, starts = _approximate(
                operator, pairs, names, landmarks, share, options, seed, stop
            )
    seconds = {"nystrom": history.seconds}
    if options.refine:
        budget = Budget(options.tol, Space(_block_memory(options)), stop, seed)
        fits = _refine(operator, pairs, names, starts, budget, history, spread)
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
    duals = np.column_stack(_stack([_flattened(each) for each in starts if each is not None]))
    return Fit(
        model, duals, operator.tally.computed - computed, operator.tally.read - read, seconds
    )


def _block_memory(options: FitOptions) -> int:
    """Each thread may hold a block, and as much again in kept columns."""
    return options.memory // threads.count() // 2


def _choose_landmarks(
    operator: KernelOperator, pairs: Pairs, options: FitOptions, seed: int, given: np.ndarray | None
) -> tuple[np.ndarray, float]:
    """The landmarks, and the share of the rows that their model is fitted on."""
    if given is not None:
        return given, 1.0
    size, share = len(pairs.rows), 1.0
    if options.n_landmarks != "auto":
        count = options.checked_landmarks(operator.size)
    elif options.refine:
        count, share = starting_size(
            operator, 2 * size // len(pairs.members), _block_memory(options)
        )
    else:
        count = useful_count(size, options.most_landmarks)
    if not count:
        return np.empty(0, int), share
    among = pairs.rows if count <= size else np.arange(operator.size)
    return np.sort(
        among[random_landmarks(len(among), min(count, options.most_landmarks), seed)]
    ), share


def _approximate(
    operator: KernelOperator,
    pairs: Pairs,
    names: list[tuple[int, int]],
    landmarks: np.ndarray,
    share: float,
    options: FitOptions,
    seed: int,
    stop: Stop,
) -> tuple[list[PairFit], list[RoughModel]]:
    """Each pair's Nyström model, as a result and as a start, on as many rows as fit the memory."""
    room = min(
        options.memory // 2 // (4 * (len(landmarks) + 64)), math.ceil(share * len(pairs.rows))
    )
    rows = np.sort(
        pairs.rows[random_landmarks(len(pairs.rows), room, seed)]
        if room < len(pairs.rows)
        else pairs.rows
    )
    factor = nystrom.factorise(operator, landmarks, rows)

    found = threads.parallel_map(
        lambda name: nystrom.approximate(
            pairs.problem(*name), factor, not options.refine, seed, stop
        ),
        names,
    )
    fits = [
        PairFit(Coefficients(model.rows, model.weights), model.intercept, objective)
        for model, objective in found
    ]
    return fits, [model for model, _ in found]


def _refine(
    operator: KernelOperator,
    pairs: Pairs,
    names: list[tuple[int, int]],
    starts: Sequence[Start | None],
    budget: Budget,
    history: History,
    spread: Spread | None,
) -> list[PairFit]:
    members = [pairs.rows[places] for places in pairs.members]
    operator = sharing_classes(operator, members, budget.space.memory)

    def job(pair: int) -> tuple:
        return pairs.problem(*names[pair]), starts[pair], budget, pairs.near

    def fit(pair: int) -> PairFit:
        def on_round(state: State) -> None:
            history.note(pair, state.gap, state.finished)

        return refine_pair(operator, *job(pair), on_round=on_round)

    # A pair takes about a tenth of its Gram matrix.
    nanoseconds = operator.cost * (2 * len(pairs.rows) / len(pairs.members)) ** 2 / 10
    if len(names) == 1 or not spread or not spread.repays(nanoseconds):
        is_brief = (
            len(names) > 1
            and nanoseconds < BRIEF_PAIR
            and not operator.wide_is_free
            and operator.cost < 2
        )
        return threads.parallel_map(threads.in_turns(fit) if is_brief else fit, range(len(names)))
    fits = {}
    for pair, fits[pair] in spread.map(refine_pair, [job(pair) for pair in range(len(names))]):
        history.note(pair, fits[pair].gap, True)
    return [fits[pair] for pair in range(len(names))]


def _stack(each_pair: list[Coefficients]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pair, the row and the value of every coefficient."""
    pair = np.repeat(np.arange(len(each_pair)), [len(each.rows) for each in each_pair])
    rows, values = map(np.concatenate, zip(*each_pair, strict=True))
    return pair, rows, values


def _flattened(start: Start) -> Coefficients:
    if isinstance(start, Coefficients):
        return start
    return Coefficients(np.append(start.rows, [-1, -2]), np.append(start.weights, start[2:]))


def _unstack(duals: np.ndarray, pairs: int) -> Iterator[Start]:
    for part in np.split(duals, np.searchsorted(duals[:, 0], np.arange(1, pairs))):
        rows, values = part[:, 1].astype(np.int64), part[:, 2].copy()
        is_rough = len(rows) and rows[-1] < 0
        yield (
            RoughModel(rows[:-2], values[:-2], values[-2], bool(values[-1]))
            if is_rough
            else Coefficients(rows, values)
        )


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
