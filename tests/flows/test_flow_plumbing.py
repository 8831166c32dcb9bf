"""The flow's use of Prefect: its cron, its imports, and a home folder without locks."""

import errno
import fcntl
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from kernelpipe.settings import Settings
from kernelpipe_flows import server_process
from kernelpipe_flows.schedule import _next_run


@pytest.mark.parametrize(
    ("cron", "form", "expected"),
    [
        ("@daily", "%T", "00:00:00"),
        ("30 2 * * * 15", "%M:%S", "30:15"),
        ("0 4 * * mon-sun", "%T", "04:00:00"),
        ("0 4 ? * fri", "%a %T", "Fri 04:00:00"),
    ],
)
def test_the_next_run_is_read_as_prefect_reads_a_cron(cron, form, expected):
    first = _next_run(Settings(job=Path("job.toml"), cron=cron, timezone="Asia/Tokyo"))
    assert first.strftime(f"{form} %z") == f"{expected} +0900"


def test_a_server_starts_in_a_home_folder_without_locks(tmp_path, monkeypatch):
    uvicorn = Mock()
    stand_ins = {
        "uvicorn": uvicorn,
        "create_app": Mock(),
        "threading": Mock(),
        "get_current_settings": lambda: Mock(home=tmp_path),
    }
    for name, value in stand_ins.items():
        monkeypatch.setitem(vars(server_process), name, value)
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks")))
    server_process.serve(None, True)
    uvicorn.Server().run.assert_called_once()


def test_a_bad_job_is_refused_before_prefect_is_imported(tmp_path):
    (tmp_path / "job.toml").write_text('cron = "0 2 * * *"')
    program = (
        "import sys; from kernelpipe_flows.console import main\n"
        "assert main(['run', 'absent.csv']) == main(['schedule', 'job.toml']) == 2\n"
        "assert 'prefect' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
