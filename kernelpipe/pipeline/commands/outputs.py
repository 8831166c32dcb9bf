"""Which files `predict` and `export` may replace."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from kernelpipe.errors import InputError
from kernelpipe.paths import is_file, is_url
from kernelpipe.settings import Settings
from kernelpipe.storage.files import check_writable
from kernelpipe.tables.formats.writing import PARQUET

_STORED = re.compile(r"(model|zarr|promoted|metrics)\.json|arrays-[0-9a-f]{32}\.npz")


def check_output(settings: Settings, kind: str, is_earlier: Callable[[Path], bool]) -> None:
    """Refuse, before any work, an --out that must not or cannot be replaced.

    `is_earlier` says whether a file is an output of this kind, which needs no --overwrite.
    """
    out = settings.path("out")
    check_writable(out)
    if out.exists() and not is_file(out):
        raise InputError(f"{out} is not a plain file. Give --out the name of a file.")
    refuse_inputs(out, filter(None, (settings.model, settings.data, settings.test)))
    if not out.exists():
        return
    if _STORED.fullmatch(out.name):
        raise InputError(f"{out} is part of a model, a store or a run. Choose another --out.")
    if not settings.overwrite and out.stat().st_size and not is_earlier(out):
        raise InputError(
            f"{out} exists, and is not {kind}. Choose another --out, or give --overwrite to "
            "replace it."
        )


def refuse_inputs(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is an input under any name, or one of the files of a model."""
    exists, is_table = out.exists(), out.suffix.lower() in (".csv", ".tsv", ".gz", *PARQUET)
    for source in inputs:
        is_local = not (is_url(out) or is_url(source))
        own, other = (out.resolve(), source.resolve()) if is_local else (out, source)
        is_inside = str(own).startswith(str(other).rstrip("/") + "/")
        is_same = is_local and exists and source.exists() and out.samefile(source)
        if is_same or str(own) == str(other) or (is_inside and exists and not is_table):
            raise InputError(f"{out} is one of this command's inputs. Choose another --out.")
