"""Predictions for a file, from a stored model."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.model.classifier import Classifier
from kernelpipe.pipeline.folders import find_model
from kernelpipe.pipeline.ingest import named, read_data
from kernelpipe.pipeline.scores import Truth
from kernelpipe.pipeline.where import working
from kernelpipe.runtime.batches import map_rows
from kernelpipe.settings import Settings
from kernelpipe.storage.model import read_model
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.reading import Table, read_like
from kernelpipe.tables.writing import check_output, write_predictions

log = logging.getLogger("kernelpipe")


def predict(settings: Settings) -> dict[str, Any]:
    """The `predict` command. It scores its predictions where the data has the target."""
    inputs, out = (settings.path("model"), settings.path("data")), settings.path("out")
    check_output(out, inputs)
    path = find_model(inputs[0])
    meta, arrays = read_model(path)
    model = Classifier.from_parts(meta["classifier"], arrays)
    if model.outcome.kkt_gap is not None and not model.outcome.converged:
        log.warning("This model stopped short of the optimum: %s", model.outcome.cause)
    if meta["preprocessing"]:
        table = _read_as_trained(settings, Preprocessing.from_json(meta["preprocessing"]))
    else:
        table = _read_as_given(settings, model.n_features, meta.get("feature_names"))
    with working(settings) as client:
        predictions = map_rows(model.predict, table.rows, client)
    write_predictions(out, predictions, inputs=inputs)
    log.info("%s predictions are in %s.", f"{len(predictions):,}", out)
    record = {"rows": len(predictions), "model": str(path), "out": str(out)}
    if table.labels is None:
        return record
    truth = Truth(table.labels, model.classes)
    accuracy = truth.accuracy(predictions)
    if accuracy is None:
        return record | truth.record()
    log.info("Accuracy: %.4f on %s rows.", accuracy, f"{len(truth.expected):,}")
    return record | truth.record() | {"accuracy": accuracy}


def _read_as_trained(settings: Settings, preprocessing: Preprocessing) -> Table:
    """Columns are matched to the training file's. --target may give the labels another name."""
    schema = preprocessing.schema
    if schema.header and settings.target and not settings.target.lstrip("-").isdigit():
        schema = replace(schema, target=settings.target)
    table = read_like(settings.path("data"), schema)
    labels = None if settings.no_target else table.labels
    return Table(preprocessing.apply(table.rows), labels, schema)


def _read_as_given(settings: Settings, width: int, names: list[str] | None) -> Table:
    """A model saved from Python knows no file, so the options must say which columns are what."""
    table = read_data(settings)
    rows, features = table.rows, table.schema.features
    if not isinstance(rows, np.ndarray):
        rows.resize(rows.shape[0], max(rows.shape[1], width))
    elif names and table.schema.header:
        if missing := [name for name in names if name not in features]:
            raise InputError(f"{settings.data} lacks the columns {named(missing)}. Add them.")
        rows = rows.take([features.index(name) for name in names], axis=1)
    return replace(table, rows=rows)
