"""LIBSVM model files, scored by LIBSVM's own svm-predict."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel

from kernelpipe import KernelSVC, load_model
from kernelpipe.errors import InputError
from kernelpipe.exports import libsvm, machine, sklearn
from kernelpipe.pipeline.run_folders import RunFolder, promote

EXPORT = "export model --out model.txt"


def blobs(labels, size=240):
    generator = np.random.default_rng(0)
    codes = generator.integers(len(labels), size=size)
    X = generator.normal(size=(size, 5)) + 1.5 * np.eye(len(labels), 5)[codes]
    X *= generator.random(X.shape) < 0.7
    X[0] = 0
    return X, np.array(labels)[codes]


def save_rows(name, X, y=None, first=1):
    dump_svmlight_file(X, np.zeros(len(X)) if y is None else y, name, zero_based=first == 0)


def svm_predict(*options):
    if not shutil.which("svm-predict"):
        pytest.skip("svm-predict is missing. Install LIBSVM (libsvm-tools on Debian).")
    line = ["svm-predict", *options, "rows.txt", "model.txt", "scored.txt"]
    subprocess.run(line, check=True, capture_output=True, timeout=60)
    return np.loadtxt("scored.txt", skiprows=1 if options else 0)


@pytest.mark.parametrize("labels", [(1, -1), (7, -3, 20, 0)])
@pytest.mark.parametrize(
    ("layout", "parameters"),
    [
        (np.asarray, {"kernel": "linear", "class_weight": "balanced"}),
        (sparse.csr_array, {"kernel": "poly", "degree": 2, "coef0": 1.5}),
        (np.float32, {"kernel": "sigmoid", "gamma": 0.05, "coef0": -0.3}),
        (sparse.csr_array, {"kernel": "rbf", "C": 10}),
        (np.asarray, {"refine": False, "n_landmarks": 30}),
    ],
)
def test_libsvm_predicts_what_the_model_does(command, labels, layout, parameters):
    X, y = blobs(labels)
    model = KernelSVC(**parameters).fit(layout(X[:160]), y[:160], np.arange(160) % 3)
    model.save("model")
    save_rows("rows.txt", X)
    assert command(EXPORT).record["labels"] == sorted(labels)
    assert svm_predict().tolist() == model.predict(X).tolist()


@pytest.mark.parametrize(("labels", "first", "within"), [((1, -1), 0, 1e-4), ((3, 1, 2), 1, 5e-3)])
def test_libsvm_gives_the_probabilities_in_the_files_index_base(command, labels, first, within):
    X, y = blobs(labels)
    save_rows("rows.txt", X, y, first)
    command("train rows.txt --calibrate --out model")
    assert command(EXPORT).record["first_index"] == first
    model = load_model("model")
    assert svm_predict().tolist() == model.predict(X).tolist()
    assert svm_predict("-b", "1")[:, 1:] == pytest.approx(model.predict_proba(X), abs=within)


def test_a_precomputed_kernel_names_training_rows_from_one(command):
    X, y = blobs((1, 2, 3))
    K = rbf_kernel(X, X[:100])
    model = KernelSVC(kernel="precomputed").fit(K[:100], y[:100])
    model.save("model")
    save_rows("rows.txt", np.column_stack([np.arange(1, 241), K]), first=0)
    assert command(EXPORT).status == 0
    assert svm_predict().tolist() == model.predict(K).tolist()


@pytest.mark.parametrize(
    ("labels", "numbers"),
    [(("no", "yes"), [0, 1]), (("+1", "-1"), [1, -1]), (("FALSE", "TRUE"), [0, 1])],
)
def test_an_unscaled_table_exports_from_a_run_folder(command, write_csv, labels, numbers):
    X, y = blobs(labels)
    write_csv("rows.csv", X, y)
    save_rows("rows.txt", X)
    run = RunFolder(Path("model"), "first")
    command(f"train rows.csv --target label --scale none --out {run.model}")
    promote(run)
    done = command(EXPORT)
    assert ('1 is "yes"' in done.messages) == ("yes" in labels)
    meaning = dict(zip(numbers, labels, strict=True))
    assert [meaning[x] for x in svm_predict()] == load_model(run.model).predict(X).tolist()


def test_a_large_c_loses_no_digit_and_a_lossy_export_is_not_kept(command, monkeypatch):
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(500, 2)), generator.integers(2, size=500)
    model = KernelSVC(C=1e5, gamma=0.5).fit(X, y)
    model.save("model")
    assert command(EXPORT).record["n_support"] > 300
    written = Path("model.txt").read_text()
    lines = written.partition("\nSV\n")[2].replace(":", " ").splitlines()
    assert np.array_equal(np.loadtxt(lines)[:, 0], -model.dual_coef_[0])
    assert np.array_equal(np.loadtxt(lines)[:, 2::2], model.support_vectors_)

    def rounded(model):
        return machine.machine_of(replace(model, vectors=model.vectors.round(5)))

    monkeypatch.setattr(libsvm, "machine_of", rounded)
    monkeypatch.setattr(sklearn, "machine_of", rounded)
    refused = command(EXPORT)
    assert refused.status == 2 and "would differ" in refused.messages
    assert Path("model.txt").read_text() == written
    with pytest.raises(InputError, match="would differ"):
        model.to_sklearn()


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ("--drop code", "--scale none"),
        ("--scale none --categorical code", "to_sklearn()"),
        ("--scale none --kernel laplacian", "to_sklearn()"),
        ("--scale none --kernel tanimoto", "own predict"),
        ("--scale none --target code", "whole numbers"),
    ],
)
def test_what_the_file_cannot_hold_is_refused_with_a_cure(command, options, cure):
    X, y = blobs((0, 1), 60)
    pd.DataFrame({"x": X[:, 0], "code": np.arange(60) % 3 / 2, "y": y}).to_csv("t.csv", index=False)
    assert command(f"train t.csv --target y {options} --out model").status == 0
    refused = command(EXPORT)
    assert refused.status == 2 and cure in refused.messages
    assert not Path("model.txt").exists()


def test_an_export_never_replaces_its_model(command):
    KernelSVC().fit(*blobs((0, 1))).save("model")
    files = {file: file.read_bytes() for file in Path("model").rglob("*") if file.is_file()}
    for out in ["model", *files]:
        assert command(f"export model --out {out}").status == 2
    assert all(file.read_bytes() == content for file, content in files.items())
