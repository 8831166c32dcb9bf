"""A run's scores beside those of guessing, with their 95% confidence intervals."""

import math
from typing import Any, NamedTuple

from kernelpipe.metrics import ERRORS, METRIC_NAMES, of_class
from kernelpipe.pipeline import Record
from kernelpipe.tasks import TASKS


class Score(NamedTuple):
    """A score, that of guessing, and the margin of error: half of the score's 95% interval."""

    value: float
    baseline: float
    margin: float

    @property
    def gain(self) -> float:
        return self.value - self.baseline


class Scores(NamedTuple):
    """A score is None where there are no labels, or the rows leave the metric undefined."""

    metric: str
    training: Score | None
    held_out: Score | None
    # The label of the positive class.
    positive: Any = None

    @property
    def name(self) -> str:
        return METRIC_NAMES[self.metric] + of_class(self.metric, self.positive)

    @property
    def beats_guessing(self) -> bool:
        return self.held_out is not None and self.held_out.gain > self.held_out.margin

    def shown(self, value: float) -> str:
        return shown(value, self.metric)


def scores_of(run: Record) -> Scores:
    """A regression is scored by R². Others use the run's metric, or accuracy if it is undefined."""
    metric, key = run["metric"], "score"
    if TASKS[run["task"]].has_numeric_target:
        metric = key = "r2"
    elif not TASKS[run["task"]].is_supervised:
        if run["score"] is None or not all(one["rows"] for one in run["per_class"]):
            return Scores(metric, None, None)
    elif run["training_score"] is None or (run["scored_rows"] and run["score"] is None):
        metric = key = "accuracy"
    effective = _effective_rows(run, metric) / run["scored_rows"] if run["scored_rows"] else 1

    def side(name: str, prefix: str) -> Score | None:
        if (value := run.get(prefix + key)) is None:
            return None
        rows = effective * run[f"{prefix}scored_rows"]
        margin = run[f"{name}_r2_margin"] if metric == "r2" else share_margin(value, rows)
        return Score(value, run[f"{prefix}baseline_{key}"], margin)

    return Scores(metric, side("training", "training_"), side("held_out", ""), run.get("positive"))


def tells_classes_apart(run: Record) -> bool:
    """Whether balanced accuracy beats chance, as it may where one class swamps the accuracy."""
    if not run["scored_rows"] or TASKS[run["task"]].has_numeric_target:
        return False
    share, present = run["balanced_accuracy"], sum(one["rows"] > 0 for one in run["per_class"])
    return bool(
        share - 1 / present > share_margin(share, _effective_rows(run, "balanced_accuracy"))
    )


def share_margin(share: float, rows: float) -> float:
    """Half of Agresti and Coull's 95% interval for a proportion observed on `rows` rows."""
    share = (share * rows + 2) / (rows + 4)
    return 2 * math.sqrt(share * (1 - share) / (rows + 4))


def shown(value: float | None, metric: str) -> str:
    """A share in percent, an error in the target's units to four digits, or a plain score."""
    if value is None:
        return "–"
    if metric in ERRORS:
        return f"{float(f'{value:.4g}'):,.12g}"
    if metric in ("accuracy", "balanced_accuracy", "flagged"):
        return f"{value:.2%}"
    return (f"{round(value, 4) + 0:.4f}" if value > -100 else f"{value:.3g}").replace("-", "−")


def _effective_rows(run: Record, metric: str) -> float:
    """The effective sample size. It is smaller for a mean over classes of unequal sizes."""
    if metric in ("accuracy", "r2"):
        return float(run["scored_rows"])
    counts = [one["rows"] for one in run["per_class"] if one["rows"]]
    return float(len(counts) ** 2 / sum(1 / count for count in counts))
