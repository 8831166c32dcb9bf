"""Working set selection.

A variable's KKT violation is how far its slope lies on the wrong side of the intercept. Variables
that would rise and those that would fall are ranked separately, since a step needs one of each.
"""

import math

import numpy as np

from kernelpipe.compiled import inline, jit_brief
from kernelpipe.solver.problem import DualPoint, KKTSummary, is_free, slopes

# Violations are ranked by a histogram with this many bins for each direction.
BINS = 512
GOLDEN = 0.6180339887
# The first working set's size. Later ones add up to GROWTH variables for each support vector, or
# SLOW_GROWTH where each new column is costly.
FIRST_SIZE, GROWTH, SLOW_GROWTH = 512, 2.5, 0.3
# Variables chosen per violator or free variable, since those that nearly violate soon will.
OVERSELECTION = 2.3
# The working set of a set this large has at least this share of it, to keep the rounds few.
LARGE_SET, LEAST_SHARE = 12_000, 0.16
# Variables that do not violate are added only up to this share of the set.
MOST_SHARE = 0.4
# With fewer violators per slot than this, the working set is unlikely to change much.
SETTLED = 0.3


def working_set(
    point: DualPoint, kkt: KKTSummary, saves_columns: bool, seed: int, most: float = math.inf
) -> tuple[np.ndarray, float]:
    """Choose all free variables and the largest violations. Also returns violators per slot."""
    if kkt.free > 0.8 * most:
        return worst_violators(point, kkt, int(0.95 * most), seed), math.inf
    size = len(point.beta)
    bins, counts, violators, support = _rank(point, kkt, True)
    wanted = min(
        OVERSELECTION * (violators + kkt.free) + FIRST_SIZE / 2,
        max(FIRST_SIZE, (SLOW_GROWTH if saves_columns else GROWTH) * support),
        max(FIRST_SIZE, violators, MOST_SHARE * size - kkt.free),
    )
    if size > LARGE_SET and not saves_columns:
        wanted = max(wanted, LEAST_SHARE * size - kkt.free)
    wanted = min(wanted, 0.95 * most - kkt.free)
    return _most_violating(point, kkt, bins, counts, int(wanted), seed), violators / wanted


def worst_violators(point: DualPoint, kkt: KKTSummary, count: int, seed: int) -> np.ndarray:
    """Choose about `count` variables with the largest violations, whether free or not."""
    bins, counts, _, _ = _rank(point, kkt, False)
    return _most_violating(point, kkt, bins, counts, count, seed)


@inline
def _bin(point: DualPoint, kkt: KKTSummary, i: int, keep_free: bool) -> int:
    """Even bins are for rising and odd ones for falling. Larger violations get lower bins."""
    rising, falling = slopes(point, i)
    up = rising - kkt.intercept > kkt.intercept - falling
    violation = max(rising - kkt.intercept, kkt.intercept - falling)
    # A float's leading bits are its logarithm: 8 bins an octave, from 2^-20 to 2^12 gaps.
    size = int(np.float32(abs(violation) / kkt.gap).view(np.int32) >> 20) - 8 * (127 - 20)
    size = min(max(size, 0), BINS // 2 - 2)
    rank = BINS // 2 - 1 - size if violation > 0 else BINS // 2 + size
    return 2 * (0 if is_free(point, i) & keep_free else rank) + (not up)


@jit_brief
def _rank(
    point: DualPoint, kkt: KKTSummary, keep_free: bool
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Return each variable's bin, the bins' counts, and the numbers of violators and nonzeros."""
    bins, counts = np.empty(len(point.beta), np.uint16), np.zeros(2 * BINS, np.int64)
    support = 0
    for i in range(len(bins)):
        bins[i] = _bin(point, kkt, i, keep_free)
        support += point.beta[i] != 0
    for at in bins:
        counts[at] += 1
    violators = 0
    for violating in range(2, BINS):
        violators += counts[violating]
    return bins, counts, violators, support


@jit_brief
def _most_violating(
    point: DualPoint, kkt: KKTSummary, bins: np.ndarray, counts: np.ndarray, wanted: int, seed: int
) -> np.ndarray:
    """Choose the first two bins and about `wanted` more variables. The seed breaks ties."""
    share = np.zeros(2 * BINS)
    share[0] = share[1] = 1
    for side in range(2):
        left = wanted / 2
        for at in range(2 + side, 2 * BINS, 2):
            share[at] = min(1.0, left / counts[at]) if counts[at] else 0.0
            left = max(0.0, left - counts[at])
    chosen, count = np.empty(len(bins) + 1, np.int64), 0
    # Each bin takes its members at even intervals, from a phase that changes with the seed.
    due = np.full(2 * BINS, seed * GOLDEN % 1)
    needs_top = needs_bottom = True
    for i, at in enumerate(bins):
        due[at] += share[at]
        taken = due[at] >= 1
        due[at] -= taken
        # The maximal violating pair is always included, so that every round makes progress.
        if needs_top and slopes(point, i)[0] == kkt.max_up:
            taken, needs_top = True, False
        if needs_bottom and slopes(point, i)[1] == kkt.min_down:
            taken, needs_bottom = True, False
        chosen[count] = i
        count += taken
    return chosen[:count]
