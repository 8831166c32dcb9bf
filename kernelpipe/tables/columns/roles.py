"""Find columns by name or position, and match them to those of the training file."""

from collections import Counter
from collections.abc import Collection, Sequence
from difflib import get_close_matches

import pyarrow.compute as pc

from kernelpipe.errors import InputError
from kernelpipe.tables.formats.cells import Cells, is_text
from kernelpipe.tables.spelling import name_key, position
from kernelpipe.tables.table import Schema
from kernelpipe.words import listed, quoted


def used_width(cells: Cells) -> int:
    """The number of columns, not counting the empty ones that spreadsheets save at the end."""
    width = len(cells.names)
    while width > 1 and not (cells.header and cells.names[width - 1]):
        last = cells.columns[width - 1]
        if not is_text(last) or any(pc.utf8_trim_whitespace(last).unique().to_pylist()):
            break
        width -= 1
    return width


def find_column(source: str, cells: Cells, column: str, flag: str) -> int:
    """The position of a column that an option gives by name or by position."""
    if (found := place_of(cells, column)) is not None:
        return found
    close = get_close_matches(column, cells.names, n=1)
    hint = f"did you mean {quoted(close[0])}?" if close else f"it has {listed(cells.names)}."
    if not cells.header:
        hint = "its first line is read as a row, as it does not look like a header."
    raise InputError(
        f"{source} has no column {quoted(column)}: {hint} Give {flag} a name from the header, "
        f"or a position from 0 to {used_width(cells) - 1} (-1 is the last)."
    )


def check_names(source: str, cells: Cells, used: Collection[int]) -> None:
    """Refuse columns that a later file could not be matched to."""
    counts = Counter(cells.names)
    for at in used:
        if not (name := cells.names[at]):
            raise InputError(
                f"{source}: column {at} (counting from 0) has no name, as saved row numbers do. "
                f"Name it, or leave it out with --drop {at}."
            )
        if counts[name] > 1:
            raise InputError(
                f"{source} has {counts[name]} columns named {quoted(name)}. Rename them."
            )


def match_columns(
    source: str, cells: Cells, schema: Schema, features: Sequence[str], dropped: Collection[int]
) -> tuple[list[int], int | None]:
    """Where training's features and target are: by name if both files have names, else by order."""
    if schema.header and cells.header:
        places = _by_name(cells.names)
    else:
        places = _by_order(source, cells, schema, features, dropped)
    found = {name: _look_up(places, name) for name in features}
    if absent := [name for name, at in found.items() if at is None]:
        raise InputError(
            f"{source} lacks columns that the model was trained on: {listed(absent)}. "
            f"Add or rename them; it has {listed(cells.names)}."
        )
    used = [at for at in found.values() if at is not None]
    if len(set(used)) < len(used):
        raise InputError(f"{source} has one column for two of {listed(features)}. Add the other.")
    label = schema.target and _look_up(places, schema.target)
    label = label if isinstance(label, int) and label not in used else None
    if schema.header:
        check_names(source, cells, used if label is None else [*used, label])
    return used, label


def place_of(cells: Cells, column: str) -> int | None:
    places = _by_name(cells.names)
    found = places.get(column), position(column, used_width(cells)), places.get(name_key(column))
    return next((at for at in found if at is not None), None)


def weights_place(cells: Cells, schema: Schema, given: str | None) -> int | None:
    """The weight column of a file to score, if any: the one given, or else the training one."""
    if given and (not schema.weight or (cells.header and given in cells.names)):
        return place_of(cells, given)
    if schema.weight and schema.header and cells.header:
        return _look_up(_by_name(cells.names), schema.weight)
    is_alike = schema.weight and used_width(cells) == len(schema.columns)
    return schema.columns.index(schema.weight) if is_alike else None


def _look_up(places: dict[str, int], name: str) -> int | None:
    return places.get(name, places.get(name_key(name)))


def _by_name(names: Sequence[str]) -> dict[str, int]:
    """Positions by exact name, and by `name_key` where only one column has that key."""
    keys = list(map(name_key, names))
    counts = Counter(keys)
    loose = {key: at for at, key in enumerate(keys) if counts[key] == 1}
    return loose | {name: at for at, name in enumerate(names)}


def _by_order(
    source: str, cells: Cells, schema: Schema, features: Sequence[str], dropped: Collection[int]
) -> dict[str, int]:
    unlabelled = [column for column in schema.columns if column != schema.target]
    wanted = {*features, schema.target}
    labelled = [column for column in schema.columns if column in wanted]
    for width in (len(cells.names), used_width(cells)):
        for left_out in (dropped, ()):
            places = [at for at in range(width) if at not in left_out]
            layouts = [schema.columns, unlabelled, features]
            for names in [labelled, features, *layouts] if left_out else layouts:
                if len(names) == len(places):
                    return dict(zip(names, places, strict=True))
    raise InputError(
        f"{source} has {len(cells.names)} columns, and training had {len(schema.columns)}, of "
        f"which {len(features)} were features. Without a header in both files, columns are "
        "matched by position: give the same ones, with or without the target, or --drop the others."
    )
