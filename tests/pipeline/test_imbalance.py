"""Imbalanced classes: the positive class, the default metric, missed classes, and guessing."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference
from sklearn.dummy import DummyClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from kernelpipe import KernelSVC, gram_matrix, load_model
from kernelpipe.errors import InputError
from kernelpipe.pipeline.run_folders import find_model
from kernelpipe.pipeline.runs import run
from kernelpipe.pipeline.runs.promotion import promote_by_hand
from kernelpipe.settings import Settings
from kernelpipe.storage.model import read_model, save_model
from stages import run_stages

REFUSED = "no better than guessing"


def parts(share=0.1, shift=2.0, rows=400, seed=0, labels=("bad", "good")):
    """Two features, and a first class with that share of the rows, shifted from the second."""
    generator = np.random.default_rng(seed)
    is_first = generator.permutation(rows) < share * rows
    a, b = generator.normal(size=(2, rows)) + shift * is_first
    return pd.DataFrame({"a": a, "b": b, "y": np.where(is_first, *labels)})


@pytest.fixture
def flow(tmp_path):
    """A run's metrics, from tables to train and test on."""

    def run_on(table, test, **changes):
        table.to_csv(tmp_path / "train.csv", index=False)
        test.to_csv(tmp_path / "test.csv", index=False)
        files = {"data": tmp_path / "train.csv", "test": tmp_path / "test.csv"}
        given = {"target": "y", "out": tmp_path / "out", "degrees": [2]}
        return run_stages(**files | given | changes)

    return run_on


def trained(command, table, options=""):
    table.to_csv("train.csv", index=False)
    return command(f"train train.csv --target y --out model {options}")


def as_version_1(path):
    """Store the model again without its classes' sizes."""
    meta, arrays = read_model(path)
    del arrays["class_rows"]
    save_model(path, meta, arrays, identity="earlier", overwrite=True)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("labels", [("bad", "good"), ("yes", "no"), (0, 1), (1, -1)])
def test_predict_scores_the_class_that_was_rarer_in_training(command, labels, is_old):
    trained(command, parts(labels=labels))
    if is_old:
        as_version_1(Path("model"))
    new = parts(share=0.7, seed=1, labels=labels)  # Here the other class is the rarer.
    new.to_csv("new.csv", index=False)
    for option, label in (("", labels[0]), (f"--positive {labels[1]}", labels[1])):
        line = f"predict model new.csv --scores --metric average_precision --out p.csv {option}"
        found, output = command(line), pd.read_csv("p.csv")
        assert ((output.score > 0) == (output.prediction == max(labels))).all()
        ranks = output.score if label == max(labels) else -output.score
        assert found.record["positive"] == label
        assert found.record["score"] == pytest.approx(
            reference.average_precision_score(new.y == label, ranks)
        )
        assert found.record["f1"] == pytest.approx(
            reference.f1_score(new.y, output.prediction, pos_label=label)
        )
        assert f'average_precision of "{label}"' in found.messages


def test_a_model_from_python_knows_its_rarer_class_whatever_its_support_vectors(command):
    table = parts()
    model = KernelSVC(class_weight={"bad": 0.01}).fit(table[["a", "b"]], table.y)
    assert model.n_support_[0] > model.n_support_[1]
    model.save("model")
    table.to_csv("new.csv", index=False)
    found = command("predict model new.csv --target y --metric f1 --out p.csv")
    assert (found.record["positive"], found.record["score"]) == ("bad", 0)


def test_of_more_classes_a_named_one_is_scored_against_the_rest(command):
    table = pd.concat([parts(), parts(shift=-2, seed=1, labels=("odd", "good"))])
    trained(command, table)
    line = "predict model train.csv --scores --metric average_precision --out p.csv"
    assert command(line).record["positive"] is None
    found, output = command(f"{line} --positive odd").record, pd.read_csv("p.csv")
    is_odd = table.y == "odd"
    assert found["f1"] == pytest.approx(reference.f1_score(is_odd, output.prediction == "odd"))
    assert found["score"] == pytest.approx(
        reference.average_precision_score(is_odd, output.score_odd)
    )


