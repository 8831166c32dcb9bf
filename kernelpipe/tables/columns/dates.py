"""Dates and times, as days since 1970. A time with no zone is taken as UTC."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelpipe.tables.formats.cells import as_numpy, cast_or_locate, full_match, is_text

_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d.*| UTC| GMT)?"
_OTHERS = (
    r"(?:\d{4}[/.]\d\d?[/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[- ][a-z]{3,9}[- ]\d{4}|[a-z]{3,9} \d\d?, \d{4})(?: \d\d?:\d\d.*)?"
)
DATES = f"{_ISO}|{_OTHERS}"
_DAYS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"),
)
_TIMES = (" %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_ZONED = r".*[T ][\d:.]+(?:Z|[-+][\d:]+)"
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_YEAR_1000 = -354_285  # %Y also takes a year of two digits, for one in the first century
_YEAR_2050 = 29_220  # %y reads 50 to 68 as 2050 to 2068, but 1950 to 1968 is as likely


def is_dated(values: pa.Array) -> bool:
    return bool(pa.types.is_date(values.type) or pa.types.is_timestamp(values.type))


def formats_of(values: pa.Array) -> dict[str | None, bytes]:
    """The formats that parse the most cells, each with the days it gives. None is ISO 8601."""
    if not is_text(values) or 2 * full_match(values, _ISO).true_count >= len(values):
        return {None: b""}
    text = _without_zone_name(values.unique())
    times = _TIMES if ":" in text[0].as_py() else ("",)
    read = {day + time: _by_format(text, day + time) for day in _DAYS for time in times}
    counts = {form: np.isfinite(found).sum() for form, found in read.items()}
    return {form: read[form].tobytes() for form in read if counts[form] == max(counts.values())}


def days(values: pa.Array, form: str | None) -> np.ndarray | int | None:
    """The values as days, or the index of an invalid date, or None if the type is wrong."""
    if not is_text(values):
        return _days(values) if is_dated(values) else None
    values = _without_zone_name(values)
    if form:
        found = _by_format(values, form)
        is_unread = np.isnan(found) | (found >= (_YEAR_2050 if "%y" in form else np.inf))
        return int(is_unread.argmax()) if is_unread.any() else found
    zone = "UTC" if re.fullmatch(_ZONED, values[0].as_py()) else None
    values = pc.replace_substring_regex(values, r"(\.\d{6})\d+", r"\1")
    stamps = cast_or_locate(values, pa.timestamp("us", zone))
    return stamps if isinstance(stamps, int) else _days(stamps)


def _without_zone_name(text: pa.Array) -> pa.Array:
    """Remove a trailing UTC or GMT, and any space before an offset such as +0100."""
    text = pc.replace_substring_regex(text, r" ?(?:UTC|GMT)$", "")
    return pc.replace_substring_regex(text, r" ?(?:UTC|GMT)?([-+]\d\d:?\d\d)$", r"\1")


def _days(values: pa.Array) -> np.ndarray:
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    whole, rest = np.divmod(as_numpy(values.cast(pa.int64())), int(_PER_DAY[values.type.unit]))
    return np.asarray(whole + rest / _PER_DAY[values.type.unit])


def _by_format(text: pa.Array, form: str) -> np.ndarray:
    """Days, with NaN where a cell is not in that format."""
    stamps = pc.strptime(text, form, "s", error_is_null=True)
    found, is_read = np.full(len(text), np.nan), stamps.is_valid()
    found[as_numpy(is_read)] = _days(stamps.filter(is_read))
    found[found < _YEAR_1000] = np.nan
    return found
