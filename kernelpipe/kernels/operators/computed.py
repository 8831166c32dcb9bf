"""The operator for the built-in kernels, which computes entries as they are needed."""

import copy
import math
import threading
from functools import cached_property

import numpy as np
from scipy import sparse

from kernelpipe import threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Kernel, Matrix, stored_values
from kernelpipe.kernels.operators.interface import (
    EntryCount,
    LocalKernel,
    Product,
    Traits,
    signed_parts,
)
from kernelpipe.kernels.tiles import panels as loops
from kernelpipe.kernels.tiles.binary import are_binary
from kernelpipe.kernels.tiles.blocks import Block, Space
from kernelpipe.kernels.tiles.entries import Rows, formula_of
from kernelpipe.kernels.tiles.identical_rows import first_duplicates
from kernelpipe.kernels.tiles.overlaps import batch_sizes, overlaps_with, pick
from kernelpipe.kernels.tiles.rounding import (
    FLOAT32,
    FLOAT32_BOUND,
    FLOAT64,
    MARGIN,
    Rounding,
    column_sizes,
    entry_errors,
    finish_product,
    radii,
    rounding_of,
)
from kernelpipe.kernels.tiles.spans import spans
from kernelpipe.kernels.tiles.split_rows import SplitRows, arrange, split, take
from kernelpipe.kernels.tiles.tree_order import tree_order
from kernelpipe.kernels.tiles.vector import LINE_BYTES, SHORT_BYTES

# Nanoseconds for an entry's formula, and for each of its multiply-adds.
BASE_COST, WORK_COST = 0.25, 0.02
# float32 is the working precision if most rows' entries have a smaller relative error than this.
WORKING_ERROR = 1e-3
# float32 can hold numbers, and their products with coefficients, within this factor of 1.
FLOAT32_RANGE = 1e18
# A product with fewer rows or columns is too brief to repay bounding boxes.
BOXED_ROWS, BOXED_COLUMNS = 32, 128
# From this many rows and this share of negligible entries, products skip distant rows.
SKIPPING_ROWS, SKIPPING_SHARE = 2048, 0.4
# Rows of a symmetric tile computed at a time. Fewer waste less below the diagonal.
MIRRORED_ROWS = 192

_LIKE = {dtype: np.empty(0, dtype) for dtype in (FLOAT32, FLOAT64)}
_NONE = Product(np.zeros(0), np.zeros(0))
_ONE_WAY = {dtype: (np.empty((0, 0), dtype), np.empty((0, 0, 0))) for dtype in _LIKE}


