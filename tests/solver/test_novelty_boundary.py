"""Rows on a novelty model's boundary are normal, however many of them there are."""

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import OneClassSVM

from kernelpipe import KernelOneClassSVM, load_model

TABLES = {
    "two kinds": (np.eye(2)[[0] * 18 + [1] * 2], 0.1),
    "counts": (np.random.default_rng(0).poisson(0.7, (2000, 2)).astype(float), 0.01),
    "flags": (np.random.default_rng(0).integers(2, size=(500, 4)).astype(np.float32), 0.05),
    "all alike": (np.full((30, 3), 0.1), 0.5),
}


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "laplacian"])
@pytest.mark.parametrize("table", TABLES)
def test_at_most_nu_of_the_training_rows_are_flagged(table, kernel, refine):
    X, nu = TABLES[table]
    model = KernelOneClassSVM(nu=nu, kernel=kernel, refine=refine).fit(X)
    assert np.mean(model.predict(X) == -1) <= nu
    assert np.array_equal(model.decision_function(X) > 0, model.predict(X) == 1)
    assert np.array_equal(model.to_sklearn().predict(X), model.predict(X))


@pytest.mark.parametrize("table", ["two kinds", "counts"])
def test_the_boundary_stays_within_tol_of_libsvms(table):
    X, nu = TABLES[table]
    ours, theirs = KernelOneClassSVM(nu=nu).fit(X), OneClassSVM(nu=nu, tol=1e-9).fit(X)
    assert ours.decision_function(X) == pytest.approx(theirs.decision_function(X), abs=2e-3)
    assert ours.predict([[40, 40]]) == -1


def test_the_commands_and_the_export_agree(command):
    frame = pd.DataFrame({"protocol": ["tcp"] * 18 + ["udp"] * 2})
    frame.to_csv("t.csv", index=False)
    assert command("train t.csv --task novelty --nu 0.1 --out model").status == 0
    assert command("predict model t.csv --out out.csv").status == 0
    assert command("verify model --data t.csv").status == 0
    assert (pd.read_csv("out.csv").prediction == 1).all()
    assert (load_model("model").to_sklearn().predict(frame) == 1).all()
