"""Timing one method's SVM on growing samples, and projecting its times to more rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kernelpipe.metrics import score
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.comparison.methods import Method, Trick
from kernelpipe.pipeline.comparison.timing import best_time
from kernelpipe.pipeline.scoring.scores import classes_of, expected_of, predictions
from kernelpipe.pipeline.training.pilots import Labelled, growth
from kernelpipe.tasks import TASKS

# Beyond the sample, rows double until a fit takes this much longer than the first.
ENOUGH_SECONDS = 0.12
# At most this share of the quickest fit is taken as fixed cost, such as that of many class pairs.
MOST_FIXED = 0.9
# Without --max-time, a fit is stopped after this long.
MOST_SECONDS = 1.0
# A prediction under BRIEF_SECONDS is mostly call overhead, so it is timed again on MANY_ROWS.
BRIEF_SECONDS, MANY_ROWS = 1e-3, 8000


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
        """Interpolate between the trials. Beyond them, all but the fixed cost keeps growing."""
        sizes, times = list(self.trials), [trial.seconds for trial in self.trials.values()]
        if rows <= sizes[-1]:
            return _between(sizes, times, rows)
        fixed = 0.0
        if len(sizes) > 1:
            slope = (times[1] - times[0]) / (sizes[1] - sizes[0])
            fixed = min(max(times[0] - slope * sizes[0], 0), MOST_FIXED * min(times))
        variable = [time - fixed for time in times]
        return fixed + variable[-1] * growth(sizes, variable, rows, least=1, most=2)

    def predict_seconds(self, rows: float) -> float:
        """The time to predict a row. It grows only for the trick, with its support vectors."""
        sizes, times = list(self.trials), [trial.predict_seconds for trial in self.trials.values()]
        if not self.predicts_by_vectors:
            return float(np.median(times))
        if rows <= sizes[-1]:
            return _between(sizes, times, rows)
        support = [max(trial.support, 1) for trial in self.trials.values()]
        return times[-1] * growth(sizes, support, rows)


def _between(sizes: Sequence[int], values: Sequence[float], rows: float) -> float:
    return math.exp(np.interp(math.log(rows), np.log(sizes), np.log(values)))


def measure_fits(
    method: Method, training: Labelled, held: Labelled | None, sample: int, options: FitOptions
) -> FitCost:
    """Fit a quarter of the sample, then all of it, then more rows while the fits stay quick."""
    most, pairs = training.X.shape[0], 1
    if TASKS[options.task].has_classes:
        pairs = math.comb(len(np.unique(np.asarray(training.labels))), 2)
    options = replace(options, max_time=options.max_time or MOST_SECONDS)
    svm = method.svm(options)
    trials, stopped = dict[int, Trial](), None
    count = sample // 4 if sample // 4 >= 100 else sample

    def fit(rows: Labelled) -> Model:
        return rows._replace(X=method.inputs(rows.X)).fit(*svm).model

    while method.can_fit((rows := training.first(count)).X, pairs):
        model, seconds = best_time(partial(fit, rows))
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


def _predict(method: Method, model: Model, rows: Labelled) -> tuple[float, float | None]:
    """The seconds for each row, and the score if the rows have labels."""
    model.predict(method.inputs(rows.X[:64]))  # A model lays out its vectors on first use.
    found, seconds = best_time(lambda: predictions(model, method.inputs(rows.X)).predicted)
    scored = None
    if rows.labels is not None:
        expected, classes = expected_of(model, rows.labels), len(classes_of(model))
        metric = TASKS[model.task].default_metric
        scored = score(metric, expected, found, classes, weights=rows.weights)
    if seconds < BRIEF_SECONDS:
        X = rows.X[np.arange(MANY_ROWS) % len(found)]
        found, seconds = best_time(lambda: model.predict(method.inputs(X)))
    return seconds / len(found), scored
