"""The dual problems of the class pairs, and the result of solving one."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.model.fit.duplicates import Coefficients, Duplicates
from kernelpipe.model.fit.targets import Targets
from kernelpipe.solver.problem import DualProblem
from kernelpipe.solver.residuals import Snapshot


class PairFit(NamedTuple):
    coefficients: Coefficients
    intercept: float
    objective: float
    gap: float | None = None
    cause: str | None = None
    snapshot: Snapshot | None = None
    # The products over all rows that this call made, and its seconds.
    rounds: int = 0
    seconds: float = 0.0


class Pairs:
    """The dual problems of all class pairs, or the one problem of another task."""

    def __init__(self, operator: KernelOperator, targets: Targets, duplicates: Duplicates) -> None:
        self.targets, self.names, self.bounds = targets, targets.pairs, duplicates.merged
        rows = duplicates.merged.nonzero()[0]
        order = operator.neighbour_order(rows)
        self.is_ordered = order is not None
        # The distinct training rows with a weight above 0, in neighbour order if there is one.
        self.rows = rows if order is None else order
        codes = targets.codes[self.rows]
        # For each class, the indices of its rows in `self.rows`.
        self.members = [np.flatnonzero(codes == n) for n in range(len(targets.classes) or 1)]
        self.typical_size = 2 * len(rows) // max(2, len(self.members))

    def problem(self, pair: int) -> DualProblem:
        (first, second), rows = self.names[pair], self.rows
        if len(self.members) > 2:
            places = np.concatenate([self.members[first], self.members[second]])
            rows = rows[np.sort(places) if self.is_ordered else places]
        return self.targets.problem(rows, self.bounds[rows], first)


def pair_number(first: Any, second: Any, classes: int) -> Any:
    """A pair's index in the order (0, 1), (0, 2), …, (1, 2), … It also takes arrays of pairs."""
    return first * classes - first * (first + 1) // 2 + second - first - 1


@dataclass(frozen=True)
class Stop:
    """Tells whether the deadline has passed. It uses the wall clock, which workers share."""

    deadline: float

    def __call__(self) -> bool:
        threads.check_cancelled()
        return time.time() > self.deadline
