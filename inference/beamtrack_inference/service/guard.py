"""Who may ask, and how much they may send. It stands before every route."""

from hmac import compare_digest

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from beamtrack_collector.stream.keys import is_loopback

MAX_BODY_BYTES = 4 << 20
TOO_LARGE = f"body: is larger than {MAX_BODY_BYTES} bytes"
PUBLIC_PATHS = ("/", "/healthz", "/readyz", "/docs", "/openapi.json")
"""With the files under /pages/, these hold no position and name no station."""


class Guard:
    """With a token, asks for it. Without one, admits only this machine's own names.

    A web page from elsewhere can make a browser call loopback, or point its own name there.
    The first shows in the Origin header and the second in Host.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token and token.encode()
        self._own_host = b"localhost"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = scope["type"] != "lifespan" and self._refusal(
            scope["path"], dict(scope["headers"])
        )
        if not refusal:
            has_body = scope.get("method") == "POST"
            await self._app(scope, _limited(receive) if has_body else receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            status, detail = refusal
            challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            await JSONResponse({"detail": detail}, status, challenge)(scope, receive, send)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> tuple[int, str] | None:
        if self._token:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            known = scheme.lower() == b"bearer" and compare_digest(token.strip(), self._token)
            if not (known or path in PUBLIC_PATHS or path.startswith("/pages/")):
                return 401, "Authorization: send `Bearer` and the token from the keys folder"
        elif not self._is_own(host := headers.get(b"host", b"")):
            return 403, "Host: is not this machine's loopback; serve with --keys to allow others"
        elif headers.get(b"origin") not in (None, b"http://" + host):
            return 403, "Origin: pages from elsewhere may not ask"
        if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            return 413, TOO_LARGE
        return None

    def _is_own(self, host: bytes) -> bool:
        if host != self._own_host:
            name, colon, port = host.decode("latin-1").rpartition(":")
            if not is_loopback(name if port.isdigit() else name + colon + port):
                return False
            self._own_host = host
        return True


def _limited(receive: Receive) -> Receive:
    """A chunked body announces no length, so it is counted as it comes."""
    left = MAX_BODY_BYTES

    async def counted() -> Message:
        nonlocal left
        message = await receive()
        left -= len(message.get("body", b""))
        if left < 0:
            raise HTTPException(413, TOO_LARGE)
        return message

    return counted