def test_a_positive_label_that_is_no_class_is_refused(command, flow):
    trained(command, parts())
    command("train train.csv --task regression --target a --out amounts")
    for line, words in {
        "predict model train.csv --out p.csv": '"bad", "good"',
        "tune train.csv --target y --out tuned": '"bad", "good"',
        "predict amounts train.csv --out p.csv": "regression",
        "tune train.csv --task regression --target a --out tuned": "regression",
    }.items():
        found = command(f"{line} --positive ugly")
        assert found.status == 2 and "--positive" in found.messages and words in found.messages
    with pytest.raises(InputError, match="--positive"):
        flow(parts(), parts(), positive="ugly")
    assert not any(map(Path.exists, map(Path, ["p.csv", "tuned", "out/runs"])))


@pytest.mark.parametrize(("given", "label"), [(None, "bad"), ("good", "good")])
def test_a_run_scores_and_compares_the_positive_class(flow, given, label):
    test, f1 = parts(seed=1), partial(reference.f1_score, pos_label=label)
    first = flow(parts(), test, metric="f1", positive=given)
    second = flow(parts(), test, metric="f1", positive=given, C=1e-4)
    own, earlier = (f1(test.y, load_model(one["model"]).predict(test)) for one in (second, first))
    assert first["positive"] == label and first["score"] == pytest.approx(earlier)
    assert first["baseline_score"] == pytest.approx(f1(test.y, [label] * len(test)))
    compared = second["promotion"]["sets"][0]
    assert (compared["score"], compared["promoted_score"]) == pytest.approx((own, earlier))
    assert second["training_score"] == pytest.approx(f1(parts().y, ["good"] * 400))
    assert f'F1 of "{label}"' in second["promotion"]["reason"]


def test_tune_scores_the_positive_class(command):
    parts(shift=0).to_csv("train.csv", index=False)
    line = "tune train.csv --target y -C 0.01 --gamma 1 --metric f1 --out model"
    rare = command(line)
    assert (rare.record["positive"], rare.record["best"]["score"]) == ("bad", 0)
    assert 'f1 of "bad"' in rare.messages
    assert rare.record["never_predicted"] == ["bad"] and "--class-weight" in rare.messages
    common = command(f"{line} --positive good --overwrite").record
    assert common["best"]["score"] == pytest.approx(2 * 0.9 / 1.9, abs=0.002)


@pytest.mark.parametrize(
    ("share", "given", "metric"),
    [(0.2, None, "accuracy"), (0.19, None, "balanced_accuracy"), (0.1, "accuracy", "accuracy")],
)
def test_the_default_metric_is_balanced_where_one_class_dominates(
    command, flow, share, given, metric
):
    test = parts(share=0.4, seed=1)
    found = flow(parts(share), test, metric=given)
    expected = getattr(reference, f"{metric}_score")(
        test.y, load_model(found["model"]).predict(test)
    )
    assert (found["metric"], found["score"]) == (metric, pytest.approx(expected))
    later = flow(parts(share), test, metric=given, C=2)
    assert {one["metric"] for one in later["promotion"]["sets"]} == {metric}
    option = f"--metric {given}" if given else ""
    tuned = command(f"tune train.csv --target y -C 1 --gamma 1 --out tuned {option}")
    assert tuned.record["metric"] == metric


@pytest.mark.parametrize("balanced", [False, True])
def test_train_names_the_classes_that_it_never_predicts(command, balanced):
    table = pd.concat([parts(shift=0, rows=1500), parts(shift=6, labels=("far", "good"))])
    options = "--scale none --gamma 0.1" + " --class-weight balanced" * balanced
    found = trained(command, table, options)
    theirs = SVC(gamma=0.1, class_weight="balanced" if balanced else None)
    answers = theirs.fit(table[["a", "b"]], table.y).predict(table[["a", "b"]])
    missed = sorted(set(table.y) - set(answers))
    assert found.record["never_predicted"] == missed == ([] if balanced else ["bad"])
    assert ("--class-weight" in found.messages) == ('never predicts "bad"' in found.messages)
    assert ("--class-weight" in found.messages) != balanced


def test_a_few_rows_learnt_by_heart_do_not_hide_a_missed_class(command):
    table = parts(shift=0, rows=1000)
    table.loc[table.index[table.y == "bad"][:2], ["a", "b"]] = [[50, 0], [0, 50]]
    found = trained(command, table, "--scale none --gamma 0.1 -C 4")
    theirs = SVC(gamma=0.1, C=4).fit(table[["a", "b"]], table.y)
    assert (theirs.predict(table[["a", "b"]]) == "bad").sum() == 2
    assert 'almost never predicts "bad"' in found.messages and "--class-weight" in found.messages
    assert found.record["never_predicted"] == []


