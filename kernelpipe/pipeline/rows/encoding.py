"""From a parsed table to preprocessed rows: fit on the training rows, then encode every batch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.kernels.formulas import Matrix
from kernelpipe.kernels.shards import Piece
from kernelpipe.pipeline.rows.parsing import Table, Waiting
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


class Side(NamedTuple):
    """Some of a table's rows, and the dataset that they go to, or None for memory."""

    chosen: np.ndarray
    dataset: Path | None


def fit(
    name: str, table: Table, training: np.ndarray, reader: Reader, settings: Settings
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
    is_narrow = table.is_narrow and (is_exact or schema.precision == "float32")
    schema = replace(schema, precision="float32" if is_narrow else "float64")
    nonnegative = settings.kernel == "chi2" and scale != "none"
    return Preprocessing(schema, scale, fitted_columns(columns, summary, scale), nonnegative)


def sparse_width(table: Table, schema: Schema) -> int:
    """Training's features, and any others that an svmlight file uses."""
    lowest, ends = zip(*(batch.indices for batch in table.batches), strict=True)
    return int(max(schema.width, max(ends) - schema.index_base) + (min(lowest) < schema.index_base))


def encoded_bytes(table: Table, preprocessing: Preprocessing) -> int:
    itemsize = np.dtype(preprocessing.schema.precision if table.is_narrow else "float64").itemsize
    if preprocessing.is_sparse:
        return sum(batch.cells for batch in table.batches) * (itemsize + 4)
    return table.rows * preprocessing.width * itemsize


def encode(
    table: Table, preprocessing: Preprocessing, sides: Sequence[Side]
) -> list[tuple[dict[str, Any], Gaps]]:
    """For each side, its shards by name (matrices, or pieces of its dataset) and its gaps.

    The table is used up, so that its rows are not held twice.
    """
    if not table.is_narrow:
        schema = replace(preprocessing.schema, precision="float64")
        preprocessing = replace(preprocessing, schema=schema)
    datasets = [side.dataset for side in sides]
    work = partial(_encode, preprocessing, sparse_width(table, preprocessing.schema), datasets)
    jobs = enumerate(_with_masks(table, [side.chosen for side in sides]))
    found: list[tuple[dict[str, Any], Gaps]] = [({}, Gaps()) for _ in sides]
    for number, results in enumerate(mapped(work, jobs, table.client, "ingest-encode")):
        if not isinstance(held := table.batches[number].held, Parsed):
            held.unlink(missing_ok=True)
        table.batches[number] = table.batches[number]._replace(held=Path())
        for (shards, gaps), result in zip(found, results, strict=True):
            if result:
                shards[str(number)] = result[0]
                gaps.add(result[1])
    return found


def _check_identifiers(name: str, table: Table, reader: Reader) -> None:
    numeric = [(at, column) for at, column in reader.features if column.kind != CATEGORY]
    names = {
        place: column.name
        for place, (at, column) in enumerate(numeric)
        if column.kind == NUMBER and at not in reader.measured
    }

    def batches() -> Iterator[np.ndarray]:
        return (batch.load().numbers for batch in table.batches)

    target = None if reader.task == "novelty" else table.per_row.get("labels")
    check_identifiers(name, names, batches, target, reader.task, len(reader.features) == 1)


def _with_masks(
    table: Table, masks: Sequence[np.ndarray]
) -> Iterator[tuple[Waiting, list[np.ndarray]]]:
    start = 0
    for batch in table.batches:
        yield batch, [mask[start : start + batch.rows] for mask in masks]
        start += batch.rows


def _summarise(schema: Schema, job: tuple[Waiting, np.ndarray]) -> Summary:
    rows = job[0].load().only(job[1])
    if not isinstance(rows.numbers, np.ndarray):
        rows = Parsed(rebased(rows.numbers, schema.index_base, schema.width))
    return summarise(rows)


def _encode(
    preprocessing: Preprocessing,
    width: int,
    datasets: Sequence[Path | None],
    job: tuple[int, tuple[Waiting, list[np.ndarray]]],
) -> list[tuple[Matrix | Piece, Gaps] | None]:
    number, (batch, masks) = job
    parsed = batch.load()

    def side(mask: np.ndarray, dataset: Path | None) -> tuple[Matrix | Piece, Gaps] | None:
        if not mask.any():
            return None
        rows, gaps = preprocessing.encode(parsed.only(mask), width)
        return rows if dataset is None else write_shard(dataset, str(number), rows), gaps

    return list(map(side, masks, datasets))
