"""How many landmarks a Nyström model gets, and which."""

import math

import numpy as np

from kernelpipe.kernels.operators.cached import COSTLY, keeps_enough
from kernelpipe.kernels.operators.interface import KernelOperator

# A class pair with fewer rows is solved before a Nyström start could repay itself.
FEWEST_ROWS = 8000
# With cheap entries, the start gets so many landmarks, and so many of each pair's rows.
CHEAP_LANDMARKS, CHEAP_ROWS = 128, 3000
# From this many rows, a class pair's Nyström model is fitted by Newton's method. On fewer, or on
# many small pairs, coordinate descent on one shared factor is several times quicker.
NEWTON_ROWS = 100_000
# Newton's method costs the cube of the rank, so the rank is the cube root of this share of the
# nanoseconds in one pass over rows × support vectors. It is not worth a rank under FEWEST_NEWTON.
RANK_SHARE, FEWEST_NEWTON, MOST_LANDMARKS = 0.08, 480, 2048


def random_landmarks(n_rows: int, count: int, seed: int | None) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).choice(n_rows, min(count, n_rows), replace=False))


def useful_count(rows: int, most: int) -> int:
    """Landmarks for a model that stands alone. Accuracy needs a few times √rows of them."""
    return min(rows, most, MOST_LANDMARKS, max(128, 3 * math.isqrt(rows)))


def starting_size(operator: KernelOperator, pair_rows: int, memory: int) -> tuple[int, float]:
    """For a model that only starts refinement: its landmarks, and the share of rows it sees."""
    is_stored = operator.traits.is_precomputed and not operator.in_memory
    if pair_rows < FEWEST_ROWS or is_stored or keeps_enough(operator, pair_rows, memory):
        return 0, 0.0
    if operator.traits.cost < COSTLY:
        return CHEAP_LANDMARKS, CHEAP_ROWS / pair_rows
    return min(1024, 4 * math.isqrt(pair_rows)), 1.0


def newton_rank(rows: int, support_share: float = 0.25, cost: float = 0.5) -> int:
    """Landmarks for the start of a large fit. `cost` is an entry's nanoseconds."""
    return min(MOST_LANDMARKS, int(math.cbrt(RANK_SHARE * rows**2 * support_share * cost)))
