"""Fits on a real cluster of two worker processes."""

import os
import pickle
import signal
import threading

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

from kernelpipe import KernelOneClassSVM, KernelSVC, KernelSVR
from kernelpipe.errors import InputError
from kernelpipe.pipeline.where import own_cluster
from kernelpipe.runtime import roster, workers
from kernelpipe.runtime.cluster import connect, local_cluster
from kernelpipe.settings import Settings


@pytest.fixture(scope="module")
def client():
    with local_cluster(2, 1) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def small_work_is_sent_too(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_SENDING", 1e5)


def blobs(classes):
    return make_classification(5000, 8, n_informative=5, n_classes=classes, random_state=0)


@pytest.mark.parametrize(("classes", "task"), [(2, "refine-product"), (4, "refine-pair")])
def test_workers_reach_the_optimum_that_threads_do(client, classes, task):
    X, y = blobs(classes)
    with get_task_stream(client) as stream:
        model = KernelSVC(scheduler=client).fit(X, y)
    assert any(record["key"][0].startswith(task) for record in stream.data)
    assert model.converged_
    assert model.objective_ == pytest.approx(KernelSVC().fit(X, y).objective_, rel=1e-6)


@pytest.mark.parametrize("kind", [KernelSVR, KernelOneClassSVM])
def test_workers_serve_regression_and_novelty_detection_too(client, kind):
    X = blobs(2)[0]
    with get_task_stream(client) as stream:
        model = kind(scheduler=client, n_landmarks=64).fit(X, np.sin(X[:, 0]))
    assert stream.data and model.converged_
    assert model.objective_ == pytest.approx(kind().fit(X, np.sin(X[:, 0])).objective_, rel=1e-5)


def test_a_fit_outlives_every_worker_that_held_its_rows(client, monkeypatch):
    X, y = blobs(2)
    spread, products = workers.DaskWorkers.map, []

    def dying(self, *arguments):
        products.append(arguments[0])
        if len(products) == 2:
            for process in client.run(os.getpid).values():
                os.kill(process, signal.SIGKILL)
        return spread(self, *arguments)

    monkeypatch.setattr(workers.DaskWorkers, "map", dying)
    model = KernelSVC(scheduler=client).fit(X, y)
    client.wait_for_workers(2)
    assert len(products) > 2
    assert model.objective_ == pytest.approx(KernelSVC().fit(X, y).objective_, rel=1e-6)


def test_a_model_with_a_client_is_cloned_and_pickled(client):
    X, y = blobs(2)
    model = clone(KernelSVC(scheduler=client)).fit(X[:300], y[:300])
    restored = pickle.loads(pickle.dumps(model))
    assert model.scheduler is client and restored.scheduler == client.scheduler.address
    assert np.array_equal(restored.predict(X), model.predict(X))


def test_a_fit_inside_a_task_stays_on_its_thread(client):
    def fit(X, y):
        from kernelpipe import KernelSVC

        model = KernelSVC().fit(X, y)
        return model.converged_, any(t.name == "kernelpipe" for t in threading.enumerate())

    assert client.submit(fit, *blobs(3)).result(timeout=120) == (True, False)


def test_ctrl_c_ends_a_fit_that_waits_for_workers(monkeypatch):
    looks = []

    def interrupting(*message):
        looks.append(message)
        assert len(looks) == 1, "the interrupt went unheard"
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(roster, "FIRST_NOTICE", 0)
    monkeypatch.setattr(roster, "NOTICE", 0)
    monkeypatch.setattr(roster.log, "warning", interrupting)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty,
        pytest.raises(KeyboardInterrupt),
    ):
        KernelSVC(scheduler=empty).fit(*blobs(2))


@pytest.mark.parametrize("classes", [2, 4])
def test_max_time_ends_a_fit_on_a_cluster_with_no_workers(classes):
    X, y = blobs(classes)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty,
        pytest.warns(ConvergenceWarning, match="max_time"),
    ):
        model = KernelSVC(scheduler=empty, max_time=0.7).fit(X, y)
    assert not model.converged_ and len(model.predict(X[:1])) == 1


def test_max_time_ends_any_other_wait_for_workers(command, flowers):
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty:
        where = f"--scheduler {empty.scheduler_address} --max-time 0.1"
        done = command(f"tune flowers.csv --target label --out model {where}")
    assert done.status == 1 and "no workers for all of --max-time" in done.messages


def test_a_commands_own_cluster_wants_its_key():
    with own_cluster(Settings(workers=1, threads=1)) as cluster:
        assert cluster.security.require_encryption
        with (
            pytest.raises(InputError, match="No Dask scheduler answers"),
            connect(cluster.scheduler_address),
        ):
            pass
        with connect(cluster) as client:
            assert client.submit(abs, -1).result() == 1
