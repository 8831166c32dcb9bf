"""A model's objective and gap, recomputed in float64 with none of kernelpipe's code."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.extmath import row_norms, safe_sparse_dot
from threadpoolctl import threadpool_limits

from benchmarks.workloads import Workload

# A float32 coefficient is at its bound only to float32's precision.
NEARLY = 1 - 1e-6


def gamma_of(workload: Workload) -> float:
    gamma = workload.settings.get("gamma", "scale")
    return (
        1 / (workload.X.shape[1] * workload.X.var(dtype=np.float64)) if gamma == "scale" else gamma
    )


def kernel_matrix(settings: dict[str, Any], gamma: float, X: Any, Y: Any) -> np.ndarray:
    name, coef0 = settings.get("kernel", "rbf"), settings.get("coef0", 0)
    if callable(name):
        return name(X, Y)
    if name in ("laplacian", "chi2"):
        return pairwise.pairwise_kernels(X, Y, metric=name, gamma=gamma, n_jobs=-1)
    K = safe_sparse_dot(X, Y.T, dense_output=True)
    if name == "rbf":
        K *= 2 * gamma
        K -= gamma * row_norms(X, squared=True)[:, None]
        K -= gamma * row_norms(Y, squared=True)
        return np.exp(K, out=K)
    if name == "tanimoto":
        return K / (row_norms(X, squared=True)[:, None] + row_norms(Y, squared=True) - K)
    if name == "poly":
        return (gamma * K + coef0) ** settings.get("degree", 3)
    return np.tanh(gamma * K + coef0) if name == "sigmoid" else K


def audit(workload: Workload, support: np.ndarray, dual_coef: np.ndarray) -> tuple[float, float]:
    """The objective summed over class pairs, and the worst pair's maximal violating pair."""
    X, y, settings = workload.X.astype(np.float64), workload.y, workload.settings
    bounds = np.full(len(y), settings.get("C", 1.0))
    if "class_weight" in settings:
        bounds = bounds * compute_sample_weight(settings["class_weight"], y)
    bounds = bounds * (1 if workload.weights is None else workload.weights)
    if workload.task != "classification":
        beta = np.zeros(len(y))
        beta[support] = dual_coef[0]
        scores = _product(settings, gamma_of(workload), X, X[support], beta[support])
        return _audit_single(workload, beta, scores, bounds)
    pairs = list(combinations(range(y.max() + 1), 2))
    beta = np.zeros((len(support), len(pairs)))
    for pair, (a, b) in enumerate(pairs):
        for own, line, sign in ((a, b - 1, 1), (b, a, -1)):
            mine = y[support] == own
            beta[mine, pair] = sign * np.abs(dual_coef[line, mine])
    scores = _product(settings, gamma_of(workload), X, X[support], beta)
    objective = gap = 0.0
    for pair, (a, b) in enumerate(pairs):
        sign, alpha = (y == a) * 1.0 - (y == b), np.zeros(len(y))
        alpha[support] = np.abs(beta[:, pair])
        residual = sign - scores[:, pair]
        below, above = alpha < bounds * NEARLY, alpha > 0
        top = residual[(sign > 0) & below | (sign < 0) & above].max()
        bottom = residual[(sign > 0) & above | (sign < 0) & below].min()
        objective -= (sign * alpha) @ (sign + residual) / 2
        gap = max(gap, top - bottom)
    return objective, gap


def _audit_single(
    workload: Workload, beta: np.ndarray, scores: np.ndarray, bounds: np.ndarray
) -> tuple[float, float]:
    """Of ½βᵀKβ − yᵀβ + ε|β|. In novelty detection y and ε are 0, and no β is negative."""
    y, epsilon, lowest = np.zeros(len(beta)), 0.0, np.zeros(len(beta))
    if workload.task == "regression":
        y, epsilon, lowest = workload.y, workload.settings.get("epsilon", 0.1), -bounds
    top = (y - scores - np.where(beta < 0, -epsilon, epsilon))[beta < bounds * NEARLY].max()
    bottom = (y - scores - np.where(beta > 0, epsilon, -epsilon))[beta > lowest * NEARLY].min()
    return beta @ (scores / 2 - y) + epsilon * np.abs(beta).sum(), max(top - bottom, 0.0)


def _product(
    settings: dict[str, Any], gamma: float, X: Any, Y: Any, beta: np.ndarray
) -> np.ndarray:
    step = 20_000 if sparse.issparse(Y) else 1024
    parts = [(Y[at : at + step], beta[at : at + step]) for at in range(0, len(beta), step)]

    def band(top: int) -> np.ndarray:
        return sum(
            kernel_matrix(settings, gamma, X[top : top + 512], Y) @ part for Y, part in parts
        )

    with threadpool_limits(1), ThreadPoolExecutor(4) as pool:
        return np.concatenate(list(pool.map(band, range(0, X.shape[0], 512))))
