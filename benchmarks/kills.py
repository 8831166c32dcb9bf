"""Kill a worker at a random moment of a command, which must still finish with the right result."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow
import pyarrow.parquet
from sklearn.datasets import make_classification

from benchmarks.fits import FAILED, Row

LINES = {
    "run": "run rows.parquet --target y --out out --disk-limit 4GB",
    "train": "train rows.parquet --target y --out out",
    "tune": "tune rows.parquet --target y --out out -C 1,4 --gamma 0.03,0.1 --folds 3",
    "gram": "gram rows.parquet --target y --out out --dtype float32",
}
# Enough for each command to keep its workers busy for a few seconds.
ROWS = {"run": 20_000, "train": 100_000, "tune": 10_000, "gram": 16_000}
# A command that takes longer than this has hung.
PATIENCE = 240


def kills(seed: int, times: int = 25) -> Iterator[Row]:
    """Moments are spread from the first worker's launch to the end of an undisturbed command."""
    chance = np.random.default_rng(seed)
    for command, rows in ROWS.items():
        with tempfile.TemporaryDirectory() as folder:
            # The first may have to compile.
            usual = min(_undisturbed(command, Path(folder, str(n)), rows) for n in range(2))
        finished, slowest = 0, 0.0
        for _ in range(times):
            survived = None
            while survived is None:
                with tempfile.TemporaryDirectory() as folder:
                    began = time.monotonic()
                    survived = survives_kill(command, Path(folder), rows, usual * chance.random())
            finished, slowest = finished + survived, max(slowest, time.monotonic() - began)
        yield {
            "command": command,
            "rows": rows,
            "kills": times,
            "finished": finished,
            "workers' s, undisturbed": usual,
            "slowest, with its check": slowest,
            "verdict": "" if finished == times else FAILED,
        }


def survives_kill(command: str, folder: Path, rows: int, seconds: float) -> bool | None:
    """Whether the command finishes, with a result that `verify` accepts, after a worker is killed.

    The kill comes `seconds` after the first worker's launch. None means that no worker was left.
    """
    with _launch(command, folder, rows) as process:
        time.sleep(seconds)
        victims = _workers(process)
        with suppress(psutil.NoSuchProcess):
            for victim in victims[int(1e6 * seconds) % 2 :][:1] or victims:
                victim.kill()
        try:
            process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        print(
            f"{command}, killed at {seconds:.2f} s:", (folder / "log").read_text(), file=sys.stderr
        )
        return False
    return _is_right(command, folder) if victims else None


def _is_right(command: str, folder: Path) -> bool:
    if command == "run":  # Its training rows are not the file's, and it has proved its own model.
        return bool(json.loads((folder / "record").read_text())["converged"])
    line = _line("verify out --data rows.parquet --target y")
    return subprocess.run(line, cwd=folder, capture_output=True).returncode == 0


def _undisturbed(command: str, folder: Path, rows: int) -> float:
    folder.mkdir()
    with _launch(command, folder, rows) as process:
        began = time.monotonic()
        while _workers(process):
            time.sleep(0.05)
        return time.monotonic() - began


def _launch(command: str, folder: Path, rows: int) -> subprocess.Popen:
    """The running command, as soon as it has launched a worker."""
    X, y = make_classification(rows, 12, n_informative=6, flip_y=0.1, random_state=0)
    table = pyarrow.table({f"x{at}": column for at, column in enumerate(X.T)} | {"y": y})
    pyarrow.parquet.write_table(table, folder / "rows.parquet")
    with (folder / "record").open("w") as record, (folder / "log").open("w") as log:
        process = subprocess.Popen(
            _line(f"{LINES[command]} --workers 2 --threads 1 --json"),
            cwd=folder,
            env=os.environ | {"PREFECT_HOME": str(folder.parent / "kernelpipe-kills-prefect")},
            stdout=record,
            stderr=log,
            start_new_session=True,
        )
    while process.poll() is None and not _workers(process):
        time.sleep(0.02)
    return process


def _line(words: str) -> list[str]:
    return [sys.executable, "-m", "kernelpipe_flows", *words.split()]


def _workers(process: subprocess.Popen) -> list[psutil.Process]:
    found = []
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children():
            with suppress(psutil.NoSuchProcess):
                found += [child] * ("--multiprocessing-fork" in child.cmdline())
    return found
