"""Prediction files."""

import csv
import gzip
import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from kernelpipe.errors import InputError
from kernelpipe.storage.files import PathLike, check_writable, replacing
from kernelpipe.tables.delimited import NUMBER

_PARQUET = (".parquet", ".pq")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work, a path that predictions must not or cannot replace."""
    check_writable(path)
    path = Path(path)
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path} is not a plain file. Give --out a file name, such as out.csv.")
    is_table = path.suffix.lower() in (".csv", ".tsv", ".gz", *_PARQUET)
    for source in map(Path, inputs):
        is_part = not is_table and path.resolve().is_relative_to(source.resolve())
        if is_part or (source.exists() and path.samefile(source)):
            raise InputError(f"{path} is one of this command's inputs. Choose another --out.")


def write_predictions(
    path: PathLike, labels: np.ndarray, *, inputs: Iterable[PathLike] = ()
) -> None:
    """Write a column "prediction", atomically: Parquet if the name says so, else CSV."""
    check_output(path, inputs)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix.lower()
    with replacing(path) as file:
        if suffix in _PARQUET:
            pyarrow.parquet.write_table(pa.table({"prediction": labels}), file)
        else:
            distinct, codes = np.unique(labels, return_inverse=True)
            lines = np.array([_line(str(label)) for label in distinct], object)[codes]
            content = ("prediction\n" + "".join(lines)).encode()
            file.write(gzip.compress(content, mtime=0) if suffix == ".gz" else content)


def _line(label: str) -> str:
    """A label as a line of CSV, with an apostrophe first if a spreadsheet would run it."""
    if label.startswith(_FORMULA_STARTS) and len(label) > 1 and not NUMBER.fullmatch(label):
        label = "'" + label
    line = io.StringIO()
    csv.writer(line).writerow([label])
    return line.getvalue().removesuffix("\r\n") + "\n"
