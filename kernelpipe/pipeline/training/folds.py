"""Cross-validation: exact fits that each leave a fold out, as independent tasks."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.shards import AnyRows, ListedShards
from kernelpipe.kernels.store import Store
from kernelpipe.metrics import RANKING, guess, guessed_score, score
from kernelpipe.model.calibration import fit_sigmoids, own_pairs
from kernelpipe.model.fit.checkpoints import Arrays
from kernelpipe.model.fit.fitting import Fit, fit_model
from kernelpipe.model.fit.options import FitOptions, class_weights
from kernelpipe.model.fitted import Model
from kernelpipe.model.scoring import TrainingRows
from kernelpipe.pipeline.progress import CountLog
from kernelpipe.pipeline.rows.prepared import Prepared, fit_options
from kernelpipe.pipeline.scoring.imbalance import training_classes
from kernelpipe.pipeline.scoring.scores import decide
from kernelpipe.runtime.batches import mapped
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.runtime.memory import working_memory
from kernelpipe.runtime.placing import placed
from kernelpipe.settings import Settings
from kernelpipe.solver.refine import OUT_OF_TIME
from kernelpipe.storage.checkpoint import Checkpoint
from kernelpipe.storage.fingerprint import fingerprint
from kernelpipe.tables.columns.labels import match_labels
from kernelpipe.tables.holdout import folds

# Pair scores that are held at a time.
SCORE_CELLS = 1 << 24
_NO_DUALS = np.empty((0, 3))


class Series(NamedTuple):
    """One task: a fold's fits with one kernel, for rising values of C or, for novelty, of nu."""

    kernel: Kernel
    steps: tuple[float, ...]
    fold: int

    @property
    def name(self) -> str:
        return "fold-" + fingerprint(self.kernel.to_json(), self.steps, self.fold)[:24]


