"""Applying a function to each row of a Dask array, lazily."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernelpipe.kernels.formulas import Matrix, as_matrix

# The most bytes in a chunk of the result, and the fewest rows that are worth a task.
CHUNK_BYTES, FEWEST_ROWS = 128 << 20, 64


def in_whole_rows(X: Any, width: int) -> Any:
    """Rechunk X into whole rows, few enough that `width` results for each fit a chunk."""
    most = max(FEWEST_ROWS, CHUNK_BYTES // (8 * width))
    is_tall = not math.isnan(X.shape[0]) and max(X.chunks[0]) > most
    return X.rechunk({0: most, 1: -1} if is_tall else {1: -1})


def map_lazily(function: Callable[[Matrix], np.ndarray], X: Any, width: int) -> Any:
    """The Dask array of function(X), which gives `width` float64 values for each whole row."""
    each = partial(_on_chunk, function, width)
    return X.map_blocks(each, chunks=(X.chunks[0], (width,)), meta=np.empty((0, 0)))


def _on_chunk(
    function: Callable[[Matrix], np.ndarray], width: int, chunk: Any, block_info: Any = None
) -> np.ndarray:
    if not chunk.shape[0]:
        return np.empty((0, width))
    first = block_info[0]["array-location"][0][0]
    return function(as_matrix(chunk, 0 if math.isnan(first) else int(first)))
