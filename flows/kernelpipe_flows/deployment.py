"""A job's Prefect deployment and its runner, which reconnects if the server is lost."""

import asyncio
import multiprocessing
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import httpx
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.settings import Settings
from kernelpipe_flows.flow import NAME
from kernelpipe_flows.scheduled_flow import as_parameters, scheduled_flow
from kernelpipe_flows.stale_runs import cancel_running, close_killed

# How often to check for a run that is due, and to try a lost server again.
POLL_SECONDS, RECONNECT_SECONDS = 1, 5
# Prefect gives a cancelled run 30 s before it kills it.
STOP_SECONDS = 40
# A deployment that was polled this recently is being served by a live schedule.
SERVED_WITHIN = timedelta(minutes=1)


@contextmanager
def serving(
    settings: Settings, names: Sequence[str], wait_for_server: Callable[[], None]
) -> Iterator[UUID]:
    """Run the job on its cron until the context exits. Yields the deployment's id."""
    _check_name(settings.path("job"), settings.path("out"))
    runner, deployment = _deploy(settings, names)
    stop = threading.Event()

    def keep_serving(runner: Runner | None) -> None:
        # A terminal sends Ctrl-C to the runs too. They inherit this mask, to be cancelled cleanly.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        while not stop.is_set():
            try:
                if runner is None:
                    wait_for_server()
                    runner, _ = _deploy(settings, names)
                    log.info("The schedule goes on.")
                asyncio.run(_poll(runner, stop))
            except Exception as error:
                cause: Exception = error
                while isinstance(cause, ExceptionGroup):
                    cause = cause.exceptions[0]
                log.warning("The schedule is held up, and will try again. %s", cause)
                stop.wait(RECONNECT_SECONDS)
            runner = None

    # Starting the tracker unblocks SIGINT, so it must start before the thread blocks that.
    resource_tracker.ensure_running()
    thread = threading.Thread(target=copy_context().run, args=(keep_serving, runner), daemon=True)
    thread.start()
    try:
        yield deployment
    finally:
        try:
            with suppress(httpx.HTTPError, ObjectNotFound), get_client(sync_client=True) as client:
                client.pause_deployment(deployment)
                cancel_running(deployment)
            stop.set()
            thread.join(STOP_SECONDS)
        finally:
            stop.set()
            for run in multiprocessing.active_children():
                run.kill()
        with suppress(httpx.HTTPError, ObjectNotFound):
            close_killed(deployment)


def _check_name(job: Path, out: Path) -> None:
    """A second job of the same name would replace the first one's deployment, in silence."""
    with suppress(ObjectNotFound), get_client(sync_client=True) as client:
        other = client.read_deployment_by_name(f"{NAME}/{job.stem}")
        is_served = other.last_polled and datetime.now(UTC) - other.last_polled < SERVED_WITHIN
        if is_served and not other.paused and other.parameters.get("out") != str(out):
            raise InputError(
                f"The deployment {NAME}/{job.stem} is in use, for {other.parameters.get('out')}. "
                f"Rename {job}, or stop that schedule. If it was killed, wait a minute."
            )


def _deploy(settings: Settings, names: Sequence[str]) -> tuple[Runner, UUID]:
    job = settings.path("job")
    assert settings.cron
    # The runner limits concurrency, not the server, whose slot would stay taken after a kill.
    runner = Runner(
        query_seconds=POLL_SECONDS, prefetch_seconds=0, limit=1, pause_on_shutdown=False
    )
    # The default is inside a folder shared by all users, which only its creator can write to.
    runner._tmp_dir = Path(tempfile.gettempdir(), f"kernelpipe-{uuid4()}")
    deployment: Any = runner.add_flow(
        scheduled_flow(names, job.parent),
        name=job.stem,
        description=f"Retrains on `{settings.data}`, and keeps its runs in `{settings.out}`.",
        schedule=Cron(settings.cron, timezone=settings.timezone),
        parameters=as_parameters(settings, names),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    close_killed(deployment)
    return runner, deployment


async def _poll(runner: Runner, stop: threading.Event) -> None:
    polling = asyncio.create_task(runner.start())
    while not polling.done():
        if stop.is_set() and runner.started:
            await runner.astop()
        await asyncio.wait([polling], timeout=0.1)
    polling.result()
