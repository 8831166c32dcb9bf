"""Whole commands, from the shell's point of view."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow
import pyarrow.parquet

from benchmarks.fits import Row
from benchmarks.generated import clusters


def commands() -> Iterator[Row]:
    """The first call of each has an empty cache of compiled code, as after an install."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield {"command": "--help", "seconds": min(_timed(folder, "--help") for _ in range(3))}
        for rows in (1000, 200_000):
            X, y = clusters(rows, 0)
            columns = {f"x{at}": column for at, column in enumerate(X.astype("f4").T)}
            pyarrow.parquet.write_table(
                pyarrow.table(columns | {"y": y}), folder / f"{rows}.parquet"
            )
        for command in ("train", "predict", "run"):
            for rows, note in ((1000, ", first call"), (1000, ""), (200_000, "")):
                data, out = f"{rows}.parquet", f"{command}{rows}{note[:1]}"
                if command == "predict":
                    words = f"train{rows}", data, "--out", f"{out}.csv"
                else:
                    words = data, "--target", "y", "--out", out
                seconds = _timed(folder, command, *words, first=bool(note))
                yield {"command": f"{command}, {rows:,} rows{note}", "seconds": seconds}


def _timed(folder: Path, *words: str, first: bool = False) -> float:
    cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)} if first else {}
    program, start = Path(sys.executable).with_name("kernelpipe"), time.perf_counter()
    subprocess.run(
        [program, *words], cwd=folder, env=os.environ | cache, check=True, capture_output=True
    )
    return time.perf_counter() - start
