"""Rows from all along a source, prepared as ingest would, without parsing the rest."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import resolve_kernel
from kernelpipe.kernels.shards import ListedShards
from kernelpipe.pipeline.rows.encoding import Side, encode, fit
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.pipeline.rows.parsing import parse
from kernelpipe.pipeline.rows.prepared import Encoded, Prepared, fit_options
from kernelpipe.settings import Settings
from kernelpipe.tables.formats.source import BATCH_BYTES, Batch, Source, batches_of
from kernelpipe.tables.formats.text import Lines
from kernelpipe.tables.opening import open_training

# A source up to this size is read whole. Of a larger one this much is, in so many stretches.
SAMPLE_BYTES, STRETCHES = 128 << 20, 32


class Sample(NamedTuple):
    data: Prepared
    # Of the source's rows.
    share: float
    # What ingest would take on all of them.
    seconds: float


@dataclass(frozen=True)
class _Thinned(Source):
    chosen: Sequence[Batch] = ()

    def batches(self, size: int = BATCH_BYTES) -> Iterator[Batch]:
        return iter(self.chosen)


def sample(settings: Settings, folder: Path) -> Sample:
    """`folder` is for a source that must be ingested whole, and is too large for memory."""
    started = time.perf_counter()
    try:
        if found := _thinned(settings):
            return found
    except InputError:
        # The sample may only lack a class. All the rows say whether the fault is real.
        started = time.perf_counter()
    return Sample(ingest(settings, folder, None), 1.0, time.perf_counter() - started)


def _thinned(settings: Settings) -> Sample | None:
    source, reader = open_training(settings.path("data"), settings)
    if source.nbytes <= SAMPLE_BYTES or (reader.target is None and reader.task != "novelty"):
        return None
    chosen, share, seconds = _stretches(source, SAMPLE_BYTES / source.nbytes)
    reader.read(chosen[0])  # Loads compiled code, which is no cost of each row.
    started, thinned = time.perf_counter(), _Thinned(**vars(source), chosen=chosen)
    table = parse(thinned, reader, settings.seed, Path(), sys.maxsize, None)
    everyone = np.ones(table.rows, bool)
    preprocessing = fit(str(source.path), table, everyone, reader, settings)
    rows = ListedShards(list(encode(table, preprocessing, [Side(everyone, None)])[0][0].values()))
    seconds += time.perf_counter() - started
    kernel = resolve_kernel(settings.kernel, settings.gamma, settings.degree, settings.coef0, rows)
    data = Prepared.of(Encoded(rows, table.per_row), preprocessing, kernel, settings.task)
    fit_options(settings, data)
    return Sample(data, share, seconds / share)


def _stretches(source: Source, wanted: float) -> tuple[list[Batch], float, float]:
    """About that share of the batches, the share that they are, and the seconds to read them."""
    chosen: list[Batch] = []
    seen = taken = seconds = 0.0
    for part in source.parts(size := SAMPLE_BYTES // STRETCHES):
        started, batches = time.perf_counter(), batches_of(part)
        nbytes = len(part.content) if isinstance(part, Lines) else part.nbytes
        count = 1 if isinstance(part, Lines) else max(1, round(nbytes / size))
        seen += nbytes
        while taken < wanted * seen and (batch := next(batches, None)) is not None:
            chosen.append(batch)
            taken += nbytes / count
            seconds, started = seconds + time.perf_counter() - started, time.perf_counter()
    return chosen, taken / seen, seconds
