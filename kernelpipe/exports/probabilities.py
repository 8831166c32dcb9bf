"""A calibrated model's probabilities, as a chain of NumPy and SciPy calls.

scikit-learn is removing SVC's own probabilities, and CalibratedClassifierCV has no sigmoids for
class pairs. This repeats model/calibration.py, because the pickle must load without kernelpipe.
"""

import copy
from functools import partial
from operator import methodcaller as call
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import safe_sparse_dot

from kernelpipe.exports.steps import function_steps, plain_pipeline
from kernelpipe.model.calibration import LEAST


def add_probabilities(svc: Any, sigmoids: np.ndarray) -> None:
    """Give this fitted SVC a `predict_proba` and a `predict_log_proba`."""
    classes, (slopes, offsets) = len(svc.classes_), sigmoids.T
    by_pairs = copy.copy(svc).set_params(decision_function_shape="ovo")
    wins = function_steps(
        scores=by_pairs.decision_function,
        by_pair=call("reshape", -1, len(sigmoids)),
        # With two classes, SVC flips the sign of its scores.
        slopes=partial(np.multiply, slopes if classes == 2 else -slopes),
        offsets=partial(np.add, -offsets),
        wins=expit,
        unsure=call("clip", LEAST, 1 - LEAST),
    )
    powers = FeatureUnion(function_steps(first=np.asarray, second=np.square))
    terms, constant = _coupling(classes)
    coupled = function_steps(
        terms=partial(safe_sparse_dot, b=terms, dense_output=True),
        form=partial(np.add, constant),
        square=call("reshape", -1, classes, classes),
        solve=partial(np.linalg.solve, b=np.ones(classes)),
        floor=partial(np.maximum, 0),
        shares=partial(normalize, norm="l1"),
    )
    steps = [*wins, ("powers", powers), *coupled]
    svc.predict_proba = plain_pipeline(steps).transform
    svc.predict_log_proba = plain_pipeline(steps + function_steps(log=np.log)).transform


def _coupling(classes: int) -> tuple[sparse.csr_array, np.ndarray]:
    """The coupling's matrix, flattened, as [w, w²] @ terms + constant, for the pairs' chances w.

    To a matrix of ones, the pair (a, b) adds (1 − w)² at (a, a), w² at (b, b), and w² − w at
    (a, b) and (b, a).
    """
    a, b = np.triu_indices(classes, 1)
    pairs = np.arange(len(a))

    def cells(rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        places = pairs, rows * classes + columns
        return sparse.csr_array((np.ones(len(a)), places), (len(a), classes**2))

    first, second, across = cells(a, a), cells(b, b), cells(a, b) + cells(b, a)
    terms = sparse.vstack([-2 * first - across, first + second + across], format="csr")
    return terms, 1 + first.sum(axis=0)
