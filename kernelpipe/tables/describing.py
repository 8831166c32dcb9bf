"""The summary that tells the user how each column of a table was read."""

from collections.abc import Iterator, Sequence

from kernelpipe.tables.columns.gaps import Gaps
from kernelpipe.tables.preprocessing import Preprocessing
from kernelpipe.tables.spelling import appearance
from kernelpipe.tables.table import CATEGORY, DATE, NUMBER, Column
from kernelpipe.words import listed, quoted

_LINES = 60  # With more columns than this, those that are read the same way share a line.


def described(preprocessing: Preprocessing, gaps: Gaps) -> Iterator[str]:
    """A line for the file, and one for each column."""
    schema, scale = preprocessing.schema, preprocessing.scale
    if schema.format == "svmlight":
        yield f"svmlight, with features from {schema.index_base}; --scale {scale}"
        return
    header = "" if schema.header else " with no header"
    name = "CSV" if schema.format == "csv" else schema.format.title()
    mark = ", decimal commas" if schema.decimal == "," else ""
    yield f"{name}{header}{mark}; --scale {scale}"
    features = {column.name: column for column in preprocessing.columns}
    readings = []
    for name in schema.columns:
        reading = {schema.target: "the target", schema.weight: "weights"}.get(name, "not a feature")
        if name in features:
            reading = _reading(features[name], gaps.missing[name])
        readings.append((name, reading))
    if len(readings) <= _LINES:
        shown = [(quoted(name)[1:-1], reading) for name, reading in readings]
        width = max(len(name) for name, _ in shown)
        yield from (f"  {name:<{width}}  {reading}" for name, reading in shown)
        return
    alike: dict[str, list[str]] = {}
    for name, reading in readings:
        alike.setdefault(reading, []).append(name)
    yield from (f"  {listed(names)}: {reading}" for reading, names in alike.items())


def _look_alikes(values: Sequence[str]) -> list[str]:
    """The values that differ from another only in case, spacing or the like."""
    groups: dict[str, list[str]] = {}
    for value in filter(None, values):
        groups.setdefault(appearance(value), []).append(value)
    return [value for group in groups.values() if len(group) > 1 for value in group]


def _reading(column: Column, missing: int) -> str:
    if column.kind == CATEGORY:
        words = f"{len(column.categories):,} categories: {listed(column.categories, 4)}"
        if alike := _look_alikes(column.categories):
            words += f"; {listed(alike, 4)} look alike, but are kept apart"
        return words
    words = column.kind
    if column.kind == DATE:
        words += f" ({column.date_format or 'ISO 8601'}), as days"
    if missing:
        fill = f"{column.fill:.6g}" if column.kind == NUMBER else "the mean"
        fill = fill if column.kind in (NUMBER, DATE) else str(bool(column.fill)).lower()
        words += f"; {missing:,} missing, filled with {fill}"
    return words
