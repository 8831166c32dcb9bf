"""Predicting the rows of a file, a batch at a time, on threads or on a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from kernelpipe.model.fitted import Model
from kernelpipe.pipeline.scoring.scores import Predictions, classes_of, predictions
from kernelpipe.runtime.batches import TASK_SECONDS, mapped
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.tables.columns.gaps import Gaps
from kernelpipe.tables.formats.source import BATCH_BYTES, Batch, Source
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.reading import Read, Reader
from kernelpipe.tables.table import Coded
from kernelpipe.tasks import TASKS

# However costly the model, the overhead of smaller batches would outweigh their more even load.
_LEAST_BYTES = 1 << 18


class PredictedBatch(NamedTuple):
    read: Read
    predictions: Predictions
    gaps: Gaps


@dataclass(frozen=True)
class Predictor:
    """Reads, preprocesses and predicts batches. Each worker is sent it once."""

    model: Model
    preprocessing: Preprocessing
    reader: Reader
    # Decision scores are computed for labelled rows if the metric ranks them, or else on request.
    ranks: bool
    with_scores: bool = False

    def map[Result](
        self, convert: Callable[[PredictedBatch], Result], source: Source, client: MaybeClient
    ) -> Iterator[Result]:
        """Yield `convert` of each batch, in order. It runs on the worker that made the batch."""
        batches = source.batches(self._batch_bytes())
        first = list(islice(batches, 2))
        client = client if len(first) > 1 else None  # A single batch runs faster here.
        work = partial(self._predict, convert)
        return filter(None, mapped(work, chain(first, batches), client, "predict"))

    def _predict[Result](
        self, convert: Callable[[PredictedBatch], Result], batch: Batch
    ) -> Result | None:
        if (read := self.reader.read(batch)) is None:
            return None
        rows, gaps = self.preprocessing.encode(read.rows, self.model.n_features)
        gaps.blank_lines = read.blank_lines
        with_scores = self.with_scores or (self.ranks and read.labels is not None)
        found = predictions(self.model, rows, with_scores)._replace(labels=read.labels)
        if _has_any(read.labels) or not TASKS[self.model.task].is_supervised:
            found = found._replace(weights=self.reader.weights(read))
        return convert(PredictedBatch(read, found, gaps))

    def _batch_bytes(self) -> int:
        """A batch should take about TASK_SECONDS, and its class pairs' scores should stay small."""
        rows = 1e9 * TASK_SECONDS / self.model.cost
        if self.with_scores or self.ranks:
            rows = min(rows, BATCH_BYTES / (4 * len(classes_of(self.model)) ** 2))
        row_bytes = 8 * (len(self.reader.schema.columns) or 32)
        return int(np.clip(rows * row_bytes, _LEAST_BYTES, BATCH_BYTES))


def _has_any(labels: Coded | np.ndarray | None) -> bool:
    if isinstance(labels, np.ndarray):
        return not np.isnan(labels).all()
    return labels is not None and labels.values != [""]
