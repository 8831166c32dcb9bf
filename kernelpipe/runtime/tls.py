"""TLS for a local cluster, in which one broken connection leaves the others working.

When a TLS socket fails, Python leaves the error in OpenSSL's queue, and then reports it for every
other socket of that thread (CPython's gh-148594). One dead worker would cut off the whole cluster.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from distributed import Security


class ClusterKey(Security):
    """Dask's TLS settings, with sockets that clear their errors."""

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _with_own_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _with_own_sockets(super().get_listen_args(role))


def _with_own_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _Socket
    return arguments


def _clearing(method: Callable[..., Any]) -> Any:
    def call(*arguments: Any) -> Any:
        try:
            return method(*arguments)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                # Python has no call that only empties the queue, but this refusal does so too.
                with suppress(ssl.SSLError):
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
            raise

    return call


class _Socket(ssl.SSLSocket):
    read = _clearing(ssl.SSLSocket.read)
    send = _clearing(ssl.SSLSocket.send)
    do_handshake = _clearing(ssl.SSLSocket.do_handshake)
