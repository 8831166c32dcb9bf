"""Two runs' models on the same held-out rows, each through its own preprocessing."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.metrics import RANKING, score
from kernelpipe.pipeline.predict import predictions
from kernelpipe.storage.model import read_model
from kernelpipe.tables.cells import quoted
from kernelpipe.tables.labels import match_labels
from kernelpipe.tables.preprocessing import Preprocessing

if TYPE_CHECKING:
    from distributed import Client


class Entrant(NamedTuple):
    model: Model
    preprocessing: Preprocessing

    @classmethod
    def at(cls, path: Path) -> "Entrant":
        meta, arrays = read_model(path)
        model = Model.from_parts(meta["svm"], arrays)
        return cls(model, Preprocessing.from_json(meta["preprocessing"]))


class _Answers(NamedTuple):
    """Each row's true and predicted class, as places among both models' classes."""

    expected: np.ndarray
    predicted: np.ndarray
    classes: int
    scores: np.ndarray | None


def contest(
    new: Entrant, old: Entrant, rows: Path, target: str | None, metric: str, client: "Client | None"
) -> dict[str, Any]:
    """Both models' scores. A row of a class that only one of them knows is the other's mistake.

    They are accuracies where these rows leave the metric undefined.
    """
    is_gone = match_labels(old.model.classes, new.model.classes) < 0
    classes = [*new.model.classes.tolist(), *old.model.classes[is_gone].tolist()]
    both = [_answers(one, classes, rows, target, metric in RANKING, client) for one in (new, old)]
    if not (count := len(both[0].expected)):
        raise InputError("None of their labels is a class of either model.")
    if None in (scores := [score(metric, *answers) for answers in both]):
        metric, scores = "accuracy", [score("accuracy", *answers) for answers in both]
    return {"rows": count, "metric": metric, "score": scores[0], "promoted_score": scores[1]}


def _answers(
    entrant: Entrant,
    classes: list[Any],
    rows: Path,
    target: str | None,
    ranks: bool,
    client: "Client | None",
) -> _Answers:
    model, preprocessing = entrant
    # The stored rows name every column, by its position if their source had no header.
    schema = replace(preprocessing.schema, header=True, target=target)
    places, parts = match_labels(model.classes, classes).astype(np.int16), []
    for found in predictions(model, replace(preprocessing, schema=schema), rows, ranks, client):
        if found.labels is None:
            raise InputError(f"Their target, {quoted(target)}, is a feature of the other model.")
        expected = match_labels(found.labels.values, classes).astype(np.int16)[found.labels.codes]
        known = expected >= 0
        parts.append([expected[known], places[found.classes[known]]])
        if found.scores is not None:
            parts[-1].append(_laid_out(found.scores[known], places, len(classes)))
    expected, predicted, *scores = map(np.concatenate, zip(*parts, strict=True))
    return _Answers(expected, predicted, len(classes), scores[0] if scores else None)


def _laid_out(scores: np.ndarray, places: np.ndarray, classes: int) -> np.ndarray:
    """A model's scores for all the classes. It ranks every row alike for one that it lacks."""
    wide = np.zeros((len(scores), classes))
    wide[:, places] = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    return wide[:, 1] if classes == 2 else wide
