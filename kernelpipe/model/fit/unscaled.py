"""Refusing a Nyström model that unscaled columns have spoilt.

Under a linear or polynomial kernel, large columns hide the small ones from the landmarks, and slow
the descent. Refinement repairs that, but an unrefined model has no KKT gap to reveal it.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import Matrix, as_matrix
from kernelpipe.kernels.operators.factory import operator_for
from kernelpipe.model.fit.fitting import fit_model
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.targets import TrainingSet
from kernelpipe.model.fitted import Model
from kernelpipe.tasks import TASKS

# Half of these rows train a model on scaled columns, and the other half score both models.
SAMPLE = 2000
# Columns count as scaled while their largest value is within this factor of 1 and of every range.
LARGE = 10
# By how much the scaled model's skill must be higher, beyond the noise of the sample.
CLEAR_LEAD = 0.1


def check_scaling(model: Model, data: TrainingSet, options: FitOptions) -> None:
    """Refuse an unrefined model if the same fit of some standardised rows is clearly better."""
    if options.refine or data.y is None or not model.kernel.family.is_polynomial:
        return
    X: Any = data.X
    weights = np.full(len(data.y), 1.0 if data.weights is None else data.weights)
    sample = np.random.default_rng(0).permutation(np.flatnonzero(weights))[:SAMPLE]
    rows, y, weights = as_matrix(X[sample]), np.asarray(data.y)[sample], weights[sample]
    train, test = slice(0, None, 2), slice(1, None, 2)
    if _are_scaled(rows) or min(len(np.unique(y[half])) for half in (train, test)) < 2:
        return
    scaled, kernel = _standardised(rows), replace(model.kernel, gamma=1 / rows.shape[1])
    if isinstance(options.class_weight, dict):  # The sample may lack a class that has a weight.
        by_class = dict.fromkeys(y.tolist(), 1.0) | options.class_weight
        options = replace(options, class_weight=by_class)
    fitted = as_matrix(scaled[train])
    operator = operator_for(kernel, fitted)
    other = fit_model(
        TrainingSet(fitted, y[train], weights[train]), kernel, options, operator
    ).model
    own, better = (
        _skill(each, as_matrix(inputs[test]), y[test])
        for each, inputs in ((model, rows), (other, scaled))
    )
    if better - own > CLEAR_LEAD + 1 / math.sqrt(len(sample)):
        raise InputError(
            f"The columns are not scaled, which spoils a Nyström model with the {kernel.name} "
            f"kernel. Where guessing scores 0 and a perfect model 1, it scores {own:.2f}, and one "
            f"on scaled columns {better:.2f}. Scale them (StandardScaler, or --scale standard), "
            "or let the fit refine."
        )


def _are_scaled(rows: Matrix) -> bool:
    ranges = rows.max(axis=0) - rows.min(axis=0)
    ranges = ranges.data if sparse.issparse(ranges) else ranges
    return bool(1 / LARGE <= abs(rows).max() <= LARGE * ranges.min(where=ranges > 0, initial=1))


def _standardised(rows: Matrix) -> Matrix:
    """Sparse rows are not centred, so that they stay sparse."""
    rows = rows.astype(np.float64)
    rows = rows if sparse.issparse(rows) else rows - rows.mean(axis=0)
    spreads = np.sqrt((rows * rows).mean(axis=0))
    return as_matrix(rows * (1 / np.where(spreads > 0, spreads, 1)))


def _skill(model: Model, rows: Matrix, y: np.ndarray) -> float:
    """R², or balanced accuracy on the same scale: 0 for guessing or worse, and at most 1."""
    found = model.predict(rows)
    if TASKS[model.task].has_numeric_target:
        return max(0.0, float(1 - np.square(found - y).mean() / y.var()))
    codes = np.unique(y, return_inverse=True)[1]
    recalls = np.bincount(codes, found == y) / np.bincount(codes)
    return max(0.0, float((recalls.sum() - 1) / (len(recalls) - 1)))
