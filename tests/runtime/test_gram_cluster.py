"""Gram stores on a real cluster of two worker processes."""

import errno
import itertools
import operator
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing

import httpx
import numpy as np
import psutil
import pytest
from distributed import get_task_stream
from scipy import sparse
from scipy.spatial.distance import cdist

from kernelpipe.errors import InputError
from kernelpipe.functions.gram_matrix import gram_matrix
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.kernels.shards import ListedShards
from kernelpipe.paths import located
from kernelpipe.pipeline.gram_writing import write_gram
from kernelpipe.runtime.cluster import connect, local_cluster
from kernelpipe.runtime.keys import published
from kernelpipe.runtime.submission import results_of
from kernelpipe.storage.dataset import write_dataset
from kernelpipe.storage.gram_store import open_gram

X = np.random.default_rng(0).normal(size=(90, 4))


@pytest.fixture(scope="module")
def client():
    with local_cluster(2, 1) as cluster, connect(cluster) as client:
        yield client


def test_workers_write_square_and_rectangular_stores(client, tmp_path):
    expected = np.exp(-cdist(X, X, "sqeuclidean"))
    with published(client.scheduler.address, client.security):
        address = client.scheduler.address
        square = gram_matrix(X, tmp_path / "a", gamma=1, tile=32, scheduler=address)
    panel = gram_matrix(X, tmp_path / "b", Y=X[:40], gamma=1, tile=32, scheduler=client.cluster)
    np.testing.assert_allclose(client.compute(square.to_dask()).result(), expected, atol=1e-12)
    np.testing.assert_allclose(panel[:], expected[:, :40], atol=1e-12)
    assert write_gram(X, tmp_path / "a", Kernel("rbf"), tile=32, client=client).computed == 0


def test_the_active_client_computes_every_tile_on_its_workers(client, tmp_path):
    def process_id(A, B):
        return np.full((len(A), len(B)), float(os.getpid()))

    with client.as_current():
        store = gram_matrix(X, tmp_path, kernel=process_id, tile=10)
    assert set(np.unique(store[:])) == set(client.run(os.getpid).values())


def test_a_workers_refusal_reaches_the_caller(client, tmp_path):
    with pytest.raises(InputError, match="negative"):
        gram_matrix(X, tmp_path / "gram", kernel="chi2", tile=10, scheduler=client)
    assert not list(tmp_path.iterdir())


def test_work_inside_a_task_stays_there(client):
    def has_client():
        with connect() as inner:
            return inner is not None

    assert not client.submit(has_client).result()


def test_the_dashboards_live_data_is_closed_to_other_pages(client):
    page = client.dashboard_link

    def status(origin):
        upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Origin": origin}
        upgrade |= {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "a2VybmVscGlwZSB0ZXN0cw=="}
        with httpx.stream("GET", f"{page}/ws", headers=upgrade, trust_env=False) as answer:
            return answer.status_code

    assert status(page.removesuffix("/status")) == 101 and status("http://example.test") == 403


def test_everything_listens_on_loopback(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_every_tile_is_written_though_a_worker_dies(client, tmp_path):
    def slow_linear(A, B):
        time.sleep(0.02)
        return A @ B.T

    victims = list(client.run(os.getpid).values())[:1]

    def kill(done, total):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)

    kernel = Kernel("custom", function=slow_linear)
    record = write_gram(X, tmp_path, kernel, tile=10, client=client, progress=kill)
    client.wait_for_workers(2)
    np.testing.assert_allclose(open_gram(tmp_path)[:], X @ X.T)
    assert record.computed == record.tiles


def test_a_worker_that_joins_takes_a_share_and_one_may_leave(client, tmp_path):
    def process_id(A, B):
        time.sleep(0.02)
        return np.full((len(A), len(B)), float(os.getpid()))

    def join(done, total):
        if len(client.cluster.workers) == 1:
            client.cluster.scale(2)
            client.wait_for_workers(2)

    client.cluster.scale(1)
    while len(client.nthreads()) > 1 or len(client.cluster.workers) > 1:
        time.sleep(0.05)
    kernel = Kernel("custom", function=process_id)
    write_gram(X, tmp_path, kernel, tile=5, client=client, progress=join)
    assert set(np.unique(open_gram(tmp_path)[:])) == set(client.run(os.getpid).values())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_workers_read_shards_from_s3_and_write_tiles_there(client, bucket, form):
    shards = ListedShards([form(part) for part in np.split(X, [7, 50])])
    stored = write_dataset(located(bucket) / "rows", "rows", shards).rows
    with get_task_stream(client) as stream:
        write_gram(stored, f"{bucket}/gram", Kernel("rbf"), tile=32, client=client)
    assert stream.data and all(task["key"][0].startswith("gram") for task in stream.data)
    expected = np.exp(-cdist(X, X, "sqeuclidean"))
    np.testing.assert_allclose(open_gram(f"{bucket}/gram")[:], expected, atol=1e-12)
    assert write_gram(form(X), f"{bucket}/gram", Kernel("rbf"), tile=32).computed == 0


def test_only_a_few_jobs_of_an_endless_stream_are_drawn_ahead(client):
    jobs = itertools.count()

    with closing(results_of(client, "negate", operator.neg, [], jobs)) as results:
        assert all(result == -job for job, result in itertools.islice(results, 40))
    assert next(jobs) < 40 + 10


def test_a_workers_full_disk_reaches_the_caller_as_it_is(client, tmp_path):
    def full(A, B):
        raise OSError(errno.ENOSPC, "No space left")

    with pytest.raises(OSError, match="No space left"):
        gram_matrix(X, tmp_path, kernel=full, tile=10, scheduler=client)


def test_a_task_that_kills_its_workers_is_explained(client, tmp_path):
    def fatal(A, B):
        os.kill(os.getpid(), signal.SIGKILL)

    def allow(count, dask_scheduler):
        dask_scheduler.allowed_failures = count

    client.run_on_scheduler(allow, 0)
    with pytest.raises(OSError, match=r"workers.*same job again"):
        gram_matrix(X, tmp_path, kernel=fatal, scheduler=client)
    client.run_on_scheduler(allow, 3)
    client.wait_for_workers(2)


def test_workers_that_stay_paused_for_memory_are_reported(client, tmp_path, monkeypatch):
    def pause_at(share, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = share

    def pause(done, total):
        client.run(pause_at, 1e-9)

    def slow_linear(A, B):
        time.sleep(0.05)
        return A @ B.T

    monkeypatch.setattr("kernelpipe.runtime.submission.PAUSED_FOR_GOOD", 0.5)
    kernel = Kernel("custom", function=slow_linear)
    with pytest.raises(OSError, match=r"paused.*--memory-limit"):
        write_gram(X, tmp_path, kernel, tile=5, client=client, progress=pause)
    client.run(pause_at, 0.8)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        local_cluster(port=taken.getsockname()[1])


def test_threads_need_no_dask():
    script = """
import sys
from kernelpipe.runtime.cluster import connect
with connect() as client:
    print(client, "dask" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None False\n"
