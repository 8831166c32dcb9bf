"""Regression and novelty detection through the commands, against scikit-learn on the same rows."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR, OneClassSVM

from kernelpipe import load_model
from kernelpipe.errors import InputError
from kernelpipe.metrics import score
from kernelpipe.pipeline.rows.ingest import ingest
from kernelpipe.settings import Settings
from kernelpipe.tables.holdout import folds
from stages import run_stages

PRICES = "houses.csv --task regression --target price"
FEATURES = ["area", "age"]
REGRESSION_METRICS = {
    "r2": reference.r2_score,
    "rmse": reference.root_mean_squared_error,
    "mae": reference.mean_absolute_error,
}


def houses(rows=300, seed=0):
    """More rows extend fewer."""
    area, age, noise = np.random.default_rng(seed).normal(size=(rows, 3)).T
    price = 3e5 + 5e4 * (np.sin(area) + age**2 / 3 + noise / 5)
    return pd.DataFrame({"area": 90 + 20 * area, "age": age, "price": price}).round(3)


def labelled(rows=300):
    """Every tenth row is far out, and labelled -1."""
    table = houses(rows).drop(columns="price").assign(ok=np.where(np.arange(rows) % 10, 1, -1))
    table.loc[table.ok < 0, "age"] = 4 + 3 * table.age.abs()
    return table


@pytest.fixture
def save(tmp_path):
    def write(table, name="houses.csv", **how):
        table.to_csv(tmp_path / name, index=False, **how)
        return tmp_path / name

    return write


@pytest.fixture
def night(save, tmp_path):
    def run(table, **settings):
        return run_stages(data=save(table), out=tmp_path / "out", degrees=[2], **settings)

    return run


@pytest.mark.parametrize("epsilon", [None, 2000])
def test_a_scaled_target_gives_svrs_predictions_in_its_own_units(command, save, epsilon):
    table, option = houses(), f"--epsilon {epsilon}" if epsilon else ""
    save(table, sep=";", decimal=",")
    trained = command(f"train {PRICES} -C 4 --gamma 0.5 --tol 1e-6 {option} --out model")
    unit, rows = table.price.std(ddof=0), StandardScaler().fit_transform(table[FEATURES])
    tube = epsilon or unit / 10
    peer = SVR(C=4, gamma=0.5, tol=1e-6, epsilon=tube / unit).fit(rows, table.price / unit)
    record = trained.record
    assert (record["classes"], record["nu"], record["converged"]) == ([], None, True)
    assert (record["epsilon"], record["unit"]) == pytest.approx((tube, unit))
    assert "in the target's own units" in trained.messages

    scored = command("predict model houses.csv --metric mae --out p.csv").record
    predicted = pd.read_csv("p.csv").prediction
    assert predicted.to_numpy() == pytest.approx(unit * peer.predict(rows), abs=unit * 1e-4)
    assert load_model("model").predict(table) == pytest.approx(predicted.to_numpy())
    for name, metric in REGRESSION_METRICS.items():
        assert scored[name] == pytest.approx(metric(table.price, predicted))
        guessed = metric(table.price, np.full(300, table.price.mean()))
        assert scored[f"baseline_{name}"] == pytest.approx(guessed, abs=1e-9)
    assert scored["score"] == scored["mae"]
    assert command("verify model --data houses.csv").status == 0
    save(table.assign(price=table.price[::-1].to_numpy()))
    assert command("verify model --data houses.csv").status == 1


def test_svmlight_labels_are_amounts_or_are_passed_over(command):
    rows = StandardScaler().fit_transform(houses()[FEATURES])
    y = houses().price.to_numpy() / 1e5
    dump_svmlight_file(rows, y, "rows.svm")
    assert "--task regression" in command("train rows.svm --out classes").messages
    for task, peer in (("regression", SVR(tol=1e-6)), ("novelty", OneClassSVM(tol=1e-6))):
        assert command(f"train rows.svm --task {task} --tol 1e-6 --out {task}").status == 0
        ours, peer = load_model(task), peer.fit(rows, y)
        assert ours.intercept_ == pytest.approx(peer.intercept_, rel=1e-4)
        scored = command(f"predict {task} rows.svm --out p.parquet").record
        assert ("r2" in scored, "flagged" in scored) == (task == "regression", task == "novelty")
        assert command(f"verify {task} --data rows.svm").status == 0


def test_novelty_needs_no_target_and_scores_only_labels_of_one_and_minus_one(command, save):
    table = labelled()
    save(normal := table[table.ok > 0][FEATURES], "normal.csv")
    trained = command("train normal.csv --task novelty --nu 0.1 --tol 1e-6 --out model").record
    assert (trained["features"], trained["C"], trained["nu"]) == (2, None, 0.1)
    scaler = StandardScaler().fit(normal)
    peer = OneClassSVM(nu=0.1, tol=1e-6).fit(scaler.transform(normal))
    save(table)
    scored = command("predict model houses.csv --target ok --scores --metric roc_auc --out p.csv")
    found, theirs = pd.read_csv("p.csv"), peer.decision_function(scaler.transform(table[FEATURES]))
    assert found.score.to_numpy() == pytest.approx(theirs, abs=1e-4)
    assert (found.prediction == np.where(found.score > 0, 1, -1)).all()
    assert scored.record["flagged"] == (found.prediction < 0).mean()
    assert scored.record["score"] == pytest.approx(reference.roc_auc_score(table.ok, found.score))
    f1 = reference.f1_score(table.ok, found.prediction, pos_label=-1)
    assert scored.record["f1"] == pytest.approx(f1)

    save(table.assign(ok=(table.ok < 0).astype(int)))
    doubtful = command("predict model houses.csv --target ok --out p.csv")
    assert "accuracy" not in doubtful.record and "every novel one -1" in doubtful.messages
    assert command("verify model --data normal.csv").status == 0


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("12 EUR", "not a number"), ("", "no number"), ("inf", "infinity"), ("NaN", "no number")],
)
def test_a_target_that_is_no_number_is_named(command, save, cell, cause):
    table = houses().astype({"price": object})
    table.loc[7, "price"] = cell
    save(table)
    refused = command(f"train {PRICES} --out model")
    assert refused.status == 2
    assert 'line 9: column "price"' in refused.messages and cause in refused.messages


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"train {PRICES} --class-weight balanced", "--class-weight does not apply to regression"),
        (f"train {PRICES} --calibrate", "--calibrate does not apply"),
        (f"plan {PRICES} --nu 0.5", "--nu does not apply"),
        (f"run {PRICES} --metric f1", "--metric f1 does not score regression"),
        ("train houses.csv --task novelty -C 1", "-C does not apply to novelty"),
        ("tune houses.csv --task novelty -C 1,8", "-C does not apply to novelty"),
        ("train houses.csv --target price --epsilon 1", "give --task regression"),
        ("train houses.csv --target price", "give --task regression"),
        ("train houses.csv --task regression", "--target COL"),
        ("tune houses.csv --task novelty", "use `train` with --nu"),
        ("run --task regression", "DATA is missing"),
    ],
)
def test_what_does_not_suit_the_task_is_refused_with_the_cause(command, save, line, message):
    save(houses())
    refused = command(f"{line} --out model")
    assert refused.status == 2 and message in refused.messages


def test_the_task_and_its_settings_name_the_work(command, save):
    save(houses())
    command(f"train {PRICES} --out model")
    assert command(f"train {PRICES} --out model").record["reused"]
    for other in ("--epsilon 5", "--task novelty"):
        assert "--overwrite" in command(f"train {PRICES} {other} --out model").messages
    assert command(f"train {PRICES} -C 2 --from model --out next").record["warm_start"]
    assert "does not score" in command("predict model houses.csv --metric f1 --out p.csv").messages


@pytest.mark.parametrize("metric", ["r2", "rmse"])
def test_a_search_scores_weighted_folds_as_svr_does_and_takes_the_best(command, save, metric):
    table = houses().assign(w=np.arange(300) % 3 + 0.5)
    path, grid = save(table), "-C 0.1,1,8 --gamma 0.1,1,300 --folds 3 --tol 1e-5 --weight w"
    record = command(f"tune {PRICES} {grid} --metric {metric} --out model").record
    data = ingest(Settings(data=path, task="regression", target="price", weight="w"), path, None)
    rows, y, w, unit = data.rows.whole(), data.labels, data.weights, data.labels.std()
    means = []
    for one in record["results"]:
        found = []
        for trains, held in folds(data.fold_keys, 3):
            peer = SVR(C=one["C"], gamma=one["gamma"], tol=1e-5)
            predicted = unit * peer.fit(rows[trains], y[trains] / unit, w[trains]).predict(
                rows[held]
            )
            found.append(REGRESSION_METRICS[metric](y[held], predicted, sample_weight=w[held]))
        assert one["score"] == pytest.approx(np.mean(found[: one["folds"]]), rel=1e-3)
        means.append(np.mean(found))
    assert {one["folds"] for one in record["results"]} == {1, 3}  # Hopeless ones were dropped.
    best = (max if metric == "r2" else min)(means)
    assert record["best"]["score"] == pytest.approx(best, rel=1e-3)
    assert record["C"] == record["best"]["C"]


def test_a_search_for_novelty_steps_through_nu(command, save):
    path = save(labelled())
    options = "--task novelty --target ok --nu 0.02,0.3 --gamma 0.05 --metric roc_auc --tol 1e-6"
    record = command(f"tune houses.csv {options} --folds 3 --out model").record
    data = ingest(Settings(data=path, task="novelty", target="ok"), path, None)
    rows, best, found = data.rows.whole(), record["best"], []
    for trains, held in folds(data.fold_keys, 3):
        peer = OneClassSVM(nu=best["nu"], gamma=0.05, tol=1e-6).fit(rows[trains])
        found.append(reference.roc_auc_score(data.labels[held], peer.decision_function(rows[held])))
    assert best["score"] == pytest.approx(np.mean(found), abs=1e-3)
    assert record["nu"] == best["nu"] == 0.3


def test_a_gram_store_serves_each_task_and_is_held_to_options_at_their_default(command, save):
    save(houses())
    command(f"gram {PRICES} --kernel laplacian --gamma 0.3 --out gram.zarr")
    for task in ("regression", "novelty"):
        line = f"train houses.csv --target price --task {task}"
        stored = command(f"{line} --gram gram.zarr --out {task}").record
        direct = command(f"{line} --kernel laplacian --gamma 0.3 --out direct --overwrite").record
        assert stored["entries_read"]
        assert stored["objective"] == pytest.approx(direct["objective"], rel=1e-4)
    for option in ("--kernel rbf", "--gamma scale"):
        assert "was made with" in command(f"{line} --gram gram.zarr {option} --out no").messages
    command(f"gram {PRICES} --out plain.zarr")
    assert command(f"{line} --gram plain.zarr --gamma scale --kernel rbf --out yes").status == 0


@pytest.mark.parametrize("task", ["regression", "novelty"])
def test_a_plan_foresees_the_support(command, save, task):
    save(houses())
    line = f"houses.csv --target price --task {task} --out model"
    planned, trained = (command(f"{name} {line}").record for name in ("plan", "train"))
    assert planned["n_support"] == pytest.approx(trained["n_support"], rel=0.1)


def test_a_regression_is_promoted_by_its_error_and_never_replaced_by_another_task(night):
    job = {"task": "regression", "target": "price", "metric": "rmse", "margin": 0.1}
    first = night(houses(), **job)
    assert first["promoted"] and min(first["r2"], first["nystrom_r2"]) > 0.8
    assert first["score"] == first["rmse"] < first["baseline_rmse"]
    assert night(houses(320), **job)["promotion"]["outcome"] == "no worse"
    worse = night(houses(320), **job, C=0.02)["promotion"]
    assert worse["outcome"] == "worse" and "10% of its error" in worse["reason"]
    other = night(houses(), task="novelty")
    assert (other["promoted"], other["promotion"]["outcome"]) == (False, "other task")


def test_without_labels_a_night_is_promoted_only_if_it_flags_as_the_last_did(night, tmp_path):
    job = {"task": "novelty", "nu": 0.1}
    first = night(houses(600), **job)
    assert first["promoted"] and first["score"] is None and 0.03 < first["flagged"] < 0.25
    good = night(houses(660), **job)
    assert good["promotion"]["outcome"] == "alike"
    broken = houses(700)
    broken.loc[::3, "area"] *= 10.76
    assert night(broken, **job)["promotion"]["outcome"] == "differs"
    assert json.loads((tmp_path / "out/promoted.json").read_text())["run"] == good["run"]


def test_novelty_learns_from_a_file_without_labels_and_is_judged_on_one_with_them(night, save):
    job = {"task": "novelty", "target": "ok", "test": save(labelled(200), "test.csv")}
    normal = houses(seed=1)[FEATURES]
    first = night(normal, **job, nu=0.05)
    assert first["metric"] == "balanced_accuracy" and first["score"] > 0.9
    assert night(normal, **job, nu=0.6)["promotion"]["outcome"] == "worse"
    with pytest.raises(InputError, match="has no target column"):
        night(labelled(), **job | {"target": "okay"})


def test_a_file_without_the_weights_has_no_other_column_taken_for_them(save):
    table = houses()
    test = save(table, "test.csv")
    data = save(table.assign(w=2)[["w", *table]], "training.csv")
    job = {"task": "regression", "target": "-1", "weight": "0", "degrees": [2]}
    found = run_stages(data=data, test=test, out=data.with_name("out"), **job)
    assert found["r2"] > 0.8 and not found["weighted_scores"]


def test_weights_count_in_a_runs_scores_and_its_contests(night, save, command):
    table = houses().assign(w=np.arange(300) % 4)
    table.loc[table.w == 0, "price"] = -1.0
    job = {"task": "regression", "target": "price", "weight": "w", "test": save(table, "test.csv")}
    first, second = night(table, **job), night(table, **job, C=1.1)
    scored = command("predict out test.csv --weight w --out p.csv").record
    expected = reference.r2_score(
        table.price, pd.read_csv("p.csv").prediction, sample_weight=table.w
    )
    assert first["weighted_scores"] and expected > 0.8
    found = second["r2"], scored["r2"], second["promotion"]["sets"][0]["score"]
    assert found == pytest.approx([expected] * 3)


def test_weighted_scores_of_classes_are_scikit_learns():
    generator = np.random.default_rng(0)
    true, weights = generator.integers(2, size=200), generator.integers(4, size=200) / 2
    values = np.round(true + generator.normal(size=200), 1)
    guessed = (values > 0.5).astype(int)
    for name in ("accuracy", "balanced_accuracy", "f1", "roc_auc", "average_precision"):
        given = values if name in ("roc_auc", "average_precision") else guessed
        theirs = getattr(reference, f"{name}_score")(true, given, sample_weight=weights)
        assert score(name, true, guessed, 2, values, weights) == pytest.approx(theirs)


def test_under_time_a_contest_leaves_out_the_rows_that_the_new_model_trained_on(night):
    job = {"task": "regression", "target": "price", "time": "day"}
    table = houses(800).assign(day=np.arange(800))
    night(table[:500], **job)
    # The first run held out days 400 to 499, and the second trains on those up to 439.
    own, earlier = night(table[:550], **job, margin=1)["promotion"]["sets"]
    assert (own["rows"], earlier["rows"], earlier["trained_on"]) == (110, 60, 0)
    last = night(table, **job)["promotion"]
    assert last["sets"][1]["trained_on"] == 110 and "flatters" in last["reason"]


def test_a_run_on_values_too_large_to_square_ends_with_its_report(night):
    table = labelled().assign(area=lambda rows: rows.area * 1e160)
    assert night(table, target="ok", scale="none", kernel="laplacian", gamma=1)["promoted"]
