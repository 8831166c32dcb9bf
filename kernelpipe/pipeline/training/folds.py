"""Cross-validation: exact fits that each leave one fold out, and can run in parallel."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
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
from kernelpipe.model.fit.starts import Start
from kernelpipe.model.fit.targets import TrainingSet
from kernelpipe.model.fitted import Model
from kernelpipe.model.scoring import TrainingRows
from kernelpipe.pipeline.progress import CountLog
from kernelpipe.pipeline.rows.prepared import Prepared, fit_options
from kernelpipe.pipeline.scoring.imbalance import training_classes
from kernelpipe.pipeline.scoring.scores import predictions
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
from kernelpipe.tasks import TASKS

# The most scores (rows × class pairs) that are held in memory at once.
SCORE_CELLS = 1 << 24


class Series(NamedTuple):
    """One unit of work: a fold's fits with one kernel, at rising `steps` of C or nu."""

    kernel: Kernel
    steps: tuple[float, ...]
    fold: int

    @property
    def name(self) -> str:
        return "fold-" + fingerprint(self.kernel.to_json(), self.steps, self.fold)[:24]


class FoldScore(NamedTuple):
    """One fit's result on the fold that it left out. The score is NaN where it is undefined."""

    score: float
    converged: bool
    n_support: int
    kernel_entries: int


