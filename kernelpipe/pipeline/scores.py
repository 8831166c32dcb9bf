"""How predictions compare with the true labels, tallied a batch at a time."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelpipe.model.fitted import Model
from kernelpipe.model.scoring import Scorable
from kernelpipe.model.votes import one_against_rest, winners
from kernelpipe.pipeline.metrics import RANKING, confusion, from_confusion, from_scores
from kernelpipe.tables.cells import listed, quoted
from kernelpipe.tables.labels import match_labels
from kernelpipe.tables.table import Coded

log = logging.getLogger("kernelpipe")

# A wrong target column can have as many labels as rows, and a record need not list them all.
MOST_UNMATCHED = 100
# The confusion matrix of more classes than this is too wide for a log, and is only in the record.
MOST_SHOWN = 26


def decide(model: Model, rows: Scorable, with_scores: bool) -> tuple[np.ndarray, Any]:
    """Each row's class by its place and, if wanted, scores laid out as decision_function's."""
    if not with_scores:
        return np.searchsorted(model.classes, model.predict(rows)), None
    return decided(model.scores(rows), len(model.classes))


def decided(pairs: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The same, from the class pairs' scores."""
    scores = -pairs[:, 0] if classes == 2 else one_against_rest(pairs, classes)
    return winners(pairs, np.zeros_like(pairs), classes)[0], scores


class Tally:
    """Rows' labels against their predictions. One that matches no class is named, not scored."""

    def __init__(self, classes: np.ndarray, metric: str = "accuracy") -> None:
        self.classes, self.metric = classes, metric
        self.counts = np.zeros((len(classes), len(classes)), np.int64)
        self.rows = self.unlabelled = 0
        self.unmatched: dict[Any, None] = {}
        self.ranked: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, labels: Coded, predicted: np.ndarray, scores: np.ndarray | None = None) -> None:
        places = match_labels(labels.values, self.classes)
        expected = places[labels.codes]
        scored = expected >= 0
        self.counts += confusion(expected[scored], predicted[scored], len(self.classes))
        self.rows += len(expected)
        for code in np.flatnonzero(places < 0):
            if labels.values[code] == "":
                self.unlabelled += int(np.count_nonzero(labels.codes == code))
            elif len(self.unmatched) < MOST_UNMATCHED:
                self.unmatched[labels.values[code]] = None
        if self.metric in RANKING and scores is not None:
            self.ranked.append((expected[scored].astype(np.int16), scores[scored]))

    @property
    def accuracy(self) -> float | None:
        return from_confusion("accuracy", self.counts)

    def report(self, commonest: int | None = None) -> dict[str, Any]:
        """Log the scores, and give them as a record, which lacks them if no row was scored.

        The baseline always guesses the class `commonest`: by default, the commonest among these.
        """
        scored, unmatched = int(self.counts.sum()), sorted(self.unmatched, key=str)
        if self.unlabelled:
            log.warning("%s rows have no label, and are not scored.", f"{self.unlabelled:,}")
        if unmatched:
            log.warning(
                "%s of %s rows are not scored: their labels (%s) match none of the classes (%s).",
                f"{self.rows - scored - self.unlabelled:,}",
                f"{self.rows:,}",
                listed(unmatched),
                listed(self.classes),
            )
        record: dict[str, Any] = {"scored_rows": scored, "unmatched_labels": unmatched}
        if not scored:
            return record
        true = self.counts.sum(axis=1)
        commonest = int(true.argmax()) if commonest is None else commonest
        guessed = np.zeros_like(self.counts)
        guessed[:, commonest] = true
        own, baseline = self._metrics(self.counts, 1), self._metrics(guessed, 0)
        record |= own | {
            "metric": self.metric,
            "score": own[self.metric],
            "baseline_class": self.classes.tolist()[commonest],
            "baseline_accuracy": baseline["accuracy"],
            "baseline_score": baseline[self.metric],
            "per_class": list(self._per_class()),
            "confusion_matrix": self.counts.tolist(),
        }
        log.info("%s", "\n".join(_lines(record)))
        return record

    def _metrics(self, counts: np.ndarray, trust: int) -> dict[str, float | None]:
        """With a `trust` of 0, every row has the same score."""
        found = {m: from_confusion(m, counts) for m in ("accuracy", "balanced_accuracy", "f1")}
        if self.ranked:
            expected, scores = map(np.concatenate, zip(*self.ranked, strict=True))
            found |= {metric: from_scores(metric, expected, trust * scores) for metric in RANKING}
        return found

    def _per_class(self) -> Iterator[dict[str, Any]]:
        totals = self.counts.diagonal(), self.counts.sum(axis=1), self.counts.sum(axis=0)
        for name, right, true, guessed in zip(self.classes.tolist(), *totals, strict=True):
            yield {
                "class": name,
                "rows": int(true),
                "precision": float(right / guessed) if guessed else None,
                "recall": float(right / true) if true else None,
            }


def _lines(record: dict[str, Any]) -> Iterator[str]:
    def shown(value: float | None) -> str:
        return "none" if value is None else f"{value:.4f}"

    guess = f"Always guessing {quoted(record['baseline_class'])} gives"
    yield (
        f"Accuracy: {shown(record['accuracy'])} on {record['scored_rows']:,} rows. "
        f"{guess} {shown(record['baseline_accuracy'])}."
    )
    if record["metric"] != "accuracy":
        baseline = shown(record["baseline_score"])
        yield f"{record['metric']}: {shown(record['score'])}. {guess} {baseline}."
    names = [quoted(one["class"])[1:-1] for one in record["per_class"]]
    is_shown = len(names) <= MOST_SHOWN
    table = [["class", "rows", "precision", "recall", "predicted as:", *names]]
    for name, one, counts in zip(
        names, record["per_class"], record["confusion_matrix"], strict=True
    ):
        rates = shown(one["precision"]), shown(one["recall"])
        table.append([name, f"{one['rows']:,}", *rates, "", *(f"{n:,}" for n in counts)])
    table = table if is_shown else [line[:4] for line in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield from ("  " + "  ".join(map(str.rjust, line, widths)) for line in table)
