"""What preprocessing learns from the training rows, gathered a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.tables.table import BOOLEAN, CATEGORY, CHUNK_CELLS, Column, Parsed

# A column that varies by less than this share of its size varies only by rounding: it is constant.
_ROUNDING = 4 * np.finfo(np.float64).eps


@dataclass(frozen=True)
class Summary:
    """Each numeric column's statistics, ignoring missing cells, and each text column's values."""

    rows: int
    count: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    categories: tuple[frozenset[str], ...]

    def __add__(self, other: Summary) -> Summary:
        count = self.count + other.count
        own, others = (part.count / np.maximum(count, 1) for part in (self, other))
        with np.errstate(over="ignore", invalid="ignore"):
            step = other.mean - self.mean
            within = np.hypot(np.sqrt(own) * self.deviation, np.sqrt(others) * other.deviation)
            return Summary(
                self.rows + other.rows,
                count,
                np.fmin(self.low, other.low),
                np.fmax(self.high, other.high),
                self.mean + others * step,
                np.hypot(within, np.sqrt(own * others) * step),
                tuple(a | b for a, b in zip(self.categories, other.categories, strict=True)),
            )


def summarise(rows: Parsed) -> Summary:
    numbers = rows.numbers
    if isinstance(numbers, np.ndarray):
        step = max(1, CHUNK_CELLS // len(rows))
        starts = range(0, max(1, numbers.shape[1]), step)
        found = np.hstack([_of_dense(numbers.T[at : at + step]) for at in starts])
    else:
        found = _of_sparse(numbers)
    seen = (
        frozenset(values[code] for code in np.bincount(codes).nonzero()[0])
        for values, codes in rows.categories
    )
    count, low, high, mean, deviation = found
    return Summary(len(rows), count, low, high, mean, deviation, tuple(seen))


def fitted_columns(columns: Sequence[Column], summary: Summary, scale: str) -> tuple[Column, ...]:
    """The columns with their fill values, scaling and categories."""
    low, high = np.nan_to_num(summary.low), np.nan_to_num(summary.high)
    with np.errstate(over="ignore"):
        offset, spread = low, high - low
    is_constant = spread <= _ROUNDING * np.maximum(-low, high)
    mean = np.where(is_constant, low, summary.mean)
    if scale == "standard":
        # This is the deviation after missing cells have been filled with the mean.
        offset, spread = mean, summary.deviation * np.sqrt(summary.count / summary.rows)
    if not (np.isfinite(mean).all() and (scale == "none" or np.isfinite(spread).all())):
        raise InputError("A column's range overflows a float. Correct its largest values.")
    spread = np.where(is_constant | (spread == 0), 1.0, spread)
    numeric = zip(mean.tolist(), offset.tolist(), spread.tolist(), strict=True)
    categories = iter(summary.categories)

    def fitted(column: Column) -> Column:
        if column.kind == CATEGORY:
            return replace(column, categories=tuple(sorted(next(categories))))
        fill, offset, spread = next(numeric)
        if column.kind == BOOLEAN:
            return replace(column, fill=float(fill > 0.5))
        if scale == "none":
            return replace(column, fill=fill)
        return replace(column, fill=fill, offset=offset, spread=spread)

    return tuple(map(fitted, columns))


def _unit(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """In units of a power of two near each column's size, squares neither overflow nor vanish."""
    return np.asarray(np.ldexp(0.5, np.frexp(np.nan_to_num(np.maximum(-low, high)))[1]))


def _of_dense(columns: np.ndarray) -> np.ndarray:
    low, high = (pick.reduce(columns, axis=1).astype(np.float64) for pick in (np.fmin, np.fmax))
    unit = _unit(low, high)
    values, missing = columns / unit[:, None], np.isnan(columns)
    count = (
        columns.shape[1] - np.count_nonzero(missing, axis=1) if missing.any() else columns.shape[1]
    )
    values[missing] = 0
    mean = values.sum(axis=1) / np.maximum(count, 1)
    values -= mean[:, None]
    values[missing] = 0
    deviation = np.sqrt(np.square(values, out=values).sum(axis=1) / np.maximum(count, 1))
    return np.array([np.broadcast_to(count, low.shape), low, high, mean * unit, deviation * unit])


def _of_sparse(rows: sparse.csr_array) -> np.ndarray:
    (n, width), columns = rows.shape, rows.indices
    low, high = rows.min(axis=0).toarray().ravel(), rows.max(axis=0).toarray().ravel()
    unit = _unit(low, high)
    values = rows.data / unit[columns]
    mean = np.bincount(columns, values, width) / n
    zeros = n - np.bincount(columns, minlength=width)
    squares = np.bincount(columns, np.square(values - mean[columns]), width) + zeros * mean**2
    return np.array([np.full(width, n), low, high, mean * unit, np.sqrt(squares / n) * unit])
