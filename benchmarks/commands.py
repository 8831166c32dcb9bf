"""Whole processes, from the shell's point of view."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import pyarrow
import pyarrow.parquet

from benchmarks.fits import Row, bare_product
from benchmarks.generated import clusters
from benchmarks.trial import best_time
from kernelpipe import KernelSVC

PROGRAM = Path(sys.executable).with_name("kernelpipe")
_FIT = "X = np.random.default_rng(0).random((200, 5)); Model().fit(X, X[:, 0] > 0.5).predict(X)"


def start_up(seed: int) -> Iterator[Row]:
    """A new interpreter each time. An empty cache of compiled code is as after an install."""
    imports = "from kernelpipe import KernelSVC as Model", "from sklearn.svm import SVC as Model"
    # Fills the usual cache.
    _timed(sys.executable, "-c", f"import numpy as np; {imports[0]}; {_FIT}", repeat_seconds=0)
    with tempfile.TemporaryDirectory() as empty:
        for work, code, settings in (
            ("import", "", {}),
            ("import, fit and predict 200", _FIT, {}),
            ("the same, compiling", _FIT, {"NUMBA_CACHE_DIR": empty}),
        ):
            ours, theirs = (
                _timed(sys.executable, "-c", f"import numpy as np; {each}; {code}", **settings)
                for each in imports
            )
            yield {"work": work, "s": ours, "beside": "SVC", "its s": theirs}
    ours, theirs = _timed(PROGRAM, "--help"), _timed(sys.executable, "-c", "")
    yield {"work": "--help", "s": ours, "beside": "python", "its s": theirs}


def commands(names: Iterable[str], seed: int) -> Iterator[Row]:
    """On Parquet files of 20 columns. predict takes the model that train has left."""
    for rows in (1000, 100_000):
        X, y = clusters(rows, seed)
        X = X.astype("f4")
        beside = bare_product(KernelSVC().fit(X, y), X)
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "rows.parquet")
            columns = {f"x{at}": column for at, column in enumerate(X.T)}
            pyarrow.parquet.write_table(pyarrow.table(columns | {"y": y}), data)
            for name in names:
                words = data, "--target", "y", "--out", Path(folder, name)
                if name == "predict":
                    words = Path(folder, "train"), data, "--out", Path(folder, "out.csv")
                # Once only, since a second call would find its work done.
                seconds = _timed(PROGRAM, name, *words, repeat_seconds=0)
                yield {"work": f"{name} {rows:,}", "s": seconds} | beside


def _timed(*words: object, repeat_seconds: float = 2.5, **settings: str) -> float:
    run = partial(subprocess.run, env=os.environ | settings, check=True, capture_output=True)
    return best_time(partial(run, list(map(str, words))), repeat_seconds=repeat_seconds)[0]
