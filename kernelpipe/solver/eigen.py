"""The leading eigenvectors of the centred kernel matrix, by block Krylov from a Nyström start.

Passes over the matrix dominate the cost, and a block of vectors costs little more than one vector.
Each pass multiplies the residuals of the Ritz vectors, which then join the basis. The last passes
only correct those vectors slightly, so float32 is enough for them.
"""

from typing import NamedTuple

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.operators.matrix_products import SIDE, square_times, times
from kernelpipe.kernels.tiles.rounding import FLOAT32, FLOAT64, UNIT
from kernelpipe.limits import available_memory
from kernelpipe.solver.landmarks import random_landmarks

# A component is done when its residual is this share of its eigenvalue.
TOLERANCE = {FLOAT32: 1e-6, FLOAT64: 1e-10}
MOST_PASSES = 300
# Vectors in a block beyond those asked for. More make each pass slower, and the passes fewer.
SPARE = 12
# The basis and its image hold as many blocks as fit these bytes. Fewer blocks take more passes.
FEWEST_BLOCKS, MOST_BLOCKS, BASIS_BYTES = 3, 10, 600e6
# The random share of the start, without which a component that no landmark touches is missed.
RANDOM_SHARE = 1e-2
# Rounding may move an eigenvalue by this many units of roundoff times the uncentred matrix's norm.
NOISE = 16
# float32 is used if that error is under this share of the last eigenvalue.
FLOAT32_SHARE = 1e-3
# As in scikit-learn: the shares of the first eigenvalue that count as 0, and as truly negative.
NEGLIGIBLE, NEGATIVE = {FLOAT32: 2e-7, FLOAT64: 1e-12}, {FLOAT32: 5e-3, FLOAT64: 1e-5}


class Components(NamedTuple):
    # Descending, and exactly 0 where rounding could account for them.
    eigenvalues: np.ndarray
    # Rows × components. Each has length 1, and its largest entry is positive.
    eigenvectors: np.ndarray
    # A row x projects to K(x, rows) @ coefficients − offsets. Their type is the precision to use.
    coefficients: np.ndarray
    offsets: np.ndarray
    passes: int
    converged: bool


class _Found(NamedTuple):
    values: np.ndarray
    vectors: np.ndarray
    means: np.ndarray
    passes: int = 1
    converged: bool = True


