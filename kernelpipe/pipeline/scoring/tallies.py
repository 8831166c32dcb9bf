"""How predictions compare with the truth, tallied a batch at a time: a tally for each task."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kernelpipe.model.fitted import Model
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.scoring import metrics
from kernelpipe.pipeline.scoring.imbalance import label_at, positive_of
from kernelpipe.pipeline.scoring.metrics import METRIC_NAMES, RANKING, REGRESSION_METRICS, shown
from kernelpipe.pipeline.scoring.scores import classes_of
from kernelpipe.tables.columns.labels import match_labels, unusable_labels
from kernelpipe.tables.table import Coded
from kernelpipe.words import listed, quoted

log = logging.getLogger("kernelpipe")

# A wrong target column can have as many labels as rows, and a record need not list them all.
MOST_UNMATCHED = 100
# The confusion matrix of more classes than this is too wide for a log, and is only in the record.
MOST_SHOWN = 26
WEIGHT_CURE = (
    "To make a rare class count for more, train with --class-weight balanced, or give it a larger "
    "weight with --class-weight LABEL=W."
)


class Answers(NamedTuple):
    """Some rows' answers, as scores.decide gives them, and whatever is known of the truth."""

    predicted: np.ndarray
    scores: np.ndarray | None = None
    labels: Coded | np.ndarray | None = None
    weights: np.ndarray | None = None


class Tally(ABC):
    # The figure by which two models are set side by side.
    headline: ClassVar[str]

    def __init__(self, classes: np.ndarray, metric: str, positive: int | None) -> None:
        self.classes, self.metric, self.positive = classes, metric, positive
        self.scored = self.unlabelled = 0
        self.weighted = False

    @abstractmethod
    def add(self, answers: Answers) -> None: ...

    @abstractmethod
    def record(self, guess: float | None = None) -> Record:
        """The scores, if any row has one. The baseline is `guess`, or else these rows' best one."""

    @abstractmethod
    def lines(self, record: Record) -> Iterator[str]: ...

    def report(self, guess: float | None = None) -> Record:
        """The record, also logged."""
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
    """It keeps the targets, since the baseline's absolute error waits for their mean."""

    headline = "r2"

    def __init__(self, classes: np.ndarray, metric: str, positive: int | None) -> None:
        super().__init__(classes, metric, positive)
        self.sums = np.zeros(3)
        self.targets: list[tuple[np.ndarray, np.ndarray | None]] = []

    def add(self, answers: Answers) -> None:
        if not isinstance(answers.labels, np.ndarray):
            return
        known = ~np.isnan(answers.labels)
        expected, weights = answers.labels[known], _picked(answers.weights, known)
        self.scored += len(expected)
        self.unlabelled += len(known) - len(expected)
        self.weighted |= weights is not None
        if len(expected):
            self.sums += metrics.error_sums(expected, answers.predicted[known], weights)
            self.targets.append((expected, weights))

    def record(self, guess: float | None = None) -> Record:
        if not self.scored:
            return {}
        means = np.array([metrics.guess(y, 0, weights) for y, weights in self.targets])
        sizes = np.array([len(y) if own is None else own.sum() for y, own in self.targets])
        mean = metrics.guess(means, 0, sizes)
        guess = mean if guess is None else guess
        of_mean, of_guess = (
            np.sum([metrics.error_sums(y, answer, weights) for y, weights in self.targets], axis=0)
            for answer in (mean, guess)
        )
        own, baseline = (
            {name: metrics.from_errors(name, sums, of_mean) for name in REGRESSION_METRICS}
            for sums in (self.sums, of_guess)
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
    """A label that matches no class is named, not scored."""

    headline = "accuracy"

    def __init__(self, classes: np.ndarray, metric: str, positive: int | None) -> None:
        super().__init__(classes, metric, positive)
        self.counts = np.zeros((len(classes), len(classes)), np.int64)
        self.weights = np.zeros(self.counts.shape)
        self.labelled = 0
        self.unmatched: dict[Any, None] = {}
        self.ranked: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, answers: Answers) -> None:
        if not isinstance(labels := answers.labels, Coded):
            return
        places = match_labels(labels.values, self.classes)
        known = (expected := places[labels.codes]) >= 0
        pairs = expected[known], answers.predicted[known], len(self.classes)
        counts, weights = metrics.confusion(*pairs), _picked(answers.weights, known)
        self.counts += counts
        self.weights += counts if weights is None else metrics.confusion(*pairs, weights)
        self.weighted |= weights is not None
        empty = [code for code in np.flatnonzero(places < 0) if labels.values[code] == ""]
        unlabelled = int(np.isin(labels.codes, empty).sum()) if empty else 0
        self.scored += len(pairs[0])
        self.unlabelled += unlabelled
        self.labelled += len(known) - unlabelled
        for code in np.flatnonzero(places < 0):
            if code not in empty and len(self.unmatched) < MOST_UNMATCHED:
                self.unmatched[labels.values[code]] = None
        if self.metric in RANKING and answers.scores is not None:
            own = np.ones(len(pairs[0]), np.uint8) if weights is None else weights
            self.ranked.append((pairs[0].astype(np.int16), answers.scores[known], own))

    def record(self, guess: float | None = None) -> Record:
        record = {"positive": label_at(self.positive, self.classes)}
        if not self.labelled:
            return record
        record |= {"scored_rows": self.scored, "unmatched_labels": sorted(self.unmatched, key=str)}
        if not self.scored:
            return record
        true = self.weights.sum(axis=1)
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
        for name in ("accuracy", "balanced_accuracy", "f1"):
            weights = self.weights
            if commonest is not None:
                weights = np.zeros_like(weights)
                weights[:, metrics.guess_for(name, commonest, self.positive)] = self.weights.sum(
                    axis=1
                )
            found[name] = metrics.from_confusion(name, weights, self.positive)
        if self.ranked:
            expected, scores, own = map(np.concatenate, zip(*self.ranked, strict=True))
            scores = scores if commonest is None else np.zeros_like(scores)
            for name in RANKING:
                found[name] = metrics.from_scores(name, expected, scores, own, self.positive)
        return found

    def _never_predicted(self) -> list[Any]:
        """The classes that some rows have, and that no row is given."""
        return list(self.classes[self.weights.any(axis=1) & ~self.counts.any(axis=0)].tolist())

    def _per_class(self) -> Iterator[Record]:
        totals = self.weights.diagonal(), self.weights.sum(axis=1), self.weights.sum(axis=0)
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
    """The share flagged, and scores only if no label leaves in doubt which rows are normal."""

    headline = "flagged"

    def __init__(self, classes: np.ndarray, metric: str, positive: int | None) -> None:
        super().__init__(classes, metric, positive)
        self.rows = self.flagged = 0
        self.by_answer = np.zeros(2)

    def add(self, answers: Answers) -> None:
        super().add(answers)
        self.rows += len(answers.predicted)
        self.flagged += int(np.count_nonzero(answers.predicted))
        self.by_answer += np.bincount(answers.predicted, answers.weights, 2)
        self.weighted |= answers.weights is not None

    def record(self, guess: float | None = None) -> Record:
        share = {"flagged": float(self.by_answer[1] / (self.by_answer.sum() or 1))}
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


def tally_for(model: Model, metric: str, positive: str | None = None) -> Tally:
    """`positive` is a class's label, as --positive gives it."""
    kinds = {"classification": ClassTally, "regression": RegressionTally, "novelty": NoveltyTally}
    kind: Any = kinds[model.task]
    tally: Tally = kind(classes_of(model), metric, positive_of(model, positive))
    return tally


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
