"""Searches and calibration, against scikit-learn's on the same folds."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from kernelpipe import KernelSVC, load_model
from kernelpipe.model.calibration import probabilities
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.settings import Settings
from kernelpipe.solver import solve
from kernelpipe.tables.holdout import folds
from pausing import COMMAND, crash

TUNE = "tune rows.csv --target y --scale none -C 0.5,4,32 --gamma 0.02,0.2 --folds 3"
GRID = {"C": [0.5, 4, 32], "gamma": [0.02, 0.2]}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(classes=2, rows=900, name="rows.csv", **more):
    shares = [0.85, 0.15] if classes == 2 else [0.6, 0.3, 0.1]
    X, y = make_classification(
        rows, 6, n_informative=4, n_classes=classes, weights=shares, flip_y=0.05, random_state=3
    )
    pd.DataFrame(X).add_prefix("x").assign(y=y, **more).to_csv(name, index=False)
    return X, y


def their_search(X, y, metric, svc, **settings):
    keys = ingest(Settings(data="rows.csv", target="y", **settings), Path(), None).fold_keys
    sides = folds(keys, 3, by_time="time" in settings)
    return GridSearchCV(svc, GRID, cv=sides, scoring=metric).fit(X, y), sides


@pytest.mark.parametrize(
    ("classes", "metric", "more"),
    [
        (2, "accuracy", "--workers 2 --threads 1"),
        (2, "roc_auc", "--time day"),
        (3, "balanced_accuracy", "--class-weight balanced --group day"),
    ],
)
def test_every_setting_scores_as_in_a_grid_search(command, classes, metric, more):
    by = {role: "day" for role in ("time", "group") if f"--{role}" in more}
    X, y = table(classes, **({"day": np.arange(900) // 20} if by else {}))
    svc = SVC(class_weight="balanced" if "balanced" in more else None, tol=1e-5)
    theirs, sides = their_search(X, y, metric, svc, **by)
    record = command(f"{TUNE} --metric {metric} {more} --out model").record
    by_fold = np.array([theirs.cv_results_[f"split{fold}_test_score"] for fold in range(3)]).T
    for result, scores in zip(record["results"], by_fold, strict=True):
        assert result["score"] == pytest.approx(scores[: result["folds"]].mean(), abs=2e-3)
        assert result["folds"] == 3 or not by
    assert {name: record["best"][name] for name in GRID} == theirs.best_params_
    assert record["converged"] and record["rows"] == 900 and record["C"] == record["best"]["C"]
    scores = load_model("model").decision_function(X)
    np.testing.assert_allclose(scores, theirs.decision_function(X), atol=0.01)
    assert not by or not any(set(a // 20) & set(b // 20) for a, b in sides)


def test_hopeless_settings_are_tried_on_one_fold_and_never_chosen(command):
    X, y = make_classification(1500, 6, n_informative=4, random_state=0)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("rows.csv", index=False)
    done = command("tune rows.csv --target y -C 0.0001,1,8 --gamma 0.2,500 --folds 3 --out model")
    assert [one["folds"] for one in done.record["results"]] == [3, 1] * 3
    assert done.record["best"]["gamma"] == 0.2 and "not tried on the others" in done.messages


def test_a_search_beyond_memory_finds_the_same(command):
    X, y = make_classification(1500, 60, n_informative=4, class_sep=2, random_state=0)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet("rows.parquet")
    line = "tune rows.parquet --target y --gamma 0.002 -C 1,4 --folds 2 --calibrate"
    held, streamed = (
        command(f"{line} --memory-limit {m} --out {m}").record for m in ("1GB", "1MB")
    )
    assert streamed["best"]["score"] == pytest.approx(held["best"]["score"], abs=1e-3)
    both = [load_model(name).predict_proba(X) for name in ("1GB", "1MB")]
    np.testing.assert_allclose(*both, atol=5e-3)


def test_a_killed_search_resumes_and_a_finished_one_is_reused(command):
    table()
    crash("*/fold-*.npz", 11, COMMAND.format(line=f"{TUNE} --out model"))
    again, whole = (command(f"{TUNE} --out {out}").record for out in ("model", "afresh"))
    assert again["resumed"] and again["kernel_entries"] < 0.8 * whole["kernel_entries"]
    assert again["results"] == whole["results"]
    reused = command(f"{TUNE} --out model").record
    assert reused["kernel_entries"] == 0 and reused["best"] == whole["best"]
    assert command(f"{TUNE} --folds 4 --out model").status == 2
    assert not list(Path().rglob(".kernelpipe-*"))


def test_the_default_grid_and_a_job_files(command):
    table(rows=300)
    done = command("tune rows.csv --target y --out model")
    assert len(done.record["results"]) == 25 and "commonest class" in done.messages
    assert done.record["best"]["score"] > done.record["baseline_score"] == 0.5
    Path("job.toml").write_text('data = "rows.csv"\ntarget = "y"\nC = [1, 3]\ngamma = "auto"')
    results = command("tune --config job.toml --out other").record["results"]
    assert [(one["C"], one["gamma"]) for one in results] == [(1, 1 / 6), (3, 1 / 6)]
    assert "-C is '1,x'" in command("tune rows.csv --target y -C 1,x --out bad").messages
    assert command("train --config job.toml --out bad").status == 2


def test_a_fold_with_one_class_is_named(command):
    table(rows=60, day=np.arange(60))
    frame = pd.read_csv("rows.csv")
    frame.assign(y=frame.day > 40).to_csv("rows.csv", index=False)
    assert "Fold 1 has only one class" in command(f"{TUNE} --time day --out model").messages


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_match_the_true_rates_whatever_the_class_weights(command, classes):
    X, y = table(classes, 6000)
    frame = pd.read_csv("rows.csv")
    frame[:3000].to_csv("train.csv", index=False)
    frame[3000:].to_csv("test.csv", index=False)
    for out, flag in (("plain", ""), ("model", "--calibrate")):
        command(f"train train.csv --target y --scale none --class-weight 1=8 {flag} --out {out}")
        command(f"predict {out} test.csv --scores --out {out}.csv")
    plain, scored = pd.read_csv("plain.csv"), pd.read_csv("model.csv")
    chances = scored[[f"probability_{name}" for name in range(classes)]].to_numpy()
    pd.testing.assert_frame_equal(scored[plain.columns], plain)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_allclose(chances.mean(axis=0), np.bincount(y[3000:]) / 3000, atol=0.02)
    np.testing.assert_allclose(load_model("model").predict_proba(X[3000:]), chances, atol=1e-3)
    assert not hasattr(load_model("plain"), "predict_proba")
    theirs, ours = (
        CalibratedClassifierCV(kind(class_weight={1: 8}), ensemble=False)
        .fit(X[:3000], y[:3000])
        .predict_proba(X[3000:])
        for kind in (SVC, KernelSVC)
    )
    np.testing.assert_allclose(ours, theirs, atol=0.01)
    assert log_loss(y[3000:], chances) < log_loss(y[3000:], theirs) + 0.01


def test_coupling_minimises_the_pairs_disagreement():
    scores = np.random.default_rng(0).normal(size=(1, 6))
    wins, pairs = 1 / (1 + np.exp(-2 * scores[0] + 0.1)), np.triu_indices(4, 1)
    best = minimize(
        lambda p: np.square((1 - wins) * p[pairs[0]] - wins * p[pairs[1]]).sum(),
        np.full(4, 0.25),
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-14,
    )
    found = probabilities(scores, np.tile([-2, 0.1], (6, 1)), 4)
    np.testing.assert_allclose(found[0], best.x, atol=1e-6)


def test_a_gram_store_serves_train_calibration_and_predict(command):
    table(rows=500)
    table(rows=100, name="new.csv")
    command("gram rows.csv --target y --gamma 0.3 --out gram")
    command("gram rows.csv --against new.csv --target y --gamma 0.3 --out across")
    line = "train rows.csv --target y -C 4 --calibrate"
    stored, computed = (
        command(f"{line} {how}").record for how in ("--gram gram --out a", "--gamma 0.3 --out b")
    )
    assert stored["entries_read"] > 0 == computed["entries_read"] and stored["gamma"] == 0.3
    assert stored["objective"] == pytest.approx(computed["objective"], rel=1e-5)
    for model, data in (("a", "across"), ("b", "new.csv")):
        command(f"predict {model} {data} --scores --out {model}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"), atol=5e-3)
    assert "was made with 0.3" in command(f"{line} --gram gram --gamma 2 --out c").messages
    assert "other rows" in command("train new.csv --target y --gram gram --out c").messages


def test_a_weighted_model_is_verified_with_its_weights(command):
    weights = np.random.default_rng(0).uniform(0.1, 3, 300)
    X, y = table(rows=300, w=weights)
    KernelSVC().fit(X, y, weights).save("model")
    assert "--weight" in command("verify model --data rows.csv --target y --drop w").messages
    assert command("verify model --data rows.csv --target y --weight w").status == 0


@pytest.fixture
def out_of_time(monkeypatch):
    """Under --max-time, every fit that the test's rule picks stops after its first round."""

    def when(rule):
        def refine(iterate, descent, budget):
            if np.isfinite(budget.stop.deadline) and rule(iterate.problem):
                rounds = []
                descent.stop = rounds.copy
                for state in solver(iterate, descent, budget._replace(stop=rounds.copy)):
                    yield state
                    rounds += [True] * bool(state.snapshot.beta.any())
            else:
                yield from solver(iterate, descent, budget)

        solver = solve.refine
        monkeypatch.setattr(solve, "refine", refine)

    return when


