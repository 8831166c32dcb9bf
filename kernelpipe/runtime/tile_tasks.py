"""The tasks on one tile of a Gram store and its mirror: writing, repairing and checking them."""

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.operators.factory import gram_tile
from kernelpipe.kernels.tiles.rounding import FLOAT32_BOUND
from kernelpipe.runtime.tiles import Sides, TileJob
from kernelpipe.storage.tiles import DamagedTile, Position

_STRIP = 64  # rows transposed at a time: few enough that they stay in cache
# Rows and columns of each tile that an audit recomputes.
SAMPLE = 16
# How far a float64 entry may be from its recomputed value, relative to the tile's largest or to 1.
FLOAT64_BOUND = 1e-8


class RefusedRows(InputError):
    """The kernel cannot be computed on these rows."""


def write_tile(job: TileJob, at: Position, sides: Sides) -> int:
    """Compute and write a tile of a new store. Returns how many copies it wrote."""
    return _write(job, at, _computed(job, at, sides), job.copies(at))


def repair_tile(job: TileJob, at: Position, sides: Sides) -> int:
    """Write each copy of a tile that is missing or damaged, from its mirror if that is intact."""
    found = {position: _stored(job, at, position) for position in job.copies(at)}
    wanted = [position for position, values in found.items() if values is None]
    intact = [values for values in found.values() if values is not None]
    return _write(job, at, intact[0] if intact else _computed(job, at, sides), wanted)


def finish_tile(job: TileJob, at: Position, sides: Sides) -> int:
    """As repair_tile, but a tile of the right size is trusted, and so never downloaded."""
    return 0 if all(map(job.grid.has, job.copies(at))) else repair_tile(job, at, sides)


def is_same_kernel(job: TileJob, at: Position, sides: Sides) -> bool:
    """Recompute one row and one column of a tile, which between them involve all of its rows."""
    if (values := _intact(job, at)) is None:
        return True
    rows, columns, dtype = sides(0, at[0]), sides(1, at[1]), job.grid.dtype
    i, j = sum(at) % rows.shape[0], (sum(at) + 1) % columns.shape[0]
    stored = np.concatenate([values[i], values[:, j]])
    across = gram_tile(job.kernel, rows[i : i + 1], columns, dtype)
    down = gram_tile(job.kernel, rows, columns[j : j + 1], dtype)
    return agrees(stored, np.concatenate([across[0], down[:, 0]]), dtype)


def has_same_entries(job: TileJob, at: Position, sides: Sides) -> bool:
    """Recompute the whole of a tile."""
    if (values := _intact(job, at)) is None:
        return True
    computed = gram_tile(job.kernel, sides(0, at[0]), sides(1, at[1]), job.grid.dtype)
    return agrees(values, computed, job.grid.dtype)


def agrees(stored: np.ndarray, computed: np.ndarray, dtype: np.dtype) -> bool:
    """Whether a function gave a store's entries. It may round differently on other blocks."""
    allowance = max(16 * float(np.finfo(dtype).eps), 1e-9) * np.abs(stored).max()
    return bool(np.abs(computed - stored).max() <= allowance)


def audit_tile(
    seed: int | None, job: TileJob, at: Position, sides: Sides
) -> tuple[dict[Position, str], int, float]:
    """Return each bad copy's fault, the count of entries recomputed, and their worst error.

    Without a seed, only the checksums are verified.
    """
    faults, count, worst, sample = {}, 0, 0.0, None
    for position in job.copies(at):
        try:
            values = job.grid.read(position)
        except DamagedTile as damage:
            faults[position] = damage.fault
            continue
        if seed is None:
            continue
        values = values if position == at else values.T
        if sample is None:
            rng = np.random.default_rng([seed, *at])
            down, across = (np.sort(rng.permutation(n)[:SAMPLE]) for n in values.shape)
            sample = gram_tile(job.kernel, sides(0, at[0])[down], sides(1, at[1])[across], float)
        error = float(np.nan_to_num(np.abs(values[np.ix_(down, across)] - sample).max(), nan=1e300))
        bound = FLOAT32_BOUND if values.dtype == np.float32 else FLOAT64_BOUND
        if error > bound * max(1.0, np.abs(sample).max()):
            faults[position] = f"differs from the kernel of the rows by {error:.3g}"
        count, worst = count + sample.size, max(worst, error)
    return faults, count, worst


def _computed(job: TileJob, at: Position, sides: Sides) -> np.ndarray:
    rows = sides(0, at[0])
    columns = None if job.symmetric and at[0] == at[1] else sides(1, at[1])
    try:
        return gram_tile(job.kernel, rows, columns, job.grid.dtype)
    except InputError as error:
        raise RefusedRows(str(error)) from None


def _write(job: TileJob, at: Position, values: np.ndarray, wanted: list[Position]) -> int:
    for position in wanted:
        job.grid.write(position, values if position == at else _transposed(values))
    return len(wanted)


def _stored(job: TileJob, at: Position, position: Position) -> np.ndarray | None:
    """The copy at `position`, transposed if needed to match `at`. None if it is damaged."""
    try:
        values = job.grid.read(position)
    except DamagedTile:
        return None
    return values if position == at else values.T


def _intact(job: TileJob, at: Position) -> np.ndarray | None:
    found = (_stored(job, at, position) for position in job.copies(at))
    return next((values for values in found if values is not None), None)


def _transposed(values: np.ndarray) -> np.ndarray:
    height, width = values.shape
    mirror = np.empty((width, height), values.dtype)
    # Through a padded strip: rows a power of two apart share cache sets, which is 4× slower.
    strip = np.empty((_STRIP, width + 16), values.dtype)[:, :width]
    for start in range(0, height, _STRIP):
        part = strip[: height - start]
        part[:] = values[start : start + _STRIP]
        mirror[:, start : start + _STRIP] = part.T
    return mirror
