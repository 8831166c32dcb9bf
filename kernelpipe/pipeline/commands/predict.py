"""Predictions from a stored model, streamed in input order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.limits import memory_budget
from kernelpipe.logs import log
from kernelpipe.metrics import RANKING
from kernelpipe.model.fitted import Model
from kernelpipe.model.scoring import GramRows
from kernelpipe.pipeline import Record
from kernelpipe.pipeline.commands.outputs import check_output, refuse_inputs
from kernelpipe.pipeline.models import StoredModel
from kernelpipe.pipeline.rows.ingest import open_like
from kernelpipe.pipeline.run_folders import find_model
from kernelpipe.pipeline.scoring.predictor import PredictedBatch, Predictor
from kernelpipe.pipeline.scoring.scores import Predictions, classes_of, predictions
from kernelpipe.pipeline.scoring.tallies import tally_for
from kernelpipe.pipeline.where import working
from kernelpipe.settings import Settings
from kernelpipe.storage.locking import writing
from kernelpipe.tables.columns.gaps import Gaps
from kernelpipe.tables.formats.source import Source
from kernelpipe.tables.formats.writing import (
    is_formula,
    is_parquet,
    rendered,
    table_writer,
    written_names,
)
from kernelpipe.tables.table import Coded
from kernelpipe.tasks import TASKS
from kernelpipe.words import quoted
lazy from kernelpipe.storage.gram_store import open_gram

_SCORE_NAME = re.compile(r"score\Z|score_|probability_")


class OutputPart(NamedTuple):
    content: Any
    predictions: Predictions
    gaps: Gaps


@dataclass(frozen=True)
class OutputFormat:
    """Turns predictions into a part of the output file."""

    model: Model
    names: tuple[str, ...]
    parquet: bool
    with_scores: bool
    ranks: bool
    # The positions of the input's columns that are copied to the output.
    kept: tuple[int, ...] = ()

    def of_batch(self, batch: PredictedBatch) -> OutputPart:
        cells = batch.read.cells
        kept = [cells.columns[at] for at in self.kept] if cells else []
        return self.part(batch.predictions, kept, batch.gaps)

    def part(self, found: Predictions, kept: list[Any], gaps: Gaps) -> OutputPart:
        model, classes, numbers = self.model, classes_of(self.model), []
        if self.with_scores:
            pairs = found.pair_scores
            assert pairs is not None and found.scores is not None
            probabilities = [] if model.sigmoids is None else [model.probabilities(pairs)]
            decision = found.scores if TASKS[model.task].has_classes else pairs
            numbers = list(np.column_stack([decision, *probabilities]).T.copy())
        predicted = found.predicted.astype(np.int16) if len(classes) else found.predicted
        columns = [*kept, Coded(classes.tolist(), predicted) if len(classes) else predicted]
        content, gaps.escaped = rendered(self.names, columns + numbers, parquet=self.parquet)
        # Only what the tally needs travels back from a worker.
        scores = found.scores if self.ranks and found.labels is not None else None
        found = found._replace(predicted=predicted, scores=scores, pair_scores=None)
        return OutputPart(content, found, gaps)


def predict(settings: Settings) -> Record:
    """The `predict` command. It scores its predictions where the data has the target."""
    inputs, out = (settings.path("model"), settings.path("data")), settings.path("out")
    stored = StoredModel(find_model(inputs[0]))
    check_output(settings, "a file of predictions", partial(_holds_predictions, stored))
    model = stored.model
    stored.warn_if_unfinished()
    settings = replace(settings, task=model.task)
    ranks, names = settings.chosen_metric in RANKING, _prediction_columns(model, settings)
    output, source = OutputFormat(model, names, is_parquet(out), settings.scores, ranks), None
    if not (inputs[1].is_dir() and (inputs[1] / "zarr.json").exists()):
        source, predictor, output = _open_data(settings, stored, output)
    tally, gaps, rows = tally_for(model, settings.chosen_metric, settings.positive), Gaps(), 0
    if not output.parquet:
        gaps.escaped.update(filter(is_formula, output.names))
    with writing(out), working(settings) as client, table_writer(out, output.names) as write:
        if source:
            parts = predictor.map(output.of_batch, source, client)
        else:
            parts = _from_store(inputs[1], output, settings)
        for part in parts:
            write(part.content)
            rows += len(part.predictions.predicted)
            gaps.add(part.gaps)
            tally.add(part.predictions)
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


def _prediction_columns(model: Model, settings: Settings) -> tuple[str, ...]:
    if not settings.scores:
        return ("prediction",)
    if not (classes := classes_of(model).tolist()):
        raise InputError("A regression's prediction is its only score. Leave out --scores.")
    scores = ["score"] if len(classes) == 2 else [f"score_{name}" for name in classes]
    probabilities = [] if model.sigmoids is None else [f"probability_{name}" for name in classes]
    return "prediction", *scores, *probabilities


def _open_data(
    settings: Settings, stored: StoredModel, output: OutputFormat
) -> tuple[Source, Predictor, OutputFormat]:
    path = settings.path("data")
    source, reader, preprocessing = open_like(
        path, stored.preprocessing, settings, bool(settings.weight), stored
    )
    refuse_inputs(settings.path("out"), source.files)
    if source.path in settings.path("out").parents:
        raise InputError(f"--out is inside {path}, which is read as data. Choose another place.")
    kept = tuple(name for _, name in reader.keep)
    for name in set(kept) & set(output.names):
        raise InputError(f"--keep {quoted(name)} is also a column of the output. Rename it.")
    output = replace(output, names=kept + output.names, kept=tuple(at for at, _ in reader.keep))
    predictor = Predictor(stored.model, preprocessing, reader, output.ranks, output.with_scores)
    return source, predictor, output


def _from_store(path: Path, output: OutputFormat, settings: Settings) -> Iterator[OutputPart]:
    """Predict from a Gram store of new rows against the training rows."""
    if settings.keep:
        raise InputError(f"{path} is a Gram store, with no columns to keep. Omit --keep.")
    rows = GramRows(open_gram(path), memory_budget(settings.memory_limit))
    yield output.part(predictions(output.model, rows, output.with_scores), [], Gaps())
