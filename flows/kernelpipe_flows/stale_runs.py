"""Closing a deployment's missed, killed and stopped runs, which Prefect would leave open."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.states import Cancelled, Cancelling, Crashed

_KILLED = "Its process was killed, or lost the server. The next run resumes its work."


def skip_missed(current: FlowRun) -> None:
    """Drop the cron's other runs that are due, since this one is about to do their work."""
    due = _runs(
        current.deployment_id,
        ["SCHEDULED"],
        tags={"all_": ["auto-scheduled"]},
        expected_start_time={"before_": datetime.now(UTC)},
    )
    message = f"It was due while no run could start. {current.name} stands in for it."
    with get_client(sync_client=True) as client:
        while missed := client.read_flow_runs(flow_run_filter=due):
            for run in missed:
                client.set_flow_run_state(run.id, Cancelled(name="Skipped", message=message), True)


def cancel_running(deployment: UUID) -> None:
    """Ask for the run under way to be cancelled, as Prefect's page does."""
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=_runs(deployment, ["RUNNING"])):
            client.set_flow_run_state(run.id, Cancelling(message="The schedule was stopped."))


def is_cancelling(run: UUID) -> bool:
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        state = client.read_flow_run(run).state
        return bool(state and state.is_cancelling())
    return False


def close_killed(deployment: UUID | None, current: UUID | None = None) -> None:
    """Mark every open run but `current` as crashed. The caller knows that none of them is alive."""
    others = {"not_any_": [current]} if current else None
    open_runs = _runs(deployment, ["PENDING", "RUNNING", "CANCELLING"], id=others)
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=open_runs):
            client.set_flow_run_state(run.id, Crashed(message=_KILLED), force=True)
    close_tasks(deployment)


def close_tasks(deployment: UUID | None) -> None:
    """Mark the open tasks of ended runs as crashed. Prefect would show them running for ever."""
    ended = _runs(deployment, ["CRASHED", "CANCELLING", "CANCELLED"])
    states = {"type": {"any_": ["PENDING", "RUNNING", "SCHEDULED"]}}
    unended = TaskRunFilter.model_validate({"state": states})
    with get_client(sync_client=True) as client:
        for task in client.read_task_runs(flow_run_filter=ended, task_run_filter=unended):
            client.set_task_run_state(task.id, Crashed(message=_KILLED), force=True)


def _runs(deployment: UUID | None, states: list[str], **more: Any) -> FlowRunFilter:
    return FlowRunFilter.model_validate(
        {"deployment_id": {"any_": [deployment]}, "state": {"type": {"any_": states}}, **more}
    )
