"""A table of numbers, categories, booleans, dates and gaps, from saving it to scoring it."""

import csv
import gzip
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from kernelpipe import load_model
from kernelpipe.metrics import score
from kernelpipe.pipeline.runs import results, run
from kernelpipe.settings import Settings
from kernelpipe.storage.locking import writing

TRAIN = "train data --target label --drop id --out model --overwrite"
PREDICT = "predict model data --out out.csv"


def mixed(rows=120):
    rng = np.random.default_rng(0)
    price, city = rng.normal(50, 20, rows).round(2), rng.integers(3, size=rows)
    return pd.DataFrame(
        {
            "id": [f"{n:04}" for n in range(rows)],
            "price": np.where(rng.random(rows) < 0.1, np.nan, price),
            "city": np.array(["Zürich", "Paris, TX", 'the "old"\ntown'])[city],
            "member": rng.random(rows) < 0.5,
            "joined": pd.Timestamp("2023-01-01")
            + pd.to_timedelta(rng.integers(600, size=rows), "D"),
            "label": np.where(price + 15 * city + rng.normal(0, 15, rows) > 70, "yes", "no"),
        }
    )


def text(**options):
    return mixed().to_csv(index=False, **options)


SAVED = {
    "semicolons": lambda: text(sep=";"),
    "tabs": lambda: text(sep="\t"),
    "bars": lambda: text(sep="|"),
    "decimal commas": lambda: text(sep=";", decimal=","),
    "quoted decimal commas": lambda: text(decimal=","),
    "byte-order mark": lambda: "\ufeff" + text(),
    "title": lambda: "Members, by city\n\n" + text(),
    "padded title": lambda: "Members;;;;;\nExported;2024-01-01;;;;\n" + text(sep=";", decimal=","),
    "blank rows": lambda: text().replace("yes\n", "yes\n\n \n"),
    "stray spaces": lambda: text(sep="|", quoting=csv.QUOTE_NONNUMERIC).replace("|", " , "),
    "all quoted": lambda: text(quoting=csv.QUOTE_ALL),
    "Windows line ends": lambda: text().replace("\n", "\r\n"),
    "an empty last column": lambda: mixed().assign(**{"": None}).to_csv(index=False),
    "other dates and gaps": lambda: text(date_format="%d.%m.%Y", na_rep="N/A"),
    "capitals": lambda: text().replace("True", "TRUE").replace("False", "FALSE"),
    "gzip": lambda: gzip.compress(text().encode()),
    "parquet": lambda: mixed().astype({"city": "category"}).to_parquet(),
    "cp1252": lambda: text().encode("cp1252"),
    "utf-16": lambda: text(sep="\t").encode("utf-16"),
    "no header": lambda: "Members\n" + text(header=False),
}


def save(content):
    Path("data").write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_model_and_predictions(command, way):
    def scores(options=""):
        assert command(f"{PREDICT} --scores {options}").record["scored_rows"] == 120
        return Path("out.csv").read_text()

    save(text())
    command(TRAIN)
    clean = scores()
    save(SAVED[way]())
    options = f"--encoding {way}" if way in ("cp1252", "utf-16") else ""
    assert scores(options) == clean
    by_position = TRAIN.replace("label", "-1").replace("id", "0")
    for line in (by_position, *[TRAIN] * (way != "no header")):
        assert command(f"{line} {options}").status == 0 and scores(options) == clean


def test_a_mixed_table_gives_libsvms_model_of_its_encoded_rows(command):
    frame = mixed().assign(w=np.arange(120) % 3 + 0.5)
    numbers = {"price": frame.price.fillna(frame.price.mean()), "days": frame.joined.astype(int)}
    scaled = StandardScaler().fit_transform(pd.DataFrame(numbers))
    X = np.column_stack([scaled, frame.member, pd.get_dummies(frame.city)])
    peer = SVC(tol=1e-7).fit(X, frame.label, sample_weight=frame.w).decision_function(X)
    frame.to_csv("data", index=False)
    messages = command(f"{TRAIN} --weight w --tol 1e-7").messages
    for words in ("missing, filled with", "3 categories", "boolean", "date", "weights"):
        assert words in messages
    command(f"{PREDICT} --scores --keep id")
    output = pd.read_csv("out.csv", dtype={"id": str})
    assert output.id.equals(frame.id) and list(output) == ["id", "prediction", "score"]
    np.testing.assert_allclose(output.score, peer, atol=1e-4)
    with pytest.warns(UserWarning, match="Missing cells"):
        for table in (frame, pd.read_csv("data").iloc[:, ::-1]):
            np.testing.assert_allclose(
                load_model("model").decision_function(table), peer, atol=1e-4
            )


def test_what_differs_at_prediction_is_counted_and_named(command):
    save(text())
    command(TRAIN)
    later = mixed(5).assign(city="Rome", member=None, extra=1, label=["yes", "no", "", "?", "no"])
    save(later.to_csv(index=False) + "\n")
    done = command(PREDICT)
    assert done.record["unseen_categories"] == {"city": 5}
    assert done.record["missing_cells"]["member"] == 5
    assert (done.record["scored_rows"], done.record["unmatched_labels"]) == (3, ["?"])
    assert '"Rome"' in done.messages and '"extra"' in done.messages
    assert done.record["blank_lines"] == 1 and "Blank lines are skipped" in done.messages


