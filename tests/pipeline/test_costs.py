"""A run's log of the lift against the kernel trick."""

from math import comb

import numpy as np
import pytest

from kernelpipe.kernels.formulas import Kernel
from kernelpipe.limits import format_bytes
from kernelpipe.model.fit.options import FitOptions
from kernelpipe.model.fit.targets import TrainingSet
from kernelpipe.pipeline.comparison.costs import LIFTED_BYTES, cost_log, cost_table
from kernelpipe.runtime.fits import fit_anywhere
from kernelpipe.settings import Settings


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize(
    "kernel", [Kernel("sigmoid", 1.0, 3, -1.0), Kernel("rbf", 1e9), Kernel("poly", 1.0, 2, -1.0)]
)
def test_a_run_with_any_kernel_has_a_measured_cost_log(kernel):
    costs = cost_log(normal(30, 3), kernel, Settings())
    assert [(row["method"], row["dimension"]) for row in costs["rows"]] == [
        pair for p in (2, 3, 4) for pair in (("lift", comb(p + 2, p)), ("trick", 3))
    ]
    assert all(entry["measured"] and entry["max_error"] < 1e-9 for entry in costs["rows"])
    assert costs["advice"].count(".") == 1


def test_rows_that_overflow_a_polynomial_are_counted_and_fail_no_run():
    costs = cost_log(1e160 * normal(30, 3), Kernel("laplacian", 1e-160), Settings(degrees=[2]))
    assert [(row["dimension"], row["measured"]) for row in costs["rows"]] == [
        (6, False),
        (3, False),
    ]


def test_many_degrees_build_no_more_lifts_than_the_log_has_room_for():
    costs = cost_log(normal(500, 4), Kernel("rbf"), Settings(degrees=list(range(20, 33))))
    lifts = [row for row in costs["rows"] if row["method"] == "lift"]
    built = [8 * 500 * row["dimension"] for row in lifts if row["measured"]]
    assert 0 < sum(built) <= LIFTED_BYTES < sum(8 * 500 * row["dimension"] for row in lifts)
    assert cost_table(costs)[-2]["memory"] == "needs 26.2 MB"


@pytest.mark.parametrize(("shape", "route"), [((3000, 3), "lift"), ((300, 100), "trick")])
def test_the_advice_names_the_route_that_a_fit_takes(shape, route):
    X, kernel = normal(*shape), Kernel("poly", 0.1, 2, 1.0)
    advice = cost_log(X, kernel, Settings(degrees=[2, 12]))["advice"]
    assert advice.startswith(f"Keep to the {route}")
    outcome = fit_anywhere(TrainingSet(X, X[:, 0] > 0), kernel, FitOptions(), None).model.outcome
    assert route in outcome.route.split(":")[0]


def test_sizes_read_in_the_unit_that_suits_them():
    sizes = [format_bytes(count) for count in (12, 999_600, 1.5e9, 10**400)]
    assert sizes == ["12 B", "1 MB", "1.5 GB", "1.0e+400 B"]
