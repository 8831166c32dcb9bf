"""A run's held-out rows as they were read, so that a model of any preprocessing can score them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from kernelpipe.errors import InputError
from kernelpipe.logs import silenced
from kernelpipe.pipeline.rows import example
from kernelpipe.pipeline.rows.prepared import Prepared
from kernelpipe.pipeline.run_folders import RunFolder, read_pointer
from kernelpipe.runtime.batches import mapped
from kernelpipe.settings import Settings
from kernelpipe.storage.files import make_folder, remove_tree, replacing, write_text_atomically
from kernelpipe.storage.fingerprint import fingerprint
from kernelpipe.storage.model import MODEL
from kernelpipe.tables.columns.labels import coded, match_labels
from kernelpipe.tables.columns.roles import find_column
from kernelpipe.tables.formats.source import Batch, Source
from kernelpipe.tables.formats.svmlight import chosen_lines
from kernelpipe.tables.formats.text import Lines
from kernelpipe.tables.matching import open_scoring
from kernelpipe.tables.opening import open_training
from kernelpipe.tables.reading import Read, Reader
from kernelpipe.tables.table import Coded
from kernelpipe.tasks import TASKS

NAME = re.compile("held-out-[0-9a-f]{12}")
# This marker is written last. Readers of a Parquet folder skip names that start with "_".
_COMPLETE = "_complete"
_SVMLIGHT = "rows.svm"


def keep_as_read(run: RunFolder, content: str, held: Prepared, settings: Settings) -> str:
    """Copy these rows from their source, unless that is done. Returns the copy's name."""
    with example.or_data(settings) as settings:
        with silenced():
            source, reader, columns = _opened(run, held, settings)
        folder = run.path / f"held-out-{fingerprint(content, sorted(columns))[:12]}"
        if (folder / _COMPLETE).exists():
            return folder.name
        remove_tree(folder)
        make_folder(folder)
        parts = _parts(source, reader, columns, held, settings)
        if source.format == "svmlight":
            with replacing(folder / _SVMLIGHT) as file:
                file.writelines(parts)
        else:
            # Each batch gets a file, since a column's type may differ between the source's files.
            for number, part in enumerate(parts):
                with replacing(folder / f"{number}.parquet") as file:
                    file.write(part)
    write_text_atomically(folder / _COMPLETE, "")
    return folder.name


def as_read(run: RunFolder, name: str | None) -> Path:
    """The copy of that name, as a path that `predict` takes."""
    if name is None:
        raise InputError("It held no rows out.")
    folder = run.path / name
    if not (folder / _COMPLETE).exists():
        raise InputError(f"{folder} was pruned or deleted.")
    return folder / _SVMLIGHT if (folder / _SVMLIGHT).exists() else folder


def _opened(
    run: RunFolder, held: Prepared, settings: Settings
) -> tuple[Source, Reader, dict[str, int]]:
    """The rows' source, and the positions of the columns to copy, by their names in training.

    A column that the settings leave out may be private, so it is copied only if the promoted model
    uses it, or if it weights the scores.
    """
    source, reader = open_training(settings.path("data"), settings)
    schema, others = held.preprocessing.schema, set()
    if source.format != "svmlight":
        cells, roles = next(source.cells()), (settings.weight, settings.group, settings.time)
        left_out = {
            cells.names[find_column(str(source.path), cells, column, "--drop")]
            for column in filter(None, [*settings.drop, *roles])
        }
        others = set(schema.columns) - left_out - {""} | _promoted_columns(run.out)
    if settings.test:
        source, reader = open_scoring(
            settings.test, schema, held.preprocessing.columns, settings, weighted=True
        )
    if source.format == "svmlight":
        return source, reader, {}
    cells = next(source.cells())
    is_alike = cells.names[: len(schema.columns)] == schema.columns
    names = cells.names if is_alike or (schema.header and cells.header) else ()
    columns = {name: at for at, name in enumerate(names) if name in others}
    columns |= {column.name: at for at, column in reader.features}
    if reader.weight is not None:
        columns[str(schema.weight)] = reader.weight
    if held.labels is None:
        return source, reader, {name: at for name, at in columns.items() if at != reader.target}
    if reader.target is None:
        raise source.changed()
    return source, reader, columns | {str(schema.target): reader.target}


def _promoted_columns(out: Path) -> set[str]:
    promoted = read_pointer(out).run
    record = MODEL.record_at(RunFolder(out, promoted).model) if promoted else None
    columns = record["meta"]["preprocessing"]["columns"] if record else []
    return {column["name"] for column in columns}


def _parts(
    source: Source, reader: Reader, columns: dict[str, int], held: Prepared, settings: Settings
) -> Iterator[bytes]:
    """The copy, a batch at a time. The source may have grown since ingest, but not changed."""
    classes, wanted, keys = None, np.zeros(len(held.rows)), held.fold_keys
    if held.labels is None:
        reader = replace(reader, target=None)
    elif TASKS[held.task].has_numeric_target:
        wanted = held.labels
    else:
        classes, wanted = coded(held.labels)

    def chosen(read: Read) -> np.ndarray:
        if keys is None:
            return np.ones(len(read.rows), bool)
        own = reader.keys(read, settings.seed)
        return own >= keys.min() if settings.time else own < settings.holdout

    work = partial(_part, reader, columns, classes, chosen)
    for part, codes in filter(None, mapped(work, source.batches(), None, "held-out")):
        if not np.array_equal(codes[: len(wanted)], wanted[: len(codes)], equal_nan=True):
            break
        yield part
        if not len(wanted := wanted[len(codes) :]):
            return
    raise source.changed()


def _part(
    reader: Reader,
    columns: dict[str, int],
    classes: list[Any] | None,
    chosen: Callable[[Read], np.ndarray],
    batch: Batch,
) -> tuple[bytes, np.ndarray] | None:
    """A batch's held-out rows as a file's content, and their targets or class indices."""
    read = reader.read(batch)
    if read is None or not (mask := chosen(read)).any():
        return None
    if isinstance(read.labels, Coded):
        codes = match_labels(read.labels.values, classes or [])[read.labels.codes[mask]]
    else:
        codes = (np.zeros(len(mask)) if read.labels is None else read.labels)[mask]
    if read.cells is None:
        assert isinstance(batch, Lines)
        return chosen_lines(batch, mask), codes
    arrays, file = [read.cells.plain(at) for at in columns.values()], pa.BufferOutputStream()
    table = pa.Table.from_arrays(arrays, list(columns)).filter(mask)
    pyarrow.parquet.write_table(table, file, compression="zstd", write_page_checksum=True)
    return file.getvalue().to_pybytes(), codes
