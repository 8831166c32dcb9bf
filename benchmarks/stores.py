"""A full float32 Gram store beside dask-ml's rbf_kernel written to uncompressed Zarr."""

import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import dask.array
import numpy as np
import zarr
from dask_ml.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

from benchmarks.fits import Row
from kernelpipe import gram_matrix

ROWS = 20_480


def gram_stores() -> Iterator[Row]:
    for columns in (54, 784):
        X = np.random.default_rng(0).random((ROWS, columns), np.float32)
        ours = min(_timed(partial(gram_matrix, X, gamma=1 / columns)) for _ in range(3))
        theirs = min(_timed(partial(_by_dask_ml, X, side)) for side in (1024, 2048, 4096))
        yield {"columns": columns, "kernelpipe s": ours, "dask-ml s": theirs, "×": theirs / ours}


def _by_dask_ml(X: np.ndarray, side: int, path: Path) -> None:
    rows = dask.array.from_array(X, chunks=(side, -1))
    store = zarr.create_array(
        path, shape=(ROWS, ROWS), chunks=(side, side), dtype="f4", compressors=None
    )
    # Dask's threads already fill the cores.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        rbf_kernel(rows, rows, gamma=1 / X.shape[1]).astype("f4").store(store, lock=False)


def _timed(write: Callable[[Path], object]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        os.sync()
        start = time.perf_counter()
        write(Path(folder, "gram.zarr"))
        return time.perf_counter() - start
