"""Fits through killed drivers, workers that come and go, full disks and edited inputs."""

import errno
import json
import math
import os
import signal
import subprocess
import sys
from functools import cache
from itertools import count
from pathlib import Path

import dask.array as da
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from distributed import Client
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from kernelpipe import KernelSVC, gram_matrix, load_model
from kernelpipe.kernels import shards
from kernelpipe.model.fit import checkpoints
from kernelpipe.runtime import workers
from kernelpipe.runtime.cluster import local_cluster
from kernelpipe.storage.checkpoint import Checkpoint
from pausing import COMMAND, crash, paused
from reference import audit, kernel_matrix

GAMMA, PATIENCE = 0.02, 120
# The rows are 1 MB, so they stream.
TRAIN = f"train rows --target y --scale none --gamma {GAMMA} --landmarks 40 --memory-limit 1MB"
IN_A_CHILD = COMMAND.format(line=f"{TRAIN} --out model")


@cache
def blobs(classes):
    return make_classification(3000, 40, n_informative=6, n_classes=classes, random_state=1)


@cache
def optimum(classes):
    X, y = blobs(classes)
    theirs = SVC(gamma=GAMMA, tol=1e-5).fit(X, y)
    return audit(theirs, kernel_matrix("rbf", X, X, GAMMA), y, np.ones(len(y)))[0]


def assert_optimal(model, classes):
    X, y = blobs(classes)
    objective, gap = audit(model, kernel_matrix("rbf", X, X, GAMMA), y, np.ones(len(y)))
    assert model.converged_ and gap <= model.kkt_gap_ <= model.tol
    assert objective == pytest.approx(optimum(classes), rel=1e-5)


def write_rows(X, y):
    Path("rows").mkdir(exist_ok=True)
    table = pyarrow.table({f"x{at}": column for at, column in enumerate(X.T)} | {"y": y})
    for part in range(4):
        pyarrow.parquet.write_table(table.slice(750 * part, 750), f"rows/{part}.parquet")


@pytest.fixture(autouse=True)
def every_round_is_kept(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "SHARE", math.inf)


def assert_resumes(command, classes):
    """The same command again ends at the optimum, with less work than a fit from nothing."""
    again, whole = (command(f"{TRAIN} --out {out}").record for out in ("model", "afresh"))
    assert again["resumed"] and not whole["resumed"]
    assert again["kernel_entries"] < whole["kernel_entries"]
    assert_optimal(load_model("model"), classes)
    assert not list(Path().rglob(".kernelpipe-*"))


@pytest.mark.parametrize(
    ("classes", "file", "number"),
    [(2, "*/pair-0.npz", 3), (4, "*/finished-*.npz", 4), (2, "*/model.json", 2)],
    ids=["rounds", "class pairs", "saving"],
)
def test_a_killed_train_does_only_what_is_left(command, classes, file, number):
    write_rows(*blobs(classes))
    crash(file, number, IN_A_CHILD)
    assert command("predict model rows --out early.csv").status == 2
    assert_resumes(command, classes)


def test_a_train_killed_in_each_stage_in_turn_still_ends_at_the_optimum(command):
    write_rows(*blobs(2))
    crash("*/rows-*/c/0/0", 1, IN_A_CHILD)
    crash("*/start.npz", 1, IN_A_CHILD)
    stored = {file: file.stat().st_mtime_ns for file in Path("model").rglob("rows-*/c/0/0")}
    with paused("*/pair-0.npz", 1, IN_A_CHILD):
        assert stored and all(file.stat().st_mtime_ns == at for file, at in stored.items())
        rival = command(f"{TRAIN} --out model --overwrite")
        assert rival.status == 2 and "Another job is writing" in rival.messages
    assert_resumes(command, 2)


def test_an_input_edited_after_the_crash_never_meets_the_old_work(command):
    X, y = blobs(2)
    earlier = X.copy()
    earlier[::7, 3] += 4
    write_rows(earlier, y)
    times = {file: file.stat().st_mtime_ns for file in Path("rows").iterdir()}
    crash("*/pair-0.npz", 3, IN_A_CHILD)
    write_rows(X, y)
    for file, time in times.items():
        os.utime(file, ns=(time, time))
    assert not command(f"{TRAIN} --out model").record["resumed"]
    assert_optimal(load_model("model"), 2)


@pytest.mark.parametrize(("classes", "file"), [(2, "*/pair-0.npz"), (4, "*/finished-*.npz")])
def test_a_killed_estimator_resumes_from_its_checkpoint(classes, file):
    X, y = blobs(classes)
    np.savez("rows.npz", X=X, y=y)
    options = {"gamma": GAMMA, "memory_limit": "8MB", "checkpoint": "kept"}
    fit = f"kernelpipe.KernelSVC(**{options}).fit(**numpy.load('rows.npz'))"
    crash(file, 3, f"import kernelpipe, numpy; {fit}")
    model, whole = (KernelSVC(**options | more).fit(X, y) for more in ({}, {"checkpoint": None}))
    assert model.resumed_ and model.kernel_entries_ < whole.kernel_entries_
    assert_optimal(model, classes)


def failing_at(monkeypatch, name, number):
    """Fill the disk as the number-th file whose name starts so is committed."""
    commit, seen = Path.replace, count(1)

    def replace(scratch, path):
        if path.name.startswith(name) and next(seen) >= number:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return commit(scratch, path)

    monkeypatch.setattr(Path, "replace", replace)


@pytest.mark.parametrize(("name", "number"), [("pair-0", 3), ("arrays-", 1)])
def test_a_full_disk_is_reported_and_the_job_resumes(command, monkeypatch, name, number):
    write_rows(*blobs(2))
    with monkeypatch.context() as patch:
        failing_at(patch, name, number)
        full = command(f"{TRAIN} --out model")
    assert full.status == 1 and "disk is full" in full.messages
    assert_resumes(command, 2)


