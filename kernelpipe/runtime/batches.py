"""A function of each row, worked out in batches on a cluster."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.formulas import Matrix

if TYPE_CHECKING:
    from distributed import Client

# More batches even out the load, but each one carries the function with it.
BATCHES_PER_THREAD = 2


def map_rows(
    function: Callable[[Matrix], np.ndarray], rows: Matrix, client: "Client | None"
) -> np.ndarray:
    """function(rows), for a function that treats each row alone. Without a client it runs here."""
    if client is None:
        return function(rows)
    count = BATCHES_PER_THREAD * max(1, sum(client.nthreads().values()))
    step = -(-rows.shape[0] // count)
    futures = [
        client.submit(_predict, function, rows[start : start + step], pure=False)
        for start in range(0, rows.shape[0], step)
    ]
    return np.concatenate(client.gather(futures))


def _predict(function: Callable[[Matrix], np.ndarray], batch: Matrix) -> np.ndarray:
    with threads.using(1):
        return function(batch)
