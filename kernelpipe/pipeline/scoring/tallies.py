"""Each task's record and log of scores, tallied a batch of predictions at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from kernelpipe import metrics
from kernelpipe.logs import log
from kernelpipe.metrics import LABEL_METRICS, METRIC_NAMES, RANKING, REGRESSION_METRICS, shown
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.scoring.imbalance import label_at, positive_of
from kernelpipe.pipeline.scoring.scores import Predictions, classes_of
from kernelpipe.tables.columns.labels import match_labels, unusable_labels
from kernelpipe.tables.table import Coded
from kernelpipe.tasks import CLASSIFICATION, NOVELTY, REGRESSION, TASKS, Task
from kernelpipe.words import listed, quoted

# A wrong target column can have as many labels as rows, and a record need not list them all.
MOST_UNMATCHED = 100
# The confusion matrix of more classes than this is too wide for a log, and is only in the record.
MOST_SHOWN = 26
WEIGHT_CURE = (
    "To make a rare class count for more, train with --class-weight balanced, or give it a larger "
    "weight with --class-weight LABEL=W."
)


class Tally(ABC):
    # The key of the score on which the Nyström model is compared with the exact one.
    headline: ClassVar[str]

    def __init__(self, classes: np.ndarray, metric: str, positive: int | None) -> None:
        self.classes, self.metric, self.positive = classes, metric, positive
        self.scored = self.unlabelled = 0
        self.weighted = False

    @abstractmethod
    def add(self, batch: Predictions) -> None: ...

    @abstractmethod
    def record(self, guess: float | None = None) -> Record:
        """The scores so far. The baseline predicts `guess`, or else these rows' best constant."""

    @abstractmethod
    def lines(self, record: Record) -> Iterator[str]: ...

    def report(self, guess: float | None = None) -> Record:
        """Log the record, and return it."""
        record = self.record(guess)
        if self.unlabelled and self.scored:
            log.warning("%s rows have no label, and are not scored.", f"{self.unlabelled:,}")
        if lines := list(self.lines(record)):
            log.info("%s", "\n".join(lines))
        if missed := record.get("never_predicted"):
            log.warning(
                "The model never predicts %s on these rows. %s", listed(missed), WEIGHT_CURE
            )
        return record

    def _summary(self, own: Record, baseline: Record) -> Record:
        return own | {
            "metric": self.metric,
            "score": own[self.metric],
            "baseline_score": baseline[self.metric],
            "weighted_scores": self.weighted,
        }

    def _rows(self) -> str:
        return f"{self.scored:,} {'weighted ' * self.weighted}rows"


class RegressionTally(Tally):
    headline = "r2"

    def __init__(self, classes: np.ndarray, metric: str, positive: int | None) -> None:
        super().__init__(classes, metric, positive)
        self.totals = metrics.ErrorTotals()

    def add(self, batch: Predictions) -> None:
        if not isinstance(batch.labels, np.ndarray):
            return
        known = ~np.isnan(batch.labels)
        expected, weights = batch.labels[known], _picked(batch.weights, known)
        self.scored += len(expected)
        self.unlabelled += len(known) - len(expected)
        self.weighted |= weights is not None
        if len(expected):
            self.totals.add(expected, batch.predicted[known], weights)

    def record(self, guess: float | None = None) -> Record:
        if not self.scored:
            return {}
        guess = self.totals.mean() if guess is None else guess
        own, baseline = (
            {name: metric.formula(totals) for name, metric in REGRESSION_METRICS.items()}
            for totals in (self.totals, self.totals.of_guess(guess))
        )
        return {
            "scored_rows": self.scored,
            **self._summary(own, baseline),
            "baseline_value": guess,
            **{f"baseline_{name}": value for name, value in baseline.items()},
        }

    def lines(self, record: Record) -> Iterator[str]:
        def figures(prefix: str) -> str:
            return ", ".join(
                f"{METRIC_NAMES[m]} {shown(m, record[prefix + m])}" for m in REGRESSION_METRICS
            )

        if record:
            yield f"{figures('')} on {self._rows()}."
            mean = shown("mae", record["baseline_value"])
            yield f"Always guessing the mean, {mean}, gives {figures('baseline_')}."


