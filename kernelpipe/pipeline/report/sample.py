"""The report's random sample of the rows, and the model's scores on it."""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.shards import AnyRows, Shards, bytes_of
from kernelpipe.metrics import RANKING, guess, guessed_score, score
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.rows.prepared import Prepared
from kernelpipe.pipeline.scoring.scores import classes_of, expected_of, predictions
from kernelpipe.tasks import TASKS

# More rows steady the training score. Wide rows and costly models get fewer.
FEWEST_ROWS, MOST_ROWS, MOST_BYTES = 40, 5000, 16 << 20
# More shards follow a sorted file more closely, and each takes some milliseconds to read.
MOST_SHARDS = 32
# What one figure may spend on scoring rows, and what a class pair's vote adds to each row.
SCORING_NANOSECONDS, VOTE_NANOSECONDS = 2e8, 15
# The least margin of error for R². A smaller gain on guessing is useless, even if it is certain.
LEAST_MARGIN = 0.01


class PlottedRows(NamedTuple):
    """Rows in random order, with their indices in `data` as `places`."""

    data: Prepared
    rows: Matrix
    places: np.ndarray

    @classmethod
    def of(cls, data: Prepared, seed: int) -> PlottedRows:
        """A row of a --test file may have no target, and is then left out."""
        places = draw_places(data.rows, seed)
        if TASKS[data.task].has_numeric_target:
            known = np.isfinite(np.asarray(data.labels))
            # If few rows have a target, the random sample may miss them all.
            places = (
                places[known[places]] if known[places].any() else known.nonzero()[0][:MOST_ROWS]
            )
        return cls(data, data.rows[places], places)

    def to_score(self, model: Model) -> PlottedRows:
        """The first of these rows, as many as the model scores quickly."""
        count = max(FEWEST_ROWS, affordable_rows(model))
        return PlottedRows(self.data, self.rows[:count], self.places[:count])

    @property
    def labels(self) -> np.ndarray:
        assert self.data.labels is not None
        return self.data.labels[self.places]

    @property
    def weights(self) -> np.ndarray | None:
        """None if there are no weights, or if they are all 0 in this sample."""
        weights = None if self.data.weights is None else self.data.weights[self.places]
        return weights if weights is not None and weights.any() else None


def draw_places(rows: AnyRows, seed: int) -> np.ndarray:
    """Random row indices, from at most MOST_SHARDS shards that are evenly spaced in the data."""
    size, generator = rows.shape[0], np.random.default_rng(seed)
    edges = rows.edges if isinstance(rows, Shards) else np.array([0, size])
    shards = np.arange(len(edges) - 1)
    if len(shards) > MOST_SHARDS:
        middles = (np.arange(MOST_SHARDS) + 0.5) * size / MOST_SHARDS
        shards = np.unique(np.searchsorted(edges, middles, side="right") - 1)
    ends = np.diff(edges)[shards].cumsum()
    count = np.clip(MOST_BYTES * size // max(1, bytes_of(rows)), FEWEST_ROWS, MOST_ROWS)
    chosen = generator.choice(ends[-1], min(count, ends[-1]), replace=False)
    return chosen + (edges[shards + 1] - ends)[np.searchsorted(ends, chosen, side="right")]


def affordable_rows(model: Model) -> int:
    """How many rows the model scores in the time that one figure may take."""
    return int(SCORING_NANOSECONDS / (model.cost + VOTE_NANOSECONDS * len(model.intercepts)))


def training_scores(
    model: Model, sample: PlottedRows, metric: str, positive: int | None
) -> dict[str, Any]:
    """The task's scores and the run's metric on the sample, and the same for guessing."""
    predicted, values, *_ = predictions(model, sample.rows, metric in RANKING)
    scores: dict[str, Any] = {"training_scored_rows": len(predicted)}
    if not TASKS[model.task].is_supervised:
        scores["training_flagged"] = float(np.average(predicted, weights=sample.weights))
    if sample.data.labels is None:
        return scores
    expected, weights = expected_of(model, sample.labels), sample.weights
    classes = len(classes_of(model))
    names = ("accuracy",) if classes else ("r2", "rmse", "mae")
    guessed = guess(expected, classes, weights)
    for key, name in (*zip(names, names, strict=True), ("score", metric)):
        scores[f"training_{key}"] = score(
            name, expected, predicted, classes, values, weights, positive
        )
        scores[f"training_baseline_{key}"] = guessed_score(
            name, expected, classes, guessed, weights, positive
        )
    return scores


def r2_margin(
    true: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None, rows: int
) -> float:
    """Half of R²'s 95% interval on `rows` rows like these, by the delta method.

    That interval is too narrow on a handful of rows, so 2 / rows is added.
    """
    weights = np.ones(len(true)) if weights is None else weights
    centred = true - np.average(true, weights=weights)
    if not (scale := np.abs(centred[weights > 0]).max(initial=0)):
        return 1.0
    errors, spreads = weights * ((true - predicted) / scale) ** 2, weights * (centred / scale) ** 2
    deviation = np.std(errors - errors.mean() / spreads.mean() * spreads) / spreads.mean()
    return max(LEAST_MARGIN, float(2 * deviation / math.sqrt(rows) + 2 / rows))
