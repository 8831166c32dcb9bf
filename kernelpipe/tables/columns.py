"""Which line of a table is its header, and which column is which."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from kernelpipe.errors import InputError
from kernelpipe.tables.cells import Cells
from kernelpipe.tables.delimited import NUMBER
from kernelpipe.tables.table import Schema

_NO_VALUE = {"", "?", "na", "n/a", "nan", "null", "none", "inf", "-inf"}


def is_header(name: str, first: list[str], set_aside: Sequence[str]) -> bool:
    """Whether a file's first line names its columns. set_aside are those that are not features."""
    if not all(_is_position(column, len(first)) for column in set_aside):
        return True
    skipped = {int(column) % len(first) for column in set_aside}
    cells = [cell for at, cell in enumerate(first) if at not in skipped]
    if len(cells) > 2 and cells == [str(at) for at in range(len(cells))]:
        raise InputError(
            f"{name}: the first line counts 0, 1, 2, so it could be a header or a row. "
            "Put a header of words on the first line."
        )
    cells = [cell for cell in cells if cell.lower() not in _NO_VALUE]
    # One number makes it a row: taking a row with a spoilt cell for the header would lose it.
    return bool(cells) and not any(
        re.match(r"[-+.]?\d", cell) or NUMBER.fullmatch(cell) for cell in cells
    )


def choose_columns(
    name: str, cells: Cells, target: str | None, drop: Sequence[str]
) -> tuple[list[int], int | None]:
    """The positions of a training table's features, and of its target."""
    label = None if target is None else _find(name, cells, target, "--target")
    dropped = {_find(name, cells, column, "--drop") for column in drop}
    if label in dropped:
        raise InputError(f'"{target}" is both the target and dropped. Take it out of --drop.')
    features = [at for at in range(len(cells.names)) if at != label and at not in dropped]
    if not features:
        raise InputError(f"{name} has no column left to be a feature. Give it at least one.")
    for at in features:
        if not cells.names[at]:
            raise InputError(
                f"{name}: column {at} (counting from 0) has no name, as saved row numbers do. "
                f"Name it, or leave it out with --drop {at}."
            )
    _refuse_repeats(name, cells, features if label is None else [*features, label])
    return features, label


def is_header_like(name: str, first: list[str], schema: Schema) -> bool:
    """Whether a later file's first line names its columns, given how training's was laid out."""
    if schema.header:
        named = set(first) & {*schema.features, schema.target}
        if named >= set(schema.features) or any(not NUMBER.fullmatch(str(cell)) for cell in named):
            return True
    layout = _layout(schema, len(first)) or schema.features
    others = [str(at) for at, column in enumerate(layout) if column not in schema.features]
    return is_header(name, first, others)


def match_columns(name: str, cells: Cells, schema: Schema) -> tuple[list[int], int | None]:
    """Where training's features and target are: by name if both files have names, else by order."""
    by_name = schema.header and cells.header
    layout = cells.names if by_name else _layout(schema, len(cells.names))
    if layout is None:
        raise InputError(
            f"{name} has {len(cells.names)} columns, and training had {len(schema.columns)}, of "
            f"which {schema.width} were features. Without a header in both files, columns are "
            "matched by position: give the same ones, with or without the target."
        )
    position = {column: at for at, column in enumerate(layout)}
    absent = [column for column in schema.features if column not in position]
    if absent:
        raise InputError(
            f"{name} lacks columns that the model was trained on: {listed(absent)}. "
            f"Add or rename them; it has {listed(cells.names)}."
        )
    features = [position[column] for column in schema.features]
    label = None if schema.target is None else position.get(schema.target)
    _refuse_repeats(name, cells, features if label is None else [*features, label])
    return features, label


def listed(names: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(f'"{name[:40]}"' for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def _layout(schema: Schema, width: int) -> Sequence[str] | None:
    """Training's columns, as a file of that width must hold them, if only one reading fits."""
    unlabelled = [column for column in schema.columns if column != schema.target]
    return next(
        (names for names in (schema.columns, unlabelled, schema.features) if len(names) == width),
        None,
    )


def _is_position(column: str, width: int) -> bool:
    return bool(re.fullmatch(r"-?\d+", column)) and -width <= int(column) < width


def _find(name: str, cells: Cells, column: str, option: str) -> int:
    width = len(cells.names)
    if column.strip() in cells.names or column in cells.names:
        return cells.names.index(column if column in cells.names else column.strip())
    if _is_position(column, width):
        return int(column) % width
    close = get_close_matches(column, cells.names, n=1)
    hint = f'did you mean "{close[0]}"?' if close else f"it has {listed(cells.names)}."
    raise InputError(
        f'{name} has no column "{column}": {hint} Give {option} a name from the header, '
        f"or a position from 0 to {width - 1} (-1 is the last)."
    )


def _refuse_repeats(name: str, cells: Cells, used: Sequence[int]) -> None:
    counts = Counter(cells.names)
    for column in (cells.names[at] for at in used):
        if counts[column] > 1:
            raise InputError(f'{name} has {counts[column]} columns named "{column}". Rename them.')
