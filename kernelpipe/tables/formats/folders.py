"""A folder as one table: its data files, and the columns that its subfolders' names hold."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from kernelpipe.errors import InputError
from kernelpipe.paths import is_url
from kernelpipe.words import listed

_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
# These formats keep old and deleted rows among their files, and only a log says which are live.
_LOGS = {
    "a Delta Lake table": r"_delta_log",
    "an Apache Hudi table": r"\.hoodie",
    "an Apache Iceberg table": r"metadata/.*\.metadata\.json(?:\.gz)?",
    "an Apache Paimon table": r"snapshot/snapshot-\d+",
    "a Hive transactional table": r"(?:delete_)?delta_\d{7,}_\d{7,}(?:_.*)?|_orc_acid_version",
    "the output of a Spark stream": r"_spark_metadata",
}


def files_in(folder: Path) -> list[Path]:
    """A folder's data files, with part.2 before part.10. Names starting with _ or . are skipped."""
    # A partition, or Iceberg's data folder, has its table's log in a folder above it.
    inner = folder if is_url(folder) else folder.resolve()
    while ("=" in inner.name or inner.name == "data") and inner.parent != inner:
        inner = inner.parent
        try:
            _refuse_log(inner, list(inner.iterdir()))
        except PermissionError:
            break
    return _files_under(folder)


def keys_of(root: Path, path: Path) -> dict[str, str]:
    """The columns that the folders named key=value give to a file. "" is a missing value."""
    pairs = (part.partition("=") for part in path.parts[len(root.parts) : -1])
    return {name: "" if key == _NO_KEY else unquote(key) for name, found, key in pairs if found}


def check_same_columns(path: Path, own: Sequence[str], first: Path, names: Sequence[str]) -> None:
    if odd := set(names) ^ set(own):
        raise InputError(
            f"{path} and {first} differ in the columns {listed(sorted(odd))}. "
            "Give every file in the folder the same ones."
        )


def _files_under(folder: Path) -> list[Path]:
    entries = sorted((entry for entry in folder.iterdir() if entry != folder), key=_natural)
    _refuse_log(folder, entries)
    found = []
    for entry in entries:
        if not entry.name.startswith(("_", ".")):
            found += _files_under(entry) if entry.is_dir() else [entry]
    return found


def _refuse_log(folder: Path, entries: Sequence[Path]) -> None:
    names = [entry.name for entry in entries]
    for name in {"metadata", "snapshot"}.intersection(names):
        if (folder / name).is_dir():
            names += [f"{name}/{entry.name}" for entry in (folder / name).iterdir()]
    for kind, pattern in _LOGS.items():
        for log in filter(re.compile(pattern).fullmatch, names):
            raise InputError(
                f"{folder} is {kind}, as {log} shows, so its files may hold rows that are no "
                "longer in the table. Export the current rows as plain Parquet, and give that."
            )


def _natural(path: Path) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), path.name), path.name
