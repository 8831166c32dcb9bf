"""The compiled tile code against plain float64 formulas."""

import numba
import numpy as np
import pytest
from scipy import sparse

from kernelpipe import KernelSVC, threads
from kernelpipe.errors import InputError
from kernelpipe.kernels.formulas import KERNELS, Kernel, as_matrix, resolve_kernel
from kernelpipe.kernels.operators.cached import for_one_solve
from kernelpipe.kernels.operators.factory import gram_tile, operator_for
from kernelpipe.kernels.tiles import vector
from kernelpipe.kernels.tiles.blocks import Space
from kernelpipe.model.early_votes import pairs_by_class, sure_winners
from kernelpipe.model.votes import winners, winners_by_elimination
from reference import kernel_matrix

FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]


def rows_of(shape, rng, size):
    """Rows that take each route through the tile code."""
    if shape == "narrow":
        return rng.normal(size=(size, 5))
    if shape == "mixed":
        flags = rng.random((size, 30)) < np.linspace(0.02, 0.98, 30)
        return np.hstack([rng.normal(3, 1, (size, 3)), flags * 0.7])
    if shape == "binary":
        return (rng.random((size, 60)) < 0.15) * 1.0
    if shape == "wide":
        return rng.normal(1, 1, (size, 601))
    kept = rng.random((size, 1500)) < 1.5 / np.arange(1, 1501) ** 0.8
    return rng.normal(size=kept.shape) * kept


@pytest.mark.parametrize("shape", ["narrow", "mixed", "binary", "wide", "text"])
@pytest.mark.parametrize("name", KERNELS)
def test_tiles_and_products_match_the_formula_within_their_bound(name, shape):
    rng = np.random.default_rng(len(name) + len(shape))
    for stored in FLOATS:
        for form in (np.asarray, sparse.csr_array):
            X, Y = (rows_of(shape, rng, size).astype(stored) for size in (333, 150))
            X, Y = (as_matrix(form(abs(Z) if name == "chi2" else Z)) for Z in (X, Y))
            gamma = rng.uniform(0.3, 2) / abs(Y).sum(axis=1).mean()
            K = kernel_matrix(name, X, Y, gamma, 3, 0.5)
            operator = operator_for(Kernel(name, gamma, 3, 0.5), Y).against(X)
            rows, columns = rng.permutation(333)[:301], rng.permutation(150)[:131]
            K = K[np.ix_(rows, columns)]
            weights = rng.normal(size=(131, 3)) * (rng.random((131, 3)) < 0.6)
            for dtype, close in zip(FLOATS, (2e-5, 1e-12), strict=True):
                with threads.using(2):
                    tile = operator.tile(rows, columns, dtype)
                    values, errors = operator.product(
                        rows, columns, sparse.csr_array(weights), dtype
                    )
                assert abs(tile - K).max() <= close * abs(K).max()
                assert np.all(abs(values - K @ weights) <= errors + 1e-13 * abs(K).max())
                assert errors.max() <= 1e4 * close * max(1, abs(K).max())


