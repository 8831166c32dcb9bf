"""Ingest beside the readers alone, each in a fresh process."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow
import pyarrow.csv

from kernelpipe import threads
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.settings import Settings

CSV_BYTES, SVMLIGHT_BYTES = 10**9, 10**8
# Low enough that the CSV file's rows go to a dataset on disk.
MEMORY_LIMIT = "500MB"


def reading(seed: int = 1) -> Iterator[dict[str, Any]]:
    generator = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        table, rows = Path(folder, "table.csv"), Path(folder, "rows.svm")
        _repeat(table, *_csv(generator), CSV_BYTES)
        _repeat(rows, b"", _svmlight(generator), SVMLIGHT_BYTES)
        for path, peer in ((table, "Arrow's streaming reader"), (rows, "load_svmlight_file")):
            theirs, ours = _apart(peer, path), _apart("ingest", path)
            for name, found in ((peer, theirs), ("ingest", ours)):
                file = f"{path.name}, {path.stat().st_size / 1e9:.1f} GB"
                ratio = found["s"] / theirs["s"]
                yield {"file": file, "read by": name, **found, "× the reader's time": ratio}


def _csv(generator: np.random.Generator, rows: int = 100_000) -> tuple[bytes, bytes]:
    """The header and some rows: 18 numbers, a category and a class."""
    columns = {f"x{at}": generator.normal(size=rows).round(6) for at in range(18)}
    columns |= {"kind": generator.choice(["red", "green", "blue"], rows)}
    sink = pyarrow.BufferOutputStream()
    pyarrow.csv.write_csv(pyarrow.table(columns | {"y": generator.integers(2, size=rows)}), sink)
    header, _, body = sink.getvalue().to_pybytes().partition(b"\n")
    return header + b"\n", body


def _svmlight(generator: np.random.Generator, rows: int = 5_000) -> bytes:
    def line() -> str:
        indices = generator.integers(1, 500, size=40).cumsum()
        return " ".join(
            [str(generator.integers(2)), *(f"{i}:{generator.random():.6f}" for i in indices)]
        )

    return "".join(line() + "\n" for _ in range(rows)).encode()


def _repeat(path: Path, header: bytes, body: bytes, size: int) -> None:
    with path.open("wb") as file:
        file.write(header)
        while file.tell() < size:
            file.write(body)


def _apart(reader: str, path: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.reading", reader, str(path)]
    peak = 0
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        return {"s": float(process.stdout.read()), "peak MB": peak / 1e6}


def _loaded(reader: str) -> Callable[[Path], object]:
    """A reader with its imports and its compiled code loaded, which are no part of its time."""
    if reader == "load_svmlight_file":
        from sklearn.datasets import load_svmlight_file

        return load_svmlight_file
    if reader != "ingest":
        return lambda path: sum(map(len, pyarrow.csv.open_csv(path)))
    ingest(Settings(), Path("unused"), None)
    return lambda path: ingest(
        Settings(path, target="y", memory_limit=MEMORY_LIMIT), path.with_suffix(".work"), None
    )


if __name__ == "__main__":
    read = _loaded(sys.argv[1])
    with threads.using(-1):
        start = time.perf_counter()
        read(Path(sys.argv[2]))
        print(time.perf_counter() - start)
