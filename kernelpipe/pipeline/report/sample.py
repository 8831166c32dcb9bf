"""A few training rows that stand for all of them, and the model's score on those."""

from typing import Any, NamedTuple

import numpy as np

from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.shards import AnyRows, Shards, bytes_of
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.metrics import RANKING, score
from kernelpipe.pipeline.scores import decide

# More rows steady the training score. Wide rows and costly models get fewer.
FEWEST_ROWS, MOST_ROWS, MOST_BYTES = 40, 5000, 16 << 20
# More shards follow a sorted file more closely, and each takes some milliseconds to read.
MOST_SHARDS = 32
# What one figure may spend on scoring rows, and what a class pair's vote adds to each row.
SCORING_NANOSECONDS, VOTE_NANOSECONDS = 2e8, 15


class Sample(NamedTuple):
    """Rows in random order, with their places among the training rows and among the classes."""

    rows: Matrix
    places: np.ndarray
    codes: np.ndarray


def draw_sample(rows: AnyRows, labels: np.ndarray, classes: np.ndarray, seed: int) -> Sample:
    """Rows at random: from all the shards, or from some that are evenly spaced along the data."""
    size, generator = rows.shape[0], np.random.default_rng(seed)
    edges = rows.edges if isinstance(rows, Shards) else np.array([0, size])
    shards = np.arange(len(edges) - 1)
    if len(shards) > MOST_SHARDS:
        middles = (np.arange(MOST_SHARDS) + 0.5) * size / MOST_SHARDS
        shards = np.unique(np.searchsorted(edges, middles, side="right") - 1)
    ends = np.diff(edges)[shards].cumsum()
    count = np.clip(MOST_BYTES * size // max(1, bytes_of(rows)), FEWEST_ROWS, MOST_ROWS)
    chosen = generator.choice(ends[-1], min(count, ends[-1]), replace=False)
    places = chosen + (edges[shards + 1] - ends)[np.searchsorted(ends, chosen, side="right")]
    return Sample(rows[places], places, np.searchsorted(classes, labels[places]))


def affordable_rows(model: Model) -> int:
    """How many rows the model scores in the time that one figure may take."""
    return int(SCORING_NANOSECONDS / (model.cost + VOTE_NANOSECONDS * len(model.intercepts)))


def training_scores(model: Model, sample: Sample, metric: str) -> dict[str, Any]:
    """Accuracy and the run's metric on the sample, and the same for guessing one class."""
    count, classes = max(FEWEST_ROWS, affordable_rows(model)), len(model.classes)
    expected = sample.codes[:count]
    predicted, values = decide(model, sample.rows[:count], metric in RANKING)
    guessed = np.full_like(expected, np.bincount(expected).argmax())
    level = None if values is None else np.zeros_like(values)
    scores: dict[str, Any] = {"training_scored_rows": len(expected)}
    for key, name in (("accuracy", "accuracy"), ("score", metric)):
        scores[f"training_{key}"] = score(name, expected, predicted, classes, values)
        scores[f"training_baseline_{key}"] = score(name, expected, guessed, classes, level)
    return scores
