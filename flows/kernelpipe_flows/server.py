"""The Prefect server of a command: the configured one, or its own on loopback.

Prefect's own launcher blocks while the server starts, gives up after 20 s, sets no password, and
leaves the server behind when killed. This one starts the same server without those faults.
"""

import os
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import httpx
from prefect import settings as prefect_settings
lazy from prefect.client.orchestration import get_client

from kernelpipe.errors import InputError
from kernelpipe.logs import log

# The first start migrates a database and may compile all of Prefect's bytecode.
START_SECONDS = 300
PASSWORD_FILE = "kernelpipe-password"
STOP_SECONDS = RESTART_SECONDS = 3


@contextmanager
def prefect_server(port: int | None = None) -> Iterator[Callable[[], None]]:
    """Point Prefect at a server. Yields a function that waits until that server answers.

    If no server is configured, one is started here. Without a port it is a temporary one, and
    with a port it also has Prefect's web page and scheduler.
    """
    current = prefect_settings.get_current_settings()
    if current.api.url:
        yield partial(_check_existing, current.api.url)
        return
    if port is None:
        log.info("Starting a temporary Prefect server. Set PREFECT_API_URL to use a running one.")
        password = _new_password()
    else:
        log.info("Starting a Prefect server, with its history in %s.", current.home)
        given = current.server.api.auth_string or current.api.auth_string
        password = given.get_secret_value() if given else _stored_password(current.home)
    environment = os.environ | {
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "",
        "PREFECT_UI_ENABLED": str(port is not None),
        "PREFECT_UI_API_URL": "/api",
        "PREFECT_UI_STATIC_DIRECTORY": str(current.home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # Notification blocks are what an automation alerts through.
        "PREFECT_API_BLOCKS_REGISTER_ON_START": str(port is not None),
        "PREFECT_SERVER_API_AUTH_STRING": password,
    }
    address: dict[Any, str] = {prefect_settings.PREFECT_API_AUTH_STRING: password}
    # A proxy would neither reach this server, nor should it see the password.
    bypass = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = f"{bypass},127.0.0.1" if bypass else "127.0.0.1"
    with tempfile.TemporaryFile() as output:
        server = _OwnServer(port, environment, output)
        try:
            address[prefect_settings.PREFECT_API_URL] = server.url
            with prefect_settings.temporary_settings(address):
                yield server.wait_until_ready
        finally:
            server.stop()


def _new_password() -> str:
    return f"kernelpipe:{secrets.token_urlsafe()}"


def _stored_password(home: Path) -> str:
    """A password that is kept in a private file, so that a browser has to ask for it only once."""
    path = home / PASSWORD_FILE
    home.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), open(path, "x", opener=partial(os.open, mode=0o600)) as new:
        print(_new_password(), file=new)
    if not (password := path.read_text().strip()):
        raise InputError(f"{path} is empty. Write user:password in it, or delete it for a new one.")
    log.info("Its password is in %s. The page asks for that line. For a client:", path)
    log.info('  export PREFECT_API_AUTH_STRING="$(cat %s)"', shlex.quote(str(path)))
    return password


class _OwnServer:
    def __init__(self, port: int | None, environment: dict[str, str], output: IO[bytes]) -> None:
        self.kind = "temporary" if port is None else "whole"
        self.port, self.environment, self.output = port or 0, environment, output
        self.stopped, self.starting = threading.Event(), threading.Lock()
        self.watchdog = threading.Thread(target=self._restart_if_dead, daemon=True)
        self._start()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/api"

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                answer = httpx.get(f"{self.url}/health", timeout=START_SECONDS, trust_env=False)
                if answer.is_success:
                    if not self.watchdog.is_alive():
                        self.watchdog.start()
                    return
            time.sleep(0.1)
        self.output.seek(0)
        log_tail = "\n".join(self.output.read().decode(errors="replace").splitlines()[-5:])
        raise ConnectionError(
            f"Prefect's server did not start.\n{log_tail}\n"
            "If its database is at fault, set PREFECT_HOME to a new folder."
        )

    def stop(self) -> None:
        with self.starting:
            self.stopped.set()
        try:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS)
        finally:
            self.process.kill()
            with self.process:
                pass

    def _restart_if_dead(self) -> None:
        """Prefect's clients retry for about a minute, so a run survives the restart."""
        while not self.stopped.wait(RESTART_SECONDS):
            with self.starting, suppress(InputError):
                if self.process.poll() is not None and not self.stopped.is_set():
                    log.warning("Prefect's server has ended. Starting it again.")
                    self._start()

    def _start(self) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", self.port))
        except OSError as error:
            raise InputError(
                f"Port {self.port} cannot be used ({error}). Give another --port, or set "
                "PREFECT_API_URL if it is a Prefect server that has it."
            ) from None
        with listener:
            self.port, descriptor = listener.getsockname()[1], listener.fileno()
            module = "kernelpipe_flows.server_process"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(descriptor), self.kind],
                env=self.environment,
                pass_fds=[descriptor],
                stdin=subprocess.PIPE,
                stdout=self.output,
                stderr=self.output,
                # Out of reach of Ctrl-C, so that it is still there to record the interrupted run.
                start_new_session=True,
            )


def without_password(url: str) -> str:
    return str(httpx.URL(url).copy_with(userinfo=b""))


def _check_existing(url: str) -> None:
    shown = without_password(url)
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
            "Check PREFECT_API_URL and PREFECT_API_AUTH_STRING, or unset them to have one started."
        ) from error
    log.info("Prefect server: %s", shown)
