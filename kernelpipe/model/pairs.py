"""The dual problems of the class pairs, and what a fit of one gives."""

import time
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from kernelpipe import threads
from kernelpipe.kernels.operator import KernelOperator
from kernelpipe.model.twins import Coefficients, Twins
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


@dataclass(frozen=True)
class Pairs:
    """The dual problems of all class pairs. A pair's first class has the positive coefficients."""

    # The training rows that count, in near order if `near`, and the class and bound of each.
    rows: np.ndarray
    codes: np.ndarray
    bounds: np.ndarray
    near: bool
    # For each class, its places in those arrays.
    members: list[np.ndarray]

    @cached_property
    def names(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.members)), 2))

    @property
    def typical_size(self) -> int:
        return 2 * len(self.rows) // len(self.members)

    def problem(self, pair: int) -> DualProblem:
        first, second = self.names[pair]
        places: np.ndarray | slice = slice(None)
        if len(self.members) > 2:
            places = np.concatenate([self.members[first], self.members[second]])
            if self.near:
                places.sort()
        sign = np.where(self.codes[places] == first, 1.0, -1.0)
        bound = sign * self.bounds[places]
        return DualProblem(self.rows[places], sign, np.minimum(bound, 0), np.maximum(bound, 0))


def pairs_of(operator: KernelOperator, codes: np.ndarray, twins: Twins, classes: int) -> Pairs:
    rows = twins.merged.nonzero()[0]
    order = operator.near_order(rows)
    rows = rows if order is None else order
    codes = codes[rows]
    members = [np.flatnonzero(codes == code) for code in range(classes)]
    return Pairs(rows, codes, twins.merged[rows], order is not None, members)


@dataclass(frozen=True)
class Stop:
    """Whether the clock has passed the deadline. It is the wall clock, which workers share."""

    deadline: float

    def __call__(self) -> bool:
        threads.check_cancelled()
        return time.time() > self.deadline