class ClassTally(Tally):
    """Rows whose label matches no class are not scored, and their labels are reported."""

    headline = "accuracy"

    def __init__(self, classes: np.ndarray, metric: str, positive: int | None) -> None:
        super().__init__(classes, metric, positive)
        self.counts = np.zeros((len(classes), len(classes)), np.int64)
        self.totals = metrics.LabelTotals(len(classes), positive)
        self.labelled = 0
        self.unmatched: dict[Any, None] = {}

    def add(self, batch: Predictions) -> None:
        if not isinstance(labels := batch.labels, Coded):
            return
        indices = match_labels(labels.values, self.classes)
        known = (expected := indices[labels.codes]) >= 0
        expected, predicted = expected[known], batch.predicted[known]
        weights, scores = _picked(batch.weights, known), _picked(batch.scores, known)
        self.counts += metrics.confusion(expected, predicted, len(self.classes))
        self.totals.add(expected, predicted, weights, scores if self.metric in RANKING else None)
        self.weighted |= weights is not None
        empty = [code for code in np.flatnonzero(indices < 0) if labels.values[code] == ""]
        unlabelled = int(np.isin(labels.codes, empty).sum()) if empty else 0
        self.scored += len(expected)
        self.unlabelled += unlabelled
        self.labelled += len(known) - unlabelled
        for code in np.flatnonzero(indices < 0):
            if code not in empty and len(self.unmatched) < MOST_UNMATCHED:
                self.unmatched[labels.values[code]] = None

    def record(self, guess: float | None = None) -> Record:
        record = {"positive": label_at(self.positive, self.classes)}
        if not self.labelled:
            return record
        record |= {"scored_rows": self.scored, "unmatched_labels": sorted(self.unmatched, key=str)}
        if not self.scored:
            return record
        true = self.totals.confusion.sum(axis=1)
        commonest = int(true.argmax() if guess is None else guess)
        own, baseline = self._metrics(None), self._metrics(commonest)
        return record | {
            **self._summary(own, baseline),
            "baseline_class": self.classes.tolist()[commonest],
            "baseline_accuracy": baseline["accuracy"],
            "never_predicted": self._never_predicted(),
            "per_class": list(self._per_class()),
            "confusion_matrix": self.counts.tolist(),
        }

    def lines(self, record: Record) -> Iterator[str]:
        if self.unmatched:
            yield (
                f"{self.labelled - self.scored:,} of {self.labelled + self.unlabelled:,} rows are "
                f"not scored: their labels ({listed(record['unmatched_labels'])}) match none of "
                f"the classes ({listed(self.classes)})."
            )
        if not self.scored:
            return

        def guessing(metric: str) -> str:
            answer = metrics.guess_for(metric, record["baseline_class"], record["positive"])
            return f"Always guessing {quoted(answer)} gives"

        yield (
            f"Accuracy: {shown('accuracy', record['accuracy'])} on {self._rows()}. "
            f"{guessing('accuracy')} {shown('accuracy', record['baseline_accuracy'])}."
        )
        if self.metric != "accuracy":
            own, baseline = (shown(self.metric, record[key]) for key in ("score", "baseline_score"))
            name = self.metric + metrics.of_class(self.metric, record["positive"])
            yield f"{name}: {own}. {guessing(self.metric)} {baseline}."
        yield from _class_table(record["per_class"], record["confusion_matrix"])

    def _metrics(self, commonest: int | None) -> Record:
        """The model's scores or, given the commonest class, those of guessing."""
        found = {}
        for name, metric in LABEL_METRICS.items():
            totals = self.totals
            if commonest is not None:
                totals = totals.of_guess(metrics.guess_for(name, commonest, self.positive))
            if totals.ranked or not metric.ranks:
                found[name] = metric.formula(totals)
        return found

    def _never_predicted(self) -> list[Any]:
        """The classes that occur in the labels, but not in the predictions."""
        occur = self.totals.confusion.any(axis=1)
        return list(self.classes[occur & ~self.counts.any(axis=0)].tolist())

    def _per_class(self) -> Iterator[Record]:
        weights = self.totals.confusion
        totals = weights.diagonal(), weights.sum(axis=1), weights.sum(axis=0)
        for name, counts, right, true, guessed in zip(
            self.classes.tolist(), self.counts, *totals, strict=True
        ):
            yield {
                "class": name,
                "rows": int(counts.sum()),
                "precision": float(right / guessed) if guessed else None,
                "recall": float(right / true) if true else None,
            }


class NoveltyTally(ClassTally):
    """Reports the share of rows flagged, and scores only if every label means normal or novel."""

    headline = "flagged"

    def __init__(self, classes: np.ndarray, metric: str, positive: int | None) -> None:
        super().__init__(classes, metric, positive)
        self.rows = self.flagged = 0
        self.weight_by_prediction = np.zeros(2)

    def add(self, batch: Predictions) -> None:
        super().add(batch)
        self.rows += len(batch.predicted)
        self.flagged += int(np.count_nonzero(batch.predicted))
        self.weight_by_prediction += np.bincount(batch.predicted, batch.weights, 2)
        self.weighted |= batch.weights is not None

    def record(self, guess: float | None = None) -> Record:
        share = {
            "flagged": float(self.weight_by_prediction[1] / (self.weight_by_prediction.sum() or 1))
        }
        share["weighted_scores"] = self.weighted
        if self.unmatched:
            return share | {"scored_rows": 0, "unmatched_labels": sorted(self.unmatched, key=str)}
        return share | super().record(guess)

    def lines(self, record: Record) -> Iterator[str]:
        share = f"{record['flagged']:.2%}{' by weight' * self.weighted}"
        yield f"Flagged as novel: {self.flagged:,} of {self.rows:,} rows ({share})."
        if self.unmatched:
            yield unusable_labels(record["unmatched_labels"])
        elif self.scored:
            yield from super().lines(record)
        else:
            yield "There are no labels of 1 (normal) and -1 (novel), so there is no score."

    def _never_predicted(self) -> list[Any]:
        return []  # Novelty detection has no class weights, and its first line gives the share.


_TALLIES: dict[Task, type[Tally]] = {
    CLASSIFICATION: ClassTally,
    REGRESSION: RegressionTally,
    NOVELTY: NoveltyTally,
}


def tally_for(model: Model, metric: str, positive: str | None = None) -> Tally:
    """`positive` is a class's label, as --positive gives it."""
    return _TALLIES[TASKS[model.task]](classes_of(model), metric, positive_of(model, positive))


def _picked(values: np.ndarray | None, chosen: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[chosen]


def _class_table(per_class: list[Record], matrix: list[list[int]]) -> Iterator[str]:
    names = [quoted(one["class"])[1:-1] for one in per_class]
    table = [["class", "rows", "precision", "recall", "predicted as:", *names]]
    for name, one, counts in zip(names, per_class, matrix, strict=True):
        rates = (shown(rate, one[rate]) for rate in ("precision", "recall"))
        table.append([name, f"{one['rows']:,}", *rates, "", *(f"{n:,}" for n in counts)])
    table = table if len(names) <= MOST_SHOWN else [line[:4] for line in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield from ("  " + "  ".join(map(str.rjust, line, widths)) for line in table)
