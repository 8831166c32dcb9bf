"""What Dask raises when its cluster fails, as errors that a user can act on."""

import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

lazy from distributed import Client, KilledWorker
lazy from distributed.comm import CommClosedError

# A call can fail this many seconds before the client learns that its scheduler is lost.
_LOSS_NOTICED = 1.5


@contextmanager
def explaining_failures(client: Client) -> Iterator[None]:
    """Inside, a lost scheduler, dying workers and cancelled tasks are reported by their cause."""
    try:
        yield
    except KilledWorker as error:
        raise ChildProcessError(
            f"The task {error.task} was on {error.allowed_failures + 1} workers that died, most "
            "likely for lack of memory. Give each worker more, or fewer threads, and run the same "
            "job again: it resumes."
        ) from None
    except Exception as error:
        if isinstance(error, CommClosedError | CancelledError):
            time.sleep(_LOSS_NOTICED)
        check_connected(client)
        if isinstance(error, CancelledError):
            raise ConnectionError(
                "This job's tasks were cancelled, as when someone restarts the cluster. "
                "Run the same job again: it resumes."
            ) from error
        raise


def check_connected(client: Client) -> None:
    if client.status != "running":
        raise ConnectionError(
            "The connection to the Dask scheduler is lost. "
            "Start the cluster again, and run the same job again: it resumes."
        ) from None
