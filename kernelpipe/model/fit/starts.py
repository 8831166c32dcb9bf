"""Where a fit starts, and the stored form of a start."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelpipe.model.fit.duplicates import Coefficients, Duplicates, stacked
from kernelpipe.solver.guess import RoughModel
from kernelpipe.solver.residuals import Snapshot

# In the stored form, these row numbers mark a Nyström model's intercept and its guidance: 0 if
# it is no guide, and otherwise 1 plus its band.
_INTERCEPT_ROW, _GUIDE_ROW = -1, -2


class ScaledSnapshot(NamedTuple):
    """The solver's final state for a pair, and the factor by which C has grown since."""

    snapshot: Snapshot
    factor: float = 1.0


type PairStart = Coefficients | RoughModel | ScaledSnapshot


class Start(NamedTuple):
    """Where a fit starts. Without `pairs`, it first fits a Nyström model to start from."""

    # For each class pair, its dual coefficients or its Nyström model.
    pairs: Sequence[Coefficients | RoughModel] = ()
    # The Nyström model's landmarks, if they are already chosen.
    landmarks: np.ndarray | None = None
    # The pairs whose residuals are known too, which saves their first product.
    snapshots: Sequence[tuple[int, ScaledSnapshot]] = ()

    def scaled(self, factor: float) -> Start:
        """A start for the same fit with C × factor. Coefficients at their bound stay at it."""
        pairs = [
            Coefficients(each.rows, factor * each.values)
            if isinstance(each, Coefficients)
            else each
            for each in self.pairs
        ]
        snapshots = [(n, each._replace(factor=factor * each.factor)) for n, each in self.snapshots]
        return Start(pairs, self.landmarks, snapshots)

    def by_pair(self, duplicates: Duplicates) -> dict[int, PairStart]:
        """What the solver takes for each pair, with duplicate rows merged."""
        starts: dict[int, PairStart] = dict(self.snapshots)
        for pair, each in enumerate(self.pairs):
            if pair not in starts:
                starts[pair] = duplicates.merge(each) if isinstance(each, Coefficients) else each
        return starts

    def to_array(self) -> np.ndarray:
        """The stored array `duals`, with a line (pair, training row, value) for each value."""

        def flat(start: Coefficients | RoughModel) -> Coefficients:
            if isinstance(start, Coefficients):
                return start
            return Coefficients(
                np.append(start.rows, [_INTERCEPT_ROW, _GUIDE_ROW]),
                np.append(start.weights, [start.intercept, start.is_guide * (1 + start.band)]),
            )

        if not self.pairs:
            return np.empty((0, 3))
        return np.column_stack(stacked([flat(each) for each in self.pairs]))

    @classmethod
    def from_array(cls, duals: np.ndarray, landmarks: np.ndarray | None = None) -> Start:
        """The reverse of `to_array`. Pairs after the last that has a value will start cold."""
        pairs: list[Coefficients | RoughModel] = []
        ends = np.cumsum(np.bincount(duals[:, 0].astype(np.int64)))
        for part in np.split(duals, ends)[:-1]:
            rows, values = part[:, 1].astype(np.int64), part[:, 2].copy()
            if len(rows) and rows[-1] == _GUIDE_ROW:
                guidance = bool(values[-1]), max(values[-1] - 1, 0.0)
                pairs.append(RoughModel(rows[:-2], values[:-2], values[-2], *guidance))
            else:
                pairs.append(Coefficients(rows, values))
        return cls(pairs, landmarks)
