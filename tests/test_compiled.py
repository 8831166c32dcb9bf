"""The cache of compiled code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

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
    with (package / "kernels" / "vector.py").open("a") as other_module:
        other_module.write("\n")
    assert compiles("home")
    for index in (tmp_path / "home").rglob("*.nbi"):
        index.write_bytes(index.read_bytes()[:-20])
    assert [compiles("home"), compiles("home")] == [True, False]
    compiles("file")  # With nowhere at all to write, it still runs.
