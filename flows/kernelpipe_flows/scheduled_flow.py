"""The flow that a schedule serves. It adds warm starts, retries, and a parameter per setting."""

import inspect
import logging
import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from prefect import Flow, flow
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.pipeline.run_folders import read_pointer
from kernelpipe.setting_kinds import PATH
from kernelpipe.settings import DEFAULTS, OPTIONS, Settings
from kernelpipe_flows import stale_runs
from kernelpipe_flows.flow import NAME, final_state, run_stages, training_flow

# How long the run of a killed schedule gets to record its end.
ORPHAN_SECONDS = 3
# An InputError with one of these causes is worth a retry: a lock is held, or a host is unreachable.
_TRANSIENT = (BlockingIOError, ConnectionError, TimeoutError, socket.gaierror)


def scheduled_flow(names: Sequence[str], folder: Path) -> Flow[..., Any]:
    """A flow with a parameter for each of these settings, whose relative paths start from folder.

    Prefect replaces a parameter whole, so with one nested parameter a run that changed C would
    lose the job's data.
    """

    def run(**given: Any) -> State:
        return _run(Settings(**given).within(folder))

    fields = [_parameter(name) for name in names]
    run.__signature__ = inspect.Signature(fields)  # type: ignore[attr-defined]
    run.__annotations__ = {field.name: field.annotation for field in fields}
    lines = (f"    {name}: {OPTIONS[name].metadata['description']}" for name in names)
    run.__doc__ = "\n".join(["Prefect's form takes its hints from here.", "", "Args:", *lines])
    return flow(
        name=NAME,
        description=training_flow.description,
        persist_result=False,
        on_crashed=[_cut_short],
        on_cancellation=[_cut_short],
    )(run)


def as_parameters(settings: Settings, names: Sequence[str]) -> dict[str, Any]:
    """Those of these settings that are set, as the flow takes them."""
    values = {name: value for name in names if (value := getattr(settings, name)) is not None}
    for name, value in values.items():
        if OPTIONS[name].metadata["kind"] is PATH:
            values[name] = str(value)
        elif isinstance(value, dict) and "," not in "".join(value):
            # The form does not show a dict's entries.
            values[name] = ",".join(f"{label}={weight}" for label, weight in value.items())
    return values


def _parameter(name: str) -> inspect.Parameter:
    option = OPTIONS[name]
    kind, default = option.metadata["kind"], getattr(DEFAULTS, name)
    annotation: Any = str | None if kind is PATH else option.type
    if kind.words:
        annotation = Literal[kind.words] if default else Literal[kind.words] | None
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword_only, default=default, annotation=annotation)


def _run(settings: Settings) -> State:
    context = FlowRunContext.get()
    assert context and context.flow_run
    this = context.flow_run
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _log_to_console(this.name)
    try:
        stale_runs.close_killed(this.deployment_id, this.id)
        if this.auto_scheduled:
            stale_runs.skip_missed(this)
        return final_state(_with_retries(settings))
    except TerminationSignal:
        # During a fit the signal's handler is not Prefect's own, so it would report a crash.
        if not stale_runs.is_cancelling(this.id):
            raise
        return Cancelled(message="The next run of the same work resumes it.")


def _with_retries(settings: Settings) -> dict[str, Any]:
    """Prefect's own retries would repeat bad input, or rerun a task on a cluster that is gone."""
    left = settings.retries
    while True:
        try:
            return run_stages(_with_warm_start(settings))
        except Exception as error:
            log.error("Failed: %s", error)
            if not left or not _is_transient(error):
                raise
        log.warning("Trying again in %g s. Tries left: %d.", settings.retry_delay, left)
        time.sleep(settings.retry_delay)
        left -= 1


def _with_warm_start(settings: Settings) -> Settings:
    """The settings, changed to start from the promoted model unless they name another."""
    if settings.data is None or settings.out is None:
        raise InputError("The parameters data and out may not be empty. Give each a path.")
    if settings.from_model is None and read_pointer(settings.out).run:
        return replace(settings, from_model=settings.out)
    return settings


def _is_transient(error: BaseException | None) -> bool:
    if not isinstance(error, InputError):
        return True
    while error and not isinstance(error, _TRANSIENT):
        error = error.__cause__ or error.__context__
    return error is not None


def _end_with_parent() -> None:
    """Exit soon after the schedule is killed. Prefect would call its dead server for 30 s."""
    if parent := multiprocessing.parent_process():
        parent.join()
        time.sleep(ORPHAN_SECONDS)
        os._exit(1)


def _log_to_console(run: str) -> None:
    handler = logging.StreamHandler()
    form = logging.Formatter("%(asctime)s %(run)s: %(message)s", "%F %T", defaults={"run": run})
    handler.setFormatter(form)
    log.addHandler(handler)


def _cut_short(flow: Any, flow_run: FlowRun, state: State) -> None:
    log.error("The run %s was cut short. %s", flow_run.name, state.message)
    stale_runs.close_tasks(flow_run.deployment_id)
