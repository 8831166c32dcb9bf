"""Whether a kernel is an inner product, as far as a sample of its Gram matrix can show."""

from dataclasses import dataclass

import numpy as np

from kernelpipe.kernels.geometry.symmetry import ASYMMETRY, asymmetry_error
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.tiles.rounding import FLOAT32, FLOAT64

# Rows that are checked before training. Their eigenvalues take about a millisecond.
TRAINING_SAMPLE = 128
# The relative error allowed in entries. An eigenvalue moves by at most the norm of those errors.
# They are far above one rounding, because a kernel's formula may cancel.
ENTRY_ERROR = {FLOAT32: 4e-6, FLOAT64: 1e-11}


@dataclass(frozen=True)
class Mercer:
    """What a sample showed. A failure is proof, and a pass is only evidence."""

    # Symmetric, with no eigenvalue below −tolerance.
    is_psd: bool
    is_symmetric: bool
    # The smallest eigenvalue of the sample's matrix, averaged with its transpose.
    min_eigenvalue: float
    # How far below 0 rounding alone could put it.
    tolerance: float
    rows: int


def examine(operator: KernelOperator, size: int, seed: int | None) -> Mercer:
    """Check the kernel on `size` random rows."""
    return _verdict(operator, _sample(operator, size, seed)[1])


def check_sample(operator: KernelOperator) -> Mercer:
    """Check the kernel quickly, on the same rows each time, and refuse it if it is asymmetric."""
    rows, tile = _sample(operator, TRAINING_SAMPLE, 0)
    found = _verdict(operator, tile)
    if not found.is_symmetric:
        i, j = np.unravel_index(np.abs(tile - tile.T).argmax(), tile.shape)
        raise asymmetry_error(rows[i], rows[j], tile[i, j], tile[j, i])
    return found


def _sample(operator: KernelOperator, size: int, seed: int | None) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(seed)
    rows = np.sort(generator.choice(operator.size, min(size, operator.size), replace=False))
    # Given the same array twice, an operator would compute one triangle and mirror it.
    return rows, operator.tile(rows, rows.copy(), FLOAT64)


def _verdict(operator: KernelOperator, tile: np.ndarray) -> Mercer:
    scale = float(np.abs(tile).max()) or 1.0
    with np.errstate(over="ignore"):
        is_float32 = not operator.traits.is_built_in and np.array_equal(tile, tile.astype(FLOAT32))
    tile = tile / scale
    skew = tile - tile.T
    is_symmetric = bool(np.abs(skew).max() <= ASYMMETRY)
    error = ENTRY_ERROR[FLOAT32 if is_float32 else FLOAT64] * np.linalg.norm(tile)
    # A slight asymmetry is also rounding, and shows how large the rounding is.
    tolerance = scale * float(error + is_symmetric * np.linalg.norm(skew))
    least = scale * float(np.linalg.eigvalsh(tile - skew / 2)[0])
    return Mercer(is_symmetric and least >= -tolerance, is_symmetric, least, tolerance, len(tile))