@pytest.mark.parametrize("dtype", FLOATS)
def test_exp2_keeps_its_stated_error(dtype):
    @numba.njit
    def apply(x):
        for at in range(0, len(x), vector.LINE_BYTES // x.itemsize):
            vector.store(x, at, vector.exp2(vector.load(x, at)))

    x = np.linspace(0, -40, 64 * 5000).astype(dtype)
    exact = np.exp2(x.astype(np.longdouble))
    apply(x)
    assert x[0] == 1 == x.max()
    assert abs(x / exact - 1).max() <= vector.EXP2_ERROR * np.finfo(dtype).eps / 2


@pytest.mark.parametrize("others", [0, 1, 400])
@pytest.mark.parametrize("width", [2, 200])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_near_rows_far_from_the_origin_keep_their_distance(others, width, form):
    X = np.full((2 + others, width), 10000, np.float32)
    X[1, 0] += 1
    X[2:] = np.random.default_rng(0).normal(size=(others, width)).clip(0)
    tile = gram_tile(Kernel("rbf", 1.0), as_matrix(form(X)), None, np.float32)
    assert tile[0, 1] == pytest.approx(np.exp(-1), abs=1e-6)


def test_far_groups_are_skipped_within_the_allowance():
    rng = np.random.default_rng(0)
    X, weights = rng.random((6000, 2)), rng.normal(size=6000)
    operator = operator_for(Kernel("rbf", 900.0), X)
    order = operator.neighbour_order(np.arange(6000))
    values, errors = operator.product(order, order, weights, FLOATS[1], allowance=1e-6)
    K = kernel_matrix("rbf", X[order], X[order], 900.0)
    assert np.all(abs(values - K @ weights) <= errors) and errors.max() < 2e-6
    assert operator.entry_count.computed < K.size / 2


def test_two_empty_rows_are_alike_under_tanimoto():
    X = as_matrix(np.array([[0, 0], [0, 0], [1, 0]], bool))
    assert gram_tile(Kernel("tanimoto"), X, X, np.float64).tolist() == [
        [1, 1, 0],
        [1, 1, 0],
        [0, 0, 1],
    ]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_gamma_scale_is_scikit_learns(form):
    X = np.random.default_rng(0).normal(size=(500, 90)).clip(0)
    for shift in (0, 1e6):
        gamma = resolve_kernel("rbf", "scale", 3, 0, as_matrix(form(X + shift))).gamma
        assert gamma == pytest.approx(1 / (90 * X.var()), rel=1e-8)


def test_rows_that_a_kernel_cannot_take_are_named():
    X = np.array([[1e30, -1.0], [2.0, 3.0]])
    with pytest.raises(InputError, match="negative"):
        gram_tile(Kernel("chi2"), X, None, np.float64)
    with pytest.raises(InputError, match="overflow float32"):
        gram_tile(Kernel("linear"), X, None, np.float32)
    with pytest.raises(InputError, match="overflows"):
        gram_tile(Kernel("poly", degree=9), X, None, np.float64)


@pytest.mark.parametrize("width", [3, 200])
def test_tiles_and_products_may_be_empty(width):
    operator = operator_for(Kernel("rbf"), np.random.default_rng(0).normal(size=(5, width)))
    some, none = np.arange(5), np.arange(0)
    for rows, columns in ((some, none), (none, some), (none, none)):
        assert operator.tile(rows, columns, operator.traits.precision).shape == (
            len(rows),
            len(columns),
        )
        found = operator.product(rows, columns, np.ones(len(columns)), operator.traits.precision)
        assert np.array_equal(found.values, np.zeros(len(rows)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_array_of_entries_gives_products_within_their_bound(dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    K = (X @ X.T).astype(dtype)
    K, rows, columns = np.maximum(K, K.T), rng.permutation(300)[:211], rng.permutation(300)[:97]
    training = operator_for(Kernel("precomputed"), K)
    weights = rng.normal(size=(97, 3)) * (rng.random((97, 3)) < 0.6)
    exact = K[np.ix_(rows, columns)].astype(np.longdouble) @ weights
    for operator in (training, training.against(K)):
        for given, expected in ((weights[:, 0], exact[:, 0]), (sparse.csr_array(weights), exact)):
            values, errors = operator.product(rows, columns, given, FLOATS[1])
            assert np.all(abs(values - expected) <= errors) and errors.max() < 1e-10
        assert not operator.product(rows, columns[:0], np.zeros(0), FLOATS[1]).values.any()


def test_kept_columns_and_mirrored_products_match_the_formula():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1800, 250)).astype(np.float32)
    K, everyone = kernel_matrix("rbf", X, X, 0.004), rng.permutation(1800)
    operator = for_one_solve(operator_for(Kernel("rbf", 0.004), X), everyone, Space(10**8))
    assert operator.traits.keeps_columns
    for count, dtype in zip((50, 900, 1500), (FLOATS[0], *FLOATS), strict=True):
        rows, columns = rng.permutation(1800)[:1600], rng.permutation(1800)[:count]
        weights = rng.normal(size=count)
        with threads.using(2):
            values, errors = operator.product(rows, columns, weights, dtype)
        assert np.all(abs(values - K[np.ix_(rows, columns)] @ weights) <= errors)
        assert errors.max() < 1e6 * np.finfo(dtype).eps


@pytest.mark.parametrize("classes", [2, 3, 40])
def test_elimination_finds_the_winner_of_all_pairs(classes):
    rng, pairs = np.random.default_rng(classes), classes * (classes - 1) // 2
    # Small whole numbers make ties, of scores and of votes.
    tile, intercepts = rng.integers(-2, 3, (500, 9)) * 1.0, rng.integers(-1, 2, pairs) * 1.0
    terms = sparse.csc_array(rng.integers(-1, 2, (9, pairs)) * 1.0)
    scores = tile @ terms + intercepts
    found = winners_by_elimination(
        tile, terms.indptr, terms.indices, terms.data, intercepts, classes
    )
    assert np.array_equal(found, winners(np.ascontiguousarray(scores), 0 * scores, classes)[0])


def test_guessing_the_winner_changes_no_vote():
    rng, y = np.random.default_rng(0), np.arange(6000) % 12
    # Classes on a ring, where each overlaps its neighbours and little else.
    angles = (y + rng.normal(0, 0.6, 6000)) * np.pi / 6
    X = np.c_[np.cos(angles), np.sin(angles), rng.normal(0, 0.1, 6000)] @ rng.normal(size=(3, 200))
    X = X.astype(np.float32)
    model = KernelSVC(gamma=0.002).fit(X, y).model_
    scores = kernel_matrix("rbf", X, model.vectors, 0.002) @ model.coefficients + model.intercepts
    expected = winners(np.ascontiguousarray(scores), 0 * scores, 12)[0]
    sides = pairs_by_class(model.coefficients, model.intercepts, model.n_support)
    found = sure_winners(
        operator_for(model.kernel, model.vectors).against(X), np.arange(6000), sides
    )
    assert np.all((found == expected) | (found < 0)) and (found >= 0).mean() > 0.9
    assert np.array_equal(model.predict(X), expected)
