"""Writing a Gram matrix to a Zarr store. Only the missing tiles are computed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.shards import AnyRows, Shards
from kernelpipe.limits import format_bytes
from kernelpipe.paths import is_url, located
from kernelpipe.runtime.cluster import MaybeClient
from kernelpipe.runtime.tile_tasks import (
    RefusedRows,
    finish_tile,
    has_same_entries,
    is_same_kernel,
    repair_tile,
    write_tile,
)
from kernelpipe.runtime.tiles import Sides, TileJob, map_tiles
from kernelpipe.storage.files import PathLike, free_bytes, remove_stale
from kernelpipe.storage.fingerprint import fingerprint, rows_fingerprint
from kernelpipe.storage.function_digest import function_digest
from kernelpipe.storage.gram_store import store_at
from kernelpipe.storage.locking import writing
from kernelpipe.storage.staging import begin_staging, commit, recover, staging_folder
from kernelpipe.storage.tiles import CHUNKS, GRAM, Position, plan_grid


@dataclass(frozen=True)
class GramRecord:
    shape: tuple[int, int]
    tiles: int  # in the store
    computed: int  # made by this call

    def __str__(self) -> str:
        rows, columns = self.shape
        return f"{rows:,} × {columns:,}, {self.computed:,} of {self.tiles:,} tiles computed"


def write_gram(
    X: AnyRows,
    path: PathLike,
    kernel: Kernel,
    *,
    Y: AnyRows | None = None,
    tile: int | None = None,
    dtype: DTypeLike | None = None,
    layout: str = "full",
    preprocessing: dict[str, Any] | None = None,
    overwrite: bool = False,
    client: MaybeClient = None,
    progress: Callable[[int, int], None] | None = None,
) -> GramRecord:
    """Create or complete the store. Any thread may call progress(tiles done, total)."""
    if kernel.family.is_precomputed:
        raise InputError("A precomputed kernel is a Gram matrix already. Choose another kernel.")
    if Y is not None:
        _check_columns(X, Y, layout)
    path, columns = located(path).absolute(), X if Y is None else Y
    dtype = np.result_type(X.dtype, columns.dtype) if dtype is None else dtype
    grid = plan_grid(path, (X.shape[0], columns.shape[0]), tile, dtype, layout)
    with writing(path):
        details = {
            "kernel": kernel.to_json(),
            "preprocessing": preprocessing,
            "fingerprint": rows_fingerprint(X),
            "against": None if Y is None else rows_fingerprint(Y),
            "layout": layout,
            "tile": grid.tile,
        }
        function = None if kernel.function is None else function_digest(kernel.function)
        job = TileJob(grid, fingerprint(details, grid.dtype.name, function), kernel, X, Y)
        if function and not overwrite:
            _adopt_if_equal(job, details, function, client)
        job, earlier = _choose_folder(job, overwrite, client)
        _check_disk(job, is_new=earlier is None)
        if earlier is None:
            record = GRAM.record(job.identity, **details, function=function)
            job.grid.create(record, like=path / GRAM.manifest)
        computed = _write_tiles(job, earlier, client, progress)
        commit(job.grid.path, path)
    return GramRecord(grid.shape, grid.size, computed)


def _adopt_if_equal(
    job: TileJob, details: dict[str, Any], function: str, client: MaybeClient
) -> None:
    """Reuse a store whose kernel function had another digest, if all of its entries still agree.

    A digest also changes with state that does not affect the entries, such as a cache or a counter.
    """
    path = job.grid.path
    record = GRAM.record_at(path)
    if record is None or record["identity"] == job.identity:
        return
    is_alike = fingerprint({name: record.get(name) for name in details}) == fingerprint(details)
    is_alike = is_alike and store_at(path, record).grid == job.grid
    if is_alike and _all_tiles(has_same_entries, job, client):
        GRAM.mark(path, complete=record["complete"], identity=job.identity, function=function)


def _all_tiles(
    check: Callable[[TileJob, Position, Sides], bool], job: TileJob, client: MaybeClient
) -> bool:
    verdicts: set[bool] = set()
    map_tiles("check", check, job, client, lambda _, same: verdicts.add(same))
    return all(verdicts)


def _choose_folder(
    job: TileJob, overwrite: bool, client: MaybeClient
) -> tuple[TileJob, dict[str, Any] | None]:
    """Point the job at the store or its staging folder. Also returns any record to resume."""
    path = job.grid.path
    staging = staging_folder(path, job.identity)
    if GRAM.occupant(path) is None:
        return job, None
    if not is_url(path) and GRAM.holds(path, job.identity):
        recover(staging, path)
    if earlier := _resumable_record(job, overwrite, client):
        return job, earlier
    if not overwrite:
        raise GRAM.taken(path)
    if is_url(path):
        # An object store cannot rename, so the old store is removed first.
        GRAM.mark(path, complete=False)
        remove_stale(path / CHUNKS)
        return job, None
    job = replace(job, grid=replace(job.grid, path=staging))
    if not (earlier := _resumable_record(job, overwrite, client)):
        begin_staging(staging, path)
    return job, earlier


def _resumable_record(job: TileJob, overwrite: bool, client: MaybeClient) -> dict[str, Any] | None:
    """The record in the job's folder, if the tiles there belong to this same job."""
    record = GRAM.record_at(job.grid.path)
    if record is None or record["identity"] != job.identity:
        return None
    if job.kernel.function is None:
        return record
    # A sample cannot prove a function unchanged, so --overwrite always replaces a complete store.
    if overwrite and record["complete"]:
        return None
    return record if _all_tiles(is_same_kernel, job, client) else None


