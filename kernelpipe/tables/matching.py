"""Open a file to score, and match its columns to those that the model was trained on."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.settings import Settings
from kernelpipe.tables.columns.kinds import Batches, date_format
from kernelpipe.tables.columns.roles import match_columns, place_of, weights_place
from kernelpipe.tables.columns.values import decimal_mark
from kernelpipe.tables.formats.cells import Cells
from kernelpipe.tables.formats.sniffing import Hints
from kernelpipe.tables.formats.source import Source, open_source
from kernelpipe.tables.formats.svmlight import read_svmlight
from kernelpipe.tables.formats.text import Lines
from kernelpipe.tables.opening import open_training, positions, refuse_column_options
from kernelpipe.tables.reading import Reader
from kernelpipe.tables.table import DATE, NUMBER, Column, Schema
from kernelpipe.tasks import TASKS
from kernelpipe.words import listed, quoted


def open_scoring(
    path: Path,
    schema: Schema,
    columns: Sequence[Column],
    settings: Settings,
    weighted: bool = False,
) -> tuple[Source, Reader]:
    """Open a source of rows to score, and match it to the training file's columns.

    With `weighted`, the reader also takes the --weight column, or else the one used in training.
    """
    name, is_sparse = str(path), schema.format == "svmlight"
    has_named_target = (
        schema.header and settings.target and not settings.target.lstrip("-").isdigit()
    )
    names = [column.name for column in columns] if schema.header else []
    hints = Hints(
        names,
        () if names else settings.keep,
        {value for column in columns for value in column.categories},
    )
    source = open_source(path, settings.encoding, hints, expect_svmlight=is_sparse)
    if (source.format == "svmlight") != is_sparse:
        raise InputError(
            f"{name} is {source.format} and the training file was {schema.format}, so their "
            f"features cannot be matched safely. Save it as {schema.format}."
        )
    if is_sparse:
        refuse_column_options(source, settings)
        return source, _svmlight_reader(schema, settings)
    cells = next(source.cells())
    if has_named_target and cells.header:
        schema = replace(schema, target=settings.target)
    by_order = not (schema.header and cells.header)
    # --drop describes DATA, so it does not apply to a --test or --against file.
    is_data = path == settings.data
    dropped = positions(name, cells, settings, "drop") if by_order and is_data else ()
    reader = matched_reader(name, cells, schema, columns, dropped, settings.task, source.cells)
    if has_named_target and cells.header and reader.target is None:
        _note_absent_target(name, cells, str(settings.target), warn=is_data)
    known = {*schema.columns, *(cells.names[at] for at, _ in reader.features), schema.target, ""}
    keep = positions(name, cells, settings, "keep")
    weight = weights_place(cells, schema, settings.weight) if weighted else None
    used = {*keep, weight}
    extra = [col for at, col in enumerate(cells.names) if col not in known and at not in used]
    if extra and not by_order:
        log.info("%s: columns that training did not have are ignored: %s.", name, listed(extra))
    target = None if settings.no_target else reader.target
    kept = _named(cells, keep)
    return source, replace(reader, dialect=source.dialect, target=target, weight=weight, keep=kept)


def open_as_given(
    path: Path, settings: Settings, names: Sequence[str] | None = None
) -> tuple[Source, Reader]:
    """Open a source as plain numbers, for a model or store that has no preprocessing.

    The settings say which columns are features; `names` picks among them, if the file has a header.
    """
    source, reader = open_training(path, settings, labelled=False, names=names or ())
    if source.format == "svmlight":
        blocks = (batch for batch in source.batches() if isinstance(batch, Lines))
        has_zero = any(0 in read_svmlight(block)[0].indices for block in blocks)
        schema = replace(reader.schema, index_base=int(not has_zero))
        return source, _svmlight_reader(schema, settings)
    schema, cells, weight = reader.schema, next(source.cells()), reader.weight
    if not (names and schema.header):
        names = [column.name for column in reader.columns]
    schema = replace(schema, width=len(names), precision="float32")
    reader = matched_reader(str(path), cells, schema, list(map(Column, names)), task=settings.task)
    keep = _named(cells, positions(str(path), cells, settings, "keep"))
    return source, replace(reader, dialect=source.dialect, keep=keep, weight=weight)


def matched_reader(
    name: str,
    cells: Cells,
    schema: Schema,
    columns: Sequence[Column],
    dropped: Collection[int] = (),
    task: str = "classification",
    batches: Batches = tuple,
) -> Reader:
    """A reader that finds the training features in batches with the same columns as `cells`."""
    places, target = match_columns(name, cells, schema, [c.name for c in columns], dropped)
    features = []
    for at, column in zip(places, columns, strict=True):
        if column.kind == DATE:
            column = replace(
                column, date_format=date_format(cells, batches, at, column.date_format)
            )
        features.append((at, column))
    numeric = [at for at, column in features if column.kind == NUMBER]
    numeric += [target] if target is not None and TASKS[task].has_numeric_target else []
    decimal = decimal_mark(map(cells.plain, numeric), schema.decimal)
    return Reader(schema, None, tuple(features), target, decimal, task=task)


def _note_absent_target(name: str, cells: Cells, target: str, *, warn: bool) -> None:
    if place_of(cells, target) is not None:
        raise InputError(
            f"--target {quoted(target)} is one of the model's features, so it cannot score it. "
            "Leave the option out, or train again with it."
        )
    if warn:
        log.warning("%s has no column %s, so nothing is scored.", name, quoted(target))


def _svmlight_reader(schema: Schema, settings: Settings) -> Reader:
    return Reader(schema, target=None if settings.no_target else 0, task=settings.task)


def _named(cells: Cells, places: Sequence[int]) -> tuple[tuple[int, str], ...]:
    return tuple((at, cells.names[at]) for at in places)
