"""Scaling columns by statistics of the training rows: x ↦ (x − offset) / spread."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Matrix, stored_values
from kernelpipe.limits import available_memory
from kernelpipe.tables.table import Schema

SCALES = ("standard", "minmax", "none")
_STRETCH = 1 << 16  # cells worked on at a time, so that their float64 copy stays in cache
# A column that varies by less than this share of its size varies only by rounding: it is constant.
_ROUNDING = 4 * np.finfo(np.float64).eps


@dataclass(frozen=True)
class Preprocessing:
    """All that stands between a data file and a kernel's rows."""

    schema: Schema
    scale: str = "none"
    offset: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()
    nonnegative: bool = False  # chi2 takes no negatives, so values under training's least become 0

    def apply(self, rows: Matrix) -> Matrix:
        """The rows scaled in float64. Sparse rows stay sparse unless their zeros move."""
        if self.scale == "none":
            return rows
        width = self.schema.width
        if not isinstance(rows, np.ndarray) and rows.shape[1] > width:
            known = sparse.csr_array(self.apply(rows[:, :width]))
            return sparse.hstack([known, rows[:, width:]], format="csr")
        offset, spread = np.array(self.offset), np.array(self.spread)
        dtype = np.result_type(rows.dtype, self.schema.precision)
        scaled: Matrix
        with np.errstate(over="ignore"):
            if isinstance(rows, np.ndarray) or offset.any():
                scaled = _dense_like(rows, dtype, self.scale)
                for part in _stretches(rows):
                    block = rows[part] if isinstance(rows, np.ndarray) else rows[part].toarray()
                    np.divide(block - offset, spread, out=scaled[part])
            else:
                scaled = rows.astype(dtype)
                scaled.data /= spread[scaled.indices]
        values = stored_values(scaled)
        if not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
            raise InputError("Some values overflow when they are scaled. Correct the largest.")
        if self.nonnegative:
            np.maximum(values, 0, out=values)
        return scaled

    def to_json(self) -> dict[str, Any]:
        lists = {"offset": list(self.offset), "spread": list(self.spread)}
        return {**vars(self), **lists, "schema": self.schema.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Preprocessing":
        offset, spread = tuple(stored["offset"]), tuple(stored["spread"])
        schema = Schema.from_json(stored["schema"])
        return cls(schema, stored["scale"], offset, spread, stored["nonnegative"])


def fit_preprocessing(
    rows: Matrix, schema: Schema, scale: str | None, kernel_name: str
) -> Preprocessing:
    """Learn the scaling from training rows. None is the default for these rows and this kernel."""
    if scale is None:
        as_given = sparse.issparse(rows) or kernel_name in ("chi2", "tanimoto", "precomputed")
        scale = "none" if as_given else "standard"
    if scale not in SCALES:
        raise InputError(f"There is no scale {scale!r}. Choose one of {', '.join(SCALES)}.")
    if scale == "none":
        return Preprocessing(schema)
    if scale == "standard" and kernel_name == "chi2":
        raise InputError(
            "--scale standard makes negative values, which chi2 cannot take. Use minmax or none."
        )
    low, high = _dense(rows.min(axis=0)), _dense(rows.max(axis=0))
    # In units of a power of two near each column's size, squares neither overflow nor vanish.
    unit = np.ldexp(0.5, np.frexp(np.maximum(-low, high))[1])
    reach = high / unit - low / unit
    offset, spread = _moments(rows, unit) if scale == "standard" else (low / unit, reach)
    with np.errstate(over="ignore"):
        spread = spread * unit
    if not np.isfinite(spread).all():
        raise InputError("A column's range overflows a float. Correct its largest values.")
    is_constant = (reach <= _ROUNDING) | (spread == 0)
    offset, spread = np.where(is_constant, low, offset * unit), np.where(is_constant, 1.0, spread)
    return Preprocessing(
        schema, scale, tuple(offset.tolist()), tuple(spread.tolist()), kernel_name == "chi2"
    )


def _moments(rows: Matrix, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation in its unit, by two passes."""
    n, width = rows.shape
    if isinstance(rows, np.ndarray):
        mean = sum((rows[part] / unit).sum(axis=0) for part in _stretches(rows)) / n
        squares = sum(np.square(rows[part] / unit - mean).sum(axis=0) for part in _stretches(rows))
    else:
        values, columns = rows.data / unit[rows.indices], rows.indices
        mean = np.bincount(columns, values, width) / n
        zeros = n - np.bincount(columns, minlength=width)
        squares = np.bincount(columns, np.square(values - mean[columns]), width) + zeros * mean**2
    return np.asarray(mean), np.sqrt(squares / n)


def _stretches(rows: Matrix) -> Iterator[slice]:
    step = max(1, _STRETCH // rows.shape[1])
    return (slice(start, start + step) for start in range(0, rows.shape[0], step))


def _dense(line: Any) -> np.ndarray:
    return np.asarray(line.toarray() if sparse.issparse(line) else line, np.float64).reshape(-1)


def _dense_like(rows: Matrix, dtype: np.dtype[Any], scale: str) -> np.ndarray:
    size = rows.shape[0] * rows.shape[1] * dtype.itemsize
    if sparse.issparse(rows) and size > available_memory() / 4:
        raise InputError(
            f"--scale {scale} would fill in the zeros of these sparse rows, which would then take "
            f"{size / 1e9:.1f} GB. Use --scale none."
        )
    return np.empty(rows.shape, dtype)
