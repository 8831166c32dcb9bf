"""Keeps other web pages away from a server on loopback, which a browser would let them reach."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

_OWN_NAMES = ("127.0.0.1", "localhost")


def guarded(app: ASGIApp) -> ASGIApp:
    """Wrap the app, so that it answers only its own pages and programs on this machine."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unframed(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Frame-Options"] = "DENY"
            await send(message)

        if scope["type"] == "lifespan" or _is_own(Headers(scope=scope)):
            await app(scope, receive, send_unframed)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            refusal = "This server answers only its own pages, at 127.0.0.1 or localhost."
            await PlainTextResponse(refusal, 403)(scope, receive, send)

    return serve


def _is_own(headers: Headers) -> bool:
    # A page whose name was rebound to loopback still sends that name as the host. CORS headers
    # would only hide the answer from another origin, and do not cover WebSockets.
    host = headers.get("host", "")
    own = f"http://{host}"
    return host.partition(":")[0] in _OWN_NAMES and headers.get("origin", own) == own
