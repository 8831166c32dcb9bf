"""A Gram store through killed processes, full disks and rival jobs, on a disk and on S3."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import zarr
from scipy.spatial.distance import cdist

from kernelpipe.errors import InputError
from kernelpipe.functions.gram_matrix import gram_matrix
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.paths import located
from kernelpipe.pipeline.gram_writing import write_gram
from kernelpipe.storage import tiles
from kernelpipe.storage.gram_store import open_gram

X = np.random.default_rng(0).normal(size=(60, 4))
RBF, EXPECTED = Kernel("rbf", gamma=0.5), np.exp(-0.5 * cdist(X, X, "sqeuclidean"))
PATIENCE = 120

KILLED_MIDWAY = """
import os, signal, sys, numpy as np
from kernelpipe.kernels.formulas import Kernel
from kernelpipe.pipeline.gram_writing import write_gram

def die(done, total):
    if done > 4:
        os.kill(os.getpid(), signal.SIGKILL)

X = np.random.default_rng(0).normal(size=(60, 4))
write_gram(X, sys.argv[1], Kernel("rbf", gamma=0.5), tile=16, progress=die)
"""


@pytest.fixture(params=["disk", "s3"])
def path(request, tmp_path):
    return f"{tmp_path if request.param == 'disk' else request.getfixturevalue('bucket')}/gram"


@contextmanager
def started(line):
    command = [sys.executable, "-m", "kernelpipe_flows", *line.split(), "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_killed_driver_leaves_only_the_missing_tiles_to_do(path):
    assert subprocess.run([sys.executable, "-c", KILLED_MIDWAY, path]).returncode == -signal.SIGKILL
    with pytest.raises(InputError, match="incomplete"):
        open_gram(path)
    assert write_gram(X, path, RBF, tile=16).computed == 16 - 5
    np.testing.assert_allclose(zarr.open_array(path, mode="r")[:], EXPECTED, atol=1e-12)
    assert [entry.name for entry in located(path).parent.iterdir()] == ["gram"]


def test_a_store_is_replaced_only_on_request_and_keeps_no_old_tile(path):
    write_gram(2 * X, path, RBF, tile=20)
    with pytest.raises(InputError, match="--overwrite"):
        write_gram(X, path, RBF, tile=30)
    write_gram(X, path, RBF, tile=30, overwrite=True)
    np.testing.assert_allclose(open_gram(path)[:], EXPECTED, atol=1e-12)
    assert len(list(located(path).glob("c/*/*"))) == 4


@pytest.mark.parametrize("moves", [0, 1])
def test_a_crash_while_the_new_store_is_moved_in_loses_no_tile(tmp_path, monkeypatch, moves):
    rename, done = Path.rename, []

    def crashing(*paths):
        if len(done) == moves:
            raise KeyboardInterrupt
        done.append(rename(*paths))

    write_gram(2 * X, tmp_path, RBF, tile=16)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", crashing)
        write_gram(X, tmp_path, RBF, tile=16, overwrite=True)
    assert write_gram(X, tmp_path, RBF, tile=16, overwrite=True).computed == 0
    np.testing.assert_allclose(open_gram(tmp_path)[:], EXPECTED, atol=1e-12)


def test_rows_edited_after_a_crash_never_meet_the_old_tiles(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_MIDWAY, tmp_path])
    edited = X.copy()
    edited[0, 0] += 1e-9
    with pytest.raises(InputError, match="--overwrite"):
        write_gram(edited, tmp_path, RBF, tile=16)
    assert write_gram(edited, tmp_path, RBF, tile=16, overwrite=True).computed == 16


def test_a_second_job_on_one_store_is_refused(tmp_path):
    def rival(done, total):
        with ThreadPoolExecutor() as other, pytest.raises(InputError, match="Another job"):
            other.submit(gram_matrix, X, tmp_path, overwrite=True).result()

    write_gram(X, tmp_path, RBF, tile=30, progress=rival)
    np.testing.assert_allclose(open_gram(tmp_path)[:], EXPECTED, atol=1e-12)


def test_a_store_too_large_for_the_disk_is_refused_with_its_cure(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    cure = r"needs 28.9 kB .* 10 kB free. With --dtype float32 --layout upper it takes 8.48 kB"
    with pytest.raises(InputError, match=cure):
        write_gram(X, tmp_path / "gram", RBF, tile=10)
    assert not list(tmp_path.iterdir())
    write_gram(X, tmp_path / "gram", RBF, tile=10, dtype="float32", layout="upper")
    usage = usage._replace(free=0)
    write_gram(X, tmp_path / "gram", RBF, tile=10, dtype="float32", layout="upper")


def test_a_disk_that_fills_is_reported_and_the_job_resumes(command, write_csv, monkeypatch):
    write_chunk, room = tiles.write_chunk, iter(range(5))

    def filling(*arguments):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_chunk(*arguments)

    write_csv("rows.csv", X)
    line = "gram rows.csv --no-target --scale none --gamma 0.5 --tile 16 --out gram"
    with monkeypatch.context() as patch:
        patch.setattr(tiles, "write_chunk", filling)
        full = command(line)
    assert full.status == 1 and "disk is full" in full.messages
    assert command(line).record["computed"] == 16 - 5
    np.testing.assert_allclose(open_gram("gram")[:], EXPECTED, atol=1e-12)


def test_a_lost_scheduler_is_reported_and_the_job_resumes(command, write_csv):
    rows = np.random.default_rng(0).normal(size=(400, 2))
    write_csv("rows.csv", rows)
    line = "gram rows.csv --no-target --scale none --gamma 0.5 --tile 8 --out gram"
    with started("cluster --workers 1 --threads 1 --port 0 --dashboard-port 0") as cluster:
        address = json.loads(cluster.stdout.readline())["scheduler"]
        with started(f"{line} --scheduler {address}") as job:
            while job.poll() is None and not Path("gram/c/1/0").exists():
                time.sleep(0.005)
            os.killpg(cluster.pid, signal.SIGKILL)
            _, messages = job.communicate(timeout=PATIENCE)
    assert job.returncode == 1 and "scheduler is lost" in messages, messages
    assert "Traceback" not in messages, messages
    there = len(list(Path("gram").glob("c/*/[0-9]*")))
    assert command(line).record["computed"] == 2500 - there
    expected = np.exp(-0.5 * cdist(rows, rows, "sqeuclidean"))
    np.testing.assert_allclose(open_gram("gram")[:], expected, atol=1e-12)


def test_ten_times_the_tiles_take_no_more_memory(tmp_path):
    def peak(tile):
        tracemalloc.start()
        for _ in ("write", "resume"):
            write_gram(X, tmp_path / str(tile), Kernel("custom", function=np.inner), tile=tile)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    _, few, many = peak(30), peak(7), peak(2)
    # A list of the positions alone would take 60 kB more.
    assert many < few + 30_000
