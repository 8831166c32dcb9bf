"""The records that describe a table: its layout, its columns and a batch of parsed rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.kernels.formulas import Matrix

NUMBER, BOOLEAN, DATE, CATEGORY = "number", "boolean", "date", "category"
# Work on this many cells at a time, so that their float64 copy stays in cache.
CHUNK_CELLS = 1 << 16


@dataclass(frozen=True)
class Schema:
    """How a training file was laid out, so that later files can be matched to it."""

    format: str  # "csv", "parquet" or "svmlight"
    width: int  # the number of features before one-hot encoding
    columns: tuple[str, ...] = ()  # every column's name, or its position if there is no header
    target: str | None = None
    header: bool = False
    decimal: str | None = None  # the decimal mark, where it had to be chosen
    weight: str | None = None
    index_base: int = 1  # the svmlight index of the first feature
    precision: str = "float64"  # of the preprocessed rows


@dataclass(frozen=True)
class Column:
    """How one column becomes features.

    A number, a boolean (0 or 1) or a date (days since 1970) becomes (x − offset) / spread, with
    `fill` for a missing x. A category becomes one 0-or-1 feature for each of `categories`, among
    which "" stands for a missing cell.
    """

    name: str
    kind: str = NUMBER
    fill: float | None = None
    offset: float = 0.0
    spread: float = 1.0
    categories: tuple[str, ...] = ()
    date_format: str | None = None  # None is ISO 8601


class Coded(NamedTuple):
    """A dictionary-encoded column: its distinct values, and each row's index into them."""

    values: list[Any]
    codes: np.ndarray


@dataclass(frozen=True)
class Parsed:
    """A batch of rows' features before preprocessing.

    `numbers` holds every column but the categories, with NaN for a missing cell. From svmlight it
    is sparse, and a feature's column is its index in the file.
    """

    numbers: Matrix
    categories: tuple[Coded, ...] = ()

    def __len__(self) -> int:
        return int(self.numbers.shape[0])

    def only(self, chosen: np.ndarray) -> Parsed:
        """The rows that a mask picks."""
        if chosen.all():
            return self
        picked = tuple(Coded(values, codes[chosen]) for values, codes in self.categories)
        if isinstance(self.numbers, np.ndarray):
            return Parsed(self.numbers.T.compress(chosen, axis=1).T, picked)
        return Parsed(self.numbers[chosen], picked)
