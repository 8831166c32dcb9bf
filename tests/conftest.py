"""Fixtures for the command line, and the --no-skips option that CI uses."""

import json
from dataclasses import dataclass

import numpy as np
import pytest


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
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