@pytest.mark.parametrize("final_too", [False, True])
def test_a_search_that_ran_out_of_time_is_finished_later(command, out_of_time, final_too):
    table(rows=6000)
    out_of_time(lambda pair: pair.upper.max() > 1 or (final_too and len(pair.rows) == 6000))
    line = "tune rows.csv --target y -C 0.01,30 --gamma 0.2 --folds 2 --out model"
    short = command(f"{line} --max-time 1000")
    assert short.status == 3 and short.record["best"]["C"] == 0.01
    assert command(line).record["best"]["C"] == 30
    assert command("verify model --data rows.csv").status == 0


def test_probabilities_never_come_from_unfinished_folds(command, out_of_time):
    table(rows=6000)
    out_of_time(lambda pair: len(pair.rows) < 6000)
    line = "train rows.csv --target y -C 30 --calibrate --folds 2 --out model"
    short = command(f"{line} --max-time 1000")
    assert short.status == 3 and short.record["converged"] and not short.record["calibrated"]
    done = command(line).record
    assert done["calibrated"] and done["resumed"] and not done["stopped_short"]


def test_folds_are_refused_before_the_fit(command):
    table(rows=90, shop=np.arange(90) % 3)
    refused = command("train rows.csv --target y --group shop --calibrate --out model")
    assert refused.status == 2 and "too few for 5 folds" in refused.messages
    assert "gap" not in refused.messages


def test_a_stores_own_options_may_be_repeated(command):
    table(rows=90)
    command("gram rows.csv --target y --gamma auto --out gram")
    assert command("train rows.csv --target y --gamma auto --gram gram --out model").status == 0
