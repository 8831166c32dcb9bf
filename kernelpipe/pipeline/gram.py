"""The Gram stage: a kernel matrix into Zarr, doing only the tiles that are not there yet."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, KernelFunction, Matrix, as_matrix, resolve_kernel
from kernelpipe.runtime.cluster import connect, inside_task
from kernelpipe.runtime.tiles import TileJob, check_tile, map_tiles, write_tile
from kernelpipe.storage.files import PathLike, check_writable
from kernelpipe.storage.fingerprint import fingerprint
from kernelpipe.storage.gram import GramStore, open_gram
from kernelpipe.storage.staging import commit, staging_folder
from kernelpipe.storage.tiles import CHUNKS, GRAM, Position, plan_grid

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class GramRecord:
    shape: tuple[int, int]
    tiles: int  # in the store
    computed: int  # made by this call


def gram_matrix(
    X: Any,
    path: PathLike,
    *,
    Y: Any = None,
    kernel: str | KernelFunction = "rbf",
    gamma: float | str = "scale",
    degree: int = 3,
    coef0: float = 0.0,
    tile: int | None = None,
    dtype: DTypeLike | None = None,
    layout: str = "full",
    overwrite: bool = False,
    scheduler: Any = None,
    n_jobs: int | None = -1,
) -> GramStore:
    """Write K(X, X), or K(X, Y), to a Zarr array at path, and open it.

    gamma="scale" and "auto" are resolved from X. tile is the side of a chunk, dtype is float32 or
    float64 (by default the rows' own), and layout="upper" stores one triangle of a square matrix.
    The same call again reuses the store or finishes it; other inputs need overwrite=True.
    It runs on scheduler, else on the active Dask client, else on n_jobs threads.
    """
    X, Y = as_matrix(X), None if Y is None else as_matrix(Y)
    resolved = resolve_kernel(kernel, gamma, degree, coef0, X)
    with connect(scheduler) as client, threads.using(1 if inside_task() else n_jobs):
        write_gram(
            X,
            path,
            resolved,
            Y=Y,
            tile=tile,
            dtype=dtype,
            layout=layout,
            overwrite=overwrite,
            client=client,
        )
    return open_gram(path)


def write_gram(
    X: Matrix,
    path: PathLike,
    kernel: Kernel,
    *,
    Y: Matrix | None = None,
    tile: int | None = None,
    dtype: DTypeLike | None = None,
    layout: str = "full",
    preprocessing: dict[str, Any] | None = None,
    overwrite: bool = False,
    client: "Client | None" = None,
    progress: Callable[[int, int], None] | None = None,
) -> GramRecord:
    """Make the store at path whole. progress(done, total) counts tiles, from any thread."""
    symmetric = Y is None
    X, Y = (X, X) if Y is None else _equally_wide(X, Y)
    if kernel.name == "precomputed":
        raise InputError("A precomputed kernel is a Gram matrix already. Choose another kernel.")
    if layout == "upper" and not symmetric:
        raise InputError('A matrix against other rows is not symmetric. Use the layout "full".')
    check_writable(path)
    path = Path(path).absolute()
    dtype = np.result_type(X.dtype, Y.dtype) if dtype is None else dtype
    grid = plan_grid(path, (X.shape[0], Y.shape[0]), tile, dtype, layout)
    details = {
        "kernel": kernel.to_json(),
        "preprocessing": preprocessing,
        "fingerprint": fingerprint(X),
        "against": None if symmetric else fingerprint(Y),
        "layout": layout,
        "tile": grid.tile,
    }
    identity = fingerprint(details, grid.dtype.name, _code_of(kernel.function))

    def missing_tiles(job: TileJob) -> dict[Position, int] | None:
        """How many copies of each tile the job's folder lacks. None for another job's."""
        # Sampling cannot prove a function unchanged, so overwriting starts afresh with one.
        if not GRAM.holds(job.grid.path, identity) or (overwrite and kernel.function is not None):
            return None
        missing: dict[Position, Any] = {}
        map_tiles(check_tile, job, job.positions(), X, Y, client, missing.__setitem__)
        return None if None in missing.values() else {at: n for at, n in missing.items() if n}

    job = TileJob(grid, kernel, symmetric)
    todo = missing_tiles(job)
    if todo is None and GRAM.occupant(path):
        if not overwrite:
            raise GRAM.taken(path)
        job = replace(job, grid=replace(grid, path=staging_folder(path, identity)))
        todo = missing_tiles(job)
        if todo is None:
            shutil.rmtree(job.grid.path, ignore_errors=True)
    if todo is None:
        job.grid.create(GRAM.record(identity, **details))
    elif todo:
        GRAM.mark(job.grid.path, complete=False)
    wanted = {at: len(job.copies(at)) for at in job.positions()} if todo is None else todo
    try:
        _write_tiles(job, wanted, X, Y, client, progress)
    except InputError:
        # The kernel refuses these rows, so nothing begun here could ever be finished.
        if todo is None:
            job.grid.discard()
        raise
    commit(GRAM, job.grid.path, path, CHUNKS)
    return GramRecord(grid.shape, grid.size, sum(wanted.values()))


def _write_tiles(
    job: TileJob,
    wanted: dict[Position, int],
    X: Matrix,
    Y: Matrix,
    client: "Client | None",
    progress: Callable[[int, int], None] | None,
) -> None:
    job.grid.prepare()
    total, lock = job.grid.size, Lock()
    done = total - sum(wanted.values())

    def finished(at: Position, _: None) -> None:
        nonlocal done
        with lock:
            done += wanted[at]
            if progress:
                progress(done, total)

    map_tiles(write_tile, job, sorted(wanted), X, Y, client, finished)


def _equally_wide(X: Matrix, Y: Matrix) -> tuple[Matrix, Matrix]:
    if X.shape[1] != Y.shape[1]:
        raise InputError(f"X has {X.shape[1]} features and Y has {Y.shape[1]}. Give them the same.")
    return X, Y


def _code_of(source: Any) -> Any:
    """A function's instructions and constants as JSON, wherever in a file it stands."""
    code = getattr(source, "__code__", source)
    if isinstance(code, CodeType):
        return [code.co_code.hex(), code.co_names, [_code_of(value) for value in code.co_consts]]
    return repr(code) if isinstance(code, int | float | str | tuple) else None
