"""The comparison of lifts, the kernel trick and approximations: its counts, measures and advice."""

from math import comb

import numba
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel
from sklearn.svm import SVC

from kernelpipe.kernels.formulas import Kernel
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.pipeline.comparison import fits, timing
from kernelpipe.pipeline.comparison.advice import advise
from kernelpipe.pipeline.comparison.fits import FitCost, Labelled, Trial, measure_fits
from kernelpipe.pipeline.comparison.grams import GramCost, measure_grams
from kernelpipe.pipeline.comparison.methods import (
    ExactLift,
    Fourier,
    Nystrom,
    TaylorLift,
    Trick,
    methods_of,
)
from kernelpipe.pipeline.comparison.winners import MeasuredMethod, leaders, winners

SQUARE, RBF = Kernel("poly", 1.0, 2, 0.0), Kernel("rbf", 0.2)


@pytest.fixture(autouse=True)
def few_fits(monkeypatch):
    """Each fit is timed once, on no more than the sample, and is never short of time."""
    monkeypatch.setattr(timing, "REPEATS", 1)
    monkeypatch.setattr(fits, "ENOUGH_SECONDS", -100)
    monkeypatch.setattr(fits, "MOST_SECONDS", 100)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_operations_match_counts_on_paper():
    # Each case is 10 rows of 2 features, and so 100 entries.
    # 3 monomials of 2 multiplications for each row, then 3 for each entry.
    assert ExactLift(SQUARE, 2).operations(10) == 10 * 6 + 100 * 3
    # 2 for x·y, 1 for γ and 1 for the square, or for the exponential.
    assert Trick(SQUARE, 2).operations(10) == Trick(RBF, 2).operations(10) == 100 * 4
    # 4 for a row's length and direction, then 1, 2 × 2 and 3 × 3 for degrees 0, 1 and 2.
    assert TaylorLift(RBF, normal(10, 2), 2).operations(10) == 10 * 18 + 100 * 6
    # 3 phases of 2, then a sine or cosine and a scaling for each of 6 features.
    assert Fourier(RBF, normal(10, 2), 6, 0).operations(10) == 10 * (6 + 12) + 100 * 6
    # 9 entries among 3 landmarks and 9 to invert their factor; a row has 3 entries and a triangle.
    assert Nystrom(RBF, normal(3, 2)).operations(10) == 9 * 4 + 9 + 10 * (3 * 4 + 6) + 100 * 3


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kernel", "formula", "limits"),
    [
        (RBF, rbf_kernel, {"lift": 1e-3, "trick": 1e-12, "nystrom": 0.02, "fourier": 0.12}),
        (
            Kernel("laplacian", 0.2),
            laplacian_kernel,
            {"trick": 1e-12, "nystrom": 0.15, "fourier": 0.12},
        ),
    ],
)
def test_each_method_gives_the_kernel_and_reports_its_true_error(kernel, formula, limits, form):
    X, landmarks = normal(100, 2) + 5, form(normal(1000, 2, seed=1) + 5)
    methods, true = methods_of(kernel, landmarks, None, 0), formula(X, gamma=0.2)
    costs = measure_grams(methods, form(X))
    assert [method.name for method in methods] == list(limits)
    for method in methods:
        error = np.abs(method.gram(method.prepare(form(X))) - true).max()
        assert error < limits[method.name]
        assert costs[method].max_error == pytest.approx(error, abs=1e-12)


def test_each_methods_accuracy_is_that_of_libsvm_on_its_features():
    X = normal(1000, 3)
    labels = np.hypot(X[:, 0], X[:, 1]) + 0.3 * normal(1000, seed=1) > 1.2
    training, held = Labelled(X[:300], labels[:300]), Labelled(X[300:], labels[300:])
    cases = [
        (ExactLift(SQUARE, 3), SVC(kernel="poly", degree=2, gamma=1)),
        (Trick(RBF, 3), SVC(gamma=0.2)),
        (TaylorLift(RBF, X, 1), SVC(kernel="linear")),
        (Fourier(RBF, X, 6, 0), SVC(kernel="linear")),
    ]
    for method, peer in cases:
        trial = measure_fits(method, training, held, 300, FitOptions()).trials[300]
        peer.fit(method.inputs(training.X), training.labels)
        assert trial.score == pytest.approx(peer.score(method.inputs(held.X), held.labels), 5e-3)


def test_a_run_that_compiles_is_not_timed(monkeypatch):
    ticks, double = iter([0, 100, 100, 101]), numba.njit(lambda x: 2 * x)
    numba.njit(lambda x: x)(1)  # Numba's own imports would also rule the first run out.
    clock = type("Clock", (), {"perf_counter": staticmethod(lambda: next(ticks))})
    monkeypatch.setattr(timing, "time", clock)
    assert timing.best_time(lambda: double(4)) == (8, 1)


