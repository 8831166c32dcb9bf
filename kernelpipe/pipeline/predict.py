"""Predictions from a stored model, streamed in input order."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.folders import find_model
from kernelpipe.pipeline.metrics import RANKING
from kernelpipe.pipeline.scores import Tally, decide, decided
from kernelpipe.pipeline.where import working
from kernelpipe.runtime.batches import TASK_SECONDS, if_several, mapped
from kernelpipe.settings import Settings
from kernelpipe.storage.locking import writing
from kernelpipe.storage.model import read_model
from kernelpipe.tables.cells import quoted
from kernelpipe.tables.gaps import Gaps
from kernelpipe.tables.opening import open_as_given, open_later
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.reading import Reader
from kernelpipe.tables.source import BATCH_BYTES, Batch, Source
from kernelpipe.tables.table import Coded
from kernelpipe.tables.writing import check_output, is_parquet, rendered, table_writer

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("kernelpipe")

# However costly the model, smaller batches would spend more on their overhead than they even out.
_LEAST_BYTES = 1 << 18


class Predicted(NamedTuple):
    output: Any
    classes: np.ndarray
    scores: np.ndarray | None
    labels: Coded | None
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
        gaps.blank_rows = read.cells.blank if read.cells else 0
        kept = [read.cells.columns[at] for at, _ in self.reader.keep] if read.cells else []
        return self.predicted(rows, kept, read.labels, gaps)

    def predicted(self, rows: Any, kept: list[Any], labels: Coded | None, gaps: Gaps) -> Predicted:
        ranks = self.ranks and labels is not None
        model, numbers = self.model, []
        if self.with_scores:
            pairs = model.scores(rows)
            classes, scores = decided(pairs, len(model.classes))
            chances = [] if model.sigmoids is None else [model.probabilities(pairs)]
            numbers = list(np.column_stack([scores, *chances]).T.copy())
        else:
            classes, scores = decide(model, rows, ranks)
        columns = [*kept, Coded(model.classes.tolist(), classes), *numbers]
        output = rendered(self.names, columns, parquet=self.parquet)
        return Predicted(output, classes.astype(np.int16), scores if ranks else None, labels, gaps)


def predict(settings: Settings) -> dict[str, Any]:
    """The `predict` command. It scores its predictions where the data has the target."""
    inputs, out = (settings.path("model"), settings.path("data")), settings.path("out")
    check_output(out, inputs)
    path = find_model(inputs[0])
    meta, arrays = read_model(path)
    model = Model.from_parts(meta["svm"], arrays)
    if model.outcome.kkt_gap is not None and not model.outcome.converged:
        log.warning("This model stopped short of the optimum: %s", model.outcome.cause)
    ranks, names = settings.metric in RANKING, _own_names(model, settings)
    predictor = Predictor(model, names, is_parquet(out), settings.scores, ranks)
    source = None
    if not (inputs[1].is_dir() and (inputs[1] / "zarr.json").exists()):
        source, predictor = _opened(settings, meta, predictor)
    tally, gaps, rows = Tally(model.classes, settings.metric), Gaps(), 0
    with writing(out), working(settings) as client, table_writer(out, predictor.names) as write:
        if source:
            results = _from_source(source, predictor, client)
        else:
            results = _from_store(inputs[1], predictor, settings)
        for result in results:
            write(result.output)
            rows += len(result.classes)
            gaps.add(result.gaps)
            if result.labels:
                tally.add(result.labels, result.classes, result.scores)
        if source and not rows:
            raise source.no_rows()
    for message in gaps.messages():
        log.warning("%s", message)
    log.info("%s predictions are in %s.", f"{rows:,}", out)
    record = {"rows": rows, "model": str(path), "out": str(out)} | gaps.record()
    return record | tally.report() if tally.rows > tally.unlabelled else record


def predictions(
    model: Model,
    preprocessing: Preprocessing,
    path: Path,
    ranks: bool,
    client: "Client | None",
) -> Iterator[Predicted]:
    """What `predict` makes of a file, a batch at a time, without writing it anywhere."""
    source, reader = open_later(path, preprocessing.schema, preprocessing.columns, Settings())
    predictor = Predictor(model, ("prediction",), True, False, ranks, reader, preprocessing)
    return _from_source(source, predictor, client)


def _from_source(
    source: Source, predictor: Predictor, client: "Client | None"
) -> Iterator[Predicted]:
    batches, client = if_several(source.batches(_batch_bytes(predictor)), client)
    return filter(None, mapped(predictor, batches, client, "predict"))


def _own_names(model: Model, settings: Settings) -> tuple[str, ...]:
    if not settings.scores:
        return ("prediction",)
    classes = model.classes.tolist()
    scores = ["score"] if len(classes) == 2 else [f"score_{name}" for name in classes]
    chances = [] if model.sigmoids is None else [f"probability_{name}" for name in classes]
    return "prediction", *scores, *chances


def _opened(settings: Settings, meta: dict[str, Any], base: Predictor) -> tuple[Source, Predictor]:
    path = settings.path("data")
    if meta["preprocessing"]:
        preprocessing = Preprocessing.from_json(meta["preprocessing"])
        source, reader = open_later(path, preprocessing.schema, preprocessing.columns, settings)
    else:
        source, reader = open_as_given(path, settings, meta.get("feature_names"))
        schema = reader.schema
        if source.format == "svmlight":
            schema = replace(schema, width=base.model.n_features)
        preprocessing = Preprocessing(schema, "none", reader.columns)
    if source.format == "parquet" and source.path in settings.path("out").parents:
        raise InputError(f"--out is inside {path}, which is read as data. Choose another place.")
    kept = tuple(name for _, name in reader.keep)
    for name in set(kept) & set(base.names):
        raise InputError(f"--keep {quoted(name)} is also a column of the output. Rename it.")
    names = kept + base.names
    return source, replace(base, names=names, reader=reader, preprocessing=preprocessing)


def _batch_bytes(predictor: Predictor) -> int:
    """Batches that take about as long as a task should, and whose scores stay small."""
    assert predictor.reader
    model = predictor.model
    rows = 1e9 * TASK_SECONDS / model.cost
    if predictor.with_scores or predictor.ranks:
        rows = min(rows, BATCH_BYTES / (4 * len(model.classes) ** 2))
    row_bytes = 8 * (len(predictor.reader.schema.columns) or 32)
    return int(np.clip(rows * row_bytes, _LEAST_BYTES, BATCH_BYTES))


def _from_store(path: Path, predictor: Predictor, settings: Settings) -> Iterator[Predicted]:
    """A Gram store of new rows against the training rows."""
    from kernelpipe.storage.gram import open_gram

    if settings.keep:
        raise InputError(f"{path} is a Gram store, with no columns to keep. Omit --keep.")
    yield predictor.predicted(open_gram(path), [], None, Gaps())