@pytest.mark.parametrize("shift", [0, 4])
def test_tune_names_class_weights_where_rare_rows_are_only_learnt_by_heart(command, shift):
    parts(shift=shift).to_csv("train.csv", index=False)
    found = command("tune train.csv --target y -C 100 --gamma 30 --out model")
    assert "never predicts" not in found.messages
    assert ("--class-weight" in found.messages) == (shift == 0)


def test_a_missed_class_is_found_in_training_from_the_store_of_a_function(command):
    table = parts(shift=0)
    gram_matrix(table[["a", "b"]].to_numpy(), "gram.zarr", kernel=partial(rbf_kernel, gamma=0.1))
    assert trained(command, table, "--gram gram.zarr").record["never_predicted"] == ["bad"]


@pytest.mark.parametrize("test_share", [0.1, 0])
def test_a_run_and_its_report_name_a_class_that_is_never_predicted(flow, caplog, test_share):
    found = flow(parts(shift=0), parts(test_share, shift=0, seed=1), gamma=0.1)
    assert found["never_predicted"] == ["bad"]
    assert caplog.text.count('never predicts "bad"') == 1
    assert "--class-weight" in caplog.text and "--class-weight" in Path(found["report"]).read_text()


def misleading(task):
    """Training rows, and test rows whose targets follow the opposite rule."""
    table, test = parts(0.5, shift=4), parts(0.5, shift=4, seed=1, labels=("good", "bad"))
    if task == "regression":
        return table.assign(y=table.a), test.assign(y=4 - test.a)
    if task == "novelty":
        normal = table[table.y == "good"].assign(y=1)
        return normal, test.assign(y=np.where(test.y == "good", 1, -1))
    return table, test


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        *(("classification", name) for name in (None, "f1", "roc_auc", "average_precision")),
        *(("regression", name) for name in ("r2", "rmse", "mae")),
        ("novelty", None),
    ],
)
def test_a_first_run_no_better_than_guessing_is_not_promoted(flow, tmp_path, task, metric):
    table, test = misleading(task)
    found = flow(table, test[:100], task=task, metric=metric)
    assert (found["promoted"], found["promotion"]["outcome"]) == (False, REFUSED)
    assert f"Not promoted: {REFUSED}" in Path(found["report"]).read_text()
    with pytest.raises(InputError, match="guessing"):
        find_model(tmp_path / "out")


def test_equalling_the_guess_is_not_enough_for_any_run(flow, tmp_path):
    table, test = parts(shift=0), parts(shift=0, seed=1)
    first = flow(table, test, C=0.01)
    guesses = DummyClassifier().fit(table, table.y).predict(test)
    assert first["score"] == reference.balanced_accuracy_score(test.y, guesses)
    assert first["promotion"]["outcome"] == REFUSED
    promote_by_hand(Settings(out=tmp_path / "out", run=first["run"]))
    assert flow(table, test, C=0.02)["promotion"]["outcome"] == REFUSED
    assert flow(table, test, C=0.01)["promotion"]["outcome"] == "already"


@pytest.mark.parametrize("case", ["99 rows", "one class", "one value", "better"])
def test_guessing_refuses_nothing_without_evidence(flow, case):
    task = "regression" if case == "one value" else "classification"
    table, test = misleading(task)
    tests = {"99 rows": test[:99], "one class": table[table.y == "bad"], "better": table}
    found = flow(table, tests.get(case, test.assign(y=1.0)), task=task, metric=None)
    assert found["promotion"]["outcome"] == "first"


def test_a_run_on_many_small_classes_fits_no_nystrom_model(flow, tmp_path):
    generator = np.random.default_rng(0)
    y = np.arange(300) % 50
    X = 4 * generator.normal(size=(50, 3))[y] + generator.normal(size=(300, 3))
    table = pd.DataFrame(X, columns=list("abc")).assign(y=y)
    found = flow(table, table, scale="none", gamma=0.05, tol=1e-6)
    assert (found["landmarks"], found["nystrom_score"], found["converged"]) == (0, None, True)
    assert found["score"] == pytest.approx(SVC(gamma=0.05, tol=1e-6).fit(X, y).score(X, y))
    assert json.loads(Path(found["report"]).with_name("metrics.json").read_text())["promoted"]
    for asked in ({"landmarks": 8}, {"no_refine": True}):
        settings = Settings(data=tmp_path / "train.csv", target="y", out=tmp_path / "b", **asked)
        assert len(run.gram(run.ingest(settings, None), None).landmarks)
