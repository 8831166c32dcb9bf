"""Tasks on rows that were sent to workers, which may die and take the rows with them."""

import time
from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from distributed import Client, Future

Job = TypeVar("Job", bound=Hashable)

# Tries in a row that gain no result before giving up, and the seconds between them, in which the
# scheduler learns of a death.
ATTEMPTS, PAUSE = 5, 0.3


def results_of(
    client: "Client", jobs: Iterable[Job], submit: Callable[[list[Job], bool], list["Future"]]
) -> Generator[tuple[Job, Any], None, None]:
    """Each job with its result, as they finish.

    submit(jobs, again) gives a future for each job. `again` says that rows it sent may be lost.
    """
    from distributed import as_completed

    left, failures, again = dict.fromkeys(jobs), 0, False
    while left:
        futures: dict[Future, Job] = {}
        try:
            futures = dict(zip(submit(list(left), again), left, strict=True))
            for future, result in as_completed(futures, with_results=True, loop=client.loop):
                if isinstance(result, CancelledError):
                    raise result
                del left[futures[future]]
                failures = 0
                yield futures[future], result
        except (CancelledError, OSError) as error:
            # Dask cancels the tasks whose rows are lost, and sending to a dead worker fails.
            # Any other OSError is a task's own, such as a full disk.
            failures, again = failures + 1, True
            if failures == ATTEMPTS or (futures and isinstance(error, OSError)):
                raise
        finally:
            if unfinished := [future for future in futures if not future.done()]:
                client.cancel(unfinished)
        time.sleep(PAUSE * bool(left))
