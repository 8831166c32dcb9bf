"""A command never replaces its own job file."""

from pathlib import Path

import pytest

MODEL = Path(__file__).parents[1] / "fixtures/v1/classifier"


@pytest.mark.parametrize("line", [f"export {MODEL}", f"predict {MODEL} {MODEL.parent}/new.csv"])
def test_the_job_file_is_an_input(command, line):
    Path("job.toml").write_text(text := "overwrite = true\n")
    found = command(f"{line} --config job.toml --out ./job.toml")
    assert found.status == 2 and "inputs" in found.messages
    assert Path("job.toml").read_text() == text
