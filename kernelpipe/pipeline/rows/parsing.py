"""Ingest's one pass over a source. Parsed batches stay in memory if they fit, or spill to files."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.kernels.shards import bytes_of
from kernelpipe.runtime.batches import mapped, seen_by_workers
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.storage.files import make_folder, replacing
from kernelpipe.tables.columns.kinds import check_categories
from kernelpipe.tables.columns.labels import check_classes, joined_labels, joined_numeric_targets
from kernelpipe.tables.formats.source import BATCH_BYTES, Batch, Part, Source, batches_of
from kernelpipe.tables.holdout import hashed_keys
from kernelpipe.tables.reading import Read, Reader
from kernelpipe.tables.table import CATEGORY, Coded, Parsed

# A smaller source is parsed sooner than workers could be sent it and send it back.
CLUSTER_FROM_BYTES = 32 << 20


class ParsedBatch(NamedTuple):
    """A batch's rows, or the file that they spilled to, with a summary that needs no reading."""

    held: Parsed | Path
    rows: int
    cells: int
    is_float32: bool
    has_gaps: bool
    indices: tuple[int, int]  # for svmlight: the lowest, and one more than the highest

    def load(self) -> Parsed:
        return self.held if isinstance(self.held, Parsed) else _loaded(self.held)


class _BatchResult(NamedTuple):
    batch: ParsedBatch
    labels: Coded | np.ndarray | None
    weights: np.ndarray | None
    fold_keys: np.ndarray | None
    row_keys: np.ndarray | None


@dataclass(frozen=True)
class ParsedSource:
    """A whole source, parsed. `client` is set if workers should process the spilled batches."""

    batches: list[ParsedBatch]
    per_row: dict[str, np.ndarray]
    client: MaybeClient

    @property
    def rows(self) -> int:
        return sum(batch.rows for batch in self.batches)

    @property
    def is_float32(self) -> bool:
        return all(batch.is_float32 for batch in self.batches)


def parse(
    source: Source, reader: Reader, seed: int, folder: Path, room: int, client: MaybeClient
) -> ParsedSource:
    """Parse every row, and check it. `folder` is made only if the rows outgrow `room` bytes."""
    name, size, held = str(source.path), source.nbytes, 0
    client = client if size > min(room, CLUSTER_FROM_BYTES) else None
    # Workers read Parquet for themselves, if they can see it and have room for its row groups.
    workers_read = (
        client
        and source.format == "parquet"
        and source.working_bytes <= max(room, 2 * BATCH_BYTES)
        and seen_by_workers(source.files[0], client)
    )

    def jobs() -> Iterator[tuple[Part | Batch, Path | None]]:
        for number, part in enumerate(source.parts() if workers_read else source.batches()):
            if max(size, held) <= room:
                yield part, None
            else:
                make_folder(folder)
                yield part, folder / str(number)

    results: list[_BatchResult] = []
    work = partial(_parse_part, name, reader, seed)
    # Workers may still be reading their parts of a Parquet source after the last is listed.
    with source.unchanged():
        for found in mapped(work, jobs(), client, "ingest-parse"):
            results += found
            held += sum(_size(r.batch.held) for r in found if isinstance(r.batch.held, Parsed))
    if not results:
        raise source.no_rows()
    batches, labels, *others = zip(*results, strict=True)
    per_row = {
        role: np.concatenate(parts)
        for role, parts in zip(_BatchResult._fields[2:], others, strict=True)
        if parts[0] is not None
    }
    if isinstance(labels[0], np.ndarray):
        per_row["labels"] = joined_numeric_targets(name, labels)
    elif labels[0] is not None:
        distinct = {value for batch in labels for value in batch.values}
        if reader.finds_classes:
            check_classes(name, reader.schema.target, len(distinct), len(per_row["fold_keys"]))
        if distinct != {""}:
            per_row["labels"] = joined_labels(name, labels, **reader.label_rules)
    is_stored = any(not isinstance(batch.held, Parsed) for batch in batches)
    return ParsedSource(list(batches), per_row, client if is_stored else None)


def _parse_part(
    name: str, reader: Reader, seed: int, job: tuple[Part | Batch, Path | None]
) -> list[_BatchResult]:
    part, stem = job
    results = []
    for number, read in enumerate(filter(None, map(reader.read, batches_of(part)))):
        rows, numbers = read.rows, read.rows.numbers
        if reader.training:
            _refuse_early(name, reader, read)
        held = rows if stem is None else _saved(rows, stem.with_name(f"{stem.name}-{number}"))
        if isinstance(numbers, np.ndarray):
            cells, lowest = len(rows) * reader.schema.width, 1
            has_gaps = bool(np.isnan(numbers).any())
        else:
            cells, has_gaps, lowest = numbers.nnz, False, int(numbers.indices.min(initial=1))
        is_float32, indices = numbers.dtype == np.float32, (lowest, numbers.shape[1])
        batch = ParsedBatch(held, len(rows), cells, is_float32, has_gaps, indices)
        fold_keys = row_keys = None
        if reader.training:
            fold_keys = reader.keys(read, seed)
            is_plain = seed == 0 and reader.group is None and not reader.time
            row_keys = (fold_keys if is_plain else hashed_keys(rows, 0)).view(np.uint64)
        results.append(_BatchResult(batch, read.labels, reader.weights(read), fold_keys, row_keys))
    return results


def _refuse_early(name: str, reader: Reader, read: Read) -> None:
    """Refuse too many classes or categories as soon as one batch has them."""
    if reader.finds_classes and isinstance(read.labels, Coded):
        check_classes(name, reader.schema.target, len(read.labels.values))
    texts = (column for column in reader.columns if column.kind == CATEGORY)
    for column, (values, _) in zip(texts, read.rows.categories, strict=True):
        check_categories(name, column.name, len(values))


def _size(rows: Parsed) -> int:
    return bytes_of(rows.numbers) + 4 * len(rows) * len(rows.categories)


def _saved(rows: Parsed, path: Path) -> Path:
    numbers = rows.numbers
    arrays = [numbers]
    if not isinstance(numbers, np.ndarray):
        arrays = [numbers.data, numbers.indices, numbers.indptr]
    outline = [len(arrays) == 1, numbers.shape, [values for values, _ in rows.categories]]
    try:
        with replacing(path, durable=False) as file:
            file.write(json.dumps(outline).encode() + b"\n")
            for array in [*arrays, *(codes for _, codes in rows.categories)]:
                np.save(file, array, allow_pickle=False)
    except FileNotFoundError:
        raise InputError(
            f"A worker cannot see {path.parent}. Give --out a folder or URL that all of them share."
        ) from None
    return path


def _loaded(path: Path) -> Parsed:
    with path.open("rb") as file:
        is_dense, shape, texts = json.loads(file.readline())
        arrays = [np.lib.format.read_array(file) for _ in range(1 if is_dense else 3)]
        coded = tuple(Coded(values, np.lib.format.read_array(file)) for values in texts)
    return Parsed(arrays[0] if is_dense else sparse.csr_array(tuple(arrays), tuple(shape)), coded)