@pytest.mark.parametrize("classes", [2, 3])
def test_predicts_scores_are_scikit_learns(command, flowers, write_csv, classes):
    rows, labels = flowers
    labels = labels if classes == 3 else np.where(labels == "rose", "rose", "other")
    write_csv("data", rows, labels)
    command("train data --target label --out model")
    record = command(f"{PREDICT} --scores --metric roc_auc").record
    output, names = pd.read_csv("out.csv"), np.unique(labels)
    predicted, values = output.prediction, output.iloc[:, 1:].to_numpy().squeeze()
    np.testing.assert_allclose(values, load_model("model").decision_function(rows), atol=2e-3)
    truth = labels == "rose" if classes == 2 else labels[:, None] == names
    average = {"average": "macro"} if classes == 3 else {"pos_label": "rose"}
    assert record["score"] == pytest.approx(metrics.roc_auc_score(truth, values))
    assert record["average_precision"] == pytest.approx(
        metrics.average_precision_score(truth, values)
    )
    assert record["f1"] == pytest.approx(metrics.f1_score(labels, predicted, **average))
    assert record["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(labels, predicted)
    )
    assert record["confusion_matrix"] == metrics.confusion_matrix(labels, predicted).tolist()
    rates = [[one["precision"], one["recall"]] for one in record["per_class"]]
    expected = metrics.precision_recall_fscore_support(labels, predicted)[:2]
    np.testing.assert_allclose(rates, np.transpose(expected))
    assert record["baseline_accuracy"] == pd.Series(labels).value_counts(normalize=True).max()
    assert record["baseline_score"] == 0.5


def test_a_run_scores_its_latest_rows_by_the_metric(command):
    frame = mixed().assign(joined=range(120))
    frame.to_csv("data", index=False)
    options = {"target": "label", "drop": ["id"], "time": "joined", "metric": "roc_auc"}
    job = run.ingest(Settings("data", out="out", landmarks=0, **options), None)
    stored = run.gram(job, None)
    record = results.evaluate(job, stored, None, run.refine(job, stored, None, None))
    latest = frame[96:]
    with warnings.catch_warnings(action="ignore"):
        values = load_model(record["model"]).decision_function(latest)
    assert record["score"] == pytest.approx(metrics.roc_auc_score(latest.label, values))
    assert record["baseline_accuracy"] == (latest.label == frame.label[:96].mode()[0]).mean()


def test_ranking_metrics_treat_ties_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    truth, values = rng.integers(2, size=200), rng.integers(5, size=200).astype(float)
    for name in ("roc_auc", "average_precision"):
        expected = getattr(metrics, f"{name}_score")(truth, values)
        assert score(name, truth, truth, 2, values) == pytest.approx(expected)
        assert score(name, truth * 0, truth, 2, values) is None


def test_only_text_that_would_run_as_a_formula_is_escaped(command):
    cells = ["-1", "+1.5e3", "-", 'a,\n"b"', "007", "=SUM(A1)", "-2+3", "@x"]
    frame = pd.DataFrame({"=note": cells, "x": range(8), "label": ["-1"] * 4 + ["=1+1"] * 4})
    frame.to_csv("data", index=False)
    command("train data --target label --drop =note --out model")
    command(f"{PREDICT} --keep =note")
    with open("out.csv", newline="") as file:
        notes, labels = zip(*csv.reader(file), strict=True)
    assert notes == ("'=note", *cells[:5], "'=SUM(A1)", "'-2+3", "'@x")
    assert labels == ("prediction", *["-1"] * 4, *["'=1+1"] * 4)
    command("predict model data --keep =note --out out.parquet")
    assert (
        pd.read_parquet("out.parquet").to_numpy().tolist() == frame.iloc[:, ::2].to_numpy().tolist()
    )


@pytest.mark.parametrize("labels", [[-1, 1], [True, False], ["=a", " b"], [0.5, 2.0]])
def test_parquet_predictions_keep_their_type(command, labels):
    pd.DataFrame({"id": [7, 8], "x": [0, 1], "label": labels}).to_parquet("data")
    command(TRAIN)
    command("predict model data --keep id --out out.parquet")
    output = pd.read_parquet("out.parquet").to_dict("list")
    assert repr(output) == repr({"id": [7, 8], "prediction": labels})


def test_predictions_never_replace_an_input_or_another_jobs_output(command):
    save(text())
    command(TRAIN)
    Path("link.csv").symlink_to("data")
    for out in ("data", "link.csv", "model/model.json"):
        before, refused = Path(out).read_bytes(), command(f"predict model data --out {out}")
        assert refused.status == 2 and "inputs" in refused.messages
        assert Path(out).read_bytes() == before
    with ThreadPoolExecutor(1) as other, ExitStack() as held:
        other.submit(held.enter_context, writing("out.csv")).result()
        assert "Another job" in command(PREDICT).messages
