"""Reading a data file, known by its content: Parquet, svmlight or CSV, gzipped or not."""

import codecs
import gzip
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from kernelpipe.errors import InputError
from kernelpipe.storage.files import PathLike
from kernelpipe.tables import columns
from kernelpipe.tables.cells import Cells, feature_rows
from kernelpipe.tables.delimited import read_delimited
from kernelpipe.tables.labels import match_labels, read_labels
from kernelpipe.tables.parquet import read_parquet
from kernelpipe.tables.svmlight import is_svmlight, read_svmlight
from kernelpipe.tables.table import Schema, Table

__all__ = ["Schema", "Table", "match_labels", "read_like", "read_table"]


def read_table(
    path: PathLike, *, target: str | None = None, no_target: bool = False, drop: Sequence[str] = ()
) -> Table:
    """Read rows to train on. target and drop are column names, or positions from 0."""
    name = str(path)
    if target is not None and no_target:
        raise InputError("--target and --no-target contradict each other. Give one of them.")
    form, content = _load(path)
    if form == "svmlight":
        if drop:
            raise InputError(f"{name} is an svmlight file, with no columns to drop. Omit --drop.")
        table = read_svmlight(name, content)
        return Table(table.rows, None, table.schema) if no_target else table
    target, drop = None if target is None else str(target), [str(column) for column in drop]
    set_aside = drop if target is None else [target, *drop]
    cells = _cells(name, form, content, lambda first: columns.is_header(name, first, set_aside))
    if target is None and not no_target:
        raise InputError(
            f"{name} is a table, so say which column holds the labels with --target COL "
            f"(-1 is the last), or give --no-target. Its columns are {columns.listed(cells.names)}."
        )
    features, label = columns.choose_columns(name, cells, target, drop)
    rows, precision = feature_rows(cells, features, droppable=True)
    schema = Schema(
        form,
        width=len(features),
        columns=cells.names,
        features=tuple(cells.names[at] for at in features),
        target=None if label is None else cells.names[label],
        header=cells.header,
        precision=precision,
    )
    if label is None:
        return Table(rows, None, schema)
    return Table(rows, read_labels(cells, label, typed=form == "parquet", training=True), schema)


def read_like(path: PathLike, schema: Schema) -> Table:
    """Read rows to score, with their features in training's order, and labels if they are there."""
    name = str(path)
    form, content = _load(path, expect_svmlight=schema.format == "svmlight")
    if (form == "svmlight") != (schema.format == "svmlight"):
        raise InputError(
            f"{name} is {form} and the training file was {schema.format}, so their features "
            f"cannot be matched safely. Save it as {schema.format}."
        )
    if form == "svmlight":
        return read_svmlight(name, content, schema)
    cells = _cells(name, form, content, lambda first: columns.is_header_like(name, first, schema))
    features, label = columns.match_columns(name, cells, schema)
    rows, _ = feature_rows(cells, features, droppable=False)
    if label is None:
        return Table(rows, None, schema)
    return Table(rows, read_labels(cells, label, typed=form == "parquet", training=False), schema)


def _load(path: PathLike, *, expect_svmlight: bool = False) -> tuple[str, bytes]:
    """A file's format and its bytes, which for text are valid UTF-8 with no byte-order mark."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a data file.") from None
    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    if content.startswith(b"PAR1\x15") or content[:4] == content[-4:] == b"PAR1":
        return "parquet", content
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        fault = content.find(b"\0")
        if not content.isascii():
            content.decode()
    except UnicodeDecodeError as error:
        fault = error.start
    if fault >= 0:
        line = content.count(b"\n", 0, fault) + 1
        raise InputError(
            f"{path}, line {line:,}: this is not UTF-8 text. "
            'Save the file as "CSV UTF-8", Parquet or svmlight; only gzip is unpacked.'
        )
    return "svmlight" if is_svmlight(content, expected=expect_svmlight) else "csv", content


def _cells(name: str, form: str, content: bytes, is_header: Callable[[list[str]], bool]) -> Cells:
    cells = (
        read_parquet(name, content)
        if form == "parquet"
        else read_delimited(name, content, is_header)
    )
    if not cells.columns or not len(cells.columns[0]):
        raise InputError(f"{name} has no rows. Give a file with at least one.")
    return cells
