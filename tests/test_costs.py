"""The explicit polynomial lift, and the log of its cost against the kernel trick."""

from math import comb, sqrt

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import polynomial_kernel

from kernelpipe.errors import InputError
from kernelpipe.kernels import lift
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.pipeline.costs import cost_log
from kernelpipe.settings import Settings


def test_the_square_of_an_inner_product_lifts_to_the_textbook_features():
    lifted = lift.polynomial_lift(Kernel("poly", 1.0, 2, 0.0), np.array([[3.0, 5.0]]))
    np.testing.assert_allclose(lifted, [[9, sqrt(2) * 15, 25]])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("coef0", [0.0, 1.5])
@pytest.mark.parametrize("degree", [0, 1, 2, 5])
def test_inner_products_of_lifted_rows_are_the_kernel(degree, coef0, form):
    X = np.random.default_rng(degree).normal(size=(300, 7))
    kernel = Kernel("poly", 0.3, degree, coef0)
    lifted = lift.polynomial_lift(kernel, form(X))
    assert lifted.shape == (300, lift.lifted_dimension(kernel, 7))
    np.testing.assert_allclose(lifted @ lifted.T, (0.3 * X @ X.T + coef0) ** degree, atol=1e-9)


def test_a_negative_constant_has_no_lift():
    with pytest.raises(InputError, match="coef0 is -1"):
        lift.polynomial_lift(Kernel("poly", 1.0, 2, -1.0), np.ones((2, 2)))


def test_operations_match_a_count_on_paper():
    # 10 rows of 2 features at degree 2: 3 lifted features of 2 multiplications each, then 100
    # entries of 3. The trick has 100 entries of 2 for x·y, 1 for γ and 1 for the square.
    kernel = Kernel("poly", 1.0, 2, 0.0)
    assert lift.lift_operations(kernel, 10, 2) == 60 + 300
    assert lift.trick_operations(kernel, 10, 2) == 400


def test_compare_measures_both_methods_and_counts_a_lift_too_large(command, write_csv):
    rows = np.random.default_rng(0).normal(size=(600, 40))
    write_csv("wide.csv", rows)
    done = command("compare wide.csv --no-target --scale none --degrees 2,9 --coef0 1")
    lift2, trick2, lift9, trick9 = done.record["rows"]
    assert [entry["dimension"] for entry in done.record["rows"]] == [861, 40, comb(49, 9), 40]
    assert lift2["peak_bytes"] >= 500 * 861 * 8 > trick2["peak_bytes"] >= 500 * 500 * 8
    assert 0 < lift2["max_error"] < 1e-13 * polynomial_kernel(rows, degree=2).max()
    assert lift2["measured"] and trick9["measured"] and trick9["seconds"] > 0
    assert not lift9["measured"] and lift9["operations"] > trick9["operations"]
    assert lift9["seconds"] is lift9["peak_bytes"] is lift9["max_error"] is None
    assert "not measured" in done.messages


def test_compare_without_data_uses_the_rings(command):
    lifts = [entry for entry in command("compare").record["rows"] if entry["method"] == "lift"]
    assert [(entry["degree"], entry["dimension"]) for entry in lifts] == [(2, 3), (3, 4), (4, 5)]


@pytest.mark.parametrize("kernel", [Kernel("sigmoid", 1.0, 3, -1.0), Kernel("rbf", 1e9)])
def test_a_run_with_any_kernel_has_a_measured_cost_log(kernel):
    costs = cost_log(np.random.default_rng(0).normal(size=(30, 3)), kernel, Settings())
    assert all(entry["measured"] and entry["max_error"] < 1e-9 for entry in costs["rows"])
