"""The tutorial's commands and code, run as they are printed."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorial_goes_from_a_raw_table_to_both_exports(command):
    *blocks, (_, last) = re.findall(r"(?s)```(\w+)\n(.*?)```", PAGE.read_text())
    for language, code in blocks:
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            done = command(line.removeprefix("kernelpipe "))
            assert done.status == 0, done.messages
    scored, new = pd.read_csv("scored.csv"), pd.read_csv("new.csv")
    assert scored["id"].equals(new["id"]) and (scored.prediction == new["left"]).mean() > 0.85

    if not shutil.which("svm-predict"):
        pytest.skip("svm-predict is missing. Install LIBSVM (libsvm-tools on Debian).")
    subprocess.run(last.split(), check=True, timeout=60)
    command("predict plain new.csv --out plain.csv")
    own = pd.read_csv("plain.csv").prediction
    assert np.loadtxt("libsvm-predictions.txt").tolist() == own.tolist()