def fitted(method, seconds, accuracy, power=1):
    """An entrant whose fit of 1,000 rows takes so long, and grows by that power."""
    trials = {
        rows: Trial(rows, seconds * (rows / 1000) ** power, 1e-6, rows // 10, accuracy)
        for rows in (500, 1000)
    }
    return MeasuredMethod(method, None, FitCost(trials, None, isinstance(method, Trick)))


def test_projections_follow_the_growth_that_was_measured():
    gram = GramCost(100, 1.0, 2.0, 8 * 100**2 + 5000, 8 * 100**2, 0.0, 0.0)
    assert (gram.seconds(1000), gram.bytes(1000)) == (10 + 200, 8 * 1000**2 + 50_000)
    trick, lift = (
        fitted(Trick(SQUARE, 2), 1, 0.9, 1.5).fit,
        fitted(ExactLift(SQUARE, 2), 1, 0.9).fit,
    )
    assert [trick.seconds(4000), lift.seconds(4000)] == pytest.approx([8, 4])
    affine = {n: Trial(n, 3 + n / 1000, 1e-6, 5, 0.9) for n in (1000, 2000, 4000)}
    assert FitCost(affine, None, False).seconds(50_000) == pytest.approx(53)
    assert [one.predict_seconds(4000) for one in (trick, lift)] == pytest.approx([4e-6, 1e-6])


def test_the_winner_changes_where_the_curves_cross():
    # 5n against n² / 1000.
    group = [fitted(ExactLift(SQUARE, 2), 5, 0.9), fitted(Trick(SQUARE, 2), 1, 0.9, power=2)]
    first, second = next(one for one in winners(group, 2000) if one["job"] == "fit")["leaders"]
    assert first == {"method": "trick", "from_rows": 500, "projected": False}
    assert second == {"method": "lift", "from_rows": pytest.approx(5000, 0.03), "projected": True}
    level = {"a": lambda n: 1.0, "b": lambda n: 1.05 if n < 50 else 0.95}
    assert leaders(level, 10, 1000) == [("a", 10)]


@pytest.mark.parametrize(("accuracy", "is_named"), [(0.948, True), (0.9, False)])
def test_advice_takes_the_best_kernel_its_quickest_route_and_a_close_rival(accuracy, is_named):
    poly = [
        fitted(ExactLift(SQUARE, 2), 5, 0.95),
        fitted(Trick(SQUARE, 2), 1, 0.95, power=2),
        fitted(Nystrom(SQUARE, normal(3, 2)), 1, accuracy),
    ]
    advice = advise([[fitted(Trick(RBF, 2), 0.1, 0.8)], poly], 1000, 10_000, "accuracy")
    assert advice.startswith("Use --kernel poly --degree 2")
    assert "the lift should fit 10,000 rows in about 50 s (the trick in 100 s)" in advice
    assert ("nystrom in 10 s" in advice) == is_named
    assert "the trick should fit 2,000 rows" in advise([poly], 1000, 2000, "accuracy")


def test_advice_ranks_scores_under_zero_and_names_no_best_kernel_without_scores():
    def advice(*scores):
        kernels = [[fitted(Trick(RBF, 2), 1, scores[0])], [fitted(Trick(SQUARE, 2), 2, scores[1])]]
        return advise(kernels, 1000, 1000, "R²")

    assert advice(None, -0.2).startswith("Use --kernel poly --degree 2")
    assert advice(None, None).startswith("With no score to choose a kernel by")


@pytest.mark.parametrize("unit", [1e6, 1e-6])
def test_a_regression_is_compared_by_held_out_r2_in_any_units(command, write_csv, unit):
    X = normal(600, 2)
    write_csv("t.csv", X, unit * (X[:, 0] * X[:, 1] + 0.1 * normal(600, seed=1)))
    done = command("compare t.csv --target label --task regression --degrees 2,3 -C 10")
    r2 = {(row["degree"], row["method"]): row["r2"] for row in done.record["rows"]}
    assert r2[2, "lift"] == pytest.approx(r2[2, "trick"], abs=1e-3) and r2[2, "lift"] > 0.97
    assert r2[3, "trick"] < 0.2 and r2[None, "fourier"] > 0.7
    assert all(row["accuracy"] is None for row in done.record["rows"]) and "R²" in done.messages


def test_novelty_is_timed_and_is_scored_only_with_labels(command, write_csv):
    X, labels = normal(600, 2), np.where(np.arange(600) % 20, 1, -1)
    write_csv("t.csv", X * np.where(labels > 0, 1, 20)[:, None], labels)
    line = "compare t.csv --task novelty --nu 0.1 --kernel rbf --gamma 0.1"
    done = command(f"{line} --no-target --drop label")
    assert all(row["fit_seconds"] and row["score"] is None for row in done.record["rows"])
    assert "It has no score" in done.messages and done.record["metric"] is None
    trick = command(f"{line} --target label").record["rows"][1]
    assert trick["score"] == trick["balanced_accuracy"] > 0.8
    write_csv("t.csv", X, abs(labels))
    assert command(f"{line} --target label").record["metric"] is None


def test_compare_measures_both_methods_and_counts_a_lift_too_large(command, write_csv):
    write_csv("wide.csv", rows := normal(600, 40))
    done = command("compare wide.csv --no-target --scale none --degrees 2,9 --coef0 1")
    exact = [row for row in done.record["rows"] if row["degree"] and row["exact"]]
    lift2, trick2, lift9, trick9 = exact
    assert [entry["dimension"] for entry in exact] == [861, 40, comb(49, 9), 40]
    assert lift2["peak_bytes"] >= 500 * 861 * 8 > trick2["peak_bytes"] >= 500 * 500 * 8
    assert 0 < lift2["max_error"] < 1e-13 * polynomial_kernel(rows, degree=2).max()
    assert lift2["measured"] and trick9["measured"] and trick9["seconds"] > 0
    assert not lift9["measured"] and lift9["operations"] > trick9["operations"]
    assert lift9["seconds"] is lift9["peak_bytes"] is lift9["max_error"] is None
    assert all(row["accuracy"] is row["fit_seconds"] is None for row in done.record["rows"])
    assert "not measured" in done.messages and "Gram matrix of 600 rows" in done.record["advice"]


def test_compare_without_data_shows_both_kernels_on_the_rings(command):
    done = command("compare")
    found = {(row["degree"], row["method"]): row for row in done.record["rows"]}
    assert [found[degree, "lift"]["dimension"] for degree in (2, 3, 4)] == [3, 4, 5]
    rbf = [method for degree, method in found if degree is None]
    assert rbf == ["lift", "trick", "nystrom", "fourier"]
    # The rings are 2.5 standard deviations from the circle between them, which an odd degree lacks.
    for (degree, _), row in found.items():
        assert row["accuracy"] < 0.75 if degree == 3 else row["accuracy"] > 0.975
    assert done.messages.strip().endswith(done.record["advice"])
    assert "Projected to all 4,000 rows" in done.messages


@pytest.mark.parametrize(
    ("options", "methods"),
    [
        ("--kernel linear", "lift trick nystrom"),
        ("--kernel poly --degree 2", "lift trick nystrom"),
        ("--kernel poly --degrees 3 --coef0 -0.1", "trick nystrom"),
        ("--kernel laplacian --landmarks 40", "trick nystrom fourier"),
        ("--kernel tanimoto", "trick nystrom"),
        ("--config job.toml", "trick nystrom"),
    ],
)
def test_each_kernel_has_its_own_methods_on_sparse_rows_of_many_classes(
    command, tmp_path, options, methods
):
    labels = np.arange(400) % 8
    X = sparse.random_array((400, 900), density=0.005, rng=0).tolil()
    X[np.arange(400), labels] = 3
    dump_svmlight_file(sparse.csr_matrix(X), labels, str(tmp_path / "rows.svm"), zero_based=False)
    (tmp_path / "job.toml").write_text('kernel = "chi2"')
    rows = command(f"compare rows.svm -C 100 {options}").record["rows"]
    assert [row["method"] for row in rows] == methods.split()
    assert next(row for row in rows if row["method"] == "trick")["accuracy"] > 0.9


def test_a_fit_that_is_stopped_gives_no_figures(command, flowers):
    done = command("compare flowers.csv --target label --kernel rbf --max-time 1e-9")
    assert done.status == 0 and "stopped short" in done.messages
    assert all(row["stopped"] and row["accuracy"] is None for row in done.record["rows"])


def test_a_target_that_is_no_class_leaves_the_gram_matrices(command, write_csv):
    write_csv("prices.csv", normal(1500, 2), normal(1500, seed=1))
    done = command("compare prices.csv --target label --kernel rbf")
    assert "No SVM is trained" in done.messages and done.record["features"] == 2
    assert all(row["measured"] and row["accuracy"] is None for row in done.record["rows"])


def test_of_very_many_classes_the_commonest_are_compared(command, write_csv):
    labels = np.repeat(np.arange(60), [2, 12] * 30)
    write_csv("many.csv", labels[:, None] + 0.01 * normal(len(labels), 1), labels)
    options = "--kernel chi2 --scale minmax --gamma 1000 --class-weight 0=3,1=2"
    done = command(f"compare many.csv --target label {options}")
    assert done.record["all_rows"] == 30 * 12 and "30 commonest classes, of 60" in done.messages
    assert done.record["rows"][0]["accuracy"] > 0.95


def test_the_fewest_rows_are_compared(command, write_csv):
    write_csv("two.csv", np.eye(2), ["a", "b"])
    record = command("compare two.csv --target label --holdout 0.9").record
    assert all(row["measured"] and row["accuracy"] is None for row in record["rows"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target nothing", "nothing"),
        ("--target label --landmarks 0", "Give 1 or more"),
        ("--target label --kernel cubic", "--kernel is 'cubic'"),
        ("--target label --class-weight tulip=2", "tulip"),
    ],
)
def test_bad_input_is_refused(command, flowers, options, message):
    done = command(f"compare flowers.csv {options}")
    assert done.status == 2 and message in done.messages
