"""Checking a model's optimality from the data alone, with nothing kept from its fit."""

import math
from typing import NamedTuple

import numpy as np

from kernelpipe.kernels.hashes import row_hashes
from kernelpipe.kernels.operators.interface import KernelOperator
from kernelpipe.kernels.shards import AnyRows, Shards
from kernelpipe.kernels.tiles.rounding import FLOAT64
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.targets import TrainingSet, targets_of
from kernelpipe.model.fitted import Model
from kernelpipe.solver.problem import check_kkt

# The relative errors that rounding can explain in a bound, in Σβ and in the objective.
BOX, SUM, OBJECTIVE = 1e-12, 1e-9, 1e-4


class Audit(NamedTuple):
    """The gap and the objective are None where the rows are not the model's."""

    kkt_gap: float | None
    objective: float | None
    faults: list[str]


def audit(
    model: Model,
    X: AnyRows,
    y: np.ndarray | None,
    weights: np.ndarray | None,
    options: FitOptions,
    operator: KernelOperator,
) -> Audit:
    """Check a refined model on its training rows X, and the labels or targets y."""
    support, hashes = model.support, X.hashes if isinstance(X, Shards) else row_hashes(X)
    has_vectors = support.max(initial=0) < X.shape[0]
    if has_vectors and not model.kernel.family.is_precomputed:
        has_vectors = np.array_equal(hashes[support], row_hashes(model.vectors))
    if not has_vectors:
        fault = "The support vectors are not among these rows, at the places that they had."
        return Audit(None, None, [fault])
    targets, by_pair = targets_of(TrainingSet(X, y, weights), options), model.coefficients.tocsc()
    if len(targets.classes) != len(model.classes):
        return Audit(None, None, ["The rows have other classes than the model."])
    gaps, objectives, faults = [], [], []
    for pair, names in enumerate(targets.pairs):
        terms = slice(*by_pair.indptr[pair : pair + 2])
        columns, values = support[by_pair.indices[terms]], by_pair.data[terms] / options.unit
        rows = np.flatnonzero(np.isin(targets.codes, names) & (targets.bounds > 0))
        problem, beta = targets.problem(rows, targets.bounds[rows], names[0]), np.zeros(X.shape[0])
        beta[columns] = values
        point, beta = problem.origin(), beta[rows]
        bound = np.where(beta > 0, problem.upper, problem.lower)
        point.beta[:] = np.where(abs(beta - bound) <= BOX * abs(bound), bound, beta)
        point.residual[:] -= operator.product(rows, columns, values, FLOAT64).values
        now, intercept = check_kkt(point), (model.intercepts[pair] - targets.centre) / options.unit
        slack = model.tol + 2 * np.spacing(abs(model.intercepts[pair])) / options.unit
        holds = {
            "has coefficients outside their box": np.isin(columns, rows).all()
            and ((point.lower <= point.beta) & (point.beta <= point.upper)).all(),
            f"has coefficients that do not sum to {problem.total:g}": (
                abs(values.sum() - problem.total) <= SUM * abs(values).sum()
            ),
            f"has a gap of {now.gap:.3g}, above tol": now.gap <= model.tol,
            "has an intercept that disagrees with its coefficients": (
                now.max_up - slack <= intercept <= now.min_down + slack or now.gap > model.tol
            ),
        }
        name = "The model"
        if len(model.classes):
            name = "{} against {}".format(*model.classes[list(names)].tolist())
        faults += [f"{name} {fault}." for fault, ok in holds.items() if not ok]
        gaps.append(now.gap)
        objectives.append(problem.objective(point))
    objective = math.fsum(objectives)
    if not math.isclose(objective, model.outcome.objective, rel_tol=OBJECTIVE, abs_tol=1e-12):
        faults.append(f"The objective is {objective:.8g}, not {model.outcome.objective:.8g}.")
    return Audit(max(gaps), objective, faults)
