"""The process of a temporary Prefect server, on a socket that its parent already listens on."""

import socket
import sys
import threading

import uvicorn
from prefect.server.api.server import create_app


def serve(listener: socket.socket) -> None:
    """Serve until standard input closes, which it does however the parent ends."""
    app = create_app(ephemeral=True, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))

    def stop_with_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run(sockets=[listener])


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
