"""The `schedule` command: check a job, find or start a Prefect server, and serve the job there."""

import asyncio
import difflib
import zoneinfo
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

lazy from prefect.server.schemas.schedules import CronSchedule
lazy from prefect.settings import get_current_settings

from kernelpipe.errors import InputError
from kernelpipe.logs import log
from kernelpipe.pipeline.run_folders import DEFAULT_OUT
from kernelpipe.settings import Settings
from kernelpipe.storage.locking import writing
from kernelpipe.storage.temporary import temporary_folder
from kernelpipe_flows.launch import check_job
lazy from kernelpipe_flows.deployment import NAME, serving
lazy from kernelpipe_flows.server import prefect_server, without_password

PREFECT_PORT = 4200


@contextmanager
def schedule(settings: Settings, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Serve the job until the context exits. `names` are the settings that one run may change."""
    settings = replace(settings, out=settings.out or settings.path("job").parent / DEFAULT_OUT)
    settings = settings.within(Path.cwd())
    job, out = settings.path("job"), settings.path("out")
    if settings.data is None:
        raise InputError(f'{job} names no data. Add a line such as data = "orders.parquet".')
    _next_run(settings)
    with temporary_folder() as scratch:
        check_job(settings, scratch / "data")

    with ExitStack() as started:
        # With this lock held, any run that still shows as running must be from a dead schedule.
        started.enter_context(writing(out / "schedule"))
        port = PREFECT_PORT if settings.port is None else settings.port
        wait_until_ready = started.enter_context(prefect_server(port))
        # Its first use imports the flow, which overlaps with the server's start.
        served = serving(settings, names, wait_until_ready)
        wait_until_ready()
        deployment = started.enter_context(served)
        prefect = get_current_settings()
        api = without_password(prefect.api.url or "")
        site = without_password(prefect.ui_url or api).removesuffix("/api").rstrip("/")
        record = {
            "deployment": f"{NAME}/{job.stem}",
            "deployment_id": str(deployment),
            "api": api,
            "page": f"{site}/deployments/deployment/{deployment}",
            "next_run": _next_run(settings).isoformat(sep=" "),
        }
        log.info("Serving %(deployment)s, next at %(next_run)s. Ctrl-C stops it.", record)
        log.info("Prefect's page: %(page)s\nIts API: %(api)s", record)
        yield record


def _next_run(settings: Settings) -> datetime:
    job, cron, zone = settings.job, settings.cron, settings.timezone
    example = 'Give minute, hour, day, month and weekday: cron = "0 2 * * *" is 02:00 every day.'
    if cron is None:
        raise InputError(f"{job} has no cron. {example}")
    if zone not in (zones := zoneinfo.available_timezones()):
        near = difflib.get_close_matches(zone, zones, n=1)
        cure = f'Did you mean "{near[0]}"?' if near else 'Give a name such as "Europe/Paris".'
        raise InputError(f'{job}: there is no timezone "{zone}". {cure}')

    try:
        # Use the server's own parser, since cron libraries differ on seconds, ranges and weekdays.
        times = CronSchedule(cron=cron, timezone=zone)
        (first,) = asyncio.run(times.get_dates(1, datetime.now(zoneinfo.ZoneInfo(zone))))
        return first
    except ValueError:
        raise InputError(f'{job}: the cron "{cron}" names no time. {example}') from None
