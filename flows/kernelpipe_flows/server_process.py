"""The process of a Prefect server, on a socket that its parent already listens on."""

import fcntl
import socket
import sys
import threading
import time
from contextlib import suppress

lazy import uvicorn
lazy from prefect.server.api.server import create_app
lazy from prefect.settings import get_current_settings

from kernelpipe.cli.loading import loading
from kernelpipe_flows.origin_guard import guarded


def serve(listener: socket.socket, is_temporary: bool) -> None:
    """Serve until standard input closes, which it does however the parent ends."""
    with loading():
        home = get_current_settings().home
        home.mkdir(parents=True, exist_ok=True)
        app = guarded(create_app(ephemeral=is_temporary, final=True))
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))
    # Servers start one at a time, since two that migrate one database trip over each other.
    starting = (home / "kernelpipe.lock").open("a")
    with suppress(OSError):  # Some shared disks have no locks.
        fcntl.flock(starting, fcntl.LOCK_EX)

    def watch() -> None:
        while not server.started:
            time.sleep(0.05)
        starting.close()
        sys.stdin.read()
        server.should_exit = True

    threading.Thread(target=watch, daemon=True).start()
    server.run(sockets=[listener])


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2] == "temporary")