def _write_tiles(
    job: TileJob,
    earlier: dict[str, Any] | None,
    client: MaybeClient,
    progress: Callable[[int, int], None] | None,
) -> int:
    done = computed = 0

    def finished(at: Position, written: int) -> None:
        nonlocal done, computed
        done, computed = done + len(job.copies(at)), computed + written
        if progress:
            progress(done, job.grid.size)

    task = write_tile if earlier is None else repair_tile
    if earlier and not earlier["complete"] and is_url(job.grid.path):
        # An upload lands whole or not at all, whereas a power cut can spoil a file on a disk.
        task = finish_tile
    job.grid.prepare()
    try:
        map_tiles("tiles", task, job, client, finished)
    except RefusedRows:
        # The kernel refuses these rows, so this store could never be completed.
        if earlier is None:
            job.grid.discard()
        raise
    return computed


def _check_disk(job: TileJob, is_new: bool) -> None:
    grid, free = job.grid, free_bytes(job.grid.path)
    if free is None or (needed := grid.nbytes if is_new else grid.bytes_lacking()) <= free:
        return
    smaller = {"--dtype float32": replace(grid, dtype=np.dtype(np.float32))}
    if job.symmetric:
        smaller["--layout upper"] = replace(grid, layout="upper")
        smaller[" ".join(smaller)] = replace(smaller["--dtype float32"], layout="upper")
    cures = [
        f"With {options} it takes {format_bytes(other.nbytes)}. "
        for options, other in smaller.items()
        if is_new and other.nbytes <= free
    ]
    raise InputError(
        f"The Gram store at {grid.path} needs {format_bytes(needed)} more, but its disk has "
        f"{format_bytes(free)} free. {''.join(cures[:1])}Free some space, or give --out another "
        "disk or an object store. For `run`, lower --disk-limit."
    )


def _check_columns(X: AnyRows, Y: AnyRows, layout: str) -> None:
    if layout == "upper":
        raise InputError('A matrix against other rows is not symmetric. Use the layout "full".')
    # Sparse shards come from svmlight files, which do not state their number of features.
    widths_unknown = all(isinstance(rows, Shards) and rows.is_sparse for rows in (X, Y))
    if X.shape[1] != Y.shape[1] and not widths_unknown:
        raise InputError(f"X has {X.shape[1]} features and Y has {Y.shape[1]}. Give them the same.")
