"""`dask scheduler` and `dask worker`, started apart, sharing only an object store with the job."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from distributed import Client
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from kernelpipe import load_model
from kernelpipe.paths import located
from kernelpipe.runtime import workers
from reference import audit, kernel_matrix

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
PATIENCE = 120

# Loaded by the worker: it writes down each task that it runs, with all that the task is given.
WITNESS = """
import cloudpickle

class Witness:
    def transition(self, key, start, finish, **_):
        if finish == "executing":
            task = self.worker.state.tasks[key]
            given = [self.worker.data[other.key] for other in task.dependencies]
            with open("tasks", "ab") as file:
                file.write(cloudpickle.dumps((key, task.run_spec, given)))

def dask_setup(worker):
    witness = worker.plugins["witness"] = Witness()
    witness.worker = worker
"""


@contextmanager
def dask(folder, *words):
    folder.mkdir(exist_ok=True)
    line = [sys.executable, "-m", "dask", *words, *LOOPBACK]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(line, cwd=folder, stdout=log, stderr=log, start_new_session=True) as job,
    ):
        try:
            yield job
        finally:
            os.killpg(job.pid, signal.SIGKILL)


@pytest.fixture
def address(tmp_path):
    file, home = tmp_path / "scheduler" / "address.json", tmp_path / "worker"
    with ExitStack() as started:
        scheduler = dask(file.parent, "scheduler", "--port", "0", "--scheduler-file", file.name)
        running = started.enter_context(scheduler)
        while not (file.exists() and file.read_text().endswith("}")):
            assert running.poll() is None, (file.parent / "log").read_text()
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        home.mkdir()
        (home / "witness.py").write_text(WITNESS)
        options = "--nthreads 2 --memory-limit 1GB --preload witness.py --local-directory ."
        started.enter_context(dask(home, "worker", address, *options.split()))
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(1, PATIENCE)
        yield address


def test_a_streamed_job_runs_from_urls_to_urls_and_spreads_no_secret(
    command, bucket, address, tmp_path, monkeypatch
):
    X, y = make_classification(3000, 40, n_informative=6, random_state=1)
    table = pyarrow.table({f"x{at}": column for at, column in enumerate(X.T)} | {"y": y})
    for part in range(3):
        with located(f"{bucket}/rows/{part}.parquet").open("wb") as file:
            pyarrow.parquet.write_table(table.slice(1000 * part, 1000), file)
    monkeypatch.setattr(workers, "WORTH_SENDING", 1e6)
    # The dataset and the checkpoint are kept, to be searched too.
    monkeypatch.setattr("kernelpipe.storage.workspace.remove_tree", lambda path: None)
    where = f"--scheduler {address} --memory-limit 1MB"
    options = "--target y --scale none --gamma 0.02"
    trained = command(f"train {bucket}/rows {options} --out {bucket}/model {where}")
    scored = command(f"predict {bucket}/model {bucket}/rows --out {bucket}/out.parquet {where}")
    assert trained.status == scored.status == 0, trained.messages + scored.messages

    gap = audit(load_model(f"{bucket}/model"), kernel_matrix("rbf", X, X, 0.02), y, np.ones(3000))[
        1
    ]
    assert gap <= 1e-3
    with located(f"{bucket}/out.parquet").open("rb") as file:
        predictions = pyarrow.parquet.read_table(file)["prediction"].to_numpy()
    assert (predictions != SVC(gamma=0.02).fit(X, y).predict(X)).sum() <= 1

    tasks = (tmp_path / "worker" / "tasks").read_bytes()
    for expected in ("ingest-", "refine-product", "predict-", bucket.removeprefix("s3://")):
        assert expected.encode() in tasks
    stored = [file for root in (located(bucket), tmp_path) for file in root.rglob("*")]
    assert any("rows-" in file.name for file in stored)
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    assert secret not in f"{trained}{scored}"
    assert not [file for file in stored if file.is_file() and secret.encode() in file.read_bytes()]
