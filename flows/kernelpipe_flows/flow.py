"""The Prefect flow: one task for each stage of kernelpipe.pipeline."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from prefect import flow, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.logging.handlers import APILogHandler
from prefect.states import Completed, State

from kernelpipe.logs import log
from kernelpipe.pipeline.comparison.costs import cost_table
from kernelpipe.pipeline.progress import timed
from kernelpipe.pipeline.run_folders import DEFAULT_OUT
from kernelpipe.pipeline.runs import results, run
from kernelpipe.pipeline.where import working
from kernelpipe.settings import Settings
from kernelpipe.storage.locking import writing

NAME = "kernelpipe"
STAGES = ("ingest", "gram", "nystrom", "refine", "evaluate", "costs", "report")
# These metrics come first, because Prefect shows ten lines of a table at a time.
_HEADLINES = (
    "run",
    "promoted",
    "metric",
    "score",
    "baseline_score",
    "flagged",
    "converged",
    "warm_start",
)


class StoppedShort(Exception):
    """Fails a flow run whose model did not converge, so that Prefect can alert on it."""

    def __init__(self, metrics: dict[str, Any]) -> None:
        super().__init__(metrics)
        self.metrics = metrics

    def __str__(self) -> str:
        return str(self.metrics["cause"])


@flow(name=NAME, persist_result=False)
def training_flow(settings: Settings) -> Any:
    """From a data file to an exact kernel SVM, with its scores, its cost log and its report."""
    return final_state(run_stages(settings))


def final_state(metrics: dict[str, Any]) -> State:
    """The Prefect state in which a run with these metrics ends. Its result is the metrics."""
    if metrics["stopped_short"]:
        raise StoppedShort(metrics)
    promotion = metrics["promotion"]
    # A rolled-back model is not "Refused", or its user would get an alert every night.
    name = (
        "Completed" if metrics["promoted"] or promotion["outcome"] == "rolled back" else "Refused"
    )
    return Completed(name=name, message=promotion["reason"], data=metrics)


def run_stages(settings: Settings) -> dict[str, Any]:
    """Run each stage as a task of the current flow run, then publish and return the metrics."""
    seconds: dict[str, float] = {}

    def stage[Result](work: Callable[..., Result], *arguments: Any) -> Result:
        # Called directly: a submitted task would skip its clean-up when the run is cancelled.
        # The arguments go by closure, which keeps Prefect from walking through and copying them.
        @task(name=work.__name__, description=work.__doc__, cache_policy=NO_CACHE)
        def timed_work() -> Result:
            log.info("[%d/%d] %s", len(seconds) + 1, len(STAGES), work.__name__)
            with timed(seconds, work.__name__):
                return work(*arguments)

        return timed_work()

    with writing(settings.out or DEFAULT_OUT), _logging_to_prefect():
        with working(settings, start_local=True) as client:
            job = stage(run.ingest, settings, client)
            stored = stage(run.gram, job, client)
            start = stage(run.nystrom, job, stored, client)
            final = stage(run.refine, job, stored, start, client)
            metrics = stage(results.evaluate, job, stored, start, final, client)
        costs = stage(results.costs, job)
        metrics = stage(results.report, job, metrics, costs, seconds)
    _publish(metrics, costs)
    return metrics


def _publish(metrics: dict[str, Any], costs: dict[str, Any]) -> None:
    figures = [
        {"metric": name, "value": str(value)}
        for name, value in (dict.fromkeys(_HEADLINES) | metrics).items()
        if isinstance(value, int | float | str)
    ]
    create_table_artifact(figures, key="metrics", description=metrics["promotion"]["reason"])
    about = f"Explicit lifting against the kernel trick. {costs['advice']}"
    create_table_artifact(cost_table(costs), key="costs", description=about)


@contextmanager
def _logging_to_prefect() -> Iterator[None]:
    handler, level = APILogHandler(), log.level
    log.addHandler(handler)
    log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
