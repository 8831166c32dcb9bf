"""How many landmarks a Nyström model gets, and which."""

import math

import numpy as np

from kernelpipe.kernels.operator import KernelOperator

# Below this many nanoseconds an entry, or this many rows, a Nyström start costs more than it saves.
COSTLY_ENTRY, FEWEST_ROWS = 4.0, 4000


def random_landmarks(n_rows: int, count: int, seed: int | None) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).choice(n_rows, min(count, n_rows), replace=False))


def useful_landmarks(operator: KernelOperator, seed: int | None, most: int) -> np.ndarray:
    """Landmarks for a model that stands alone. Accuracy needs a few times √rows of them."""
    count = min(most, 2048, max(128, 3 * math.isqrt(operator.size)))
    return random_landmarks(operator.size, count, seed)


def starting_count(operator: KernelOperator, pair_rows: int) -> int:
    """Landmarks for a model that only starts refinement, given the rows in a class pair."""
    if operator.cost < COSTLY_ENTRY or pair_rows < FEWEST_ROWS:
        return 0
    return min(512, 2 * math.isqrt(pair_rows))
