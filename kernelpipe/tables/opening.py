"""Open a training file, and choose each column's role and kind from the settings and the cells."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.settings import Settings, flag
from kernelpipe.tables.columns.kinds import find_kinds
from kernelpipe.tables.columns.labels import (
    NORMAL_NOVEL,
    match_labels,
    read_labels,
    refuse_header_as_row,
)
from kernelpipe.tables.columns.roles import check_names, find_column, place_of, used_width
from kernelpipe.tables.columns.values import decimal_mark
from kernelpipe.tables.formats.cells import Cells
from kernelpipe.tables.formats.sniffing import Hints
from kernelpipe.tables.formats.source import Source, open_source
from kernelpipe.tables.formats.svmlight import refuse_precomputed
from kernelpipe.tables.formats.text import Lines
from kernelpipe.tables.reading import Reader
from kernelpipe.tables.table import CATEGORY, DATE, NUMBER, Column, Schema
from kernelpipe.tasks import TASKS
from kernelpipe.words import listed, option, quoted

_ROLES = ("target", "weight", "group", "time")
_FOR_TABLES = ("drop", "categorical", "numeric", "weight", "group", "time", "keep")


def open_training(
    path: Path, settings: Settings, *, labelled: bool = True, names: Sequence[str] = ()
) -> tuple[Source, Reader]:
    """Open a source, and build its reader. Unless `labelled`, the reader skips the target.

    `names` are column names to expect, which help to recognise a CSV header.
    """
    given = {role: name for role in _ROLES if (name := getattr(settings, role)) is not None}
    task = TASKS[settings.task]
    columns = [*given.values(), *settings.drop, *settings.categorical, *settings.numeric]
    source = open_source(path, settings.encoding, Hints(names, columns))
    if source.format == "svmlight":
        refuse_column_options(source, settings)
        if isinstance(first := next(source.batches()), Lines):
            refuse_precomputed(first)
        target = 0 if labelled and not settings.no_target else None
        return source, Reader(Schema("svmlight", 0), target=target, training=True, task=task.name)
    name, cells = str(path), next(source.cells())
    if settings.target is None and not settings.no_target and task.is_supervised:
        otherwise = "--task novelty" if labelled else "--no-target"
        raise InputError(
            f"{name} is a table, so say which column to predict with --target COL (-1 is the "
            f"last), or give {otherwise} if it has none. Its columns are {listed(cells.names)}."
        )
    # Novelty detection may learn from a file without labels, and be scored on one with them.
    if not task.is_supervised and settings.test and place_of(cells, settings.target or "") is None:
        given.pop("target", None)
    roles = {role: find_column(name, cells, column, flag(role)) for role, column in given.items()}
    dropped = positions(name, cells, settings, "drop")
    _refuse_two_roles(cells, roles, dropped)
    as_text = positions(name, cells, settings, "categorical")
    as_numbers = positions(name, cells, settings, "numeric")
    for at in set(as_numbers) & set(as_text):
        raise InputError(
            f"{quoted(cells.names[at])} is given to both --numeric and --categorical. Choose one."
        )
    candidates = sorted(set(range(len(cells.names))) - {*dropped, *roles.values()})
    timed = [roles["time"]] if "time" in roles else []
    found = find_kinds(cells, source.cells, [*(set(candidates) - set(as_text)), *timed])
    found |= {at: Column(cells.names[at], CATEGORY) for at in as_text if at in candidates}
    found |= {at: Column(cells.names[at]) for at in as_numbers if at in candidates and at in found}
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
    if labelled and target is not None and source.dialect and task.has_classes:
        labels = read_labels(cells, target, typed=False, training=True, exact=settings.exact_labels)
        refuse_header_as_row(cells, target, labels)
    numeric = [at for at, column in found.items() if column.kind == NUMBER]
    numeric += [roles["weight"]] if "weight" in roles else []
    numeric += [target] if target is not None and task.has_numeric_target else []
    decimal = decimal_mark(cells.plain(at) for at in numeric)
    label = settings.target if target is None else cells.names[target]
    schema = Schema(source.format, len(features), cells.names[:width], label, cells.header, decimal)
    if "weight" in roles:
        schema = replace(schema, weight=cells.names[roles["weight"]])
    if labelled and settings.target is None and not settings.no_target:
        _refuse_labels_as_features(cells, [at for at, one in features if one.kind == NUMBER])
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
        task=task.name,
        forced_numeric=as_numbers,
        exact_labels=settings.exact_labels,
    )


def positions(name: str, cells: Cells, settings: Settings, option: str) -> tuple[int, ...]:
    found = (find_column(name, cells, column, flag(option)) for column in getattr(settings, option))
    return tuple(dict.fromkeys(found))


def _refuse_labels_as_features(cells: Cells, numeric: Sequence[int]) -> None:
    """Refuse a feature that holds only ±1: novelty detection would train on its own labels."""
    for at in numeric:
        if all(
            (match_labels(part.unique().to_pylist(), NORMAL_NOVEL) >= 0).all()
            for part in (cells.plain(at)[:20], cells.plain(at))
        ):
            cure = f"If it is, give {option('--target', cells.names[at])}; if not, --no-target."
            raise cells.fault(0, at, "holds only 1 or -1, so it may be the labels", cure)


def _refuse_two_roles(cells: Cells, roles: dict[str, int], dropped: Collection[int]) -> None:
    if (target := roles.get("target")) is None:
        return
    others = [role for role, at in roles.items() if at == target and role != "target"]
    for other in others + ["drop"] * (target in dropped):
        raise InputError(
            f"{quoted(cells.names[target])} is the target, and also given to {flag(other)}. "
            f"Take it out of {flag(other)}."
        )


def refuse_column_options(source: Source, settings: Settings) -> None:
    for name in _FOR_TABLES:
        if getattr(settings, name):
            raise InputError(
                f"{source.path} is an svmlight file, with no named columns. Omit {flag(name)}."
            )
