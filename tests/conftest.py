"""Fixtures for the command line and S3, the `slow` mark, and the --no-skips option that CI uses."""

import json
import os
import socket
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from fnmatch import fnmatch

import numpy as np
import pytest

# Set before any worker starts, so that no S3 client ever looks beyond this machine.
with socket.create_server(("127.0.0.1", 0)) as _probe:
    S3_PORT = _probe.getsockname()[1]
for _name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
    del os.environ[_name]
os.environ |= {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{S3_PORT}",
    "AWS_ACCESS_KEY_ID": "dummy-key-id",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": ",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1"])),
}


# `make quick` leaves out the tests that use one of these fixtures, which start a server or workers,
SLOW_FIXTURES = {"s3_server", "client", "address"}
# and those whose id matches one of these patterns, after "tests/".
SLOW_TESTS = (
    # They start processes.
    "flows/*",
    "runtime/*",
    "model/test_resume.py*",
    "storage/test_gram_crashes.py*",
    "estimators/test_forking.py*",
    "test_benchmarks.py*",
    "test_compiled.py*",
    "test_deploy.py*",
    "*::*workers*",
    "*::*browser*",
    "*::*s3*",
    "*::*ctrl_c*",
    # They make many fits.
    "storage/test_store_faults.py*",
    "test_docs.py::test_the_examples_run*",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_listed = any(fnmatch(item.nodeid, f"tests/{pattern}") for pattern in SLOW_TESTS)
        if is_listed or not SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker("slow")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, which --no-skips does not allow.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@dataclass
class Finished:
    status: int
    record: dict | None
    messages: str


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line with --json, in this process and in the test's own folder."""
    from kernelpipe_flows.console import main

    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main([*line.split(), "--json"])
        out, messages = capsys.readouterr()
        return Finished(status, json.loads(out) if out else None, messages)

    return run


@pytest.fixture(scope="session")
def s3_server():
    """Moto's S3 server on loopback. Every process that a test starts is pointed at it."""
    line = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(S3_PORT)]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", S3_PORT)):
                        break
                time.sleep(0.05)
            assert server.poll() is None, "The S3 server did not start."
            yield
        finally:
            server.kill()


@pytest.fixture
def bucket(s3_server):
    """The URL of a new, empty bucket."""
    import s3fs

    name = f"test-{uuid.uuid4().hex}"
    s3fs.S3FileSystem(use_listings_cache=False).mkdir(name)
    return f"s3://{name}"


@pytest.fixture
def write_csv(tmp_path):
    """Writes rows as columns x0, x1, …, and their labels as the column "label"."""

    def write(name, rows, labels=None):
        header = [f"x{column}" for column in range(rows.shape[1])]
        lines = [list(map(repr, row)) for row in rows.tolist()]
        if labels is not None:
            header.append("label")
            lines = [[*line, str(label)] for line, label in zip(lines, labels, strict=True)]
        (tmp_path / name).write_text("".join(",".join(line) + "\n" for line in [header, *lines]))
        return tmp_path / name

    return write


@pytest.fixture
def flowers(write_csv):
    """Three overlapping classes with text labels, also saved as flowers.csv."""
    generator = np.random.default_rng(0)
    kinds = generator.integers(3, size=400)
    rows = (generator.normal(size=(400, 4)) + 1.5 * np.eye(3, 4)[kinds]) * [1, 10, 100, 1]
    labels = np.array(["rose", "iris", "lily"])[kinds]
    write_csv("flowers.csv", rows, labels)
    return rows, labels
