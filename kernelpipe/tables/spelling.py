"""How numbers, missing values and names are spelt in a file, and which spellings are equal."""

import re
import unicodedata

NUMBERS = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?"
BOOLEANS = "true|false"
MISSING = r"|\?|na|n/a|#n/a|<na>|nan|nat|null|none|\\N"
_COMMENT, _NUMBER = re.compile(r"^#\s*(?=\S)"), re.compile(NUMBERS)
# Invisible characters, and a full stop after the last word.
_UNNOTICED = re.compile(r"[\u00ad\u200b\u2060\ufeff]|(?<=\w)\.$")
# Spaces, or a hyphen or an underscore between two words.
_SPACING = re.compile(r"\s+|(?<=[^\W\d])[-_](?=[^\W\d])")


def normalised(cell: object) -> str:
    """Trimmed text in Unicode NFC, since an accent may be stored apart from its letter."""
    return "" if cell is None else unicodedata.normalize("NFC", str(cell).strip())


def name_key(name: str) -> str:
    """A key for column names that ignores case, outer spaces, a leading # and number formats."""
    name = _COMMENT.sub("", normalised(name)).casefold()
    return repr(float(name.replace(",", "."))) if _NUMBER.fullmatch(name) else name


def appearance(value: str) -> str:
    """A key for values that ignores case, character width, spacing and a final full stop."""
    text = unicodedata.normalize("NFKC", value).casefold().strip()
    return _SPACING.sub(" ", _UNNOTICED.sub("", text))


def position(column: str, width: int) -> int | None:
    """The index that a column argument such as "3" or "-1" gives, or None if it gives none."""
    is_position = re.fullmatch(r"-?\d+", column) and -width <= int(column) < width
    return int(column) % width if is_position else None