@dataclass(frozen=True)
class Folds:
    """All that the tasks share. Each worker is sent it once."""

    rows: AnyRows
    gram: Store | None
    # Each row's right answer: its class's place among so many `classes`, or else its amount.
    expected: np.ndarray
    classes: int
    weights: np.ndarray | None
    # For each fold, which rows it trains on, and which it scores.
    sides: list[tuple[np.ndarray, np.ndarray]]
    options: FitOptions
    metric: str
    positive: int | None
    checkpoint: Checkpoint

    @classmethod
    def of(
        cls,
        data: Prepared,
        settings: Settings,
        client: MaybeClient,
        checkpoint: Checkpoint,
        gram: Store | None = None,
        positive: int | None = None,
    ) -> Folds:
        assert data.labels is not None and data.fold_keys is not None
        options, classes = fit_options(settings, data), training_classes(data)
        expected = match_labels(data.labels, classes) if len(classes) else data.labels
        if isinstance(options.class_weight, dict):
            by_code = dict(enumerate(class_weights(options, classes, expected)))
            options = replace(options, class_weight=by_code)
        sides: list[tuple[np.ndarray, np.ndarray]] = []
        for side in folds(data.fold_keys, settings.folds, by_time=settings.time is not None):
            masks = np.zeros((2, len(expected)), bool)
            masks[0, side[0]] = masks[1, side[1]] = True
            counted = masks[0] if data.weights is None else masks[0] & (data.weights > 0)
            if data.task == "classification" and len(np.unique(expected[counted])) < 2:
                raise InputError(
                    f"Fold {len(sides) + 1} has only one class to learn from. "
                    "Add rows of the others, or change --folds."
                )
            sides.append((masks[0], masks[1]))
        memory = working_memory(settings.memory_limit, client)
        memory //= max(client.nthreads().values(), default=1) if client else 1
        rows = data.rows.whole() if isinstance(data.rows, ListedShards) else data.rows
        options = replace(options, memory_limit=memory)
        checkpoint = checkpoint.lent() if client else checkpoint
        scoring = settings.chosen_metric, positive
        return cls(
            rows, gram, expected, len(classes), data.weights, sides, options, *scoring, checkpoint
        )

    @property
    def stepped(self) -> str:
        """The setting that a series steps through."""
        return "nu" if self.options.task == "novelty" else "C"

    def each(
        self, work: Callable[[Series], Arrays], tasks: Sequence[Series], client: MaybeClient
    ) -> list[Arrays]:
        """work's result for each task, with a line of progress now and then."""
        progress, done = CountLog("folds' tasks done"), count(1)

        def noted(result: Arrays) -> Arrays:
            progress(next(done), len(tasks))
            return result

        if client is None:
            return threads.parallel_map(lambda series: noted(work(series)), tasks)
        return [noted(result) for result in mapped(work, tasks, client, "fold")]

    def scored(self, series: Series) -> Arrays:
        """A line for each step: the metric, whether it converged, its support, its new entries."""
        saved = self.checkpoint.get(series.name) or {"lines": np.empty((0, 4)), "duals": _NO_DUALS}
        lines, duals = saved["lines"] * [1, 1, 1, 0], saved["duals"]
        held = self.sides[series.fold][1].nonzero()[0]
        fit: Fit | None = None
        with self._placed(series) as operator:
            for step in series.steps[len(lines) :]:
                factor, start = step / series.steps[len(lines) - 1], None
                if len(lines) and self._reuses:
                    start = fit.stretched(factor) if fit else duals * [1, 1, factor]
                fit = self._fit(series, step, operator, start)
                each = partial(decide, fit.model, with_scores=self.metric in RANKING)
                guesses, scores = zip(*map(each, _in_parts(operator, held, fit.model)), strict=True)
                ranked = None if scores[0] is None else np.concatenate(scores)
                answers = self.expected[held], np.concatenate(guesses), self.classes, ranked
                found = score(self.metric, *answers, self._weights_of(held), self.positive)
                line = np.nan if found is None else found, fit.model.outcome.cause is None
                lines = np.vstack([lines, [*line, len(fit.model.support), fit.kernel_entries]])
                duals = fit.duals if len(lines) < len(series.steps) and self._reuses else _NO_DUALS
                if lines[:, 1].all():
                    self.checkpoint.put(series.name, {"lines": lines, "duals": duals})
        return {"lines": lines}

    def pair_scores(self, series: Series) -> Arrays:
        """The fold's rows' scores in the pairs of their own class. Nothing if time ran out."""
        if saved := self.checkpoint.get(f"{series.name}-scores"):
            return saved
        held = self.sides[series.fold][1].nonzero()[0]
        with self._placed(series) as operator:
            model = self._fit(series, series.steps[0], operator, None).model
            scores = [
                own_pairs(model.scores(part), self.expected[part.rows], self.classes)
                for part in _in_parts(operator, held, model)
            ]
        if model.outcome.cause == OUT_OF_TIME:
            return {}
        self.checkpoint.put(f"{series.name}-scores", found := {"scores": np.vstack(scores)})
        return found

    def baseline(self) -> float:
        """The mean score of giving, on each fold, the best one answer for the other rows."""
        found = []
        for trains, held in self.sides:
            answer = guess(self.expected[trains], self.classes, self._weights_of(trains))
            rows = self.expected[held], self.classes, answer, self._weights_of(held)
            found.append(guessed_score(self.metric, *rows, self.positive))
        return float(np.mean([value for value in found if value is not None]))

    @property
    def _reuses(self) -> bool:
        """Whether a fit starts from the one before. A larger nu is no multiple of a smaller."""
        return self.options.refine and self.stepped == "C"

    def _weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def _placed(self, series: Series) -> AbstractContextManager[KernelOperator]:
        source = self.rows if self.gram is None else self.gram
        return placed(series.kernel, source, self.options.memory // threads.count(), None)

    def _fit(self, series: Series, step: Any, operator: KernelOperator, start: Any) -> Fit:
        """The fold is left out by giving its rows no weight, so no row is copied."""
        trains, options = self.sides[series.fold][0], replace(self.options, **{self.stepped: step})
        if options.class_weight == "balanced":
            counts = np.bincount(self.expected[trains], minlength=self.classes)
            balanced = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
            options = replace(options, class_weight=dict(enumerate(balanced)))
        weights = trains * (1.0 if self.weights is None else self.weights)
        y = None if options.task == "novelty" else self.expected
        work, keeps = (
            (self.rows, y, series.kernel, options),
            self._reuses and series.steps[-1] > step,
        )
        return fit_model(*work, operator, weights=weights, start=start, keep_snapshots=keeps)


def _in_parts(operator: KernelOperator, rows: np.ndarray, model: Model) -> list[TrainingRows]:
    step = max(1, SCORE_CELLS // len(model.intercepts))
    return [TrainingRows(operator, rows[at : at + step]) for at in range(0, len(rows), step)]


def calibration(folds: Folds, kernel: Kernel, client: MaybeClient) -> np.ndarray | None:
    """The pairs' sigmoids, unless time ran out. Class weights play no part, so rates stay true."""
    tasks = [Series(kernel, (folds.options.C,), fold) for fold in range(len(folds.sides))]
    found = folds.each(folds.pair_scores, tasks, client)
    if not all(found):
        return None
    scores = np.vstack([each["scores"] for each in found])
    rows = np.concatenate([scored.nonzero()[0] for _, scored in folds.sides])
    weights = None if folds.weights is None else folds.weights[rows]
    return fit_sigmoids(scores, folds.expected[rows], weights)
