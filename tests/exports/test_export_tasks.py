"""Regression and novelty models, exported to LIBSVM's own svm-predict and to scikit-learn."""

import pickle
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

from kernelpipe import KernelOneClassSVM, KernelSVR, load_model
from kernelpipe.errors import InputError
from kernelpipe.exports import libsvm, machine, sklearn
from test_export import EXPORT, save_rows, svm_predict

ALONE = """
import pickle, sys
sys.modules["kernelpipe"] = None
cases = pickle.load(sys.stdin.buffer)
pickle.dump([getattr(one, method)(X) for one, method, X in cases], sys.stdout.buffer)
"""


def surface(size=200):
    generator = np.random.default_rng(0)
    X = generator.random((size, 4)) * (generator.random((size, 4)) < 0.8)
    return X, 3 + np.sin(4 * X[:, 0]) + X[:, 1] + 0.1 * generator.normal(size=size)


@pytest.mark.parametrize(
    ("layout", "parameters"),
    [
        (np.asarray, {"kernel": "linear"}),
        (sparse.csr_array, {"kernel": "poly", "degree": 2, "coef0": 1.5}),
        (np.float32, {"kernel": "rbf"}),
        (np.asarray, {"refine": False, "n_landmarks": 30}),
    ],
)
def test_libsvm_gives_the_models_values_and_flags(command, layout, parameters):
    X, y = surface()
    save_rows("rows.txt", X[120:])
    for model in (KernelSVR(**parameters), KernelOneClassSVM(nu=0.3, **parameters)):
        model.fit(layout(X[:120]), y[:120], np.arange(120) % 3).save("model", overwrite=True)
        assert command(EXPORT).record["labels"] == []
        assert svm_predict() == pytest.approx(model.predict(X[120:]), abs=model.tol)


def test_libsvm_takes_a_precomputed_regression_and_one_with_no_support_vectors(command):
    X, y = surface()
    K = rbf_kernel(X, X[:100])
    numbered = np.column_stack([np.arange(1, 201), K])
    for kernel, rows, written, first in (("precomputed", K, numbered, 0), ("rbf", X, X, 1)):
        save_rows("rows.txt", written, first=first)
        for epsilon in (0.1, 10):
            model = KernelSVR(kernel=kernel, epsilon=epsilon).fit(rows[:100], y[:100])
            model.save("model", overwrite=True)
            assert (command(EXPORT).record["n_support"] == 0) == (epsilon == 10)
            assert svm_predict() == pytest.approx(model.predict(rows), abs=model.tol)


def test_scikit_learn_alone_scores_as_the_model_does(command, write_csv):
    (X, y), cases = surface(), []
    settings = [{"kernel": name} for name in ("linear", "rbf", "laplacian", "chi2")]
    settings.append({"refine": False, "n_landmarks": 20})
    for given, layout in product(settings, (np.asarray, sparse.csr_array)):
        for epsilon in (0.1, 10):
            model = KernelSVR(epsilon=epsilon, **given).fit(layout(X[:120]), y[:120])
            cases.append((model, "predict", layout(X)))
        model = KernelOneClassSVM(nu=0.2, **given).fit(layout(X[:120]))
        cases += [(model, method, layout(X[120:])) for method in ("predict", "score_samples")]
    frame = pd.read_csv(write_csv("t.csv", X, y)).assign(kind=["a", "b"] * 100)
    frame.to_csv("t.csv", index=False)
    save_rows("rows.txt", X, y)
    for options, method, rows in [
        ("t.csv --task regression --target label", "predict", frame),
        ("t.csv --task novelty --no-target --drop label", "decision_function", frame),
        ("rows.txt --task regression --scale standard --epsilon 10", "predict", X),
    ]:
        assert command(f"train {options} --out model --overwrite").status == 0
        cases.append((load_model("model"), method, rows))
    sent = pickle.dumps([(model.to_sklearn(), method, rows) for model, method, rows in cases])
    line = [sys.executable, "-W", "error::UserWarning", "-c", ALONE]
    done = subprocess.run(line, input=sent, stdout=subprocess.PIPE, check=True, timeout=120)
    for (model, method, rows), found in zip(cases, pickle.loads(done.stdout), strict=True):
        assert found == pytest.approx(getattr(model, method)(rows), abs=model.tol), model


@pytest.mark.parametrize("unit", [1e6, 1e-6])
def test_an_export_is_checked_in_the_targets_own_units(command, write_csv, monkeypatch, unit):
    X, y = surface()
    frame = pd.read_csv(write_csv("t.csv", X, unit * y))
    command(f"train t.csv --task regression --target label --epsilon {unit / 10} --out scaled")
    model = load_model("scaled")
    exported, expected = model.to_sklearn(), model.predict(frame)
    assert exported.predict(frame) == pytest.approx(expected, abs=1e-3 * unit)
    rows = exported[:-1].transform(frame)
    refitted = clone(exported[-1]).fit(rows, unit * y)
    assert refitted.predict(rows) == pytest.approx(expected, abs=1e-2 * unit)
    assert libsvm.model_file(model.model_, None).max_error < 1e-9 * unit

    def shifted(model):
        return machine.machine_of(replace(model, intercepts=model.intercepts + 0.01 * unit))

    monkeypatch.setattr(sklearn, "machine_of", shifted)
    with pytest.raises(InputError, match="would differ"):
        model.to_sklearn()
    assert "scaling" in command("export scaled --out model.txt").messages
    assert not Path("model.txt").exists()
