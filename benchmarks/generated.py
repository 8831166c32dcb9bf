"""Generated workloads, which vary what the public ones hold fixed."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import normalize, scale

from benchmarks.workloads import Workload, narrow_indices

Data = tuple[Any, np.ndarray]


def clusters(rows: int, seed: int, columns: int = 20, classes: int = 2, **more: Any) -> Data:
    informative = min(columns // 2, 40)
    options = {"n_redundant": columns // 2, "n_clusters_per_class": 3, "flip_y": 0.02} | more
    X, y = make_classification(
        rows, columns, n_informative=informative, n_classes=classes, random_state=seed, **options
    )
    return scale(X), y


def chessboard(rows: int, seed: int) -> Data:
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 4, (rows, 2))
    return X, (X + rng.normal(0, 0.04, X.shape)).astype(int).sum(axis=1) % 2


def surface(rows: int, seed: int) -> Data:
    """Friedman's first regression: five columns matter, five do not, and noise is a fifth of y."""
    X, y = make_friedman1(rows, noise=1.0, random_state=seed)
    return scale(X), scale(y)


def counts(rows: int, seed: int, columns: int, mean: float) -> Data:
    """Word counts: a few common words, many rare ones, and each of 8 topics with its favourites."""
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(0, 0.5, (8, columns)) / np.arange(3, columns + 3) ** 0.9
    topics, length = rng.integers(8, size=rows), int(mean)
    words = np.empty((rows, length), int)
    for topic, rate in enumerate(rates):
        words[topics == topic] = rng.choice(
            columns, ((topics == topic).sum(), length), p=rate / rate.sum()
        )
    X = sparse.csr_matrix(
        (np.ones(words.size), (np.repeat(np.arange(rows), length), words.ravel())), (rows, columns)
    )
    return X, topics % 2


def text(rows: int, seed: int) -> Data:
    X, y = counts(rows, seed, 30_000, 60)
    return narrow_indices(normalize(X)), y


def histograms(rows: int, seed: int) -> Data:
    X, y = counts(rows, seed, 64, 60)
    return X.toarray() / 60, y


def fingerprints(rows: int, seed: int) -> Data:
    X, y = counts(rows, seed, 1024, 70)
    return X.toarray().clip(0, 1), y


def _clusters(**options: Any) -> Callable[[int, int], Data]:
    return lambda rows, seed: clusters(rows, seed, **options)


