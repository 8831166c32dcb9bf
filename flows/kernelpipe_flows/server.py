"""The Prefect server of a run: the configured one, or a temporary one on loopback.

Prefect's own launcher blocks while the server starts, gives up after 20 s, sets no password, and
leaves the server behind when killed. This one starts the same server without those faults.
"""

import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

import httpx
from prefect import settings as prefect_settings

from kernelpipe.errors import InputError

log = logging.getLogger("kernelpipe")

# The first start migrates a database and may compile all of Prefect's bytecode.
START_SECONDS = 300
STOP_SECONDS = 3


@contextmanager
def prefect_server() -> Iterator[Callable[[], None]]:
    """Point Prefect at a server. Yields a function that waits until that server answers."""
    if url := prefect_settings.get_current_settings().api.url:
        yield partial(_check_existing, url)
        return
    password = f"kernelpipe:{secrets.token_urlsafe()}"
    with tempfile.TemporaryFile() as output, _temporary(password, output) as (process, url):
        # A proxy would neither reach this server, nor should it see the password.
        bypass = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ["no_proxy"] = f"{bypass},127.0.0.1" if bypass else "127.0.0.1"
        address: dict[Any, str] = {
            prefect_settings.PREFECT_API_URL: url,
            prefect_settings.PREFECT_API_AUTH_STRING: password,
        }
        with prefect_settings.temporary_settings(address):
            yield partial(_await_start, process, url, output)


@contextmanager
def _temporary(password: str, output: IO[bytes]) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    environment = os.environ | {
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "",
        "PREFECT_UI_ENABLED": "false",
        "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "kernelpipe_flows.server_process", str(listener.fileno())],
            env=environment,
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            # Out of reach of Ctrl-C, so that it is still there to record the interrupted run.
            start_new_session=True,
        )
    try:
        yield process, url
    finally:
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
        finally:
            process.kill()
            process.communicate()


def _await_start(process: subprocess.Popen[bytes], url: str, output: IO[bytes]) -> None:
    log.info("Starting a temporary Prefect server. Set PREFECT_API_URL to use a running one.")
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(f"{url}/health", timeout=START_SECONDS, trust_env=False).is_success:
                return
        time.sleep(0.1)
    output.seek(0)
    last_words = "\n".join(output.read().decode(errors="replace").splitlines()[-5:])
    raise ConnectionError(
        f"Prefect's temporary server did not start.\n{last_words}\n"
        "If its database is at fault, set PREFECT_HOME to a new folder."
    )


def _check_existing(url: str) -> None:
    from prefect.client.orchestration import get_client

    shown = httpx.URL(url).copy_with(userinfo=b"")
    try:
        with (
            prefect_settings.temporary_settings({prefect_settings.PREFECT_CLIENT_MAX_RETRIES: 0}),
            get_client(sync_client=True) as client,
        ):
            client.read_flows(limit=1)
    except (httpx.HTTPError, ValueError) as error:
        refusal = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
        raise InputError(
            f"Cannot use the Prefect server at {shown}: {f'HTTP {refusal}' if refusal else error}. "
            "Check PREFECT_API_URL and PREFECT_API_AUTH_STRING, or unset them for a temporary one."
        ) from error
    log.info("Prefect server: %s", shown)
