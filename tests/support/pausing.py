"""A real driver that stops itself just before it commits a chosen file, to be killed at leisure."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

COMMAND = "from kernelpipe_flows.console import main; sys.exit(main({line!r}.split()))"


@contextmanager
def paused(pattern, count, code):
    """A process that runs the code, stopped before the count-th file that fits the pattern."""
    line = [sys.executable, __file__, pattern, str(count), code]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as driver:
        try:
            _, status = os.waitpid(driver.pid, os.WUNTRACED)
            assert os.WIFSTOPPED(status), driver.stderr.read()
            yield driver
        finally:
            with suppress(ProcessLookupError):
                driver.kill()


def crash(pattern, count, code):
    with paused(pattern, count, code):
        pass


def hurry():
    """Make small work behave as long work does: every round is kept, and workers get their part."""
    from kernelpipe.model.fit import checkpoints
    from kernelpipe.runtime import workers

    checkpoints.INTERVAL, checkpoints.SHARE, workers.WORTH_SENDING = 0, float("inf"), 1e5


def _run(pattern, count, code):
    from fnmatch import fnmatch
    from itertools import count as counter

    seen = counter(1)

    def watch(event, arguments):
        if event == "os.rename" and fnmatch(arguments[1], pattern) and next(seen) == int(count):
            signal.raise_signal(signal.SIGSTOP)

    hurry()
    sys.addaudithook(watch)
    exec(code, {"sys": sys})


if __name__ == "__main__":
    _run(*sys.argv[1:])
