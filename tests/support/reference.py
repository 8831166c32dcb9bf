"""Plain float64 twins of the product's numerics. Nothing here imports kernelpipe."""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)


def kernel_matrix(name, X, Y, gamma=1.0, degree=3, coef0=0.0):
    X, Y = dense(X), dense(Y)
    if name == "rbf":
        return np.exp(-gamma * cdist(X, Y, "sqeuclidean"))
    if name == "laplacian":
        return np.exp(-gamma * cdist(X, Y, "cityblock"))
    if name == "chi2":
        with np.errstate(invalid="ignore"):
            return np.exp(-gamma * np.array([np.nansum((x - Y) ** 2 / (x + Y), 1) for x in X]))
    dot = X @ Y.T
    if name == "tanimoto":
        union = (X * X).sum(1)[:, None] + (Y * Y).sum(1) - dot
        return np.divide(dot, union, out=np.ones_like(dot), where=union > 0)
    if name == "poly":
        return (gamma * dot + coef0) ** degree
    return np.tanh(gamma * dot + coef0) if name == "sigmoid" else dot


def audit(model, K, y, bounds):
    """The objective and the worst gap of a model laid out like SVC. Asserts it is feasible."""
    objective, gap = 0.0, 0.0
    coefficients, classes = dense(model.dual_coef_), model.classes_
    flip = -1 if len(classes) == 2 else 1
    for pair, (a, b) in enumerate(combinations(range(len(classes)), 2)):
        beta = np.zeros(len(y))
        for own, line in ((a, b - 1), (b, a)):
            mine = y[model.support_] == classes[own]
            beta[model.support_[mine]] = flip * coefficients[line, mine]
        rows = np.flatnonzero(np.isin(y, classes[[a, b]]) & (bounds > 0))
        sign, beta, bound = np.where(y[rows] == classes[a], 1.0, -1.0), beta[rows], bounds[rows]
        assert np.all(sign * beta >= 0) and np.all(sign * beta <= bound * (1 + 1e-12))
        assert abs(beta.sum()) <= 1e-9 * max(1, abs(beta).sum())
        residual = sign - K[np.ix_(rows, rows)] @ beta
        at_bound, at_zero = sign * beta >= bound * (1 - 1e-12), beta == 0
        top = residual[np.where(sign > 0, ~at_bound, ~at_zero)].max()
        bottom = residual[np.where(sign > 0, ~at_zero, ~at_bound)].min()
        intercept, slack = flip * model.intercept_[pair], max(top - bottom, 0) + 1e-3
        assert top - slack <= intercept <= bottom + slack
        objective -= beta @ (sign + residual) / 2
        gap = max(gap, top - bottom)
    return objective, gap


def _spread_out(model, size):
    beta = np.zeros(size)
    beta[model.support_] = dense(model.dual_coef_)[0]
    return beta


def _gap(model, rising, falling):
    top, bottom = rising.max(initial=-np.inf), falling.min(initial=np.inf)
    slack = max(top - bottom, 0) + 1e-3
    assert top - slack <= model.intercept_[0] <= bottom + slack
    return max(top - bottom, 0)


def audit_regression(model, K, y, bounds):
    """The same for SVR, in LIBSVM's own terms: two variables a row, one for each side."""
    beta = _spread_out(model, len(y))
    assert np.all(abs(beta) <= bounds * (1 + 1e-12))
    assert abs(beta.sum()) <= 1e-9 * max(1, abs(beta).sum())
    above, below, full = np.maximum(beta, 0), np.maximum(-beta, 0), bounds * (1 - 1e-12)
    over, under = y - K @ beta - model.epsilon, y - K @ beta + model.epsilon
    rising = np.concatenate([over[above < full], under[below > 0]])
    falling = np.concatenate([over[above > 0], under[below < full]])
    objective = beta @ K @ beta / 2 - y @ beta + model.epsilon * abs(beta).sum()
    return objective, _gap(model, rising, falling)


def audit_one_class(model, K, bounds):
    beta = _spread_out(model, len(K))
    assert np.all(beta >= 0) and np.all(beta <= bounds * (1 + 1e-12))
    assert abs(beta.sum() - model.nu * bounds.sum()) <= 1e-9 * beta.sum()
    slope = -K @ beta
    return beta @ K @ beta / 2, _gap(model, slope[beta < bounds * (1 - 1e-12)], slope[beta > 0])
