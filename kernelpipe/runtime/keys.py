"""The TLS key of a cluster that stays up, in a file that only its owner can read.

Whoever joins a cluster can run code as its user, and every user of a machine can reach loopback.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

lazy import psutil

lazy from kernelpipe.runtime.tls import ClusterKey

LOOPBACK = "127.0.0.1"


@contextmanager
def published(address: str, security: Any) -> Iterator[Path]:
    """Write the key to a file for this user's other processes, and remove it on exit."""
    folder = _folder()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    port = urlsplit(address).port
    for stale in folder.glob(f"{port}-*.pem"):
        stale.unlink()
    path = folder / f"{port}-{os.getpid()}.pem"
    try:
        path.touch(0o600, exist_ok=False)
        path.write_text(security.tls_client_key + security.tls_client_cert)
        yield path
    finally:
        path.unlink(missing_ok=True)


def with_key(address: str) -> tuple[str, ClusterKey | None]:
    """The address and key to connect with. Only a running cluster of this user has a key here."""
    parts = urlsplit(address if "://" in address else f"tcp://{address}")
    if parts.hostname in (LOOPBACK, "localhost"):
        for path in _folder().glob(f"{parts.port}-*.pem"):
            # A cluster that was killed leaves its file, and another may have its port by now.
            if psutil.pid_exists(int(path.stem.partition("-")[2])):
                files = dict.fromkeys(["tls_ca_file", "tls_client_cert"], str(path))
                return f"tls://{LOOPBACK}:{parts.port}", ClusterKey(
                    require_encryption=True, **files
                )
    return address, None


def _folder() -> Path:
    # One for each machine, since several may share a home folder.
    return Path.home() / ".kernelpipe" / socket.gethostname()