def test_a_job_stopped_by_max_time_goes_on(command, monkeypatch):
    write_rows(*blobs(2))
    with monkeypatch.context() as patch:
        # The time is up once a round is kept.
        patch.setattr(
            "kernelpipe.model.fit.pairs.Stop.__call__",
            lambda stop: stop.deadline < math.inf and any(Path("model").rglob("pair-0.npz")),
        )
        short = command(f"{TRAIN} --out model --max-time 1000")
    assert short.status == 3 and not load_model("model").converged_
    assert_resumes(command, 2)


@pytest.mark.parametrize("is_finished", [False, True])
def test_an_edited_kernel_function_gets_a_proof_of_its_own(monkeypatch, is_finished):
    X, y = blobs(2)

    def fit(gamma):
        model = KernelSVC(kernel=lambda A, B: kernel_matrix("rbf", A, B, gamma), checkpoint="kept")
        return model.fit(X, y)

    if is_finished:
        fit(2 * GAMMA)
    else:
        with monkeypatch.context() as patch, pytest.raises(OSError):
            failing_at(patch, "pair-0", 2)
            fit(2 * GAMMA)
    model = fit(GAMMA)
    assert model.resumed_
    assert_optimal(model, 2)


def test_a_proof_on_a_rounded_store_is_not_taken_for_one_on_the_rows():
    X, y = make_classification(1500, 40, n_informative=6, class_sep=0.3, random_state=1)
    model = KernelSVC(gamma=0.002, C=3000, checkpoint="kept")
    for gram in (gram_matrix(X, "gram", gamma=0.002, dtype="float32"), None):
        model.fit(X, y, gram=gram)
        gap = audit(model, kernel_matrix("rbf", X, X, 0.002), y, np.full(len(y), 3000.0))[1]
        assert gap <= model.kkt_gap_ <= model.tol
        # The first fit ends on computed entries, and the second takes that proof.
        assert model.resumed_ == (gram is None) == (model.kernel_entries_ == 0)


def test_a_damaged_checkpoint_costs_only_its_own_work():
    model = KernelSVC(gamma=GAMMA, checkpoint="kept")
    whole = model.fit(*blobs(4)).kernel_entries_
    damaged = next(Path("kept").rglob("finished-*.npz"))
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert 0 < model.fit(*blobs(4)).kernel_entries_ < whole / 2
    assert_optimal(model, 4)


def test_no_flipped_bit_in_a_checkpoint_goes_unnoticed():
    checkpoint, file = Checkpoint(Path()), Path("one.npz")
    checkpoint.put("one", {"rows": np.arange(3), "beta": np.ones(3)})
    sound = file.read_bytes()
    assert checkpoint.get("one")["rows"].tolist() == [0, 1, 2]
    for at, byte in enumerate(sound):
        for damaged in (sound[:at], sound[:at] + bytes([byte ^ 1]) + sound[at + 1 :]):
            file.write_bytes(damaged)
            assert checkpoint.get("one") is None


def test_a_worker_that_does_not_share_the_folder_leaves_nothing_there():
    on_worker = Checkpoint.within(Path("kept"), "work").for_worker()
    on_worker.path.rmdir()
    on_worker.put("pair-0", {"beta": np.ones(3)})
    assert on_worker.path.is_absolute() and not list(Path("kept").iterdir())


def test_workers_that_die_join_and_leave_change_nothing(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_SENDING", 1e5)
    monkeypatch.setattr(shards, "SHARD_BYTES", 100_000)
    spread, events = workers.DaskWorkers.map, []

    def eventful(self, name, *arguments):
        """After each result, with other tasks still in flight, the next thing happens."""
        for result in spread(self, name, *arguments):
            yield result
            if events and name.startswith("refine"):
                events.pop(0)()

    def kill():
        os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

    def join():
        cluster.scale(len(cluster.worker_spec) + 1)
        client.wait_for_workers(2, PATIENCE)

    def retire():
        client.wait_for_workers(2, PATIENCE)
        assert client.retire_workers([min(client.nthreads())])

    monkeypatch.setattr(workers.DaskWorkers, "map", eventful)
    with local_cluster(1, 1) as cluster, Client(cluster, set_as_default=False) as client:
        for classes, memory in ((2, "1MB"), (5, "auto")):
            X, y = blobs(classes)
            events += [kill, join, retire]
            model = KernelSVC(gamma=GAMMA, scheduler=client, memory_limit=memory, checkpoint="kept")
            assert_optimal(model.fit(da.from_array(X, chunks=(700, -1)), y), classes)
            assert not events


def test_a_lost_scheduler_is_reported_and_the_job_resumes(command):
    write_rows(*blobs(2))
    line = "cluster --workers 1 --threads 1 --port 0 --dashboard-port 0 --json"
    start = [sys.executable, "-m", "kernelpipe_flows", *line.split()]
    with subprocess.Popen(
        start, stdout=subprocess.PIPE, start_new_session=True, cwd="/"
    ) as cluster:
        try:
            address = json.loads(cluster.stdout.readline())["scheduler"]
            code = COMMAND.format(line=f"{TRAIN} --out model --scheduler {address}")
            with paused("*/pair-0.npz", 2, code) as driver:
                os.killpg(cluster.pid, signal.SIGKILL)
                driver.send_signal(signal.SIGCONT)
                _, messages = driver.communicate(timeout=PATIENCE)
        finally:
            if cluster.poll() is None:
                os.killpg(cluster.pid, signal.SIGKILL)
    assert driver.returncode == 1 and "scheduler is lost" in messages, messages
    assert "Traceback" not in messages, messages
    assert_resumes(command, 2)
