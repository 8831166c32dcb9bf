"""Opening a source with the reader that the settings, or a trained model, call for."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pyarrow as pa

from kernelpipe.errors import InputError
from kernelpipe.settings import Settings, flag
from kernelpipe.tables.cells import Cells, listed, quoted
from kernelpipe.tables.columns import (
    check_names,
    find_column,
    match_columns,
    place_of,
    used_width,
    weights_place,
)
from kernelpipe.tables.dialect import Hints
from kernelpipe.tables.kinds import date_format, find_kinds
from kernelpipe.tables.labels import read_labels, refuse_header_as_row
from kernelpipe.tables.reading import Reader
from kernelpipe.tables.source import Source, open_source
from kernelpipe.tables.svmlight import read_svmlight
from kernelpipe.tables.table import CATEGORY, DATE, NUMBER, Column, Schema
from kernelpipe.tables.text import Lines
from kernelpipe.tables.values import decimal_mark

log = logging.getLogger("kernelpipe")

_ROLES = ("target", "weight", "group", "time")
_FOR_TABLES = ("drop", "categorical", "weight", "group", "time", "keep")


def open_training(
    path: Path, settings: Settings, *, labelled: bool = True
) -> tuple[Source, Reader]:
    """A source whose columns are what the settings say, and of the kinds that their cells show."""
    given = {role: name for role in _ROLES if (name := getattr(settings, role)) is not None}
    task = settings.task
    hints = Hints(given=[*given.values(), *settings.drop, *settings.categorical])
    source = open_source(path, settings.encoding, hints)
    if source.format == "svmlight":
        _refuse_column_options(source, settings)
        target = 0 if labelled and not settings.no_target else None
        return source, Reader(Schema("svmlight", 0), target=target, training=True, task=task)
    name, batches = str(path), source.cells()
    cells = next(batches)
    if settings.target is None and not settings.no_target and task != "novelty":
        raise InputError(
            f"{name} is a table, so say which column to predict with --target COL "
            f"(-1 is the last), or give --no-target. Its columns are {listed(cells.names)}."
        )
    # Novelty detection may learn from a file without labels, and be scored on one with them.
    if task == "novelty" and settings.test and place_of(cells, given.get("target", "")) is None:
        given.pop("target", None)
    roles = {role: find_column(name, cells, column, flag(role)) for role, column in given.items()}
    dropped = _positions(name, cells, settings, "drop")
    _refuse_two_roles(cells, roles, dropped)
    as_text = _positions(name, cells, settings, "categorical")
    candidates = [at for at in range(len(cells.names)) if at not in {*dropped, *roles.values()}]
    timed = [roles["time"]] if "time" in roles else []
    found = find_kinds(chain([cells], batches), [*(set(candidates) - set(as_text)), *timed])
    found |= {at: Column(cells.names[at], CATEGORY) for at in as_text if at in candidates}
    features = tuple((at, found[at]) for at in candidates if at in found)
    if not features:
        raise InputError(f"{name} has no column left to be a feature. Give it at least one.")
    for at in timed:
        if at not in found or found[at].kind not in (NUMBER, DATE):
            raise cells.fault(
                0, at, "holds neither dates nor numbers", "Give --time one that does."
            )
    target, width = roles.get("target"), max(used_width(cells), features[-1][0] + 1)
    check_names(name, cells, [at for at in range(width) if at in found or at == target])
    if empty := [cells.names[at] for at in candidates if at < width and at not in found]:
        log.warning("%s: columns with no values are left out: %s.", name, listed(empty))
    if labelled and target is not None and source.dialect and task == "classification":
        refuse_header_as_row(cells, target, read_labels(cells, target, typed=False, training=True))
    numeric = [at for at, column in found.items() if column.kind == NUMBER]
    numeric += [roles["weight"]] if "weight" in roles else []
    numeric += [target] if target is not None and task == "regression" else []
    decimal = decimal_mark(cells.plain(at) for at in numeric)
    label = settings.target if target is None else cells.names[target]
    schema = Schema(source.format, len(features), cells.names[:width], label, cells.header, decimal)
    if "weight" in roles:
        schema = replace(schema, weight=cells.names[roles["weight"]])
    if any(cells.columns[at].type in (pa.float16(), pa.float32()) for at, _ in features):
        schema = replace(schema, precision="float32")
    return source, Reader(
        schema,
        source.dialect,
        features,
        target if labelled else None,
        decimal,
        training=True,
        weight=roles.get("weight"),
        group=roles.get("group"),
        time=(timed[0], found[timed[0]]) if timed else None,
        task=task,
    )


def open_later(
    path: Path,
    schema: Schema,
    columns: Sequence[Column],
    settings: Settings,
    weighted: bool = False,
) -> tuple[Source, Reader]:
    """A source of rows to score, matched to training's columns.

    If asked, it reads the weights too, where it has that column: --weight, or else training's.
    """
    name, is_sparse = str(path), schema.format == "svmlight"
    is_renamed = schema.header and settings.target and not settings.target.lstrip("-").isdigit()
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
        _refuse_column_options(source, settings)
        return source, _svmlight_reader(schema, settings)
    cells = next(source.cells())
    if is_renamed and cells.header:
        schema = replace(schema, target=settings.target)
    by_order = not (schema.header and cells.header)
    is_own = by_order and path == settings.data
    dropped = _positions(name, cells, settings, "drop") if is_own else ()
    reader = matched_reader(name, cells, schema, columns, dropped, settings.task)
    known = {*schema.columns, *(cells.names[at] for at, _ in reader.features), schema.target, ""}
    keep = _positions(name, cells, settings, "keep")
    weight = weights_place(cells, schema, settings.weight) if weighted else None
    used = {*keep, weight}
    extra = [own for at, own in enumerate(cells.names) if own not in known and at not in used]
    if extra and not by_order:
        log.info("%s: columns that training did not have are ignored: %s.", name, listed(extra))
    target = None if settings.no_target else reader.target
    reader = replace(reader, target=target, weight=weight, keep=_named(cells, keep))
    return source, replace(reader, dialect=source.dialect)


def open_as_given(
    path: Path, settings: Settings, names: Sequence[str] | None = None
) -> tuple[Source, Reader]:
    """A source of plain numbers, for a model or a store that was made in Python and knows no file.

    The settings say which columns are features; `names` picks among them, if the file has a header.
    """
    source, reader = open_training(path, settings, labelled=False)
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
    keep = _named(cells, _positions(str(path), cells, settings, "keep"))
    return source, replace(reader, dialect=source.dialect, keep=keep, weight=weight)


def matched_reader(
    name: str,
    cells: Cells,
    schema: Schema,
    columns: Sequence[Column],
    dropped: Collection[int] = (),
    task: str = "classification",
) -> Reader:
    """A reader of training's features from cells like these."""
    places, target = match_columns(name, cells, schema, [c.name for c in columns], dropped)
    features = []
    for at, column in zip(places, columns, strict=True):
        if column.kind == DATE:
            column = replace(column, date_format=date_format(cells, at, column.date_format))
        features.append((at, column))
    numeric = [at for at, column in features if column.kind == NUMBER]
    numeric += [target] if target is not None and task == "regression" else []
    decimal = decimal_mark(map(cells.plain, numeric), schema.decimal)
    return Reader(schema, None, tuple(features), target, decimal, task=task)


def _svmlight_reader(schema: Schema, settings: Settings) -> Reader:
    return Reader(schema, target=None if settings.no_target else 0, task=settings.task)


def _positions(name: str, cells: Cells, settings: Settings, option: str) -> tuple[int, ...]:
    found = (find_column(name, cells, column, flag(option)) for column in getattr(settings, option))
    return tuple(dict.fromkeys(found))


def _named(cells: Cells, places: Sequence[int]) -> tuple[tuple[int, str], ...]:
    return tuple((at, cells.names[at]) for at in places)


def _refuse_two_roles(cells: Cells, roles: dict[str, int], dropped: Collection[int]) -> None:
    if (target := roles.get("target")) is None:
        return
    others = [role for role, at in roles.items() if at == target and role != "target"]
    for other in others + ["drop"] * (target in dropped):
        raise InputError(
            f"{quoted(cells.names[target])} is the target, and also given to {flag(other)}. "
            f"Take it out of {flag(other)}."
        )


def _refuse_column_options(source: Source, settings: Settings) -> None:
    for option in _FOR_TABLES:
        if getattr(settings, option):
            raise InputError(
                f"{source.path} is an svmlight file, with no named columns. Omit {flag(option)}."
            )
