"""The Prefect flow: one task for each stage of kernelpipe.pipeline."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from prefect import flow, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.logging.handlers import APILogHandler

from kernelpipe.pipeline import results, run
from kernelpipe.pipeline.costs import cost_table
from kernelpipe.pipeline.folders import DEFAULT_OUT
from kernelpipe.pipeline.progress import timed
from kernelpipe.pipeline.where import working
from kernelpipe.settings import Settings
from kernelpipe.storage.locking import writing

log = logging.getLogger("kernelpipe")

Result = TypeVar("Result")

STAGES = ("ingest", "gram", "nystrom", "refine", "evaluate", "costs", "report")


class StoppedShort(Exception):
    """Fails a flow run whose model did not converge, so that Prefect can alert on it."""

    def __init__(self, metrics: dict[str, Any]) -> None:
        super().__init__(metrics)
        self.metrics = metrics

    def __str__(self) -> str:
        return str(self.metrics["cause"])


@flow(name="kernelpipe", persist_result=False)
def training_flow(settings: Settings) -> dict[str, Any]:
    """From a data file to an exact kernel SVM, with its scores, its cost log and its report."""
    seconds: dict[str, float] = {}

    def stage(work: Callable[..., Result], *arguments: Any) -> Result:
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
    if metrics["stopped_short"]:
        raise StoppedShort(metrics)
    return metrics


def _publish(metrics: dict[str, Any], costs: dict[str, Any]) -> None:
    figures = [
        {"metric": name, "value": str(value)}
        for name, value in metrics.items()
        if isinstance(value, int | float | str)
    ]
    create_table_artifact(figures, key="metrics", description="The model and its scores")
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