def cauchy(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """A kernel function, as a user might write one."""
    return 1 / (1 + 0.1 * euclidean_distances(A, B, squared=True))


class Case(NamedTuple):
    generator: Callable[[int, int], Data]
    # Training rows, and scikit-learn's parameters.
    rows: int
    settings: dict[str, Any]
    dtype: str = "f4"
    weighted: bool = False
    matrix: str | None = None
    test_rows: int = 5000


# γ = "scale" is 0.05 on the 20 standardised columns.
VARIED = {
    "defaults": Case(clusters, 40_000, {}),
    "float64": Case(_clusters(columns=12), 40_000, {"C": 4}, dtype="f8"),
    "C-0.01": Case(clusters, 25_000, {"C": 0.01}),
    "C-100": Case(clusters, 25_000, {"C": 100}),
    "gamma-0.0005": Case(clusters, 25_000, {"gamma": 0.0005}),
    "gamma-5": Case(clusters, 15_000, {"gamma": 5}),
    "2-columns": Case(chessboard, 50_000, {"C": 10, "gamma": 4}),
    "2000-columns": Case(_clusters(columns=2000), 8000, {}),
    "linear": Case(clusters, 20_000, {"kernel": "linear"}),
    "poly": Case(clusters, 25_000, {"kernel": "poly", "coef0": 1}),
    "poly-500-columns": Case(_clusters(columns=500), 15_000, {"kernel": "poly", "coef0": 1}),
    "sigmoid": Case(clusters, 25_000, {"kernel": "sigmoid", "gamma": 0.005}),
    "laplacian": Case(clusters, 12_000, {"kernel": "laplacian", "gamma": 0.05, "C": 4}),
    "chi2": Case(histograms, 5000, {"kernel": "chi2", "gamma": 1}),
    "tanimoto": Case(fingerprints, 12_000, {"kernel": "tanimoto"}),
    "function": Case(clusters, 12_000, {"kernel": cauchy, "C": 4}),
    "precomputed": Case(clusters, 14_000, {"C": 4}, dtype="f8", matrix="array"),
    "gram-store": Case(clusters, 14_000, {"C": 4}, dtype="f8", matrix="store"),
    "sparse-text": Case(text, 15_000, {"gamma": 1}),
    "10-classes": Case(_clusters(columns=50, classes=10), 20_000, {"C": 4}),
    "100-classes": Case(_clusters(columns=50, classes=100), 10_000, {"C": 4}, test_rows=2000),
    "rare-class": Case(
        _clusters(weights=[0.99], flip_y=0.002), 60_000, {"class_weight": "balanced"}
    ),
    "noisy-weighted": Case(_clusters(flip_y=0.4), 25_000, {"C": 2}, weighted=True),
    "regression": Case(surface, 20_000, {}),
    "novelty": Case(clusters, 20_000, {"nu": 0.1}),
    "predict-1": Case(clusters, 10_000, {}, test_rows=1),
    "predict-10-million": Case(chessboard, 2000, {"C": 10, "gamma": 4}, test_rows=10_000_000),
}
LONG_REGRESSION = Case(surface, 100_000, {})


def varied(names: list[str], seed: int) -> Iterator[Workload]:
    return (generate(name, VARIED[name], seed) for name in names)


def generate(name: str, case: Case, seed: int) -> Workload:
    rows, settings = case.rows, case.settings
    X, y = case.generator(rows + case.test_rows, seed)
    X = X.astype(case.dtype)
    weights = np.random.default_rng(seed).lognormal(0, 0.7, rows) if case.weighted else None
    task = "regression" if y.dtype.kind == "f" else "classification"
    if "nu" in settings:
        task, y = "novelty", np.ones(len(y))
    return Workload(
        name, X[:rows], y[:rows], X[rows:], y[rows:], settings, weights, task, case.matrix
    )


def mixture(rows: int, seed: int) -> Data:
    """Sixteen overlapping Gaussian clusters in ten columns, half of them in each class."""
    rng = np.random.default_rng(seed)
    # The centres are the same for every seed, so that the classes always overlap as much.
    centres, cluster = np.random.default_rng(0).normal(size=(16, 10)), rng.integers(16, size=rows)
    return scale(centres[cluster] + rng.normal(0, 0.85, (rows, 10))), cluster % 2


def skewed(rows: int, seed: int) -> Data:
    """Eighteen columns, half of them log-normal, with a smooth boundary and much noise."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(rows, 18))
    waves = np.sin(hidden @ rng.normal(0, 0.25, (18, 6)) + rng.uniform(0, 6, 6))
    score = scale(waves @ rng.normal(size=6)) + rng.normal(0, 0.6, rows)
    X = np.where(np.arange(18) % 2, np.exp(0.6 * hidden), hidden)
    return scale(X), (score > np.median(score)).astype(int)


def noisy_surface(rows: int, seed: int) -> Data:
    """Friedman's first regression, with noise that puts a third of the rows off the tube."""
    X, y = make_friedman1(rows, noise=0.5, random_state=seed)
    return scale(X), scale(y)


# Large, noisy tables, in which a fifth to a half of the rows are support vectors.
NOISY = {
    "mixture": Case(mixture, 400_000, {}, test_rows=50_000),
    "skewed": Case(skewed, 300_000, {}, test_rows=50_000),
    "flipped": Case(_clusters(flip_y=0.1), 300_000, {}, test_rows=50_000),
    "noisy-surface": Case(noisy_surface, 300_000, {}, test_rows=50_000),
    "mixture-million": Case(mixture, 1_000_000, {}, test_rows=50_000),
}
