"""Formatting the numbers, names and tables of a comparison."""

from collections.abc import Sequence
from decimal import Decimal

from kernelpipe.kernels.formulas import Kernel


def count(number: int) -> str:
    return f"{number:,}" if number < 10**12 else f"{Decimal(number):.2e}"


def kernel_name(kernel: Kernel) -> str:
    return f"{kernel.name} {kernel.degree}" if kernel.family.has_degree else kernel.name


def at_degrees(degrees: Sequence[int]) -> str:
    *most, last = degrees
    return f"at degrees {', '.join(map(str, most))} and {last}" if most else f"at degree {last}"


def aligned(table: Sequence[dict[str, str]], texts: int) -> str:
    """A table under its headings. The first `texts` columns are set left, and the rest right."""
    lines = [list(table[0]), *(list(row.values()) for row in table)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    form = "".join(f"  {{:{'<' if at < texts else '>'}{width}}}" for at, width in enumerate(widths))
    return "\n".join(form.format(*line).rstrip() for line in lines)
