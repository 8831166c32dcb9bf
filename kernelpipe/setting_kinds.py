"""The kinds of value that a setting may have. Flags, job files and estimators share these rules."""

import codecs
import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from kernelpipe.errors import InputError
from kernelpipe.limits import parse_bytes
from kernelpipe.paths import located


@dataclass(frozen=True)
class Kind:
    """A kind of value. `convert` takes a flag's text or a TOML value, and raises on a bad one."""

    expected: str
    metavar: str
    convert: Callable[[Any], Any]
    # Every allowed value, if the kind is a choice among words.
    words: tuple[str, ...] = ()
    # Whether a Python value is valid without conversion. Only numbers and choices define it.
    accepts: Callable[[Any], bool] = lambda _: False

    def check(self, name: str, value: Any) -> None:
        """Refuse an invalid Python argument. Unlike a flag, it is never converted from text."""
        if not self.accepts(value):
            raise self.refusal(name, value)

    def refusal(self, name: str, value: Any) -> InputError:
        return InputError(f"{name} is {value!r}. It must be {self.expected}.")


def _checked(value: Any, valid: bool) -> Any:
    if not valid:
        raise ValueError(value)
    return value


def number(expected: str, valid: Callable[[float], bool], cast: type = float) -> Kind:
    def accepts(value: Any) -> bool:
        is_number = isinstance(value, Integral if cast is int else Real)
        return is_number and math.isfinite(value) and valid(value)

    def convert(value: Any) -> Any:
        found = cast(str(value))
        return _checked(found, accepts(found))

    return Kind(expected, "N", convert, accepts=accepts)


def whole(least: int, most: float = math.inf) -> Kind:
    upper = "up" if most == math.inf else f"to {most}"
    return number(f"a whole number from {least} {upper}", lambda n: least <= n <= most, int)


def choice(*words: str, otherwise: Kind | None = None) -> Kind:
    def accepts(value: Any) -> bool:
        return value in words or (otherwise is not None and otherwise.accepts(value))

    def convert(value: Any) -> Any:
        if otherwise and value not in words:
            return otherwise.convert(value)
        return _checked(value, value in words)

    expected = f"one of {', '.join(words)}" + (f", or {otherwise.expected}" if otherwise else "")
    metavar = "|".join([*words, otherwise.metavar] if otherwise else words)
    return Kind(expected, metavar, convert, () if otherwise else words, accepts)


def text(metavar: str) -> Kind:
    return Kind("text", metavar, lambda v: str(_checked(v, type(v) in (str, int))))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def several(kind: Kind, expected: str, least: int = 0) -> Kind:
    """A list, or values joined by commas."""

    def convert(value: Any) -> list[Any]:
        items = value.split(",") if isinstance(value, str) else _listed(value)
        return _checked(list(dict.fromkeys(map(kind.convert, items))), len(items) >= least)

    return Kind(expected, "N,N,...", convert)


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError(value) from None
    return codecs.lookup(value).name


def _weights(value: Any) -> dict[str, float]:
    if isinstance(value, str):
        value = (pair.rsplit("=", 1) for pair in value.split(","))
    return {str(label).strip(): POSITIVE.convert(weight) for label, weight in dict(value).items()}


POSITIVE = number("a finite number above 0", lambda n: n > 0)
NONNEGATIVE = number("a finite number from 0 up", lambda n: n >= 0)
NU = number("a share above 0, and at most 1", lambda n: 0 < n <= 1)
LANDMARKS = choice("auto", otherwise=whole(0))
SEED = whole(0, 2**32 - 1)
SWITCH = Kind("true or false", "", lambda v: _checked(v, isinstance(v, bool)))
PATH = Kind("a path or a URL", "PATH", lambda v: located(_checked(v, v != "")).expanduser())
COLUMNS = Kind("a list of columns", "COL", lambda v: [text("").convert(c) for c in _listed(v)])
SIZE = Kind('a size, such as "2GB"', "SIZE", lambda v: str(_checked(v, parse_bytes(v) > 0)))
ENCODING = Kind("a text encoding, such as utf-8, cp1252 or utf-16", "NAME", _encoding)
WEIGHTS = choice("balanced", otherwise=Kind("LABEL=W pairs, W above 0", "LABEL=W,...", _weights))
