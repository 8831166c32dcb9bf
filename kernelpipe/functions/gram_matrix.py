"""A Gram store from rows in Python."""

from contextlib import nullcontext
from typing import Any

from numpy.typing import DTypeLike

from kernelpipe.kernels.formulas import KernelFunction, resolve_kernel
from kernelpipe.paths import located
from kernelpipe.pipeline.gram_writing import write_gram
from kernelpipe.runtime.arrays import as_rows
from kernelpipe.runtime.cluster import connect, own_threads
from kernelpipe.storage.files import PathLike
from kernelpipe.storage.gram_store import GramStore, open_gram
from kernelpipe.storage.tiles import GRAM
from kernelpipe.storage.workspace import workspace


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

    X and Y may be Dask or Zarr arrays larger than memory, and path an fsspec URL.
    gamma="scale" and "auto" are resolved from X. tile is the side of a chunk, dtype is float32 or
    float64 (by default the rows' own), and layout="upper" stores one triangle of a square matrix.
    The same call again reuses the store or finishes it; other inputs need overwrite=True.
    It runs on scheduler, else on the active Dask client, else on n_jobs threads.
    """
    with (
        workspace(located(path), GRAM) as work,
        connect(scheduler) as client,
        own_threads(n_jobs),
        as_rows(X, client, work.path / "rows") as rows,
        nullcontext() if Y is None else as_rows(Y, client, work.path / "columns") as columns,
    ):
        write_gram(
            rows,
            path,
            resolve_kernel(kernel, gamma, degree, coef0, rows),
            Y=columns,
            tile=tile,
            dtype=dtype,
            layout=layout,
            overwrite=overwrite,
            client=client,
        )
        work.is_done = True
    return open_gram(path)
