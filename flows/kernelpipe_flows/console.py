"""The `kernelpipe` console script: the library's commands, and `run`."""

import os
from collections.abc import Sequence

from kernelpipe.cli import main as cli
from kernelpipe.cli.commands import CALIBRATION, COMMANDS, DATA, MODEL, WHERE
from kernelpipe.cli.parser import Command, Record
from kernelpipe.settings import Settings


def _run(settings: Settings) -> Record:
    # The stages report for themselves. Prefect would repeat each error, with a traceback.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW", "ignore")
    from kernelpipe_flows.launch import launch

    return launch(settings)


RUN = Command(
    "run",
    "Run the whole Prefect flow on a Dask cluster; without DATA, on an example",
    ["data"],
    {
        "output": ("out", "disk_limit", "degrees"),
        "data": (*DATA, "test", "holdout", "metric"),
        "model": (*MODEL, *CALIBRATION, "from_model"),
        "promotion": ("margin", "keep_runs"),
        "where": WHERE,
    },
    _run,
)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.main(argv, (RUN, *COMMANDS))
