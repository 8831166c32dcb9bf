"""The console script as a real process, with a Prefect folder that is not the user's."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def started(folder, home, line, messages=subprocess.PIPE, **variables):
    """A command line in its own process group, as a shell starts it."""
    inherited = {name: value for name, value in os.environ.items() if "PREFECT" not in name}
    with subprocess.Popen(
        [sys.executable, "-m", "kernelpipe_flows", *line.split(), "--json"],
        cwd=folder,
        env=inherited | {"PREFECT_HOME": str(home)} | variables,
        stdout=subprocess.PIPE,
        stderr=messages,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def survivors(processes):
    """Those still running after a while. An orphan that nobody reaps has ended all the same."""

    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    for _ in range(200):
        if processes := list(filter(is_running, processes)):
            time.sleep(0.1)
    return processes
