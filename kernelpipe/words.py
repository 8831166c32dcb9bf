"""Format names and figures for messages."""

import shlex
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any


def listed(names: Iterable[Any], most: int = 8) -> str:
    """Quote and join the first `most` names, and count the rest."""
    names = list(names)
    shown = ", ".join(quoted(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def quoted(cell: Any) -> str:
    """Quote text from the data, truncated, with terminal control characters escaped."""
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell)[:60]) + '"'


def option(flag: str, column: str) -> str:
    """An option with a column's name, as a shell would take it."""
    return f"{flag} {shlex.quote(column)}"


def duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= 0.9995 * length * (2 if length > 1 else 1):
            return f"{float(f'{seconds / length:.3g}'):,g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def count(number: int) -> str:
    return f"{number:,}" if number < 10**12 else f"{Decimal(number):.2e}"


def aligned(table: Sequence[dict[str, str]], texts: int) -> str:
    """A table under its headings. The first `texts` columns are set left, and the rest right."""
    lines = [list(table[0]), *(list(row.values()) for row in table)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    form = "".join(f"  {{:{'<' if at < texts else '>'}{width}}}" for at, width in enumerate(widths))
    return "\n".join(form.format(*line).rstrip() for line in lines)
