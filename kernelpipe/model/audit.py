"""A model's proof, worked out again from the data alone, with nothing kept from its fit."""

import math
from typing import NamedTuple

import numpy as np

from kernelpipe.kernels.hashes import row_hashes
from kernelpipe.kernels.operator import KernelOperator
from kernelpipe.kernels.rounding import FLOAT64
from kernelpipe.kernels.shards import AnyRows, Shards
from kernelpipe.model.fitted import Model
from kernelpipe.model.options import FitOptions, row_bounds
from kernelpipe.solver.problem import Point, survey

# What rounding alone can do to a bound, a sum or an objective, relative to its size.
BOX, SUM, OBJECTIVE = 1e-12, 1e-9, 1e-4


class Audit(NamedTuple):
    """The gap and the objective are None where the rows are not the model's."""

    kkt_gap: float | None
    objective: float | None
    faults: list[str]


def audit(
    model: Model,
    X: AnyRows,
    codes: np.ndarray,
    weights: np.ndarray | None,
    options: FitOptions,
    operator: KernelOperator,
) -> Audit:
    """Check a refined model on its training rows X, whose classes are model.classes[codes]."""
    support, hashes = model.support, X.hashes if isinstance(X, Shards) else row_hashes(X)
    is_theirs = support.max(initial=0) < len(codes)
    if is_theirs and model.kernel.name != "precomputed":
        is_theirs = np.array_equal(hashes[support], row_hashes(model.vectors))
    if not is_theirs:
        fault = "The support vectors are not among these rows, at the places that they had."
        return Audit(None, None, [fault])
    bounds, by_pair = row_bounds(options, model.classes, codes, weights), model.coefficients.tocsc()
    gaps, objectives, faults = [], [], []
    for pair, names in enumerate(zip(*np.triu_indices(len(model.classes), 1), strict=True)):
        terms = slice(*by_pair.indptr[pair : pair + 2])
        columns, values = support[by_pair.indices[terms]], by_pair.data[terms]
        rows = np.flatnonzero(np.isin(codes, names) & (bounds > 0))
        sign, beta = np.where(codes[rows] == names[0], 1.0, -1.0), np.zeros(len(codes))
        beta[columns] = values
        beta, bound = beta[rows], sign * bounds[rows]
        beta = np.where(abs(beta - bound) <= BOX * abs(bound), bound, beta)
        residual = sign - operator.product(rows, columns, values, FLOAT64).values
        point = Point(rows, np.minimum(bound, 0), np.maximum(bound, 0), beta, residual)
        now, intercept = survey(point), model.intercepts[pair]
        holds = {
            "has coefficients outside their box": np.isin(columns, rows).all()
            and ((point.lower <= beta) & (beta <= point.upper)).all(),
            "has coefficients that do not sum to 0": abs(values.sum()) <= SUM * abs(values).sum(),
            f"has a gap of {now.gap:.3g}, above tol": now.gap <= model.tol,
            "has an intercept that disagrees with its coefficients": (
                now.top - model.tol <= intercept <= now.bottom + model.tol or now.gap > model.tol
            ),
        }
        first, second = model.classes[list(names)].tolist()
        faults += [f"{first} against {second} {fault}." for fault, ok in holds.items() if not ok]
        gaps.append(now.gap)
        objectives.append(-beta @ (sign + residual) / 2)
    objective = math.fsum(objectives)
    if not math.isclose(objective, model.outcome.objective, rel_tol=OBJECTIVE, abs_tol=1e-12):
        faults.append(f"The objective is {objective:.8g}, not {model.outcome.objective:.8g}.")
    return Audit(max(gaps), objective, faults)
