"""How many landmarks a Nyström model gets, and which."""

import math

import os
import numpy as np

from kernelpipe.kernels.cached import keeps_enough
from kernelpipe.kernels.operator import KernelOperator

# Below this many nanoseconds an entry, or this many rows, a Nyström start costs more than it saves.
COSTLY_ENTRY, FEWEST_ROWS = 4.0, 4000


def random_landmarks(n_rows: int, count: int, seed: int | None) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).choice(n_rows, min(count, n_rows), replace=False))


def useful_count(rows: int, most: int) -> int:
    """Landmarks for a model that stands alone. Accuracy needs a few times √rows of them."""
    return min(rows, most, 2048, max(128, 3 * math.isqrt(rows)))


def starting_count(operator: KernelOperator, pair_rows: int, memory: int) -> int:
    """Landmarks for a model that only starts refinement, given the rows in a class pair."""
    if operator.cost < COSTLY_ENTRY or pair_rows < FEWEST_ROWS or keeps_enough(operator, pair_rows, memory):
        return 0
    return int(min(512, 2 * math.isqrt(pair_rows)) * float(os.environ.get("NY", 1)))
