"""Sequential minimal optimisation of one block, compiled and vectorised.

Each step moves two variables: the one with the top slope, and the partner that promises the
most decrease (Fan, Chen and Lin, 2005). Work goes in phases. Each packs the variables that might
still move into short arrays, steps on those alone, and then brings the rest up to date.
"""

from typing import Any, NamedTuple

import numpy as np

from kernelpipe.compiled import inline, inner, jit, jit_brief
from kernelpipe.kernels.tiles.blocks import Block
from kernelpipe.kernels.tiles.entries import PanelRun, fill
from kernelpipe.kernels.tiles.vector import (
    lane_numbers,
    lanes,
    largest,
    load,
    load_short,
    splat,
    store,
    where_greater,
)
from kernelpipe.solver.problem import DualPoint, check_kkt, is_free, offsets, slopes

# Packing pays when at most this share of the variables remains, or twice it in a long solve.
PACKED_SHARE = 0.4
# A phase ends when it has cut the gap by this factor: by then more variables can be left out.
PHASE_GAIN = 12.0
# A step goes up to this many times as far as is best for its pair: the more alike the two rows are,
# the more later steps will pull it back. With up to FEW variables, steps are exact.
OVER_RELAXATION, FEW = 1.5, 64
# Stands in for the curvature along a pair where there is none, as in LIBSVM.
FLAT = 1e-12


class _Phase(NamedTuple):
    """The active variables, padded to whole vectors. `rises` and `falls` are their offsets.

    `residual` holds the true residual − intercept + `side`, which is ±ε. So the values that matter
    are near 0, where float32 is most precise.
    """

    members: np.ndarray
    beta: np.ndarray
    side: np.ndarray
    residual: np.ndarray
    diagonal: np.ndarray
    rises: np.ndarray
    falls: np.ndarray
    # The members' own kernel matrix, with rows in order of first use. Empty if all are members.
    slots: np.ndarray
    packed: np.ndarray


