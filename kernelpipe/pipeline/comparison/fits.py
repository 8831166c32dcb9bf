"""SVMs trained by one method on growing samples, and what they say of a fit on more rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernelpipe.kernels.formulas import Matrix
from kernelpipe.metrics import score
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.comparison.methods import Method, Trick
from kernelpipe.pipeline.comparison.timing import best_time
from kernelpipe.pipeline.scoring.scores import classes_of, decide, expected_of
from kernelpipe.runtime.fits import fit_anywhere
from kernelpipe.settings import TASKS

# Beyond the sample, rows double until a fit takes this much longer than the first.
ENOUGH_SECONDS = 0.12
# The most of the quickest fit that is taken for a fixed cost, such as that of many class pairs.
MOST_FIXED = 0.9
# Without --max-time, a fit is stopped after this long.
MOST_SECONDS = 1.0
# So brief a prediction is mostly the cost of the call, and is timed again on so many rows.
BRIEF_SECONDS, MANY_ROWS = 1e-3, 8000


class Labelled(NamedTuple):
    X: Matrix
    # Classes or targets. Novelty detection may have none, and only scores with any that it has.
    labels: np.ndarray | None
    weights: np.ndarray | None = None

    def first(self, count: int) -> Labelled:
        labels, weights = (None if part is None else part[:count] for part in self[1:])
        return Labelled(self.X[:count], labels, weights)


class Trial(NamedTuple):
    rows: int
    seconds: float
    # For each row that is predicted.
    predict_seconds: float
    support: int
    # On the held-out rows, in the task's metric.
    score: float | None


@dataclass(frozen=True)
class FitCost:
    """The fits that finished, and the rows and seconds of a last one that did not."""

    trials: dict[int, Trial]
    stopped: tuple[int, float] | None
    predicts_by_vectors: bool

    def seconds(self, rows: float) -> float:
        """Past the trials, all but a fit's fixed cost grows by the power that it last did."""
        sizes, times = list(self.trials), [trial.seconds for trial in self.trials.values()]
        if rows <= sizes[-1]:
            return _between(sizes, times, rows)
        fixed = 0.0
        if len(sizes) > 1:
            slope = (times[1] - times[0]) / (sizes[1] - sizes[0])
            fixed = min(max(times[0] - slope * sizes[0], 0), MOST_FIXED * min(times))
        power = _power(sizes, [time - fixed for time in times], 1, 2)
        return fixed + (times[-1] - fixed) * (rows / sizes[-1]) ** power

    def predict_seconds(self, rows: float) -> float:
        """For a model trained on so many rows. Only the trick's grows, with its support vectors."""
        sizes, times = list(self.trials), [trial.predict_seconds for trial in self.trials.values()]
        if not self.predicts_by_vectors:
            return float(np.median(times))
        if rows <= sizes[-1]:
            return _between(sizes, times, rows)
        power = _power(sizes, [max(trial.support, 1) for trial in self.trials.values()], 0, 1)
        return times[-1] * (rows / sizes[-1]) ** power


def _between(sizes: Sequence[int], values: Sequence[float], rows: float) -> float:
    return math.exp(np.interp(math.log(rows), np.log(sizes), np.log(values)))


def _power(sizes: Sequence[int], values: Sequence[float], least: float, most: float) -> float:
    """The power of the rows by which the values grew, over the last three of them."""
    if (at := max(0, len(sizes) - 3)) == len(sizes) - 1:
        return most
    return min(max(math.log(values[-1] / values[at], sizes[-1] / sizes[at]), least), most)


def measure_fits(
    method: Method, training: Labelled, held: Labelled | None, sample: int, options: FitOptions
) -> FitCost:
    """Fits on a quarter of the sample, on all of it, and on more rows for as long as is quick."""
    most, pairs = training.X.shape[0], 1
    if options.task == "classification":
        pairs = math.comb(len(np.unique(np.asarray(training.labels))), 2)
    options = replace(options, max_time=options.max_time or MOST_SECONDS)
    trials, stopped = dict[int, Trial](), None
    count = sample // 4 if sample // 4 >= 100 else sample
    while method.can_fit((rows := training.first(count)).X, pairs):
        model, seconds = _fit(method, rows, options)
        if model.outcome.cause or seconds >= (options.max_time or math.inf):
            stopped = count, seconds
            break
        each, found = _predict(method, model, held or Labelled(rows.X[:sample], None))
        trials[count] = Trial(count, seconds, each, len(model.support), found)
        added = seconds - next(iter(trials.values())).seconds
        if count >= sample and (added >= ENOUGH_SECONDS or 1.3 * count > most):
            break
        count = sample if count < sample else min(2 * count, most)
    return FitCost(trials, stopped, isinstance(method, Trick))


def _fit(method: Method, rows: Labelled, options: FitOptions) -> tuple[Model, float]:
    svm, (X, labels, weights) = method.svm(options), rows
    y = None if options.task == "novelty" else labels
    return best_time(lambda: fit_anywhere(method.inputs(X), y, *svm, None, weights=weights).model)


def _predict(method: Method, model: Model, rows: Labelled) -> tuple[float, float | None]:
    """The seconds for each row, and the score if the rows have labels."""
    model.predict(method.inputs(rows.X[:64]))  # A model lays out its vectors on first use.
    found, seconds = best_time(lambda: decide(model, method.inputs(rows.X), False)[0])
    scored = None
    if rows.labels is not None:
        expected, classes = expected_of(model, rows.labels), len(classes_of(model))
        scored = score(
            TASKS[model.task].default_metric, expected, found, classes, weights=rows.weights
        )
    if seconds < BRIEF_SECONDS:
        X = rows.X[np.arange(MANY_ROWS) % len(found)]
        found, seconds = best_time(lambda: model.predict(method.inputs(X)))
    return seconds / len(found), scored
