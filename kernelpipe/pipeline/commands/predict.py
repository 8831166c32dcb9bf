"""Predictions from a stored model, streamed in input order."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.commands.outputs import check_output, refuse_inputs
from kernelpipe.pipeline.models import StoredModel
from kernelpipe.pipeline.rows.ingest import open_like
from kernelpipe.pipeline.runs.folders import find_model
from kernelpipe.pipeline.scoring.metrics import RANKING
from kernelpipe.pipeline.scoring.scores import classes_of, decide, decided
from kernelpipe.pipeline.scoring.tallies import Answers, tally_for
from kernelpipe.pipeline.where import working
from kernelpipe.runtime.batches import TASK_SECONDS, if_several, mapped
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.settings import Settings
from kernelpipe.storage.locking import writing
from kernelpipe.tables.columns.gaps import Gaps
from kernelpipe.tables.formats.source import BATCH_BYTES, Batch, Source
from kernelpipe.tables.formats.writing import (
    is_formula,
    is_parquet,
    rendered,
    table_writer,
    written_names,
)
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.reading import Reader
from kernelpipe.tables.table import Coded
from kernelpipe.words import quoted
lazy from kernelpipe.storage.gram_store import open_gram

log = logging.getLogger("kernelpipe")

# However costly the model, smaller batches would spend more on their overhead than they even out.
_LEAST_BYTES = 1 << 18
_SCORE_NAME = re.compile(r"score\Z|score_|probability_")


class Predicted(NamedTuple):
    output: Any
    answers: Answers
    gaps: Gaps


@dataclass(frozen=True)
class Predictor:
    """From a batch of a file to its part of the output. Each worker keeps one."""

    model: Model
    names: tuple[str, ...]
    parquet: bool
    with_scores: bool
    ranks: bool
    reader: Reader | None = None
    preprocessing: Preprocessing | None = None

    def __call__(self, batch: Batch) -> Predicted | None:
        assert self.reader and self.preprocessing
        if (read := self.reader.read(batch)) is None:
            return None
        rows, gaps = self.preprocessing.encode(read.rows, self.model.n_features)
        gaps.blank_lines = read.blank_lines
        kept = [read.cells.columns[at] for at, _ in self.reader.keep] if read.cells else []
        ranks = self.ranks and read.labels is not None
        output, answers, gaps.escaped = self.predicted(rows, kept, ranks)
        counts = self.model.task == "novelty" or _has_any(read.labels)
        weights = self.reader.weights(read) if counts else None
        return Predicted(output, answers._replace(labels=read.labels, weights=weights), gaps)

    def predicted(
        self, rows: Any, kept: list[Any], ranks: bool
    ) -> tuple[Any, Answers, Counter[str]]:
        model, classes, numbers = self.model, classes_of(self.model), []
        if self.with_scores:
            pairs = model.scores(rows)
            predicted, scores = decided(pairs, len(classes))
            chances = [] if model.sigmoids is None else [model.probabilities(pairs)]
            decision = pairs if model.task == "novelty" else scores
            numbers = list(np.column_stack([decision, *chances]).T.copy())
        else:
            predicted, scores = decide(model, rows, ranks)
        predicted = predicted.astype(np.int16) if len(classes) else predicted
        own = Coded(classes.tolist(), predicted) if len(classes) else predicted
        output, escaped = rendered(self.names, [*kept, own, *numbers], parquet=self.parquet)
        return output, Answers(predicted, scores if ranks else None), escaped


def predict(settings: Settings) -> Record:
    """The `predict` command. It scores its predictions where the data has the target."""
    inputs, out = (settings.path("model"), settings.path("data")), settings.path("out")
    stored = StoredModel(find_model(inputs[0]))
    check_output(settings, "a file of predictions", partial(_holds_predictions, stored))
    model = stored.model
    stored.warn_if_unfinished()
    settings = replace(settings, task=model.task)
    ranks, names = settings.chosen_metric in RANKING, _own_names(model, settings)
    predictor = Predictor(model, names, is_parquet(out), settings.scores, ranks)
    source = None
    if not (inputs[1].is_dir() and (inputs[1] / "zarr.json").exists()):
        source, predictor = _opened(settings, stored, predictor)
    tally, gaps, rows = tally_for(model, settings.chosen_metric, settings.positive), Gaps(), 0
    if not predictor.parquet:
        gaps.escaped.update(filter(is_formula, predictor.names))
    with writing(out), working(settings) as client, table_writer(out, predictor.names) as write:
        if source:
            results = _from_source(source, predictor, client)
        else:
            results = _from_store(inputs[1], predictor, settings)
        for result in results:
            write(result.output)
            rows += len(result.answers.predicted)
            gaps.add(result.gaps)
            tally.add(result.answers)
        if source and not rows:
            raise source.no_rows()
    for message in gaps.messages():
        log.warning("%s", message)
    log.info("%s predictions are in %s.", f"{rows:,}", out)
    if settings.weight and tally.scored and not tally.weighted:
        log.warning("There is no column %s, so every row counts once.", quoted(settings.weight))
    record = {"task": model.task, "rows": rows, "model": str(stored.path), "out": str(out)}
    return record | gaps.record() | tally.report()


def _holds_predictions(stored: StoredModel, path: Path) -> bool:
    """Whether a table ends with the columns that this command writes."""
    names = written_names(path)
    # The training table may have a target named "prediction".
    if stored.preprocessing and tuple(names) == stored.preprocessing.schema.columns:
        return False
    return next(dropwhile(_SCORE_NAME.match, reversed(names)), None) == "prediction"


def _from_source(source: Source, predictor: Predictor, client: MaybeClient) -> Iterator[Predicted]:
    assert predictor.reader
    size = batch_bytes(predictor.model, predictor.reader, predictor.with_scores or predictor.ranks)
    batches, client = if_several(source.batches(size), client)
    return filter(None, mapped(predictor, batches, client, "predict"))


def _has_any(labels: Coded | np.ndarray | None) -> bool:
    if isinstance(labels, np.ndarray):
        return not np.isnan(labels).all()
    return labels is not None and labels.values != [""]


def _own_names(model: Model, settings: Settings) -> tuple[str, ...]:
    if not settings.scores:
        return ("prediction",)
    if not (classes := classes_of(model).tolist()):
        raise InputError("A regression's prediction is its only score. Leave out --scores.")
    scores = ["score"] if len(classes) == 2 else [f"score_{name}" for name in classes]
    chances = [] if model.sigmoids is None else [f"probability_{name}" for name in classes]
    return "prediction", *scores, *chances


def _opened(settings: Settings, stored: StoredModel, base: Predictor) -> tuple[Source, Predictor]:
    path = settings.path("data")
    source, reader, preprocessing = open_like(
        path, stored.preprocessing, settings, bool(settings.weight), stored
    )
    refuse_inputs(settings.path("out"), source.files)
    if source.path in settings.path("out").parents:
        raise InputError(f"--out is inside {path}, which is read as data. Choose another place.")
    kept = tuple(name for _, name in reader.keep)
    for name in set(kept) & set(base.names):
        raise InputError(f"--keep {quoted(name)} is also a column of the output. Rename it.")
    names = kept + base.names
    return source, replace(base, names=names, reader=reader, preprocessing=preprocessing)


def batch_bytes(model: Model, reader: Reader, with_scores: bool) -> int:
    """Batches that take about as long as a task should, and whose scores stay small."""
    rows = 1e9 * TASK_SECONDS / model.cost
    if with_scores:
        rows = min(rows, BATCH_BYTES / (4 * len(classes_of(model)) ** 2))
    row_bytes = 8 * (len(reader.schema.columns) or 32)
    return int(np.clip(rows * row_bytes, _LEAST_BYTES, BATCH_BYTES))


def _from_store(path: Path, predictor: Predictor, settings: Settings) -> Iterator[Predicted]:
    """A Gram store of new rows against the training rows."""
    if settings.keep:
        raise InputError(f"{path} is a Gram store, with no columns to keep. Omit --keep.")
    output, answers, escaped = predictor.predicted(open_gram(path), [], False)
    yield Predicted(output, answers, Gaps(escaped=escaped))
