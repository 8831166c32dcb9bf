"""Rows given in Python: arrays in memory, and Dask and Zarr arrays, which may be far larger."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
lazy import dask
lazy from distributed import Client

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Matrix, as_matrix
from kernelpipe.kernels.shards import SHARD_BYTES, AnyRows, Piece, bytes_of, cut
from kernelpipe.runtime.memory import LEAST_ROOM, room
from kernelpipe.runtime.roster import awaited_workers
from kernelpipe.runtime.submission import gathered
from kernelpipe.storage.dataset import begin_dataset, finish_dataset, write_shard
from kernelpipe.storage.files import SCRATCH, remove_tree
from kernelpipe.storage.temporary import temporary_folder

# Rows that are already in memory are sent to workers whole, up to this many times `room`.
SENT_WHOLE = 2
# The most bytes in a chunk of a lazy result, and the fewest rows that are worth a task.
CHUNK_BYTES, FEWEST_ROWS = 128 << 20, 64


def is_lazy(X: Any) -> bool:
    """Whether X is a Dask or Zarr array. Neither library is imported to find out."""
    return type(X).__module__.partition(".")[0] in ("dask", "zarr") and hasattr(X, "ndim")


@contextmanager
def as_rows(
    X: Any, client: Client | None, folder: Path | None, memory_limit: int | float | str = "auto"
) -> Iterator[AnyRows]:
    """X as a checked matrix or, if that is too large, as a dataset that is removed on exit.

    The dataset goes in `folder`, which workers must share, or else in a temporary one.
    """
    if is_lazy(X):
        _check_shape(X)
        is_small = _float_bytes(X) <= room(memory_limit, client)
        if is_small:
            X = as_matrix(_computed([X], client)[0] if hasattr(X, "dask") else X[...])
    else:
        X = as_matrix(X)
        # If the rows fit the smallest possible worker, there is no need to wait for real ones.
        is_small = client is None or bytes_of(X) <= SENT_WHOLE * LEAST_ROOM
        is_small = is_small or bytes_of(X) <= SENT_WHOLE * room("auto", client)
    if is_small:
        yield X
        return
    with ExitStack() as made:
        folder = folder or made.enter_context(temporary_folder())
        path = folder / f"{SCRATCH}rows"
        made.callback(remove_tree, path)
        begin_dataset(path, "")
        stored = _each_chunk("ingest", _store, X, client, path)
        pieces = {name: piece for some in stored for name, piece in some.items()}
        if not pieces:
            raise InputError("The data has no rows. Give at least one.")
        yield finish_dataset(path, "", pieces).rows


def map_array(
    function: Callable[[Matrix], np.ndarray],
    X: Any,
    client: Client | None,
    prepare: Callable[[Any], Matrix] | None = None,
) -> np.ndarray:
    """function(X) for a Dask or Zarr array, a chunk at a time. It must treat each row alone.

    `prepare` turns a chunk into a matrix, in place of `as_matrix`.
    """
    _check_shape(X)
    return np.concatenate(_each_chunk("predict", _apply, X, client, (function, prepare)))


def _apply(chunk: Any, _: int, first: int, steps: tuple) -> np.ndarray:
    function, prepare = steps
    return function(prepare(chunk) if prepare else as_matrix(chunk, first))


def map_lazily(function: Callable[[Matrix], np.ndarray], X: Any, width: int) -> Any:
    """The Dask array of function(X), which gives `width` float64 values for each row."""

    def each(chunk: Any, block_info: Any = None) -> np.ndarray:
        if not chunk.shape[0]:
            return np.empty((0, width))
        first = block_info[0]["array-location"][0][0]
        return function(as_matrix(chunk, 0 if np.isnan(first) else int(first)))

    most = max(FEWEST_ROWS, CHUNK_BYTES // (8 * width))
    is_tall = not np.isnan(X.shape[0]) and max(X.chunks[0]) > most
    X = X.rechunk({0: most, 1: -1} if is_tall else {1: -1})
    return X.map_blocks(each, chunks=(X.chunks[0], (width,)), meta=np.empty((0, 0)))


def _store(chunk: Any, number: int, first: int, path: Path) -> dict[str, Piece]:
    chunk = as_matrix(chunk, first)
    names = (f"{number}.{n}" for n in range(chunk.shape[0]))
    return {name: write_shard(path, name, X) for X, name in zip(cut(chunk), names, strict=False)}


def _each_chunk(
    name: str, task: Callable[..., Any], X: Any, client: Client | None, argument: Any
) -> list[Any]:
    """task(rows, number, first row, argument) for each nonempty chunk of rows, in order."""
    if not hasattr(X, "dask"):
        # A Zarr array is read here: sending it to workers would send its credentials too.
        height = max(X.read_chunk_sizes[0]) if is_lazy(X) else 1
        size = _float_bytes(X) if is_lazy(X) else bytes_of(X)
        step = height * max(1, SHARD_BYTES * X.shape[0] // size // height)

        def run(start: int) -> Any:
            return task(X[start : start + step], start // step, start, argument)

        return threads.parallel_map(run, range(0, X.shape[0], step))
    X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
    shared, group = dask.delayed(argument, traverse=False), f"{name}-{uuid.uuid4().hex}"
    firsts = np.cumsum([0, *X.chunks[0]]).tolist()
    tasks = [
        dask.delayed(_on_chunk)(task, chunk, n, firsts[n], shared, dask_key_name=(group, n))
        for n, chunk in enumerate(X.to_delayed().ravel())
    ]
    return [result for result in _computed(tasks, client) if result is not None]


def _on_chunk(
    task: Callable[..., Any], chunk: Any, number: int, first: float, argument: Any
) -> Any:
    if not chunk.shape[0]:
        return None
    with threads.using(1):
        return task(chunk, number, 0 if np.isnan(first) else int(first), argument)


def _float_bytes(X: Any) -> int:
    """What the rows take once they are floats. NaN for a Dask array of unknown length."""
    return X.shape[0] * X.shape[1] * (4 if X.dtype == np.float32 else 8)


def _computed(graphs: list[Any], client: Client | None) -> Any:
    if client is None:
        return dask.compute(*graphs, scheduler="threads", num_workers=threads.count())
    awaited_workers(client)
    return gathered(client, "array", client.compute(graphs))


def _check_shape(X: Any) -> None:
    """Raise `as_matrix`'s error for a bad shape, without computing X."""
    if X.ndim != 2 or 0 in X.shape:
        as_matrix(np.empty([int(length != 0) for length in X.shape]))
