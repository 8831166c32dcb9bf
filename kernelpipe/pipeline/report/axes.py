"""Axes, which place values on a plot that is SIDE units square, and the paths drawn there."""

import math
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np

SIDE = 1000
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# How many characters of tick labels fit along an axis on a phone.
LABEL_ROOM = 30
# A round cap on a line of no length is a dot, however the plot is stretched.
DOT = "h0"


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    def place(self, values: Any) -> Any:
        return SIDE * (np.asarray(values, float) - self.low) / (self.high - self.low)


class Layer(NamedTuple):
    """An SVG path, and the CSS classes that style it."""

    style: str
    path: str


class Plot(NamedTuple):
    x: Axis
    y: Axis
    layers: list[Layer]


def placed(x: Axis, y: Axis, points: Any) -> np.ndarray:
    """Points in SVG's coordinates, whose y runs down."""
    across, up = np.asarray(points, float).reshape(-1, 2).T
    return np.column_stack([x.place(across), SIDE - y.place(up)])


def line(points: Iterable[Any], end: str = "") -> str:
    return "M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in points) + end


def stamps(points: Iterable[Any], shape: str) -> str:
    """An SVG path that draws `shape`, itself a relative path, at each point."""
    return "".join(line([point], shape) for point in points)


def linear_axis(title: str, low: float, high: float, is_date: bool = False) -> Axis:
    """Ticks at round values, as many as their labels leave room for. Dates are days since 1970."""
    if low >= high:
        low, high = low - max(1, abs(low)), low + max(1, abs(low))
    power = math.floor(math.log10((high - low) / 6))
    ticks: list[tuple[float, str]] = []
    for factor in (1, 2, 5, 10, 20, 25, 50):
        step = factor * 10.0**power
        values = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        label = _day if is_date else _number_format(step, max(abs(low), abs(high)))
        ticks = [(value, label(value)) for value in values] or ticks
        if len(ticks) <= 6 and all(len(ticks) * (len(text) + 1) <= LABEL_ROOM for _, text in ticks):
            break
    return Axis(title, low, high, ticks)


def log_axis(title: str, powers: Iterable[float]) -> Axis:
    """An axis for values that are given as their log₁₀, which may be beyond any float."""
    powers = list(powers)
    low, high = math.ceil(min(powers)) - 1, math.floor(max(powers)) + 1
    steps = range(low, high + 1, 1 + (high - low) // 7)
    return Axis(title, low, high, [(n, "10" + str(n).translate(_SUPERSCRIPTS)) for n in steps])


def _number_format(step: float, largest: float) -> Callable[[float], str]:
    """A function that writes multiples of step with just enough digits to tell them apart."""
    last = math.floor(math.log10(step) + 1e-9)
    digits = max(0, math.floor(math.log10(largest)) - last) + 1
    form = f",.{max(0, -last)}f" if -5 <= last <= 5 else f".{digits}g"
    return lambda value: format(value, form).replace("-", "−")


def _day(days: float) -> str:
    first, last = date.min - date(1970, 1, 1), date.max - date(1970, 1, 1)
    return str(date(1970, 1, 1) + timedelta(min(max(days, first.days), last.days)))
