"""Columns that give the target away, and labels or categories that are easily confused."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from ingesting import dense, read
from kernelpipe import load_model
from kernelpipe.errors import InputError

ROWS = 300
COUNT = np.arange(ROWS)
SORTED = np.repeat(["a", "b", "c"], ROWS // 3)
NOISE = np.random.default_rng(0).normal(size=ROWS)
UNEVEN = np.random.default_rng(1).integers(1, 500, ROWS).cumsum()
SHUFFLE = np.random.default_rng(2).permutation(ROWS)


@pytest.fixture
def save(tmp_path):
    def write(name="data.csv", **columns):
        frame = pd.DataFrame(columns)
        (frame.to_csv if name.endswith("csv") else frame.to_parquet)(tmp_path / name, index=False)
        return tmp_path / name

    return write


@pytest.mark.parametrize("file", ["data.csv", "data.parquet"])
@pytest.mark.parametrize(
    ("name", "values", "target"),
    [
        ("id", COUNT, SORTED),
        ("n", 1000.0 - COUNT, SORTED),
        ("n", 10 * COUNT, SORTED),
        ("n", np.sort(np.random.default_rng(3).choice(380, ROWS, replace=False)), SORTED),
        ("n", np.where(COUNT % 50 == 7, np.nan, COUNT), SORTED),
        ("n", COUNT, np.tile(SORTED[::2], 2)),
        ("customerId", UNEVEN, SORTED),
        ("id", SHUFFLE, SORTED[SHUFFLE]),
        ("n", COUNT, np.sort(NOISE)),
    ],
)
def test_row_numbers_that_give_the_target_away_are_refused(save, file, name, values, target):
    path = save(file, **{name: values}, x=NOISE[::-1], y=target)
    options = {"target": "y", "task": "regression" if target.dtype == float else "classification"}
    with pytest.raises(InputError, match=f'"{name}".*--drop {name}.*--numeric {name}'):
        read(path, **options)
    assert read(path, drop=[name], **options).rows.shape == (ROWS, 1)
    for given in (name, "0"):
        kept, held = dense(read(path, numeric=[given], **options))[:, 0], ~np.isnan(values)
        assert np.array_equal(kept[held], values[held])


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"income": UNEVEN, "x": NOISE, "y": SORTED}, {}),
        ({"age": COUNT // 5, "x": NOISE, "y": SORTED}, {}),
        ({"dose": COUNT / 4, "x": NOISE, "y": SORTED}, {}),
        ({"id": COUNT, "x": NOISE, "y": SORTED[SHUFFLE]}, {}),
        ({"id": COUNT, "x": NOISE, "y": SORTED}, {"time": "id"}),
        ({"id": COUNT, "x": NOISE, "y": COUNT // 200 * -2 + 1}, {"task": "novelty"}),
        ({"id": COUNT[:30], "x": NOISE[:30], "y": SORTED[::10]}, {}),
        ({"size": COUNT, "y": SORTED}, {}),
        ({"year": COUNT, "x": NOISE, "y": COUNT + 5 * NOISE}, {"task": "regression"}),
    ],
)
def test_real_features_are_not_taken_for_row_numbers(save, columns, options):
    data = read(save(**columns), target="y", **options)
    assert data.rows.shape == (len(columns["y"]), len(columns) - 1 - ("time" in options))


def test_row_numbers_are_found_when_each_class_fills_whole_batches(tmp_path):
    for name in "abc":
        chosen = name == SORTED
        part = pd.DataFrame({"n": COUNT[chosen], "x": NOISE[chosen], "y": name})
        (tmp_path / "parts").mkdir(exist_ok=True)
        part.to_parquet(tmp_path / "parts" / f"{name}.parquet")
    with pytest.raises(InputError, match="--numeric n"):
        read(tmp_path / "parts", target="y", memory_limit="1MB")


@pytest.mark.parametrize(
    ("file", "one", "other"),
    [
        ("data.csv", "yes", "Yes"),
        ("data.csv", "true", "TRUE"),
        ("data.csv", ">50K", ">50K."),
        ("data.csv", "not spam", "not_spam"),
        ("data.csv", "not spam", "not  spam"),
        ("data.csv", "1", "1.0"),
        ("data.parquet", "yes", "YES"),
        ("data.parquet", "yes", "yes "),
    ],
)
def test_two_spellings_of_a_label_are_refused_unless_exact(save, file, one, other):
    labels = [one, "no", one, other, "no", other]
    path = save(file, x=NOISE[:6], y=labels)
    with pytest.raises(InputError, match=f'(line 5|row 4).*"{other}".*"{one}".*--exact-labels'):
        read(path, target="y")
    assert read(path, target="y", exact_labels=True).labels.tolist() == labels


def test_two_spellings_are_found_in_different_batches(tmp_path):
    (tmp_path / "parts").mkdir()
    for at, name in enumerate(["yes", "Yes"]):
        pd.DataFrame({"x": [1, 2], "y": [name, "no"]}).to_parquet(tmp_path / "parts" / str(at))
    with pytest.raises(InputError, match=r'"Yes".*"yes"'):
        read(tmp_path / "parts", target="y")


def test_labels_that_differ_in_a_sign_are_separate_classes(save):
    labels = ["A", "A-", "A+", "C", "C++", "1-2", "12", "1.2", "-1", "1"]
    assert read(save(x=NOISE[:10], y=labels), target="y").labels.tolist() == labels


@pytest.mark.parametrize("limit", ["auto", "1MB"])
def test_a_long_label_does_not_cost_its_length_in_every_row(command, save, limit):
    rows, long = 2000, "z" * 20_000
    kinds = np.where(np.arange(rows) % 400 == 0, 2, np.arange(rows) % 2)
    labels = [["a", "b", long][kind] for kind in kinds]
    wide = {f"c{at}": kinds for at in range(80)}
    save(**wide, y=labels)
    save("short.csv", **wide, y=[label[0] for label in labels])
    command(f"train short.csv --target y --out short --memory-limit {limit}")
    tracemalloc.start()
    try:
        trained = command(f"train data.csv --target y --out model --memory-limit {limit}")
        predicted = command("predict model data.csv --out out.csv")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert trained.record["classes"] == ["a", "b", long] and predicted.record["accuracy"] == 1
    assert peak < rows * 4 * len(long) / 3


@pytest.mark.parametrize(
    ("categories", "options"),
    [(["None", "", "Gold"], ""), (["NA", "EU"], ""), (["007", "7", "8"], "--categorical plan")],
)
def test_a_frame_is_refused_where_pandas_has_merged_categories(command, save, categories, options):
    plans = np.resize(categories, 60)
    path = save(plan=plans, x=NOISE[:60], y=[f"is {plan}" for plan in plans])
    command(f"train data.csv --target y --out model {options}")
    command("predict model data.csv --out out.csv")
    model, expected = load_model("model"), pd.read_csv("out.csv")["prediction"].tolist()
    with pytest.raises(InputError, match=f'"plan".*"{categories[0]}"'):
        model.predict(pd.read_csv(path))
    for blanks in ([], [""]):
        frame = pd.read_csv(path, dtype={"plan": str}, keep_default_na=False, na_values=blanks)
        assert model.predict(frame).tolist() == expected


def test_a_frame_whose_names_are_numbers_is_matched_by_name(command, save):
    save(**{"900": NOISE, "950": NOISE[::-1]}, kind=np.where(NOISE > 0, "a", "b"))
    command("train data.csv --target kind --out model")
    model, rows = load_model("model"), np.column_stack([NOISE, NOISE[::-1]])
    frame = pd.DataFrame(rows[:, ::-1], columns=[950.0, 900.0])
    assert np.array_equal(model.decision_function(frame), model.decision_function(rows))
