"""Who may ask, and how much they may send. It stands before every route."""

import asyncio
from contextlib import suppress
from hmac import compare_digest

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from beamtrack_collector.stream.keys import is_loopback

MAX_BODY_BYTES = 4 << 20
TOO_LARGE = f"body: is larger than {MAX_BODY_BYTES} bytes"
LINGER_SECONDS = 10.0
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
        headers = dict(scope.get("headers", ()))
        refusal = scope["type"] != "lifespan" and self._refusal(scope["path"], headers)
        if scope["type"] == "http" and (
            b"content-length" in headers or b"transfer-encoding" in headers
        ):
            body = _Body(receive, send)
            receive, send = body.receive, body.send
        if not refusal:
            await self._app(scope, receive, send)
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


class _Body:
    """Counts a request's body as it comes, since a chunked one announces no length.

    A socket that is closed with bytes unread is reset, and a client that is still sending then
    never sees its answer. So after an early answer, the rest of the body is read and dropped.
    """

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._size, self._unread = 0, True

    async def receive(self) -> Message:
        message = await self._next()
        if self._size > MAX_BODY_BYTES:
            raise HTTPException(413, TOO_LARGE)
        return message

    async def send(self, message: Message) -> None:
        is_last = message["type"] == "http.response.body" and not message.get("more_body")
        if is_last and self._unread:
            await self._send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER_SECONDS):
                    while self._unread:
                        await self._next()
            message = {"type": "http.response.body"}
        await self._send(message)

    async def _next(self) -> Message:
        message = await self._receive()
        self._size += len(message.get("body", b""))
        self._unread = message.get("more_body", False)
        return message
