"""From a parsed table to preprocessed rows: fit on the training rows, then encode every batch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.kernel_families import FAMILIES
from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.shards import Piece
from kernelpipe.pipeline.rows.parsing import ParsedBatch, ParsedSource
from kernelpipe.runtime.batches import mapped
from kernelpipe.settings import Settings
from kernelpipe.storage.dataset import write_shard
from kernelpipe.tables.columns.gaps import Gaps
from kernelpipe.tables.columns.identifiers import check_identifiers
from kernelpipe.tables.columns.kinds import check_categories
from kernelpipe.tables.columns.statistics import Summary, fitted_columns, summarise
from kernelpipe.tables.formats.svmlight import rebased
from kernelpipe.tables.preprocessing import Preprocessing, chosen_scale
from kernelpipe.tables.reading import Reader
from kernelpipe.tables.table import CATEGORY, NUMBER, Column, Parsed, Schema
from kernelpipe.tasks import TASKS


class Split(NamedTuple):
    """A mask of the training or held-out rows, and their dataset, or None to stay in memory."""

    chosen: np.ndarray
    dataset: Path | None


def fit(
    name: str, table: ParsedSource, training: np.ndarray, reader: Reader, settings: Settings
) -> Preprocessing:
    """Learn the preprocessing from the rows that the mask picks."""
    schema, columns = reader.schema, reader.columns
    scale = chosen_scale(settings.scale, settings.kernel, schema)
    if schema.format == "svmlight":
        base = min(batch.indices[0] for batch in table.batches)
        schema = replace(schema, index_base=base)
        schema = replace(schema, width=max(1, sparse_width(table, schema)))
        if scale == "none":
            return Preprocessing(schema)
        columns = tuple(Column(str(base + at)) for at in range(schema.width))
    else:
        _check_identifiers(name, table, reader)
    texts = [column.name for column in columns if column.kind == CATEGORY]
    jobs = ((batch, masks[0]) for batch, masks in _with_masks(table, [training]) if masks[0].any())
    summary = None
    for part in mapped(partial(_summarise, schema), jobs, table.client, "ingest-fit"):
        summary = summary + part if summary else part
        for text, values in zip(texts, summary.categories, strict=True):
            check_categories(name, text, len(values))
    assert summary is not None
    for text, values in zip(texts, summary.categories, strict=True):
        if text not in settings.categorical:
            check_categories(name, text, len(values), summary.rows)
    # Whole numbers fit in float32, but what scaling or filling makes of them does not.
    is_exact = scale == "none" and not any(batch.has_gaps for batch in table.batches)
    is_float32 = table.is_float32 and (is_exact or schema.precision == "float32")
    schema = replace(schema, precision="float32" if is_float32 else "float64")
    nonnegative = FAMILIES[settings.kernel].needs_nonnegative and scale != "none"
    return Preprocessing(schema, scale, fitted_columns(columns, summary, scale), nonnegative)


def sparse_width(table: ParsedSource, schema: Schema) -> int:
    """The number of training features, plus any others that an svmlight file uses."""
    lowest, ends = zip(*(batch.indices for batch in table.batches), strict=True)
    return int(max(schema.width, max(ends) - schema.index_base) + (min(lowest) < schema.index_base))


def encoded_bytes(table: ParsedSource, preprocessing: Preprocessing) -> int:
    itemsize = np.dtype(preprocessing.schema.precision if table.is_float32 else "float64").itemsize
    if preprocessing.is_sparse:
        return sum(batch.cells for batch in table.batches) * (itemsize + 4)
    return table.rows * preprocessing.width * itemsize


def encode(
    table: ParsedSource, preprocessing: Preprocessing, splits: Sequence[Split]
) -> list[tuple[dict[str, Any], Gaps]]:
    """For each split, its shards by name (matrices, or pieces of its dataset) and its gaps.

    Each batch is released once it is encoded, so the table cannot be used again.
    """
    if not table.is_float32:
        schema = replace(preprocessing.schema, precision="float64")
        preprocessing = replace(preprocessing, schema=schema)
    datasets = [split.dataset for split in splits]
    work = partial(_encode, preprocessing, sparse_width(table, preprocessing.schema), datasets)
    jobs = enumerate(_with_masks(table, [split.chosen for split in splits]))
    found: list[tuple[dict[str, Any], Gaps]] = [({}, Gaps()) for _ in splits]
    for number, results in enumerate(mapped(work, jobs, table.client, "ingest-encode")):
        if not isinstance(held := table.batches[number].held, Parsed):
            held.unlink(missing_ok=True)
        table.batches[number] = table.batches[number]._replace(held=Path())
        for (shards, gaps), result in zip(found, results, strict=True):
            if result:
                shards[str(number)] = result[0]
                gaps.add(result[1])
    return found


def _check_identifiers(name: str, table: ParsedSource, reader: Reader) -> None:
    numeric = [(at, column) for at, column in reader.features if column.kind != CATEGORY]
    names = {
        place: column.name
        for place, (at, column) in enumerate(numeric)
        if column.kind == NUMBER and at not in reader.forced_numeric
    }

    def batches() -> Iterator[np.ndarray]:
        return (batch.load().numbers for batch in table.batches)

    task, is_lone = TASKS[reader.task], len(reader.features) == 1
    target = table.per_row.get("labels") if task.is_supervised else None
    check_identifiers(name, names, batches, target, task.has_numeric_target, is_lone)


def _with_masks(
    table: ParsedSource, masks: Sequence[np.ndarray]
) -> Iterator[tuple[ParsedBatch, list[np.ndarray]]]:
    start = 0
    for batch in table.batches:
        yield batch, [mask[start : start + batch.rows] for mask in masks]
        start += batch.rows


def _summarise(schema: Schema, job: tuple[ParsedBatch, np.ndarray]) -> Summary:
    rows = job[0].load().only(job[1])
    if not isinstance(rows.numbers, np.ndarray):
        rows = Parsed(rebased(rows.numbers, schema.index_base, schema.width))
    return summarise(rows)


def _encode(
    preprocessing: Preprocessing,
    width: int,
    datasets: Sequence[Path | None],
    job: tuple[int, tuple[ParsedBatch, list[np.ndarray]]],
) -> list[tuple[Matrix | Piece, Gaps] | None]:
    number, (batch, masks) = job
    parsed = batch.load()

    def encoded(mask: np.ndarray, dataset: Path | None) -> tuple[Matrix | Piece, Gaps] | None:
        if not mask.any():
            return None
        rows, gaps = preprocessing.encode(parsed.only(mask), width)
        return rows if dataset is None else write_shard(dataset, str(number), rows), gaps

    return list(map(encoded, masks, datasets))
