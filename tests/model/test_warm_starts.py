"""A warm start changes the work, and never the optimum."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_classification

from kernelpipe import KernelSVC, load_model
from reference import audit, kernel_matrix


def blobs(rows, classes=2):
    return make_classification(rows, 6, n_informative=4, n_classes=classes, random_state=0)


@pytest.mark.parametrize("seed", range(8))
def test_rows_may_be_added_removed_reordered_and_relabelled_and_c_changed(seed, capsys):
    generator, classes = np.random.default_rng(seed), 2 + seed % 3
    X, y = blobs(900, classes)
    X = np.round(X) if seed % 2 else X  # Then many rows are repeated.
    form = sparse.csr_array if seed == 4 else np.asarray
    model = KernelSVC(gamma=0.2, C=3, warm_start=True, verbose=True).fit(form(X[:800]), y[:800])
    rows = generator.permutation(900)[:850]
    X, y, C = X[rows], y[rows], float(generator.choice([0.7, 3, 10]))
    y[:15] = generator.integers(-1, classes, 15)  # −1 is a new class, which sorts first.
    weights = generator.uniform(0.5, 2, 850) if seed > 5 else np.ones(850)
    model.set_params(C=C).fit(form(X), y, weights)
    assert "Starting from" in capsys.readouterr().err
    objective, gap = audit(model, kernel_matrix("rbf", X, X, 0.2), y, C * weights)
    cold = KernelSVC(gamma=0.2, C=C).fit(X, y, weights)
    assert gap <= model.tol and objective == pytest.approx(cold.objective_, rel=1e-5)


@pytest.mark.parametrize("change", ["labels", "gamma", "width", "no refinement"])
def test_a_model_that_would_mislead_is_passed_over(change):
    X, y = blobs(600)
    model = KernelSVC(gamma=0.2, warm_start=True, refine=change != "no refinement").fit(X, y)
    y = np.random.default_rng(0).permutation(y) if change == "labels" else y
    X, gamma = X[:, : 4 if change == "width" else 6], 3 if change == "gamma" else 0.2
    model.set_params(gamma=gamma, refine=True).fit(X, y)
    cold = KernelSVC(gamma=gamma).fit(X, y)
    assert (model.objective_, model.kernel_entries_) == (cold.objective_, cold.kernel_entries_)


def test_a_precomputed_kernel_starts_from_the_same_places():
    X, y = blobs(3000)
    K = kernel_matrix("rbf", X, X, 0.2)
    model = KernelSVC(kernel="precomputed", warm_start=True).fit(K, y)
    cold = model.entries_read_
    assert model.fit(K, y).converged_ and model.entries_read_ < cold


@pytest.mark.parametrize("options", ["", "--seed 3 --memory-limit 1MB"])
def test_from_finds_rows_whose_scaling_and_categories_have_moved(command, options):
    X, y = blobs(8080)
    frame = pd.DataFrame(X * 100).add_prefix("x").assign(shop=["b", "c"] * 4040, y=y)
    frame[:8000].to_csv("monday.csv", index=False)
    frame.loc[8050:, "shop"] = "a"
    frame.sample(frac=1, random_state=0).to_csv("tuesday.csv", index=False)
    command("train monday.csv --target y -C 30 --out monday")
    line = f"train tuesday.csv --target y -C 30 {options}"
    warm, cold = command(f"{line} --from monday --out warm"), command(f"{line} --out cold").record
    count = load_model("monday").n_support_.sum()
    assert f"from {count:,} of the earlier model's {count:,}" in warm.messages
    assert warm.record["warm_start"] and not cold["warm_start"]
    assert warm.record["kernel_entries"] < cold["kernel_entries"]
    assert warm.record["objective"] == pytest.approx(cold["objective"], rel=1e-5)
    assert command("verify warm --data tuesday.csv").status == 0
    assert command(f"{line} --from nowhere --out other").status == 2