@dataclass(frozen=True)
class Folds:
    """The data and settings that every Series shares. Each worker is sent them once."""

    rows: AnyRows
    gram: Store | None
    # Each row's class index or, if `classes` is 0, its regression target.
    expected: np.ndarray
    classes: int
    weights: np.ndarray | None
    # For each fold, a mask of the rows to train on, and a mask of the rows to score.
    splits: list[tuple[np.ndarray, np.ndarray]]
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
        splits: list[tuple[np.ndarray, np.ndarray]] = []
        for trains, held in folds(
            data.fold_keys, settings.folds, by_time=settings.time is not None
        ):
            masks = np.zeros((2, len(expected)), bool)
            masks[0, trains] = masks[1, held] = True
            counted = masks[0] if data.weights is None else masks[0] & (data.weights > 0)
            if TASKS[data.task].has_classes and len(np.unique(expected[counted])) < 2:
                raise InputError(
                    f"Fold {len(splits) + 1} has only one class to learn from. "
                    "Add rows of the others, or change --folds."
                )
            splits.append((masks[0], masks[1]))
        memory = working_memory(settings.memory_limit, client)
        memory //= max(client.nthreads().values(), default=1) if client else 1
        rows = data.rows.whole() if isinstance(data.rows, ListedShards) else data.rows
        options = replace(options, memory_limit=memory)
        checkpoint = checkpoint.for_worker() if client else checkpoint
        scoring = settings.chosen_metric, positive
        return cls(
            rows, gram, expected, len(classes), data.weights, splits, options, *scoring, checkpoint
        )

    @property
    def stepped(self) -> str:
        """The setting that a series steps through."""
        return TASKS[self.options.task].regulariser

    def each[Result](
        self, work: Callable[[Series], Result], tasks: Sequence[Series], client: MaybeClient
    ) -> list[Result]:
        """Run `work` on each series, on threads or on the cluster, and log the progress."""
        progress, done = CountLog("folds' tasks done"), count(1)

        def noted(result: Result) -> Result:
            progress(next(done), len(tasks))
            return result

        if client is None:
            return threads.parallel_map(lambda series: noted(work(series)), tasks)
        return [noted(result) for result in mapped(work, tasks, client, "fold")]

    def scored(self, series: Series) -> list[FoldScore]:
        """Fit and score each step of the series, resuming from its checkpoint."""
        done, start = list[FoldScore](), Start()
        if saved := self.checkpoint.get(series.name):
            done = [FoldScore(value, bool(ok), int(n), 0) for value, ok, n, _ in saved["lines"]]
            start = Start.from_array(saved["duals"])
        with self._placed(series) as operator:
            for step in series.steps[len(done) :]:
                factor = step / series.steps[len(done) - 1]
                fit = self._fit(series, step, operator, start.scaled(factor))
                done.append(self._fold_score(fit, series.fold, operator))
                start = fit.start if self._starts_next(series, step) else Start()
                if all(one.converged for one in done):
                    arrays = {"lines": np.array(done), "duals": start.to_array()}
                    self.checkpoint.put(series.name, arrays)
        return done

    def _fold_score(self, fit: Fit, fold: int, operator: KernelOperator) -> FoldScore:
        model, held = fit.model, self.splits[fold][1].nonzero()[0]
        ranks = self.metric in RANKING
        parts = (predictions(model, rows, ranks)[:2] for rows in _in_parts(operator, held, model))
        predicted, scores = zip(*parts, strict=True)
        found = score(
            self.metric,
            self.expected[held],
            np.concatenate(predicted),
            self.classes,
            None if scores[0] is None else np.concatenate(scores),
            self._weights_of(held),
            self.positive,
        )
        value, converged = np.nan if found is None else found, model.outcome.cause is None
        return FoldScore(value, converged, len(model.support), int(fit.kernel_entries))

    def pair_scores(self, series: Series) -> Arrays:
        """Each left-out row's scores in the pairs that include its class. Empty if time ran out."""
        if saved := self.checkpoint.get(f"{series.name}-scores"):
            return saved
        held = self.splits[series.fold][1].nonzero()[0]
        with self._placed(series) as operator:
            model = self._fit(series, series.steps[0], operator, Start()).model
            scores = [
                own_pairs(model.scores(part), self.expected[part.rows], self.classes)
                for part in _in_parts(operator, held, model)
            ]
        if model.outcome.cause == OUT_OF_TIME:
            return {}
        self.checkpoint.put(f"{series.name}-scores", found := {"scores": np.vstack(scores)})
        return found

    def baseline(self) -> float:
        """The mean score, over the folds, of the training rows' best constant prediction."""
        found = []
        for trains, held in self.splits:
            answer = guess(self.expected[trains], self.classes, self._weights_of(trains))
            rows = self.expected[held], self.classes, answer, self._weights_of(held)
            found.append(guessed_score(self.metric, *rows, self.positive))
        return float(np.mean([value for value in found if value is not None]))

    def _starts_next(self, series: Series, step: float) -> bool:
        """Whether the next fit starts from this one. Solutions scale with C, but not with nu."""
        return self.options.refine and self.stepped == "C" and step < series.steps[-1]

    def _weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def _placed(self, series: Series) -> AbstractContextManager[KernelOperator]:
        source = self.rows if self.gram is None else self.gram
        return placed(series.kernel, source, self.options.memory // threads.count(), None)

    def _fit(self, series: Series, step: Any, operator: KernelOperator, start: Start) -> Fit:
        """The fold is left out by giving its rows no weight, so no row is copied."""
        trains, options = self.splits[series.fold][0], replace(self.options, **{self.stepped: step})
        if options.class_weight == "balanced":
            counts = np.bincount(self.expected[trains], minlength=self.classes)
            balanced = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
            options = replace(options, class_weight=dict(enumerate(balanced)))
        weights = trains * (1.0 if self.weights is None else self.weights)
        y = self.expected if TASKS[options.task].is_supervised else None
        options = replace(options, keep_snapshots=self._starts_next(series, step))
        training = TrainingSet(self.rows, y, weights)
        return fit_model(training, series.kernel, options, operator, start)


def _in_parts(operator: KernelOperator, rows: np.ndarray, model: Model) -> list[TrainingRows]:
    step = max(1, SCORE_CELLS // len(model.intercepts))
    return [TrainingRows(operator, rows[at : at + step]) for at in range(0, len(rows), step)]


def calibration(folds: Folds, kernel: Kernel, client: MaybeClient) -> np.ndarray | None:
    """Platt's sigmoids, or None if time ran out. They ignore class weights, to stay unbiased."""
    tasks = [Series(kernel, (folds.options.C,), fold) for fold in range(len(folds.splits))]
    found = folds.each(folds.pair_scores, tasks, client)
    if not all(found):
        return None
    scores = np.vstack([each["scores"] for each in found])
    rows = np.concatenate([scored.nonzero()[0] for _, scored in folds.splits])
    weights = None if folds.weights is None else folds.weights[rows]
    return fit_sigmoids(scores, folds.expected[rows], weights)
