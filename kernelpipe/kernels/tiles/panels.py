"""The compiled loops over panels: a tile, a product with coefficients, and the start of a block."""

from typing import NamedTuple

import numpy as np

from kernelpipe.compiled import inner, jit, jit_brief
from kernelpipe.kernels.tiles.binary import fill_from_factors, to_factors
from kernelpipe.kernels.tiles.entries import (
    DOT,
    JACCARD,
    SQUARED,
    Formula,
    PanelRun,
    Rows,
    fill,
    finish,
)
from kernelpipe.kernels.tiles.vector import (
    LINE_BYTES,
    add_to_float64,
    empty_lines,
    lanes,
    largest,
    load,
    load_short,
    splat,
    store,
)

# Columns whose entries are computed together. More would leave the L1 cache, and loosen the
# bounding boxes that let a product skip distant groups.
GROUP = 32
# Terms summed in the working precision before they join a float64 total. More loosen the bound.
RUN = 8


class GroupedTerms(NamedTuple):
    """Coefficients, sorted by group of columns, and then by the total that they join.

    Output o has two totals, 2o for its positive coefficients and 2o + 1 for its negative ones:
    their difference is its value, and their sum is what its rounding error scales with.
    Group g owns runs groups[g] : groups[g + 1], and run r owns terms runs[r] : runs[r + 1].
    """

    groups: np.ndarray
    runs: np.ndarray
    totals: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray


@jit_brief
def gather_terms(
    indptr: np.ndarray,
    outputs: np.ndarray,
    data: np.ndarray,
    width: int,
    sizes: np.ndarray,
    like: np.ndarray,
) -> tuple[GroupedTerms, np.ndarray]:
    """Sort a CSR matrix of columns × outputs. Also returns |coefficients|ᵀ @ sizes."""
    masses = np.zeros((width, 2))
    size = len(indptr) - 1
    groups = np.zeros((size + GROUP - 1) // GROUP + 1, np.int64)
    runs, totals = np.zeros(len(data) + 1, np.int64), np.empty(len(data), np.int64)
    offsets, weights = np.empty(len(data), np.uint8), np.empty(len(data), like.dtype)
    cursor = np.zeros(2 * width, np.int64)
    run = 0
    for g in range(len(groups) - 1):
        first, last = g * GROUP, min(size, (g + 1) * GROUP)
        for k in range(indptr[first], indptr[last]):
            total = 2 * outputs[k] + (data[k] < 0)
            if cursor[total] == 0:
                totals[run] = total
                run += 1
            cursor[total] += 1
        groups[g + 1] = run
        for r in range(groups[g], run):
            runs[r + 1] = runs[r] + cursor[totals[r]]
            cursor[totals[r]] = runs[r]
        for column in range(first, last):
            for k in range(indptr[column], indptr[column + 1]):
                total = 2 * outputs[k] + (data[k] < 0)
                offsets[cursor[total]], weights[cursor[total]] = column - first, abs(data[k])
                cursor[total] += 1
                masses[outputs[k], 0] += abs(data[k]) * sizes[column, 0]
                masses[outputs[k], 1] += abs(data[k]) * sizes[column, 1]
        for r in range(groups[g], run):
            cursor[totals[r]] = 0
    return GroupedTerms(groups, runs, totals, offsets, weights), masses


@jit_brief
def _lines(count: int, like: np.ndarray) -> np.ndarray:
    return empty_lines(count, LINE_BYTES // like.itemsize, like)


@inner
def _pack(rows: Rows, first: int, panel: np.ndarray) -> None:
    """Fill a panel with the rows from `first` on. The last row fills any lanes left over."""
    line = splat(0.0, load(panel, 0))
    for f in range(1 + rows.dense.shape[1], len(panel)):
        store(panel, f * lanes(line), line)
    for lane in range(lanes(line)):
        row = np.uint64(min(first + lane, len(rows.norms) - 1))
        panel[0, lane] = rows.norms[row]
        for f in range(rows.dense.shape[1]):
            panel[f + 1, lane] = rows.dense[row, f]
        start, stop = rows.starts[row + row], rows.starts[row + row + np.uint64(1)]
        for k in range(np.uint64(start), np.uint64(stop)):
            panel[rows.features[k], lane] = rows.values[k]


@jit
def fill_tile(
    formula: Formula,
    lines: int,
    rows: Rows,
    first: int,
    last: int,
    columns: Rows,
    extra: np.ndarray,
    out: np.ndarray,
    left: int,
    skip: int,
) -> None:
    """out[first:last, left:] = K(rows[first:last], columns), given their overlaps in `extra`.

    The first `skip` columns may be left unwritten, or wrong.
    """
    panels, entries = _pack_all(columns, lines), _lines(GROUP, rows.norms)
    width = entries.shape[1]
    for top in range(first, last, GROUP):
        height = min(GROUP, last - top)
        for at in range(skip - skip % width, len(columns.norms), width):
            extra_at = (top - first) * extra.shape[1] + at
            pairs = PanelRun(height, at * lines, 0, top, 1, extra_at, 0)
            fill(formula, pairs, panels, rows, extra, entries)
            _copy(entries, height, min(width, len(columns.norms) - at), out, top, left + at)


@jit
def mirror(tile: np.ndarray, first: int, last: int) -> None:
    """Fill rows first:last, left of the diagonal, with the transpose of the entries above it."""
    for top in range(first, last, 16):
        for left in range(0, top + 16, 256):
            for i in range(top, min(last, top + 16)):
                for j in range(np.uint64(left), np.uint64(min(i, left + 256))):
                    tile[np.uint64(i), j] = tile[j, np.uint64(i)]


@inner
def _copy(
    entries: np.ndarray, height: int, width: int, out: np.ndarray, top: int, left: int
) -> None:
    for i in range(height):
        if width == entries.shape[1]:
            store(out, (top + i) * out.shape[1] + left, load(entries, i * width))
        else:
            for j in range(width):
                out[top + i, left + j] = entries[i, j]


@jit_brief
def group_boxes(columns: Rows, lines: int) -> np.ndarray:
    """The lowest and highest value on each line, in each group of columns: 2 × lines × groups."""
    groups = (len(columns.norms) + GROUP - 1) // GROUP
    boxes = np.empty((2, lines, groups), columns.norms.dtype)
    panel = _lines(lines, columns.norms)
    for g in range(groups):
        at = g * GROUP % panel.shape[1]
        if at == 0:
            _pack(columns, g * GROUP, panel)
        for f in range(lines):
            low = high = load_short(panel, f * panel.shape[1] + at)
            for lane in range(at, at + GROUP, lanes(low)):
                values = load_short(panel, f * panel.shape[1] + lane)
                low, high = min(low, values), max(high, values)
            boxes[0, f, g], boxes[1, f, g] = -largest(0.0 - low), largest(high)
    return boxes


@inner
def _box_distances(measure: int, panel: np.ndarray, boxes: np.ndarray, out: np.ndarray) -> None:
    """For each group of columns, a lower bound on its distance from the panel's rows."""
    for g in range(len(out)):
        out[g] = 0
    zero = out[0]
    for f in range(1, len(panel)):
        line = load(panel, f * panel.shape[1])
        low, high = -largest(0.0 - line), largest(line)
        for g in range(len(out)):
            apart = max(max(boxes[0, f, g] - high, low - boxes[1, f, g]), zero)
            out[g] += apart * apart if measure == SQUARED else apart


@inner
def _add_terms(terms: GroupedTerms, group: int, entries: np.ndarray, totals: np.ndarray) -> None:
    for run in range(terms.groups[group], terms.groups[group + 1]):
        for first in range(terms.runs[run], terms.runs[run + 1], RUN):
            # A float32 sum that starts at 0 is often subnormal, which is slow on some processors.
            total = splat(1e-30 if entries.itemsize == 4 else 0.0, load(entries, 0))
            for k in range(np.uint64(first), np.uint64(min(first + RUN, terms.runs[run + 1]))):
                total = total + load(entries, terms.offsets[k] * lanes(total)) * terms.weights[k]
            add_to_float64(totals, terms.totals[run] * lanes(total), total)


@inner
def _add_transposed(
    entries: np.ndarray, count: int, weights: np.ndarray, row: int, totals: np.ndarray, column: int
) -> None:
    """Add `count` lines of entries, times the weights from `row` on, to totals from `column` on."""
    width, short = entries.shape[1], lanes(load_short(entries, 0))
    for side in range(2):
        first, out = side * weights.shape[1] + row, (side * totals.shape[1] + column) * short
        if not largest(load(weights, first)) > 0:
            continue
        a, b = load_short(weights, first), load_short(weights, first + short)
        c, d = load_short(weights, first + 2 * short), load_short(weights, first + 3 * short)
        for j in range(count):
            at = j * width
            total = load_short(entries, at) * a + (1e-30 if entries.itemsize == 4 else 0.0)
            total = total + load_short(entries, at + short) * b
            total = total + load_short(entries, at + 2 * short) * c
            add_to_float64(totals, out + j * short, total + load_short(entries, at + 3 * short) * d)


@jit
def add_product(
    formula: Formula,
    binary: bool,
    lines: int,
    rows: Rows,
    columns: Rows,
    first: int,
    last: int,
    terms: GroupedTerms,
    extra: np.ndarray,
    boxes: np.ndarray,
    cutoff: float,
    totals: np.ndarray,
    row_weights: np.ndarray,
    column_totals: np.ndarray,
) -> int:
    """Add K(rows, columns[first:last]) times the terms to totals, which is panels × totals × lanes.

    `extra` has the overlaps of features with no line, as those columns × padded rows. `binary`
    selects the route in binary.py. Given `boxes`, a group of columns further than `cutoff` from a
    panel is skipped. Returns how many entries were computed.

    The same entries can serve the transposed product. `row_weights` then has the sizes of the rows'
    positive and negative coefficients, and `column_totals` is 2 × columns × a short line.
    """
    panel, entries = _lines(lines, rows.norms), _lines(GROUP, rows.norms)
    width, computed = panel.shape[1], 0
    distances = np.empty(boxes.shape[2], boxes.dtype)
    for p in range(len(totals)):
        _pack(rows, p * width, panel)
        if boxes.size:
            _box_distances(formula.measure, panel, boxes, distances)
        if binary:
            to_factors(formula.gamma, panel)
        for start in range(first, last, GROUP):
            if boxes.size and distances[start // GROUP] > cutoff:
                continue
            count = min(GROUP, last - start)
            extra_at = (start - first) * extra.shape[1] + p * width
            if binary:
                fill_from_factors(panel, columns, start, count, entries)
            else:
                pairs = PanelRun(count, 0, 0, start, 1, extra_at, 0)
                fill(formula, pairs, panel, columns, extra, entries)
            _add_terms(terms, start // GROUP, entries, totals[p])
            if row_weights.size:
                _add_transposed(entries, count, row_weights, p * width, column_totals, start)
            computed += count * min(width, len(rows.norms) - p * width)
    return computed


@jit_brief
def _pack_all(rows: Rows, lines: int) -> np.ndarray:
    width = LINE_BYTES // rows.norms.itemsize
    panels = _lines((len(rows.norms) + width - 1) // width * lines, rows.norms)
    for p in range(len(panels) // lines):
        _pack(rows, p * width, panels[p * lines : (p + 1) * lines])
    return panels


@jit_brief
def diagonal_of(formula: Formula, norms: np.ndarray) -> np.ndarray:
    """K(x, x) from each row's norm, padded to whole lines."""
    width = LINE_BYTES // norms.itemsize
    diagonal = np.ones(len(norms) + -len(norms) % width, norms.dtype)
    if formula.measure == DOT and formula.transform != JACCARD:
        for i, norm in enumerate(norms):
            diagonal[i] = norm
        finish(formula, diagonal, 0, len(diagonal))
    return diagonal


@jit
def start_block(
    formula: Formula, lines: int, rows: Rows, filled: np.ndarray
) -> tuple[np.ndarray, ...]:
    """A Block's slots, diagonal and panels, given the rows that its matrix already holds."""
    slots = np.full(len(rows.norms) + 1, -1)
    slots[-1] = len(filled)
    for slot, row in enumerate(filled):
        slots[row] = slot
    return slots, diagonal_of(formula, rows.norms), _pack_all(rows, lines)