def csr_parts(
    coefficients: np.ndarray | sparse.csr_array,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Unpack a vector or a CSR matrix for compiled code: indptr, indices, data and width."""
    if isinstance(coefficients, np.ndarray):
        count = len(coefficients)
        return np.arange(count + 1), np.zeros(count, np.int64), coefficients, 1
    indptr, outputs = coefficients.indptr.astype(np.int64), coefficients.indices.astype(np.int64)
    return indptr, outputs, coefficients.data, coefficients.shape[1]


class ComputedKernel(LocalKernel):
    def __init__(self, kernel: Kernel, Y: Matrix) -> None:
        self.kernel, self.formula = kernel, formula_of(kernel)
        self.layout, self.columns = arrange(self.formula, Y)
        self.column_radii = self._radii(Y, self.columns)
        self.column_sizes = column_sizes(self.formula, self.columns, self.column_radii)
        cost, self.entry_count = BASE_COST + WORK_COST * self.layout.work, EntryCount()
        self.traits = Traits(FLOAT64, cost, float64_is_free=self.layout.rare, is_built_in=True)
        self._set_rows(self.columns, self.column_radii)

    def against(self, X: Matrix) -> ComputedKernel:
        other = copy.copy(self)
        other.__dict__.pop("_skips_far_rows", None)
        source = split(self.formula, self.layout, X)
        other._set_rows(source, self._radii(X, source))
        return other

    def _radii(self, X: Matrix, source: SplitRows) -> np.ndarray:
        if self.kernel.family.needs_nonnegative and stored_values(X).min(initial=0) < 0:
            raise InputError(
                f"The {self.kernel.name} kernel takes no negative values, but the rows have some. "
                "Scale them to [0, 1], or choose another kernel."
            )
        radius = radii(self.formula, source.extents)
        if not (radius.max() < 1e140 and source.extents.max() < 1e300):
            raise InputError(
                f"The {self.kernel.name} kernel overflows on these rows. Scale the columns."
            )
        return radius

    def _set_rows(self, source: SplitRows, radius: np.ndarray) -> None:
        self.rows, self.radii, self.size = source, radius, len(radius)
        sources = (source,) if source is self.columns else (source, self.columns)
        self._roundings: dict[np.dtype, Rounding] = {
            dtype: rounding_of(self.formula, self.layout, dtype, *sources) for dtype in _LIKE
        }
        scales = [self.kernel.gamma, radius.max() ** 2, self.column_radii.max() ** 2]
        if not self.kernel.decays:
            scales += [each.extents.max() for each in sources]
        in_range = all(1 / FLOAT32_RANGE < scale < FLOAT32_RANGE for scale in scales)
        if self.kernel.family.has_unit_diagonal and not self.kernel.decays:
            # Such a kernel is a ratio, so the smallest rows matter too.
            in_range &= all(s.extents.min(where=s.extents > 0, initial=1) > 1e-30 for s in sources)
        errors = entry_errors(self.formula, self._roundings[FLOAT32], source)
        is_accurate = 2 * np.count_nonzero(errors < WORKING_ERROR) > self.size
        self.traits = self.traits._replace(
            precision=FLOAT32 if in_range and is_accurate else FLOAT64,
            is_sure_in_float32=bool(in_range and errors.max() < FLOAT32_BOUND),
            worst_error=errors.max(),
            is_binary=are_binary(self.formula, self.layout, *sources),
        )

    def tile(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype, out: np.ndarray | None = None
    ) -> np.ndarray:
        tile = np.empty((len(rows), len(columns)), dtype) if out is None else out
        # A symmetric tile of costly entries is computed above the diagonal, and mirrored.
        mirrored = rows is columns and self.rows is self.columns and self._has_overlaps
        taken = pick(self.layout, self.rows, rows, _LIKE[dtype])
        across, down = batch_sizes(self.layout)
        down = min(down, MIRRORED_ROWS if mirrored else 4096)

        def fill(span: slice) -> None:
            panelled = pick(self.layout, self.columns, columns[span], _LIKE[dtype])
            overlaps = overlaps_with(self.formula.measure, self.layout, panelled)
            height = span.stop if mirrored else len(rows)
            for first in range(0, height, down):
                threads.check_cancelled()
                last, skip = min(height, first + down), max(0, first - span.start) * mirrored
                pair = taken.rows, first, last, panelled.rows
                extra = overlaps(taken, first, last, skip)
                loops.fill_tile(
                    self.formula, self.layout.lines, *pair, extra, tile, span.start, skip
                )
                self.entry_count.add((last - first) * (span.stop - span.start - skip))
            if mirrored:
                loops.mirror(tile, span.start, span.stop)

        most = across if self._has_overlaps else 512
        # A triangle's last spans are its longest, so they start first.
        threads.parallel_map(
            fill, spans(len(columns), self.traits.cost * len(rows), most, 1 + mirrored)[::-1]
        )
        return tile

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> Product:
        return self._multiply(rows, columns, coefficients, dtype, allowance, None)[0]

    def two_way_product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        row_coefficients: np.ndarray,
        dtype: np.dtype,
        allowance: float = 0.0,
    ) -> tuple[Product, Product]:
        return self._multiply(rows, columns, coefficients, dtype, allowance, row_coefficients)

    def _multiply(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray | sparse.csr_array,
        dtype: np.dtype,
        allowance: float,
        row_coefficients: np.ndarray | None,
    ) -> tuple[Product, Product]:
        """The product, and the transposed one. That is empty without `row_coefficients`."""
        formula, layout, like, count = self.formula, self.layout, _LIKE[dtype], len(columns)
        indptr, outputs, data, width = csr_parts(coefficients)
        terms, masses = loops.gather_terms(
            indptr, outputs, data, width, self.column_sizes.take(columns, axis=0), like
        )
        taken = pick(layout, self.columns, columns, like)
        boxes, reach = self._boxes(taken.rows, masses[:, 0], allowance * (len(rows) >= BOXED_ROWS))
        values, errors = np.empty((len(rows), width)), np.empty((len(rows), width))
        lanes, (across, step) = LINE_BYTES // dtype.itemsize, batch_sizes(layout)

        is_two_way = row_coefficients is not None
        transposed, lock = Product(*np.zeros((2, count))) if is_two_way else _NONE, threading.Lock()
        # The binary route's bound depends on which side of an entry is the row.
        is_binary, rounding = self.traits.is_binary and not is_two_way, self._roundings[dtype]
        skipped = allowance if boxes.size else 0.0
        if is_binary:
            rounding = rounding._replace(factors=float(taken.rows.norms.max(initial=0)))

        def multiply(span: slice) -> None:
            panelled = pick(layout, self.rows, rows[span], like)
            overlaps = overlaps_with(formula.measure, layout, panelled)
            pair = panelled.rows, taken.rows
            totals = np.zeros((-(-len(panelled.places) // lanes), 2 * width, lanes))
            weights, sums = _ONE_WAY[dtype]
            if row_coefficients is not None and row_coefficients[span].any():
                weights = np.zeros((2, len(totals) * lanes), dtype)
                weights[:, : len(panelled.places)] = signed_parts(row_coefficients[span])
                sums = np.zeros((2, count, SHORT_BYTES // dtype.itemsize))
            for first in range(0, count, step):
                threads.check_cancelled()
                last = min(count, first + step)
                extra = overlaps(taken, first, last, 0)
                work = *pair, first, last, terms, extra, boxes, reach, totals, weights, sums
                self.entry_count.add(
                    threads.aside(loops.add_product, formula, is_binary, layout.lines, *work)
                )
            about = formula, rounding, self.rows, self.radii, rows[span]
            finish_product(
                *about, totals, masses, len(terms.groups), skipped, values[span], errors[span]
            )
            if row_coefficients is not None and sums.size:
                mass = abs(row_coefficients[span]) @ self.column_sizes[rows[span]]
                # Further groups allow for adding up the lanes, and then all the spans.
                groups = 2 * len(totals) + 8 + len(rows) // 256
                part = self._transposed(columns, sums, mass, groups, dtype)
                with lock:
                    # No skipped entry is larger than `skipped` over the columns' mass.
                    transposed.values[:] += part.values
                    transposed.errors[:] += part.errors + skipped * mass[0] / max(
                        masses[0, 0], 1e-300
                    )

        most = min(across, (1 << 18) // width)
        threads.parallel_map(
            multiply,
            spans(len(rows), self.traits.cost * (count + 50), most, 1 if self._has_overlaps else 4),
        )
        shape = len(rows), *coefficients.shape[1:]
        return Product(values.reshape(shape), errors.reshape(shape)), transposed

    def _transposed(
        self, columns: np.ndarray, sums: np.ndarray, mass: np.ndarray, groups: int, dtype: np.dtype
    ) -> Product:
        """Bound the error of a transposed product, given its sums over `groups` groups of rows."""
        values, errors = np.empty((2, len(columns), 1))
        about = self.formula, self._roundings[dtype], self.columns, self.column_radii, columns
        totals = sums @ np.ones(sums.shape[2])
        finish_product(*about, totals[None], mass[None], groups, 0.0, values, errors)
        return Product(values[:, 0], errors[:, 0])

    def product_from_sums(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        totals: np.ndarray,
        dtype: np.dtype,
    ) -> Product:
        values, errors = np.empty((len(rows), 1)), np.empty((len(rows), 1))
        masses = np.array([np.abs(coefficients) @ self.column_sizes[columns]])
        about = self.formula, self._roundings[dtype], self.rows, self.radii, rows
        finish_product(*about, totals[None], masses, len(columns), 0.0, values, errors)
        return Product(values[:, 0], errors[:, 0])

    def entry_error(self, rows: np.ndarray) -> np.ndarray:
        shares = entry_errors(self.formula, self._roundings[FLOAT64], self.rows)[rows]
        return MARGIN * shares * self.radii[rows] * self.column_radii.max()

    def _boxes(
        self, columns: Rows, masses: np.ndarray, allowance: float
    ) -> tuple[np.ndarray, float]:
        """Return the columns' bounding boxes, and the distance beyond which they are skipped."""
        if allowance and len(columns.norms) >= BOXED_COLUMNS and self._skips_far_rows:
            # Boxes hold rounded values, which is why the reach is stretched a little.
            exponent = 1.02 * math.log(max(masses.max() / allowance, 3)) + 0.2
            return loops.group_boxes(columns, self.layout.lines), exponent / self.kernel.gamma
        return np.empty((0, 0, 0), columns.norms.dtype), 0.0

    def block(self, rows: np.ndarray, dtype: np.dtype, space: Space, likely: np.ndarray) -> Block:
        if self._has_overlaps:
            return super().block(rows, dtype, space, likely)
        matrix = space.matrix(len(rows), dtype)
        taken = take(self.rows, rows, _LIKE[dtype])
        slots, diagonal, panels = loops.start_block(self.formula, self.layout.lines, taken, likely)
        if len(likely):
            self.tile(rows[likely], rows, dtype, matrix)
            matrix[: len(likely), len(rows) :] = 0
        return Block(matrix, slots, diagonal, self.formula, self.layout.lines, panels, taken)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return loops.diagonal_of(self.formula, self.rows.norms[rows])[: len(rows)]

    def neighbour_order(self, rows: np.ndarray, always: bool = False) -> np.ndarray | None:
        is_wanted = not self._has_overlaps if always else self._skips_far_rows
        return tree_order(self.rows, self.layout.lines, rows.copy()) if is_wanted else None

    def first_duplicates(self, groups: np.ndarray) -> np.ndarray:
        return first_duplicates(self.rows, groups)

    @property
    def _has_overlaps(self) -> bool:
        return self.layout.wide or self.layout.rare

    @cached_property
    def _skips_far_rows(self) -> bool:
        """Whether so many entries are negligible that it pays to skip distant rows."""
        size = len(self.column_radii)
        if not self.kernel.family.is_shift_invariant or self._has_overlaps or size < SKIPPING_ROWS:
            return False
        rows, columns = (np.arange(64) * count // 64 for count in (self.size, size))
        return bool(
            np.mean(self.tile(rows, columns, self.traits.precision) < 1e-10) > SKIPPING_SHARE
        )
