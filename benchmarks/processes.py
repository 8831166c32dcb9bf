"""A function in a process of its own, which for Intel's peer has another Python.

That peer has no build for Python 3.15. So this module and `trial.py`, with all that they import,
also run on 3.14 and without kernelpipe.
"""

import io
import multiprocessing
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
# `make bench` builds this environment.
INTELEX_PYTHON = Path(os.environ.get("INTELEX_PYTHON", ROOT / ".venv-intelex/bin/python"))
# The contender that is kernelpipe 0.1.0, and its commit.
RELEASED, RELEASED_COMMIT = "released", "438944a"


def _released_code() -> Path:
    """That version's package, taken from git. It stays there, with its compiled code."""
    folder = ROOT / ".released"
    if not folder.exists():
        line = ["git", "archive", RELEASED_COMMIT, "kernelpipe"]
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(line, cwd=ROOT))) as archive:
            archive.extractall(folder)
    return folder


class Child:
    """Runs function(contender, *arguments, connection), and fails the benchmark if that dies."""

    def __init__(self, contender: str, function: Callable[..., None], *arguments: Any) -> None:
        self.contender = contender
        python = INTELEX_PYTHON if contender.startswith("intelex") else Path(sys.executable)
        if not python.exists():
            sys.exit(
                f"The peer {contender} cannot run, as there is no {python}. Use `make bench`, "
                "which installs it on x86 Linux, or name the other peers with --peers."
            )
        self.pipe, there = multiprocessing.Pipe()
        folders = [_released_code(), ROOT] if contender == RELEASED else [ROOT]
        self.process = subprocess.Popen(
            [python, "-P", "-m", __name__, str(there.fileno())],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
            pass_fds=[there.fileno()],
        )
        there.close()
        self.pipe.send((function, (contender, *arguments)))

    def send(self, message: Any) -> None:
        self._alive(self.pipe.send, message)

    def receive(self) -> Any:
        return self._alive(self.pipe.recv)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def _alive(self, step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return step(*arguments)
        except EOFError, ConnectionError:
            sys.exit(f"{self.contender} failed, so the benchmark has no ratio. Its error is above.")


if __name__ == "__main__":
    parent = Connection(int(sys.argv[1]))
    function, arguments = parent.recv()
    function(*arguments, parent)