@inner
def _full_row(block: Block, member: int) -> int:
    i: Any = np.int64(member)
    if block.slots[i] < 0:
        block.slots[i] = block.slots[-1]
        block.slots[-1] += 1
        width, out = lanes(load(block.panels, 0)), block.matrix
        start = block.slots[i] * out.shape[1]
        walk = PanelRun(out.shape[1] // width, 0, block.lines * width, i, 0, 0, start)
        fill(block.formula, walk, block.panels, block.rows, out[:0], out)
    return block.slots[i] * block.matrix.shape[1]


@inline
def _row(block: Block, phase: _Phase, i: int) -> int:
    """Where member i's row starts: in phase.packed if the phase has slots, else in block.matrix."""
    if not len(phase.slots):
        return _full_row(block, i)
    if phase.slots[i] < 0:
        phase.slots[i] = phase.slots[-1]
        phase.slots[-1] += 1
        _full_row(block, phase.members[i])
        slot, packed_slot = np.uint64(block.slots[phase.members[i]]), np.uint64(phase.slots[i])
        for at in range(len(phase.members)):
            phase.packed[packed_slot, at] = block.matrix[slot, phase.members[at]]
        for at in range(len(phase.members), phase.packed.shape[1]):
            phase.packed[packed_slot, at] = 0
    return phase.slots[i] * phase.packed.shape[1]


@inline
def _argmax(best: Any, where: Any) -> int:
    """The position of the largest value, given each lane's best and where its vector started."""
    return int(largest(where_greater(largest(best), best, -1.0, where + lane_numbers(where))))


@inline
def _partner(phase: _Phase, i: int, matrix: np.ndarray, row: int) -> tuple[int, float]:
    """The best variable to fall while i rises, and the gap."""
    top, own = phase.residual[i] + phase.rises[i], phase.diagonal[i]
    gap = best = where = here = splat(0.0, load_short(phase.residual, 0))
    for at in range(0, len(phase.residual), lanes(gap)):
        slope = max(top - (load_short(phase.residual, at) + load_short(phase.falls, at)), 0.0)
        curvature = load_short(phase.diagonal, at) + own - load_short(matrix, row + at) * 2.0
        gain = slope * slope / max(curvature, FLAT * abs(own) + 1e-30)
        where, here = where_greater(gain, best, here, where), here + lanes(gap)
        best, gap = max(gain, best), max(slope, gap)
    return _argmax(best, where), largest(gap)


@inline
def _move(phase: _Phase, matrix: np.ndarray, rising: int, falling: int, step: float) -> int:
    """Update the residuals for a step, and return the highest-sloped variable that can rise."""
    where = here = splat(0.0, load_short(phase.residual, 0))
    best = splat(-np.inf, here)
    for at in range(0, len(phase.residual), lanes(here)):
        change = load_short(matrix, rising + at) - load_short(matrix, falling + at)
        residual = load_short(phase.residual, at) - change * step
        store(phase.residual, at, residual)
        residual = residual + load_short(phase.rises, at)
        where, here = where_greater(residual, best, here, where), here + lanes(here)
        best = max(residual, best)
    return _argmax(best, where)


@inline
def _set(point: DualPoint, phase: _Phase, i: int, beta: float) -> None:
    phase.beta[i] = beta
    up, down = offsets(point, phase.members[i], beta)
    phase.rises[i], phase.falls[i] = up - phase.side[i], down - phase.side[i]


@inner
def _run_phase(
    block: Block, point: DualPoint, phase: _Phase, i: int, target: float, budget: int
) -> int:
    matrix = phase.packed if len(phase.slots) else block.matrix
    longest = OVER_RELAXATION if len(point.beta) > FEW else 1.0
    for steps in range(budget):
        rising = _row(block, phase, i)
        j, gap = _partner(phase, i, matrix, rising)
        if not gap > target or j >= len(phase.members):
            return steps
        up = np.float64(phase.residual[i] + phase.rises[i])
        slope = up - (phase.residual[j] + phase.falls[j])
        if not slope > 0:
            return steps
        falling = _row(block, phase, j)
        own = np.float64(phase.diagonal[i])
        curvature = own + phase.diagonal[j] - 2.0 * matrix[rising // matrix.shape[1], j]
        # A step ends at 0, where the slope changes.
        upper = 0.0 if phase.beta[i] < 0 else point.upper[phase.members[i]]
        lower = 0.0 if phase.beta[j] > 0 else point.lower[phase.members[j]]
        headroom, legroom = upper - phase.beta[i], phase.beta[j] - lower
        alike = 1 - curvature / (abs(own + phase.diagonal[j]) + 1e-300)
        relaxation = max(1.0, min(longest, 0.6 + 1.2 * alike))
        step = min(relaxation * slope / max(curvature, FLAT * abs(own) + 1e-30), headroom, legroom)
        # Whatever comes within rounding of its bound lands on it exactly.
        reach = step + 1e-14 * (abs(phase.beta[i]) + abs(phase.beta[j]))
        _set(point, phase, i, upper if reach >= headroom else phase.beta[i] + step)
        _set(point, phase, j, lower if reach >= legroom else phase.beta[j] - step)
        i = min(_move(phase, matrix, rising, falling, step), len(phase.members) - 1)
    return budget


@inner
def _catch_up(block: Block, point: DualPoint, phase: _Phase, change: np.ndarray) -> None:
    """Carry a phase's result back to the point. change is work space, as long as a row."""
    for at in range(len(change)):
        change[at] = 0
    if len(phase.slots):
        for at, i in enumerate(phase.members):
            step = phase.beta[at] - point.beta[i]
            if step != 0:
                row = _full_row(block, i)
                for k in range(0, len(change), lanes(load_short(change, 0))):
                    store(
                        change, k, load_short(change, k) + load_short(block.matrix, row + k) * step
                    )
        for i in range(len(point.beta)):
            point.residual[i] -= change[i]
    for at, i in enumerate(phase.members):
        point.beta[i] = phase.beta[at]


def spare_size(size: int) -> int:
    """The work space that packed rows can need."""
    return int((2 * PACKED_SHARE * size + 16) ** 2)


@jit_brief
def likely_rows(point: DualPoint, target: float) -> np.ndarray:
    """Free variables that are sure to move, if there are enough to compute their rows together."""
    intercept, likely, count = check_kkt(point).intercept, np.empty(len(point.beta), np.int64), 0
    for i in range(len(point.beta)):
        likely[count] = i
        count += is_free(point, i) & (abs(slopes(point, i)[0] - intercept) > target / 2)
    return likely[: count if count >= 64 else 0]


@jit
def optimise(block: Block, point: DualPoint, target: float, budget: int, spare: np.ndarray) -> int:
    """Move the point until its gap is within target, or for `budget` steps. Returns the steps.

    `spare` is work space for packed rows.
    """
    size, width = len(point.beta), block.matrix.shape[1]
    members, slots, beta = np.empty(size, np.uint32), np.empty(size + 1, np.int64), np.empty(size)
    side, work = np.empty(size), np.empty((5, width), block.matrix.dtype)
    steps = 0
    while steps < budget:
        kkt = check_kkt(point)
        if kkt.gap <= target:
            break
        count = 0
        for i in range(size):
            members[count] = i
            rising, falling = slopes(point, i)
            count += (rising >= kkt.min_down) | (falling <= kkt.max_up)
        length = count + -count % 16
        are_few = count <= PACKED_SHARE * size * (1 + (steps > 4 * size))
        packs = are_few and count * length <= len(spare)
        if not packs:
            count, length = size, min(width, size + -size % 16)
        phase = _Phase(
            members[:count],
            beta[:count],
            side[:count],
            work[0, :length],
            work[1, :length],
            work[2, :length],
            work[3, :length],
            slots[: (count + 1) * packs],
            spare[: count * length * packs].reshape(count * packs, length),
        )
        first = _begin(block, point, phase, kkt.intercept)
        limit = min(budget - steps, max(200, count) + steps)
        taken = _run_phase(block, point, phase, first, max(target, kkt.gap / PHASE_GAIN), limit)
        if not taken:  # The working precision sees no gap.
            break
        steps += taken
        _catch_up(block, point, phase, work[4])
        for at, i in enumerate(phase.members):
            point.residual[i] = phase.residual[at] + kkt.intercept - side[at]
    return steps


@inner
def _begin(block: Block, point: DualPoint, phase: _Phase, intercept: float) -> int:
    """Fill a phase's arrays, and return its top variable."""
    first, top = 0, -np.inf
    for at in range(len(phase.members)):
        if len(phase.slots):
            phase.slots[at], phase.slots[-1] = -1, 0
        else:
            phase.members[at] = at
        i = phase.members[at]
        excess = point.residual[i] - intercept
        phase.side[at] = -point.epsilon if excess > 0 else point.epsilon
        phase.residual[at], phase.diagonal[at] = excess + phase.side[at], block.diagonal[i]
        _set(point, phase, at, point.beta[i])
        rising = slopes(point, i)[0]
        if rising > top:
            first, top = at, rising
    for at in range(len(phase.members), len(phase.residual)):
        phase.residual[at] = phase.diagonal[at] = 0
        phase.rises[at], phase.falls[at] = -np.inf, np.inf
    return first
