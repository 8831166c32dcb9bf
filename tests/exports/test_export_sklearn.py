"""to_sklearn(), whose estimators must score as the model does with no kernelpipe at hand."""

import pickle
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
from sklearn.svm import SVC

from kernelpipe import KernelSVC, load_model
from kernelpipe.errors import InputError

ALONE = """
import pickle, sys
sys.modules["kernelpipe"] = None
cases = pickle.load(sys.stdin.buffer)
pickle.dump([(one.predict(X), one.decision_function(X)) for one, X in cases], sys.stdout.buffer)
"""


def assert_scores_alone(cases):
    """Each case is a model, rows for it, and the classes and scores that it should give them."""
    sent = pickle.dumps([(model.to_sklearn(), X) for model, X, _, _ in cases])
    line = [sys.executable, "-W", "error::UserWarning", "-c", ALONE]
    done = subprocess.run(line, input=sent, stdout=subprocess.PIPE, check=True, timeout=120)
    for (model, _, classes, scores), found in zip(cases, pickle.loads(done.stdout), strict=True):
        assert found[0].tolist() == classes.tolist(), model
        assert found[1] == pytest.approx(scores, abs=model.tol), model


def case(model, X):
    return model, X, model.predict(X), model.decision_function(X)


def counts(classes):
    generator = np.random.default_rng(0)
    codes = generator.integers(classes, size=150)
    return generator.poisson(0.6 + np.eye(classes, 6)[codes]) * generator.random((150, 6)), codes


def members(size, seed):
    generator = np.random.default_rng(seed)
    days = pd.to_datetime(generator.integers(18_000, 20_000, size), unit="D")
    frame = pd.DataFrame(
        {
            "id": [f"m{row}" for row in range(size)],
            "price": generator.gamma(2, 20, size).round(2),
            "joined": days.strftime("%d.%m.%Y"),
            "seen": days[::-1].strftime("%Y-%m-%dT10:30:00+02:00"),
            "member": generator.choice(["true", "false"], size),
            "city": generator.choice(["Oslo", "Zürich", " Paris", f"Town {seed}"], size),
            "zip": generator.choice([f"0{code}" for code in range(2130, 2160)], size),
        }
    )
    label = np.where(frame.price > 40, "high", np.where(frame.city == "Oslo", "north", "low"))
    return frame.mask(generator.random(frame.shape) < 0.1).assign(label=label)


def test_every_kernel_scores_the_same_without_kernelpipe():
    cases = []
    kernels = ["linear", "poly", "rbf", "sigmoid", "laplacian", "chi2", cosine_similarity]
    for kernel, classes, layout in product(kernels, (2, 4), (np.asarray, sparse.csr_array)):
        X, codes = counts(classes)
        model = KernelSVC(kernel=kernel, gamma=0.3, coef0=0.5, decision_function_shape="ovo")
        model.fit(layout(X[:100]), np.array(list("dbca"))[codes[:100]], np.arange(100) % 3)
        cases.append(case(model, layout(X)))
    K = rbf_kernel(X, X[:100])
    cases.append(case(KernelSVC(kernel="precomputed").fit(K[:100], codes[:100]), K))
    for kernel, y in product(("rbf", "laplacian"), (codes, codes > 1)):
        model = KernelSVC(kernel=kernel, refine=False, n_landmarks=20, break_ties=True)
        cases.append(case(model.fit(X.astype(np.float32), y), X))
    assert_scores_alone(cases)


def test_raw_files_score_as_the_predict_command_scores_them(command):
    X, codes = counts(3)
    dump_svmlight_file(X, codes, "train.txt", zero_based=False)
    for name, table in (("train", members(200, 0)), ("new", members(80, 1))):
        table.to_csv(f"{name}.csv", index=False)
        table.iloc[:, ::-1].to_csv(f"{name}.bare", index=False, header=False)
    frame = pd.read_csv("new.csv")
    table = "train.csv --target label --drop id"
    cases = []
    for training, new, rows in [
        (table, "new.csv", frame.iloc[:, ::-1].assign(note="extra")),
        (f"{table} --drop zip --scale minmax --kernel chi2", "new.csv", frame),
        (f"{table} --kernel laplacian", "new.csv", pd.read_csv("new.csv", keep_default_na=False)),
        (f"{table} --categorical member", "new.csv", pd.read_csv("new.csv", parse_dates=["seen"])),
        ("train.bare --target 0 --drop 7", "new.bare", pd.read_csv("new.bare", header=None)),
        ("train.txt --scale standard", "train.txt", sparse.csr_array(X)),
        ("train.txt --scale minmax --kernel chi2", "train.txt", sparse.csr_array(X)),
        ("train.txt --scale minmax", "train.txt", X),
    ]:
        assert command(f"train {training} --out model --overwrite").status == 0
        assert command(f"predict model {new} --scores --out out.csv").status == 0
        out = pd.read_csv("out.csv")
        cases.append((load_model("model"), rows, out.prediction, out.iloc[:, 1:].to_numpy()))
    assert_scores_alone(cases)
    exported = cases[0][0].to_sklearn()
    for row in range(12):
        assert exported.predict(frame[row : row + 1])[0] == cases[0][2][row]
    with pytest.raises(ValueError, match="12 EUR"):
        exported.predict(frame.assign(price="12 EUR"))


def test_probabilities_are_kept_and_categories_that_pandas_loses_are_named(command):
    members(200, 0).replace("Oslo", "None").to_csv("train.csv", index=False)
    command("train train.csv --target label --drop id --calibrate --out model")
    model, frame = load_model("model"), pd.read_csv("train.csv", keep_default_na=False)
    with pytest.warns(UserWarning, match='"city".*keep_default_na=False'):
        exported = model.to_sklearn()
    with pytest.warns(UserWarning, match="Missing"):
        assert exported.predict_proba(frame) == pytest.approx(model.predict_proba(frame), abs=5e-3)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_a_frame_with_its_columns_in_another_order_is_refused(kernel):
    X, codes = counts(2)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = KernelSVC(kernel=kernel).fit(frame, codes)
    assert model.to_sklearn().predict(frame).tolist() == model.predict(frame).tolist()
    with pytest.raises(ValueError, match="same order"):
        model.to_sklearn().predict(frame.iloc[:, ::-1])


def test_a_plain_model_becomes_a_plain_svc_and_tanimoto_is_refused():
    X, codes = counts(3)
    exported = KernelSVC(kernel="linear", C=2, tol=1e-6).fit(X, codes).to_sklearn()
    peer = SVC(kernel="linear", C=2, tol=1e-6).fit(X, codes)
    assert type(exported) is SVC and exported.C == 2 and not hasattr(exported, "predict_proba")
    assert exported.coef_ == pytest.approx(peer.coef_, abs=1e-3)
    with pytest.raises(InputError, match="tanimoto"):
        KernelSVC(kernel="tanimoto").fit(X, codes).to_sklearn()
