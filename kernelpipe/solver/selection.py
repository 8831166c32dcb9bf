"""Which variables to optimise next.

A variable's wish is how far its slope lies on the wrong side of the intercept. Those that would
rise and those that would fall are ranked apart, since a step needs one of each.
"""

import math

import numpy as np

from kernelpipe.compiled import inline, jit_brief
from kernelpipe.solver.problem import Point, Survey, is_free, slopes

# Wishes are ranked by a histogram with this many bins for each direction.
BINS = 512
GOLDEN = 0.6180339887
# The first part's size, and how many more variables a later one takes for each support vector.
FIRST_PART, GROWTH, FRUGAL_GROWTH = 512, 2.5, 0.3
# Variables taken for each violator and each free one, since those nearly violating are next.
BYSTANDERS = 2.3
# A set this large gives at least this share to its part, so that few rounds touch all its rows.
LARGE_SET, LEAST_SHARE = 12_000, 0.16
# Bystanders alone do not swell a part beyond this share.
MOST_SHARE = 0.4
# A part is settled when violators are under this share of what it takes.
SETTLED = 0.3


def active_part(
    point: Point, now: Survey, is_frugal: bool, seed: int, most: float = math.inf
) -> tuple[np.ndarray, float]:
    """The free variables and the keenest others, and the violators for each place in that part."""
    if now.free > 0.8 * most:
        return worst(point, now, int(0.95 * most), seed), math.inf
    size = len(point.beta)
    bins, counts, violators, support = _rank(point, now, True)
    wanted = min(
        BYSTANDERS * (violators + now.free) + FIRST_PART / 2,
        max(FIRST_PART, (FRUGAL_GROWTH if is_frugal else GROWTH) * support),
        max(FIRST_PART, violators, MOST_SHARE * size - now.free),
    )
    if size > LARGE_SET and not is_frugal:
        wanted = max(wanted, LEAST_SHARE * size - now.free)
    wanted = min(wanted, 0.95 * most - now.free)
    return _keenest(point, now, bins, counts, int(wanted), seed), violators / wanted


def worst(point: Point, now: Survey, count: int, seed: int) -> np.ndarray:
    """About so many of the keenest variables, free or not."""
    bins, counts, _, _ = _rank(point, now, False)
    return _keenest(point, now, bins, counts, count, seed)


@inline
def _bin(point: Point, now: Survey, i: int, keep_free: bool) -> int:
    """Even bins rise, odd ones fall, and the keenest come first."""
    rising, falling = slopes(point, i)
    up = rising - now.intercept > now.intercept - falling
    wish = max(rising - now.intercept, now.intercept - falling)
    # A float's leading bits are its logarithm: 8 bins an octave, from 2^-20 to 2^12 gaps.
    size = int(np.float32(abs(wish) / now.gap).view(np.int32) >> 20) - 8 * (127 - 20)
    size = min(max(size, 0), BINS // 2 - 2)
    rank = BINS // 2 - 1 - size if wish > 0 else BINS // 2 + size
    return 2 * (0 if is_free(point, i) & keep_free else rank) + (not up)


@jit_brief
def _rank(point: Point, now: Survey, keep_free: bool) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Each variable's bin, the bins' counts, and how many variables violate, and are not 0."""
    bins, counts = np.empty(len(point.beta), np.uint16), np.zeros(2 * BINS, np.int64)
    support = 0
    for i in range(len(bins)):
        bins[i] = _bin(point, now, i, keep_free)
        support += point.beta[i] != 0
    for at in bins:
        counts[at] += 1
    violators = 0
    for keen in range(2, BINS):
        violators += counts[keen]
    return bins, counts, violators, support


@jit_brief
def _keenest(
    point: Point, now: Survey, bins: np.ndarray, counts: np.ndarray, wanted: int, seed: int
) -> np.ndarray:
    """About `wanted` variables beyond those in the first bins, in order. Ties fall at random."""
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
        # The worst pair always takes part, so that every step gains.
        if needs_top and slopes(point, i)[0] == now.top:
            taken, needs_top = True, False
        if needs_bottom and slopes(point, i)[1] == now.bottom:
            taken, needs_bottom = True, False
        chosen[count] = i
        count += taken
    return chosen[:count]
