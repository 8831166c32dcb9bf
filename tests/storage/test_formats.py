"""What earlier versions stored still opens. If this fails, mend the code, never the fixtures."""

import json
import pickle
import re
import shutil
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.datasets import load_svmlight_file

from kernelpipe import KernelSVC, load_model, open_gram
from kernelpipe.storage.dataset import DATASET
from kernelpipe.storage.model import MODEL
from kernelpipe.storage.tiles import GRAM
from reference import kernel_matrix
from stages import run_stages

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Then and now, a score may be tol from its float64 value.
CLOSE = 2e-3
TRAINING = {
    "classifier": "table.csv --target kind --drop amount -C 4",
    "regression": "table.csv --task regression --target amount --drop kind --scale minmax",
    "novelty": "table.csv --task novelty --nu 0.2 --drop kind --drop amount",
    "sparse": "words.svm --kernel poly --degree 2 --coef0 1 --class-weight 1=2",
}


@pytest.fixture(params=sorted(FIXTURES.glob("v*")), ids=lambda folder: folder.name)
def expected(request, tmp_path, monkeypatch):
    """What each model answered when it was written. The test runs in a copy of that folder."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def succeeds(command, line):
    done = command(line)
    assert done.status == 0, done.messages
    return done.record


def assert_same(found, expected):
    if np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=0, atol=CLOSE)
    else:
        assert found.tolist() == expected


def assert_predicts(command, model, data, expected):
    succeeds(command, f"predict {model} {data} --out predicted.csv")
    assert_same(pd.read_csv("predicted.csv").prediction, expected["predict"])


def test_the_latest_format_has_fixtures():
    latest = max(kind.version for kind in (MODEL, GRAM, DATASET))
    assert (FIXTURES / f"v{latest}" / "expected.json").exists()


def test_fixtures_name_no_folder_of_the_machine_that_wrote_them(expected):
    for file in filter(Path.is_file, Path().rglob("*")):
        assert not re.search(rb"/(home|Users|root|tmp|var|work)/", file.read_bytes()), file


@pytest.mark.filterwarnings("ignore:Missing cells")
@pytest.mark.parametrize("name", TRAINING)
def test_a_model_predicts_as_it_did_and_is_still_proved(expected, command, name):
    model, data = load_model(name), TRAINING[name].split()[0]
    rows = load_svmlight_file(data)[0].toarray() if name == "sparse" else pd.read_csv("new.csv")
    assert model.converged_
    for method, answer in expected[name].items():
        assert_same(getattr(model, method)(rows), answer)
    assert_same(model.to_sklearn().predict(rows), expected[name]["predict"])
    assert_predicts(command, name, data if name == "sparse" else "new.csv", expected[name])
    checked = succeeds(command, f"verify {name} --data {data}")
    assert checked["kkt_gap"] <= model.tol and not checked["unchecked"]


@pytest.mark.parametrize("name", TRAINING)
def test_a_model_starts_a_new_fit(expected, command, name):
    again = succeeds(command, f"train {TRAINING[name]} --from {name} --out again")
    assert again["warm_start"]
    assert again["objective"] == pytest.approx(load_model(name).objective_, rel=1e-4)


@pytest.mark.parametrize("layout", ["full", "upper"])
def test_a_gram_store_opens_with_or_without_kernelpipe(expected, command, layout):
    path, points = f"{layout}.zarr", pd.read_csv("points.csv").to_numpy()
    exact = kernel_matrix("rbf", points, points, gamma=0.5)
    store = open_gram(path)
    for whole in (store[:, :], store.to_dask().compute()):
        np.testing.assert_allclose(whole, exact, atol=1e-5)
    for plain in (zarr.open_array(path, mode="r")[:], dask.array.from_zarr(path).compute()):
        kept = np.triu if layout == "upper" else np.asarray
        np.testing.assert_allclose(kept(plain), kept(exact), atol=1e-5)
    checked = succeeds(command, f"verify {path} --data points.csv")
    assert checked["sampled"] and not checked["unchecked"]
    labels = points[:, 0] > 0
    fits = (KernelSVC(gamma=0.5).fit(points, labels, gram=gram) for gram in (store, None))
    assert next(fits).objective_ == pytest.approx(next(fits).objective_, rel=1e-4)


def test_a_moved_run_folder_predicts_takes_another_run_and_rolls_back(expected, command):
    (old,) = Path("run/runs").iterdir()
    held_out = json.loads((old / "metrics.json").read_text())["held_out_rows"]
    assert_predicts(command, "run", "new.csv", expected["run"])
    for what in ("run", "run --data table.csv", old / "gram.zarr", old / "nystrom"):
        succeeds(command, f"verify {what}")

    pd.concat(map(pd.read_csv, ["table.csv", "new.csv"])).to_csv("grown.csv", index=False)
    job = {"target": "kind", "drop": ["amount"], "C": 4, "margin": 1, "keep_runs": 1}
    new = run_stages(data="grown.csv", out="run", from_model="run", **job)
    assert new["warm_start"] and new["promotion"]["outcome"] == "no worse"
    # The earlier run's held-out rows are still held out, and its history is still read.
    earlier = new["promotion"]["sets"][1]
    assert (earlier["rows"], earlier["trained_on"]) == (held_out, 0)
    assert old.name in Path("run/runs", new["run"], "report.html").read_text()
    assert not (old / "gram.zarr").exists()

    assert succeeds(command, f"promote run {old.name}")["previous"] == new["run"]
    assert_predicts(command, "run", "new.csv", expected["run"])


@pytest.mark.filterwarnings("ignore:Missing cells", "ignore:Trying to unpickle")
@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("pickles-*/*")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_a_pickle_of_a_released_estimator_answers_as_it_did(file):
    model, rows, answers = pickle.loads(file.read_bytes())
    rows = pd.read_csv(FIXTURES / "v1" / "new.csv") if rows is None else np.array(rows)
    assert answers
    for method, answer in answers.items():
        assert_same(getattr(model, method)(rows), answer)
