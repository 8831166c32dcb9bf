"""What reading a data file gives."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from kernelpipe.kernels.formulas import Matrix


@dataclass(frozen=True)
class Schema:
    """How a training file was laid out, so that later files can be matched to it."""

    format: str  # "csv", "parquet" or "svmlight"
    width: int  # the number of features
    columns: tuple[str, ...] = ()  # all of the file's; positions as text where it has no header
    features: tuple[str, ...] = ()
    target: str | None = None
    header: bool = False
    index_base: int = 1  # the svmlight index of the first feature
    precision: str = "float64"  # of the file's decimal numbers, and so of scaled rows

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "columns": list(self.columns), "features": list(self.features)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        names: dict[str, Any] = {key: tuple(stored[key]) for key in ("columns", "features")}
        return cls(**stored | names)


@dataclass(frozen=True)
class Table:
    rows: Matrix
    labels: np.ndarray | None
    schema: Schema
