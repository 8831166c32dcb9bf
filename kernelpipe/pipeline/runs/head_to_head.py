"""Scoring two runs' models on the same held-out rows, each through its own preprocessing."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.metrics import ERRORS, RANKING, score
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.models import StoredModel
from kernelpipe.pipeline.run_folders import RunFolder
from kernelpipe.pipeline.scoring.imbalance import label_at, positive_of
from kernelpipe.pipeline.scoring.predictor import PredictedBatch, Predictor
from kernelpipe.pipeline.scoring.scores import classes_of
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.settings import Settings
from kernelpipe.storage.dataset import read_dataset
from kernelpipe.tables.columns.labels import match_labels
from kernelpipe.tables.holdout import hashed_keys
from kernelpipe.tables.matching import open_scoring
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.table import Coded, Schema
from kernelpipe.tasks import TASKS
from kernelpipe.words import quoted

# Rows that one model trained on favour it, and are left out if this many rows, or half, remain.
# On fewer rows, sampling noise would mislead more than that bias does.
FEWEST_FAIR_ROWS = 100
# Two sound novelty models' shares of flagged rows may differ by this many standard errors. On very
# few rows that would excuse any difference, so the allowance is capped at MOST_CHANCE.
CHANCE_ERRORS, MOST_CHANCE = 2, 0.1


@dataclass(frozen=True)
class RunModel:
    model: Model
    preprocessing: Preprocessing
    dataset: Path

    @classmethod
    def of(cls, run: RunFolder) -> RunModel:
        stored = StoredModel(run.model)
        assert stored.preprocessing
        return cls(stored.model, stored.preprocessing, run.dataset)

    @cached_property
    def trained_on(self) -> np.ndarray:
        """The keys of its training rows. The array is empty once its run is pruned."""
        try:
            return read_dataset(self.dataset).per_row["row_keys"]
        except InputError:
            return np.empty(0, np.uint64)


class _ScoredRows(NamedTuple):
    """Target values, or indices into both models' classes. `expected` is NaN where unknown."""

    keys: np.ndarray
    expected: np.ndarray
    predicted: np.ndarray
    weights: np.ndarray
    scores: np.ndarray

    def only(self, chosen: np.ndarray) -> _ScoredRows:
        return _ScoredRows(*(values[chosen] for values in self))

    def scored(self, metric: str, classes: int, positive: int | None) -> float | None:
        if metric == "flagged":
            total = self.weights.sum()
            return float(self.weights @ self.predicted / total) if total else None
        expected = self.expected.astype(np.intp) if classes else self.expected
        return score(metric, expected, self.predicted, classes, self.scores, self.weights, positive)


def score_both(
    new: RunModel,
    old: RunModel,
    owner: RunModel,
    rows: Path,
    settings: Settings,
    client: MaybeClient,
) -> Record:
    """Both models' scores, on the rows that `owner` held out.

    A row whose class only one model knows counts as a mistake of the other. Rows that the other
    model trained on, and `owner` did not, are left out if enough remain. Otherwise they are scored,
    and counted in `trained_on`.
    """
    ours, theirs, task = classes_of(new.model), classes_of(old.model), new.model.task
    classes = [*ours.tolist(), *theirs[match_labels(theirs, ours) < 0].tolist()]
    metric, positive = settings.chosen_metric, positive_of(new.model, settings.positive)
    schema, ranks = owner.preprocessing.schema, metric in RANKING
    both = [_predict(one, classes, rows, schema, ranks, client) for one in (new, old)]
    chosen = ~np.isnan(both[0].expected) & ~np.isnan(both[1].expected)
    if not TASKS[task].is_supervised and not (chosen.all() and np.ptp(both[0].expected)):
        metric, chosen = "flagged", np.ones_like(chosen)
    if not chosen.any():
        raise InputError("None of their labels is one that either model could predict.")
    seen = [np.isin(own.keys, one.trained_on) for own, one in zip(both, (new, old), strict=True)]
    by_owner, by_other = seen if owner is new else seen[::-1]
    unfair = chosen & by_other & ~by_owner
    if (chosen & ~unfair).sum() >= min(FEWEST_FAIR_ROWS, chosen.sum() / 2):
        chosen &= ~unfair
    both = [own.only(chosen) for own in both]
    fallback = metric if metric == "flagged" else "accuracy" if classes else "rmse"
    for name in (metric, fallback):
        if None not in (scores := [own.scored(name, len(classes), positive) for own in both]):
            counts = {"rows": int(chosen.sum()), "trained_on": int((chosen & unfair).sum())}
            about = {"metric": name, "positive": label_at(positive, ours)}
            return counts | about | {"score": scores[0], "promoted_score": scores[1]}
    raise InputError("All of their weights are 0.")


def loss(scores: Record) -> float:
    """How much worse the new model scored, in the units of --margin."""
    new, old = float(scores["score"]), float(scores["promoted_score"])
    if scores["metric"] == "flagged":
        share = (new + old) / 2
        chance = CHANCE_ERRORS * math.sqrt(2 * share * (1 - share) / int(scores["rows"]))
        return abs(new - old) - min(chance, MOST_CHANCE)
    if scores["metric"] in ERRORS:
        return new / old - 1 if old else math.inf if new else 0.0
    return old - new


def _predict(
    run: RunModel,
    classes: list[Any],
    rows: Path,
    theirs: Schema,
    ranks: bool,
    client: MaybeClient,
) -> _ScoredRows:
    model, preprocessing = run.model, run.preprocessing
    # The stored rows name every column, by its position if their source had no header.
    schema = replace(preprocessing.schema, header=True, target=theirs.target, weight=theirs.weight)
    settings = Settings(task=model.task)
    source, reader = open_scoring(rows, schema, preprocessing.columns, settings, weighted=True)
    if reader.target is None and TASKS[model.task].is_supervised:
        raise InputError(f"Their target, {quoted(theirs.target)}, is a feature of the other model.")
    predictor = Predictor(model, preprocessing, reader, ranks)
    parts = predictor.map(partial(_on_shared_classes, classes_of(model), classes), source, client)
    return _ScoredRows(*map(np.concatenate, zip(*parts, strict=True)))


def _on_shared_classes(own: np.ndarray, classes: list[Any], batch: PredictedBatch) -> _ScoredRows:
    """Renumber a batch from one model's `own` classes to the `classes` of both models."""
    predicted, scores, _, labels, weights = batch.predictions
    count = len(predicted)
    if isinstance(labels, Coded):
        found = match_labels(labels.values, classes)
        labels = np.where(found < 0, np.nan, found)[labels.codes]
    if classes:
        indices = match_labels(own, classes)
        predicted, scores = indices[predicted], _padded(scores, indices, len(classes))
    return _ScoredRows(
        hashed_keys(batch.read.rows, 0).view(np.uint64),
        np.full(count, np.nan) if labels is None else labels,
        predicted,
        np.ones(count) if weights is None else weights,
        np.empty((count, 0)) if scores is None else scores,
    )


def _padded(scores: np.ndarray | None, indices: np.ndarray, classes: int) -> np.ndarray | None:
    """Decision scores for all the classes, with zeros for a class that the model lacks."""
    if scores is None:
        return None
    padded = np.zeros((len(scores), classes))
    padded[:, indices] = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    return padded[:, 1] if classes == 2 else padded
