"""Positions pushed over WebSockets. A reader is sent the newest, never a backlog."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import orjson
from starlette.websockets import WebSocket, WebSocketDisconnect

from beamtrack_api.errors import UnknownStationError
from beamtrack_collector.records import POSE_RATE
from beamtrack_inference.running.locator import Locator

MAX_READERS = 256
TRY_AGAIN_LATER = 1013


class _Reader:
    def __init__(self, wanted: set[str]) -> None:
        self.wanted = wanted
        self.due: dict[str, None] = {}
        self.woken = asyncio.Event()

    def mark(self, stations: Iterable[str]) -> None:
        self.due.update({name: None for name in stations if not self.wanted or name in self.wanted})
        if self.due:
            self.woken.set()


class Hub:
    """Lives on the event loop. Each reader has a task of its own, so a slow one waits alone."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._updated: set[str] = set()
        self.readers: set[_Reader] = set()

    def announce(self, stations: list[str]) -> None:
        self._updated.update(stations)
        for reader in self.readers:
            reader.mark(stations)

    async def push_silent_stations(self) -> None:
        """Push the stations without a new sweep too: that is how a reader learns of `lost`."""
        while True:
            await asyncio.sleep(1 / POSE_RATE)
            silent = [name for name in self._locator.histories if name not in self._updated]
            self._updated.clear()
            for reader in self.readers:
                reader.mark(silent)

    async def serve(self, socket: WebSocket) -> None:
        await socket.accept()
        if len(self.readers) >= MAX_READERS:
            return await socket.close(TRY_AGAIN_LATER, f"at most {MAX_READERS} readers")
        reader = _Reader(set(socket.query_params.getlist("station")))
        self.readers.add(reader)
        reader.mark(self._locator.histories)
        sending = asyncio.create_task(self._send(socket, reader))
        try:
            while (await socket.receive())["type"] != "websocket.disconnect":
                pass
        finally:
            self.readers.discard(reader)
            sending.cancel()
            # Starlette and uvicorn each have their own error for a socket that has closed.
            with suppress(asyncio.CancelledError, WebSocketDisconnect, RuntimeError):
                await sending

    async def _send(self, socket: WebSocket, reader: _Reader) -> None:
        while True:
            await reader.woken.wait()
            reader.woken.clear()
            stations, reader.due = reader.due, {}
            for station in stations:
                with suppress(UnknownStationError):
                    await socket.send_text(orjson.dumps(self._locator.position(station)).decode())
