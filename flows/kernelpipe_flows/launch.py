"""One run of the flow from the command line, with the Prefect server around it."""

import time
from pathlib import Path
from typing import Any
from uuid import UUID

lazy from prefect.client.orchestration import get_client
lazy from prefect.client.schemas.filters import FlowRunFilter
lazy from prefect.events.worker import EventsWorker
lazy from prefect.logging.handlers import APILogWorker

from kernelpipe.cli.loading import loading
from kernelpipe.pipeline.rows.ingest import check
from kernelpipe.pipeline.run_folders import DEFAULT_OUT, check_run_folder
from kernelpipe.pipeline.runs.run import INGESTED
from kernelpipe.pipeline.training.fitting import earlier_model
from kernelpipe.runtime.cluster import preload
from kernelpipe.settings import Settings
from kernelpipe.storage.locking import writing
lazy from kernelpipe_flows.flow import STAGES, StoppedShort, training_flow
lazy from kernelpipe_flows.server import prefect_server

RECORD_SECONDS = 10


def launch(settings: Settings) -> dict[str, Any]:
    """Run the flow and return its metrics, even if the fit stopped short. Other failures raise."""
    out = (settings.out or DEFAULT_OUT).absolute()
    # The flow does all this too, but only after the server's slow start.
    with writing(out):
        check_job(settings, out / INGESTED)
        return _launch(settings)


def check_job(settings: Settings, scratch: Path) -> None:
    """Make the quick checks of the run folder, the warm start and the data."""
    check_run_folder((settings.out or DEFAULT_OUT).absolute())
    earlier_model(settings)
    check(settings, scratch)


def _launch(settings: Settings) -> dict[str, Any]:
    with loading():
        server = prefect_server()
    with server as wait_until_ready:
        # Their first use imports the flow and Dask, which overlaps with the server's start.
        with loading():
            flow = training_flow
            preload()
        wait_until_ready()
        try:
            state = flow(settings, return_state=True)
        finally:
            _send_records()
        outcome = state.result(raise_on_failure=False)
        if isinstance(outcome, StoppedShort):
            outcome = outcome.metrics
        if isinstance(outcome, BaseException):
            raise outcome
        _await_task_records(state.state_details.flow_run_id, len(STAGES))
    return {name: value for name, value in outcome.items() if name != "history"}


def _send_records() -> None:
    """Prefect sends logs and task states in the background, and the server must still be up."""
    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=RECORD_SECONDS)


def _await_task_records(flow_run: UUID | None, count: int) -> None:
    """Wait for the server to store the task runs. It does so late, and drops the rest at exit."""
    deadline = time.monotonic() + RECORD_SECONDS
    this_run = FlowRunFilter.model_validate({"id": {"any_": [flow_run]}})
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            tasks = client.read_task_runs(flow_run_filter=this_run)
            if sum(bool(task.state and task.state.is_final()) for task in tasks) >= count:
                return
            time.sleep(0.1)
