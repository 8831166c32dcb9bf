"""Sample batches evenly from a large source, and prepare them without parsing the rest."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.shards import ListedShards
from kernelpipe.pipeline.rows.encoding import Split, encode, fit
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.pipeline.rows.parsing import parse
from kernelpipe.pipeline.rows.prepared import Prepared, fit_options
from kernelpipe.settings import Settings
from kernelpipe.storage.dataset import Dataset
from kernelpipe.tables.formats.source import BATCH_BYTES, Batch, Source, batches_of
from kernelpipe.tables.formats.text import Lines
from kernelpipe.tables.opening import open_training

# A source up to this size is read whole. A larger one gives this much, in evenly spaced batches.
SAMPLE_BYTES, SAMPLE_BATCHES = 128 << 20, 32


class SourceSample(NamedTuple):
    data: Prepared
    # The fraction of the source that was read.
    share: float
    # The projected time to ingest the whole source.
    seconds: float


@dataclass(frozen=True)
class _SampledSource(Source):
    chosen: Sequence[Batch] = ()

    def batches(self, size: int = BATCH_BYTES) -> Iterator[Batch]:
        return iter(self.chosen)


def sample(settings: Settings, folder: Path) -> SourceSample:
    """Sample the data, or ingest all of it, under `folder` if it does not fit in memory."""
    started = time.perf_counter()
    try:
        if found := _sample_if_large(settings):
            return found
    except InputError:
        # The sample may just lack a class. Ingesting every row shows whether the error is real.
        started = time.perf_counter()
    return SourceSample(ingest(settings, folder, None), 1.0, time.perf_counter() - started)


def _sample_if_large(settings: Settings) -> SourceSample | None:
    source, reader = open_training(settings.path("data"), settings)
    if source.nbytes <= SAMPLE_BYTES or reader.lacks_target:
        return None
    chosen, share, seconds = _spaced_batches(source, SAMPLE_BYTES / source.nbytes)
    reader.read(chosen[0])  # Warm up, so that one-off loading is not timed.
    started, sampled = time.perf_counter(), _SampledSource(**vars(source), chosen=chosen)
    table = parse(sampled, reader, settings.seed, Path(), sys.maxsize, None)
    all_rows = np.ones(table.rows, bool)
    preprocessing = fit(str(source.path), table, all_rows, reader, settings)
    rows = ListedShards(list(encode(table, preprocessing, [Split(all_rows, None)])[0][0].values()))
    seconds += time.perf_counter() - started
    data = Prepared.for_training(Dataset(rows, table.per_row), preprocessing, settings)
    fit_options(settings, data)
    return SourceSample(data, share, seconds / share)


def _spaced_batches(source: Source, wanted: float) -> tuple[list[Batch], float, float]:
    """Take about the `wanted` share of the batches. Also returns the true share and the time."""
    chosen: list[Batch] = []
    seen = taken = seconds = 0.0
    for part in source.parts(size := SAMPLE_BYTES // SAMPLE_BATCHES):
        started, batches = time.perf_counter(), batches_of(part)
        nbytes = len(part.content) if isinstance(part, Lines) else part.nbytes
        count = 1 if isinstance(part, Lines) else max(1, round(nbytes / size))
        seen += nbytes
        while taken < wanted * seen and (batch := next(batches, None)) is not None:
            chosen.append(batch)
            taken += nbytes / count
            seconds, started = seconds + time.perf_counter() - started, time.perf_counter()
    return chosen, taken / seen, seconds
