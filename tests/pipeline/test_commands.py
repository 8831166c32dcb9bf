"""train, predict and gram, as a user runs them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import zarr
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from kernelpipe import KernelSVC, load_model

TRAIN = "train flowers.csv --target label --out model"


def contents(path):
    return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


@pytest.mark.parametrize("where", ["", "--workers 2 --threads 1"])
def test_train_and_predict_agree_with_libsvm_on_scaled_rows(command, flowers, where):
    rows, labels = flowers
    scaled = StandardScaler().fit_transform(rows)
    peer = SVC(C=3, class_weight={"iris": 2}, tol=1e-6).fit(scaled, labels)

    trained = command(f"{TRAIN} -C 3 --class-weight iris=2 --tol 1e-6 {where}")
    assert trained.status == 0 and "gap" in trained.messages
    record = trained.record
    assert (record["rows"], record["features"]) == (400, 4)
    assert record["classes"] == ["iris", "lily", "rose"]
    assert record["converged"] and record["kkt_gap"] <= 1e-6 and record["kernel_entries"] > 0
    assert record["gamma"] == pytest.approx(0.25)
    assert load_model("model").intercept_ == pytest.approx(peer.intercept_, abs=1e-4)
    assert set(record["seconds"]) == {"ingest", "nystrom", "refine"}

    predicted = command(f"predict model flowers.csv --out out.csv {where}")
    assert pd.read_csv("out.csv")["prediction"].tolist() == peer.predict(scaled).tolist()
    assert predicted.record["accuracy"] == peer.score(scaled, labels)


def test_svmlight_rows_are_not_scaled_and_take_weights_for_negative_labels(command, flowers):
    rows, labels = flowers[0] / 50, np.where(flowers[1] == "rose", -1, 1)
    dump_svmlight_file(rows, labels, "rows.txt", zero_based=False)
    peer = SVC(gamma=2, class_weight={-1: 4}, tol=1e-6).fit(rows, labels)
    command("train rows.txt --gamma 2 --class-weight -1=4 --tol 1e-6 --out model")
    command("predict model rows.txt --out out.parquet")
    assert pd.read_parquet("out.parquet")["prediction"].tolist() == peer.predict(rows).tolist()


def test_the_same_work_is_reused_whatever_the_file_name_and_limits(command, flowers, write_csv):
    first = command(TRAIN).record
    write_csv("copy.csv", *flowers)
    again = command("train copy.csv --target label --out model --max-time 9 --memory-limit 1GB")
    assert again.status == 0 and again.record["kernel_entries"] == 0
    assert again.record["objective"] == first["objective"]


def test_other_work_replaces_a_model_only_with_overwrite(command, flowers, write_csv):
    first, before = command(TRAIN).record, contents("model")
    assert command(f"{TRAIN} -C 2").status == 2
    write_csv("flowers.csv", flowers[0][1:], flowers[1][1:])
    refused = command(TRAIN)
    assert refused.status == 2 and "--overwrite" in refused.messages
    assert contents("model") == before
    assert command(f"{TRAIN} --overwrite").record["objective"] != first["objective"]


def test_a_fit_that_stops_short_is_saved_marked_and_finished_later(command, flowers):
    short = command(f"{TRAIN} --max-time 1e-9")
    assert short.status == 3 and not short.record["converged"]
    assert short.record["cause"] in short.messages
    assert "stopped short" in command("predict model flowers.csv --out out.csv").messages
    finished = command(TRAIN)
    assert finished.status == 0 and finished.record["converged"]
    fresh = command("train flowers.csv --target label --out fresh").record
    assert finished.record["objective"] == pytest.approx(fresh["objective"], rel=1e-4)


def test_a_nystrom_model_is_no_error_and_is_reused_unless_cut_short(command, flowers):
    line = f"{TRAIN} --no-refine --landmarks 50"
    assert command(f"{line} --max-time 1e-9").status == 3
    done = command(line)
    assert not done.record["reused"] and command(line).record["reused"]
    assert done.status == 0 and done.record["landmarks"] == 50
    assert done.record["kkt_gap"] is None and not done.record["converged"]
    assert command("predict model flowers.csv --out out.csv").record["accuracy"] > 0.7


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.csv --target label --out model", "absent.csv"),
        ("train flowers.csv --out model", "--target"),
        ("train bare.csv --no-target --out model", "needs labels"),
        ("train --target label --out model", "DATA is missing"),
        ("train flowers.csv --target label", "--out PATH is missing"),
        ("train one.csv --target label --out model --overwrite", "only one class"),
        (f"{TRAIN} --overwrite -C -1", "-C is '-1'"),
        (f"{TRAIN} --overwrite --class-weight tulip=2", '"tulip"'),
        (f"{TRAIN} --overwrite --kernel chi2", "negative"),
        ("train flowers.csv --target label --out . --overwrite", "never replaced"),
        ("predict model one.csv --out out.csv", "x2"),
        ("predict model flowers.csv --out flowers.csv", "inputs"),
        ("predict nowhere flowers.csv --out out.csv", "does not exist"),
        ("gram flowers.csv --target label --out model --overwrite", "never replaced"),
        ("run lone.csv --target label --holdout 0.9", 'class "rare"'),
        ("run flowers.csv --target label --test bare.csv", "no target column"),
        ("run flowers.csv --target label --out one.csv", "is a file"),
        ("run flowers.csv --target label --disk-limit 1kB", "--disk-limit"),
        ("run --target label", "DATA is missing"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(command, flowers, write_csv, line, message):
    rows, labels = flowers
    write_csv("one.csv", np.eye(2), ["a", "a"])
    write_csv("lone.csv", rows, ["rare", *labels[1:]])
    write_csv("bare.csv", rows)
    command(TRAIN)
    command("predict model flowers.csv --out out.csv")
    before = contents(".")
    refused = command(line)
    assert (refused.status, refused.record) == (2, None)
    assert message in refused.messages
    assert contents(".") == before


def test_labels_that_match_no_class_are_named_and_not_scored(command, flowers, write_csv):
    rows, labels = flowers
    command(TRAIN)
    write_csv("known.csv", rows[5:], labels[5:])
    write_csv("some.csv", rows, ["tulip"] * 5 + list(labels[5:]))
    write_csv("none.csv", rows, [f"{label}." for label in labels])
    write_csv("bare.csv", rows)
    known, some, none, bare = (
        command(f"predict model {name}.csv --out out.csv")
        for name in ("known", "some", "none", "bare")
    )
    assert some.record["accuracy"] == known.record["accuracy"] and '"tulip"' in some.messages
    assert none.status == 0 and "accuracy" not in none.record and '"iris."' in none.messages
    assert bare.record["rows"] == 400 and "accuracy" not in bare.record


def test_models_pass_between_python_and_the_command_line(command, flowers):
    table = pd.read_csv("flowers.csv")
    model = KernelSVC().fit(table[["x2", "x0"]], table["label"])
    model.save("from-python")
    scored = command("predict from-python flowers.csv --target label --out out.csv")
    assert scored.record["accuracy"] == model.score(table[["x2", "x0"]], table["label"])

    command(f"{TRAIN} --class-weight iris=2")
    table.rename(columns={"label": "truth"}).to_csv("renamed.csv", index=False)
    scored = command("predict model renamed.csv --target truth --out out.csv")
    loaded = load_model("model")
    assert loaded.class_weight == {"iris": 2}
    assert scored.record["accuracy"] == loaded.score(table, table["label"])


def test_gram_stores_the_kernel_of_the_scaled_rows_once(command, flowers, write_csv):
    rows, _ = flowers
    scale = StandardScaler().fit(rows).transform
    line = "gram flowers.csv --target label --gamma 0.5 --tile 150"
    first = command(f"{line} --out square").record
    assert (first["shape"], first["tiles"], first["computed"]) == ([400, 400], 9, 9)
    expected = rbf_kernel(scale(rows), gamma=0.5)
    np.testing.assert_allclose(zarr.open_array("square")[:], expected, atol=1e-12)
    assert command(f"{line} --out square").record["computed"] == 0
    assert command(f"{line} --out upper --layout upper").record["tiles"] == 6

    write_csv("few.csv", rows[:7])
    command(f"{line} --out panel --against few.csv --dtype float32")
    panel = zarr.open_array("panel")
    assert panel.dtype == np.float32
    np.testing.assert_allclose(panel[:], expected[:, :7], atol=1e-6)


def test_gram_counts_a_feature_that_only_the_second_svmlight_file_has(command):
    Path("a.txt").write_text("1 1:1\n-1 2:1\n")
    Path("b.txt").write_text("1 1:1 3:2\n")
    command("gram a.txt --against b.txt --gamma 1 --out store")
    np.testing.assert_allclose(zarr.open_array("store")[:], np.exp([[-4], [-6]]))


def test_train_and_predict_load_no_prefect_dask_or_scikit_learn(flowers, tmp_path):
    code = (
        "import sys; from kernelpipe_flows.console import main\n"
        f"assert main({TRAIN.split()}) == 0\n"
        "assert main('predict model flowers.csv --out out.csv'.split()) == 0\n"
        "print(*{'prefect', 'dask', 'distributed', 'sklearn', 'zarr'} & sys.modules.keys())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr


def test_predict_says_what_it_cannot_score_or_keep_as_it_is(command, flowers, write_csv):
    command(TRAIN)
    line = "predict model flowers.csv --out p.csv"
    assert 'no column "lable", so nothing' in command(f"{line} --target lable").messages
    assert "one of the model's features" in command(f"{line} --target x0").messages
    write_csv("ids.csv", flowers[0][:3], ["@bob", "-1", "ann"])
    assert "1 cell (" in command("predict model ids.csv --keep label --out p.csv").messages
    command(f"{TRAIN}-2")
    assert command("predict model flowers.csv --out model-2/model.json").status == 2
    assert command("predict model-2 flowers.csv --out p.csv").status == 0


@pytest.mark.parametrize(("typed", "meant"), [("-c", "-C"), ("--landmark", "--landmarks")])
def test_an_unknown_flag_is_answered_with_the_nearest(command, capsys, typed, meant):
    with pytest.raises(SystemExit, match="2"):
        command(f"train {typed} 8 flowers.csv")
    assert f"Did you mean {meant}?" in capsys.readouterr().err


@pytest.mark.parametrize("classes", [["é", ""], [False, True], [3, 7], [0.0, 2.0]])
def test_parquet_predictions_have_the_type_of_the_classes(command, write_csv, classes):
    rows = np.linspace(-1, 1, 20)[:, None]
    labels = np.array(classes).repeat(10)
    KernelSVC(C=100).fit(rows, labels).save("model")
    write_csv("rows.csv", rows)
    command("predict model rows.csv --no-target --scores --out p.parquet")
    found = pyarrow.parquet.read_table("p.parquet")["prediction"].to_pylist()
    assert list(map(repr, found)) == list(map(repr, labels.tolist()))
