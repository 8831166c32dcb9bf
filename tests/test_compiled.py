"""The cache of compiled code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kernelpipe

PROGRAM = """
import logging, numpy as np
logging.basicConfig(level="INFO")
from kernelpipe.model.votes import winners
print(winners(np.array([[-1.0]]), np.zeros((1, 1)), 2)[0][0])
"""


def test_an_install_that_cannot_be_written_to_compiles_once_and_says_so(tmp_path):
    package = shutil.copytree(
        Path(kernelpipe.__file__).parent, tmp_path / "kernelpipe", ignore=lambda *_: ["__pycache__"]
    )
    (package / "model" / "__pycache__").touch()  # A file in the way stops even root.
    (tmp_path / "file").touch()

    def compiles(home):
        variables = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
        variables |= {"HOME": str(tmp_path / home), "XDG_CACHE_HOME": str(tmp_path / home)}
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM],
            cwd=tmp_path,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert done.stdout == "1\n", done.stderr
        return "Compiling" in done.stderr

    assert [compiles("home"), compiles("home")] == [True, False]
    with (package / "kernels" / "tiles" / "vector.py").open("a") as other_module:
        other_module.write("\n")
    assert compiles("home")
    for index in (tmp_path / "home").rglob("*.nbi"):
        index.write_bytes(index.read_bytes()[:-20])
    assert [compiles("home"), compiles("home")] == [True, False]
    compiles("file")  # With nowhere at all to write, it still runs.


USER = """
from kernelpipe.compiled import jit
from ..middle import (
    FACTOR,
)

@jit
def times(x):
    return FACTOR * x
"""


@pytest.fixture
def small(tmp_path):
    """A package whose compiled code lies deep, and reads a constant from two modules away."""
    package = tmp_path / "kernelpipe"
    source = Path(kernelpipe.__file__).parent / "compiled"
    shutil.copytree(source, package / "compiled", ignore=lambda *_: ["__pycache__"])
    (package / "a" / "b" / "c").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "a" / "b" / "c" / "user.py").write_text(USER)
    (package / "a" / "b" / "middle.py").write_text("from kernelpipe import far\nFACTOR = far.N\n")
    (package / "far.py").write_text("N = 2\n")
    return package


def start(package, code, before=""):
    program = f"""
import logging, resource
logging.basicConfig(level="INFO")
from kernelpipe.a.b.c.user import times
{before}
print({code})
"""
    variables = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-B", "-c", program]
    return subprocess.Popen(command, cwd=package.parent, env=variables, **pipes)


def outcome(process):
    """What it printed, and whether it compiled."""
    printed, said = process.communicate()
    assert process.returncode == 0, said
    return printed.strip(), "Compiling" in said


def test_an_upgrade_and_a_failed_write_leave_no_old_code(small):
    assert outcome(start(small, "times(1)")) == ("2", True)
    (small / "far.py").write_text("N = 3\n")
    # An index fits within this limit, and machine code does not.
    full_disk = "resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    assert outcome(start(small, "times(1)", full_disk)) == ("3", True)
    assert outcome(start(small, "times(1)")) == ("3", True)
    assert len(list(small.parent.rglob("*.nbc"))) == 1
    (small / "unrelated.py").write_text("N = 4\n")
    assert outcome(start(small, "times(1)")) == ("3", False)


def test_processes_that_compile_at_once_share_no_file(small):
    for process in [start(small, f"times({x})") for x in ("1", "1.25")]:
        outcome(process)
    assert outcome(start(small, "times(1), times(1.25)")) == ("2 2.5", False)
    assert len(list(small.parent.rglob("*.nbi"))) == 2


def test_a_process_that_an_upgrade_overtakes_saves_nothing(small):
    upgrade = "open('kernelpipe/far.py', 'w').write('N = 3')"
    assert outcome(start(small, "times(1)", upgrade)) == ("2", True)
    assert not list(small.parent.rglob("*.nbc"))
