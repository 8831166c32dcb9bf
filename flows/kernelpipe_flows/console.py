"""The `kernelpipe` console script: the library's commands, with `run` and `schedule`."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import chain

from kernelpipe.cli import main as cli
from kernelpipe.cli.commands import CALIBRATION, COMMANDS, DATA, MODEL, WHERE
from kernelpipe.cli.loading import loading
from kernelpipe.cli.parser import Command
from kernelpipe.pipeline import Record
from kernelpipe.settings import Settings
lazy from kernelpipe_flows.launch import launch
lazy from kernelpipe_flows.schedule import schedule


def _quieten_prefect() -> None:
    # The stages report for themselves. Prefect would repeat each error, with a traceback.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW", "ignore")


def _run(settings: Settings) -> Record:
    _quieten_prefect()
    with loading():
        start = launch  # Its first use imports it.
    return start(settings)


def _schedule(settings: Settings) -> AbstractContextManager[Record]:
    _quieten_prefect()
    # Prefect's form lists the settings in this order, so those most often changed come first.
    names = ["data", *RUN.options["model"], *chain(*RUN.options.values()), *RETRIES]
    return schedule(settings, list(dict.fromkeys(names)))


RUN = Command(
    "run",
    "Run the whole Prefect flow on a Dask cluster; without DATA, on an example",
    ["data"],
    {
        "output": ("out", "disk_limit", "degrees"),
        "data": (*DATA, "test", "holdout", "metric", "positive"),
        "model": (*MODEL, *CALIBRATION, "from_model"),
        "promotion": ("margin", "keep_runs"),
        "where": WHERE,
    },
    _run,
)
RETRIES = ("retries", "retry_delay")
SCHEDULE = Command(
    "schedule",
    "Serve the flow as a Prefect deployment, on a job file's cron",
    ["job"],
    {"schedule": ("cron", "timezone", *RETRIES, "port"), **RUN.options},
    _schedule,
)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.main(argv, (RUN, SCHEDULE, *COMMANDS))
