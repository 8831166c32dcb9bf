"""Clusters that start empty, adapt, lack kernelpipe or lose workers, and who may join one."""

import json
import logging
import os
import resource
import socket
import ssl
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from benchmarks.kills import survives_kill
from kernelpipe import InputError, KernelSVC, gram_matrix, limits
from kernelpipe.runtime import memory, roster, workers
from kernelpipe.runtime.cluster import connect
from kernelpipe.runtime.tls import ClusterKey
from processes import started

X, y = make_classification(3000, 8, n_informative=5, random_state=0)
empty_cluster = partial(
    LocalCluster, n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
)


def test_an_adaptive_cluster_scales_up_from_no_workers(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_SENDING", 1e5)
    with empty_cluster() as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        model = KernelSVC(scheduler=cluster).fit(X, y)
        assert cluster.scheduler.n_tasks > 2
    assert (model.predict(X) != SVC().fit(X, y).predict(X)).sum() <= 1


def test_a_job_says_that_it_waits_and_is_sized_from_the_workers_that_join(monkeypatch):
    monkeypatch.setattr(roster, "FIRST_NOTICE", 0)
    said = []
    with empty_cluster(memory_limit="600MB") as cluster, connect(cluster) as client:
        monkeypatch.setattr(roster.log, "warning", lambda *m: said.append(m) or cluster.scale(1))
        budget = memory.working_memory("auto", client)
    assert budget == (600e6 - memory.BUSY_WORKER) / 2 and "no workers" in said[0][0]


def test_a_small_fit_does_not_wait_for_workers():
    with empty_cluster() as cluster:
        assert KernelSVC(scheduler=cluster).fit(X[:200], y[:200]).converged_


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("raise ModuleNotFoundError('kernelpipe')", "does not have kernelpipe"),
        ("__version__ = '9.9'", "has kernelpipe 9.9"),
    ],
)
def test_a_worker_without_this_kernelpipe_is_named(tmp_path, code, named):
    (tmp_path / "kernelpipe.py").write_text(code)
    shadow = f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
    with empty_cluster(preload=[shadow], silence_logs=logging.CRITICAL) as cluster:
        threading.Timer(0.2, cluster.scale, [1]).start()
        with pytest.raises(InputError, match=f"The worker at .* {named}"):
            gram_matrix(X, tmp_path / "gram", scheduler=cluster)


def test_a_scheduler_with_another_kernelpipe_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(roster, "__version__", "9.9")
    with empty_cluster() as cluster, pytest.raises(InputError, match=r"The scheduler .* 9\.9"):
        gram_matrix(X, tmp_path, scheduler=cluster)


@pytest.mark.parametrize(("command", "seconds"), [("gram", 0.0), ("tune", 2.5)])
def test_a_command_survives_the_loss_of_a_worker(tmp_path, command, seconds):
    assert survives_kill(command, tmp_path, rows=6000, seconds=seconds) is not False


def test_one_broken_connection_leaves_the_others_of_its_thread_working():
    key = ClusterKey.temporary()
    server = key.get_listen_args("scheduler")["ssl_context"]
    client = key.get_connection_args("client")["ssl_context"]

    def connected():
        near, far = socket.socketpair()
        accepted = pool.submit(server.wrap_socket, far, server_side=True)
        return client.wrap_socket(near), accepted.result()

    with ThreadPoolExecutor(1) as pool:
        (dead, broken), (other, healthy) = connected(), connected()
    with broken, other, healthy:
        dead.close()
        with pytest.raises(OSError):
            broken.send(b"lost")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)


def test_only_its_owner_can_join_a_cluster_that_stays_up(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    line = "cluster --workers 1 --threads 1 --port 0 --dashboard-port 0"
    with started(tmp_path, tmp_path, line) as cluster:
        record = json.loads(cluster.stdout.readline())
        key, plain = Path(record["key"]), record["scheduler"].replace("tls:", "tcp:")
        assert stat.S_IMODE(key.stat().st_mode) == 0o600
        with connect(plain) as client:
            assert client.submit(abs, -1).result() == 1
        with pytest.raises(OSError):
            Client(plain, timeout=1, set_as_default=False)
        cluster.terminate()
        cluster.wait()
    assert not key.exists()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {"slurm/job/memory.max": "5000000", "slurm/job/step/memory.max": "max"}
            | {"slurm/cpu.max": "50000 100000"},
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {"memory/job/memory.limit_in_bytes": "5000000"}
            | {"cpu/job/cpu.cfs_quota_us": "100000", "cpu/job/cpu.cfs_period_us": "100000"},
        ),
    ],
)
def test_the_limits_of_a_nested_control_group_are_obeyed(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert limits.available_memory.__wrapped__() == 5_000_000
    assert limits.available_cores.__wrapped__() == 1


def test_a_limit_on_resident_memory_is_obeyed(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (7_000_000, -1))
    assert limits.available_memory.__wrapped__() == 7_000_000


@pytest.mark.parametrize("memory_limit", ["auto", "1MB"])
def test_a_zarr_array_may_have_uneven_chunks(tmp_path, memory_limit):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        rows = zarr.create_array(
            tmp_path, shape=(3000, 16), chunks=[[50, 2000, 950], [16]], dtype="f8"
        )
        rows[:] = wide = np.hstack([X, X])
        model = KernelSVC(memory_limit=memory_limit).fit(rows, y)
        expected = SVC().fit(wide, y).decision_function(wide)
        np.testing.assert_allclose(model.decision_function(rows), expected, atol=5e-3)
