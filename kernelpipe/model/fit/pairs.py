"""The dual problems of the class pairs, and what a fit of one gives."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.model.fit.duplicates import Coefficients, Duplicates
from kernelpipe.model.fit.targets import Targets
from kernelpipe.solver.certificate import Snapshot
from kernelpipe.solver.guess import RoughModel
from kernelpipe.solver.problem import DualProblem


class Stretched(NamedTuple):
    """Where the same pair's fit ended, when C was smaller by this factor."""

    snapshot: Snapshot
    factor: float


Start = Coefficients | RoughModel | Stretched


class PairFit(NamedTuple):
    coefficients: Coefficients
    intercept: float
    objective: float
    gap: float | None = None
    cause: str | None = None
    snapshot: Snapshot | None = None


class Pairs:
    """The dual problems of all class pairs, or the one problem of another task."""

    def __init__(self, operator: KernelOperator, targets: Targets, duplicates: Duplicates) -> None:
        self.targets, self.names, self.bounds = targets, targets.pairs, duplicates.merged
        rows = duplicates.merged.nonzero()[0]
        order = operator.neighbour_order(rows)
        # The training rows that count, in near order if `near`; and each class's places among them.
        self.rows, self.near = rows if order is None else order, order is not None
        codes = targets.codes[self.rows]
        self.members = [np.flatnonzero(codes == n) for n in range(len(targets.classes) or 1)]
        self.typical_size = 2 * len(rows) // max(2, len(self.members))

    def problem(self, pair: int) -> DualProblem:
        (first, second), rows = self.names[pair], self.rows
        if len(self.members) > 2:
            places = np.concatenate([self.members[first], self.members[second]])
            rows = rows[np.sort(places) if self.near else places]
        return self.targets.problem(rows, self.bounds[rows], first)


def pair_number(first: Any, second: Any, classes: int) -> Any:
    """The place of a pair of classes, or of each in two arrays, in (0, 1), (0, 2), …, (1, 2), …"""
    return first * classes - first * (first + 1) // 2 + second - first - 1


@dataclass(frozen=True)
class Stop:
    """Whether the clock has passed the deadline. It is the wall clock, which workers share."""

    deadline: float

    def __call__(self) -> bool:
        threads.check_cancelled()
        return time.time() > self.deadline