def leading_components(
    operator: KernelOperator,
    count: int,
    seed: int | None,
    precision: np.dtype = FLOAT64,
    tol: float = 0.0,
    most_passes: int = MOST_PASSES,
) -> Components:
    """Kernel PCA. A `precision` of float32 is used only where it resolves every component."""
    size, count = operator.size, min(count, operator.size)
    width = -(-(count + count // 4 + SPARE) // 8) * 8
    is_whole = size <= max(SIDE, 2 * FEWEST_BLOCKS * width)
    _check_room(size, count, 4 * size if is_whole else (2 * FEWEST_BLOCKS + 4) * width)
    landmarks = random_landmarks(size, size if is_whole else max(SIDE, 2 * width), seed)
    sample, norm = _solved(operator, landmarks)
    # A built-in kernel's entries are as precise as they are asked to be, whatever the rows' type.
    given = FLOAT64 if operator.traits.is_built_in else precision
    if is_whole:
        return _finished(sample, count, NOISE * UNIT[FLOAT64] * norm, given, FLOAT64)
    # The diagonal shows any very long row that the sample has missed.
    growth = size / len(landmarks)
    norm = _in_range(max(growth * norm, np.abs(operator.diagonal(np.arange(size))).max()))
    is_coarse = NOISE * UNIT[FLOAT32] * norm > FLOAT32_SHARE * growth * sample.values[count - 1]
    dtype = FLOAT64 if is_coarse else precision
    noise = NOISE * UNIT[dtype] * norm
    start = _unit(_centred(times(operator, landmarks, sample.vectors[:, :width].astype(dtype))))
    random = np.random.default_rng(seed)
    start += RANDOM_SHARE * _unit(_centred(random.standard_normal(start.shape)))
    limits = max(tol, TOLERANCE[dtype]), norm, most_passes
    found = _iterate(operator, start, count, dtype, *limits)
    return _finished(found, count, noise, given, dtype)


def _solved(operator: KernelOperator, rows: np.ndarray) -> tuple[_Found, float]:
    """Return all components of just these rows, and the norm of their matrix before centring."""
    matrix = operator.tile(rows, rows, FLOAT64)
    _in_range(np.abs(matrix).max())
    means, norm = matrix.mean(axis=0), float(np.linalg.norm(matrix))
    values, vectors = np.linalg.eigh(_centred(_centred(matrix).T))
    return _Found(values[::-1], vectors[:, ::-1], means), norm


def _iterate(
    operator: KernelOperator,
    block: np.ndarray,
    count: int,
    dtype: np.dtype,
    tol: float,
    norm: float,
    most_passes: int,
) -> _Found:
    size, width = block.shape
    room = width * int(np.clip(BASIS_BYTES / (2 * block.nbytes), FEWEST_BLOCKS, MOST_BLOCKS))
    room = min(room, size // 2)
    basis, image = (np.empty((size, room), order="F") for _ in range(2))
    projected, used, passes, working = np.zeros((room, room)), 0, 0, dtype
    while True:
        block = _orthonormal(block, basis[:, :used])
        new = slice(used, used + block.shape[1])
        basis[:, new], used = block, new.stop
        if not passes:  # The first pass finds the columns' means too.
            block = np.column_stack([block, np.full(size, 1 / size)])
        block = square_times(operator, block.astype(working, order="C", copy=False))
        if not passes:
            block, means = block[:, :-1], block[:, -1].copy()
        image[:, new], passes = _centred(block), passes + 1
        projected[new, :used] = basis[:, new].T @ image[:, :used]
        values, rotation = (each[..., ::-1] for each in np.linalg.eigh(projected[:used, :used]))
        # What lies outside the basis is the residual. Unlike Kv − λv, it falls below rounding.
        block = _outside(image[:, :used] @ rotation[:, :width], basis[:, :used])
        residuals, allowed = _lengths(block), np.maximum(tol * values[:width], UNIT[dtype] * norm)
        is_open = residuals > allowed
        if not is_open[:count].any() or passes >= most_passes:
            vectors = basis[:, :used] @ rotation[:, :count]
            return _Found(values, vectors, means, passes, not is_open[:count].any())
        # The next block, and so its rounding, enters a component with weight residual / gap.
        errors, gaps = UNIT[FLOAT32] * norm * residuals, values[:width] - values[:width][-1]
        is_slight = (errors < allowed * gaps)[:count].all()
        block, working = block[:, is_open], FLOAT32 if is_slight else dtype
        if used + block.shape[1] > room:
            kept = max(width, room // 2)
            for top in range(0, size, SIDE):
                for part in (basis[top : top + SIDE], image[top : top + SIDE]):
                    part[:, :kept] = part[:, :used] @ rotation[:, :kept]
            projected[:kept, :kept], used = np.diag(values[:kept]), kept


def _orthonormal(block: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Centre the block and orthonormalise it against the basis, twice to remove rounding."""
    for _ in range(2):
        block = _outside(_centred(_unit(block)), basis)
        squares, rotation = np.linalg.eigh(block.T @ block)
        kept = squares > 1e-12 * squares[-1]
        block = block @ (rotation[:, kept] / np.sqrt(squares[kept]))
    return block


def _finished(
    found: _Found, count: int, noise: float, given: np.dtype, dtype: np.dtype
) -> Components:
    values, vectors = found.values[:count].copy(), found.vectors[:, :count].copy()
    if values[-1] < -max(noise, NEGATIVE[given] * values[0]) and found.converged:
        raise InputError(
            f"The kernel is not positive semidefinite: component {count} has a variance of "
            f"{values[-1]:.3g}. Ask for {np.sum(values > noise)} or fewer, or use another kernel."
        )
    values[values <= max(noise, NEGLIGIBLE[given] * values[0])] = 0
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])
    # Coefficients that sum to 0 centre a new row's kernel values on their own.
    coefficients = _centred(vectors / np.sqrt(np.where(values > 0, values, np.inf))).astype(dtype)
    offsets = found.means @ coefficients
    return Components(values, vectors, coefficients, offsets, found.passes, found.converged)


def _in_range(size: float) -> float:
    if not (1e-130 < size < 1e140 or size == 0):
        raise InputError("The kernel's values are too large or small to square. Scale the columns.")
    return size


def _check_room(size: int, count: int, vectors: int) -> None:
    if 8 * size * vectors > available_memory():
        raise InputError(
            f"{count:,} components of {size:,} rows take {8 * size * vectors / 1e9:.3g} GB to "
            f"find, and this machine has {available_memory() / 1e9:.3g} GB. Lower n_components."
        )


def _outside(block: np.ndarray, basis: np.ndarray) -> np.ndarray:
    block -= basis @ (basis.T @ block)
    return block


def _centred(block: np.ndarray) -> np.ndarray:
    block -= block.mean(axis=0)
    return block


def _unit(block: np.ndarray) -> np.ndarray:
    block /= np.maximum(_lengths(block), 1e-150)
    return block


def _lengths(block: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->j", block, block))
