"""The sending end of the stream."""

import secrets
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from math import inf
from pathlib import Path
from typing import Self

import msgpack
import numpy as np
import zmq
from zmq.auth.thread import ThreadAuthenticator

from beamtrack_api.answers import Origin
from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import BREAK_SECONDS, SENDERS, Integers, PoseKind, Poses, Sweeps
from beamtrack_collector.stream.addresses import endpoint
from beamtrack_collector.stream.keys import public_key, use_key_pair
from beamtrack_collector.stream.messages import (
    MAX_MESSAGE_BYTES,
    VERSION,
    RouterHealth,
    row_type,
)

QUEUED_MESSAGES = 512
"""The queue of each subscriber holds a few windows of every station."""
MAX_WINDOW_BYTES = MAX_MESSAGE_BYTES - (1 << 19)
"""Leaves room for the message's other fields."""
MAX_SUBSCRIPTION_BYTES = 1024
SUBSCRIBE = b"\x01"
"""What an XPUB socket receives when someone subscribes."""
LINGER_MS = 500
SEND_TIMEOUT_MS = 5_000
"""How long a lossless publisher waits for a subscriber before it says so, or gives up closing."""


class _Window:
    """One station's recent sweeps, kept as they are sent so that each is packed once."""

    def __init__(self, sectors: Integers) -> None:
        self.sectors = sectors
        self.routers: dict[str, int] = {}
        self.rows = bytearray()
        self.newest = -inf
        self.number = 0
        self._times: deque[float] = deque()

    def add(self, sweeps: Sweeps) -> None:
        if not np.array_equal(sweeps.sectors, self.sectors):
            self._add_sectors(np.union1d(self.sectors, sweeps.sectors))
        rows = np.empty(len(sweeps), row_type(len(self.sectors)))
        rows["time"], rows["arrival"] = sweeps.time, sweeps.arrival
        rows["time_error"], rows["direction"] = sweeps.time_error, sweeps.direction
        rows["router"] = [self.routers.setdefault(r, len(self.routers)) for r in sweeps.router]
        rows["sender"] = [SENDERS.index(sender) for sender in sweeps.sender]
        rows["snr"] = sweeps.snr_of(self.sectors)
        times = sweeps.time.tolist()
        self.rows += rows.tobytes()
        self._times += times
        self.newest = max(self.newest, *times)
        while self._times[0] < self.newest - BREAK_SECONDS or len(self.rows) > MAX_WINDOW_BYTES:
            self._times.popleft()
            del self.rows[: rows.itemsize]
            if not self._times:
                break

    def _add_sectors(self, sectors: Integers) -> None:
        old = np.frombuffer(bytes(self.rows), row_type(len(self.sectors)))
        new = np.empty(len(old), row_type(len(sectors)))
        for name in ("time", "time_error", "arrival", "router", "direction", "sender"):
            new[name] = old[name]
        new["snr"] = np.nan
        new["snr"][:, np.searchsorted(sectors, self.sectors)] = old["snr"]
        self.sectors, self.rows = sectors, bytearray(new.tobytes())


class Publisher:
    """Keeps each station's window and sends it whenever it gains a sweep. For one thread.

    A slow subscriber misses messages and holds nobody up. With `on_wait`, the publisher is
    lossless instead: it waits for the subscriber, and calls `on_wait` every few seconds of that.
    """

    def __init__(
        self,
        address: str,
        origin: Origin,
        keys: Path | None = None,
        *,
        on_wait: Callable[[], None] | None = None,
    ) -> None:
        self._origin, self._on_wait = origin, on_wait
        self.speed, self._subscribed = 1.0, False
        self.map: str | None = None
        self.start_again()
        address = endpoint(address, keys)
        with ExitStack() as stack:
            # Only ending a context waits for queued messages, so each publisher has its own.
            context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
            stack.callback(context.term)
            self._socket = socket = context.socket(zmq.XPUB)
            stack.callback(socket.close, SEND_TIMEOUT_MS if on_wait else LINGER_MS)
            socket.sndhwm, socket.sndtimeo = QUEUED_MESSAGES, SEND_TIMEOUT_MS
            socket.ipv6, socket.tcp_keepalive = "[" in address, True
            socket.maxmsgsize = MAX_SUBSCRIPTION_BYTES
            socket.setsockopt(zmq.XPUB_NODROP, on_wait is not None)
            if keys is not None:
                use_key_pair(socket, keys, "publisher")
                socket.curve_server = True
                # Without this, CURVE would admit anyone who knows the publisher's public key.
                authenticator = ThreadAuthenticator(context)
                authenticator.certs["*"] = {public_key(keys, "subscriber"): True}
                authenticator.start()
                stack.callback(authenticator.stop)
            try:
                socket.bind(address)
            except zmq.ZMQError as error:
                cause = zmq.strerror(error.errno or 0)
                raise BeamtrackError(
                    f"cannot publish on {address}: {cause}; choose another with --stream"
                ) from error
            self.close = stack.pop_all().close
        self.address = socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start_again(self) -> None:
        """Begin a new run, whose times may lie before those already sent."""
        self._run, self._number, self._now = secrets.token_hex(8), 0, -inf
        self._windows: dict[str, _Window] = {}

    def wait_for_subscriber(self, seconds: float) -> bool:
        """Whether someone is subscribed. What is sent before that reaches nobody."""
        while self._socket.poll(0 if self._subscribed else int(1000 * seconds)):
            self._subscribed = self._socket.recv().startswith(SUBSCRIBE)
        return self._subscribed

    def publish(self, sweeps: Sweeps) -> None:
        """Add new sweeps of any stations, and send the windows that changed."""
        if not sweeps.well_dated.all():
            sweeps = sweeps[sweeps.well_dated]
        if not len(sweeps):
            return
        self._now = max(self._now, float(sweeps.arrival.max()))
        rows_of: dict[str, list[int]] = {}
        for row, station in enumerate(sweeps.station):
            rows_of.setdefault(station, []).append(row)
        for station, rows in rows_of.items():
            self._send_window(station, sweeps if len(rows_of) == 1 else sweeps[np.array(rows)])

    def publish_poses(self, station: str, kind: PoseKind, poses: Poses) -> None:
        """Send a station's newest odometry, or its true poses for the dashboard."""
        self._now = max(self._now, float(poses.time[-1]))
        rows = poses.rows().astype("<f8").tobytes()
        self._send(kind, station=station, frame=poses.frame, rows=rows)

    def publish_clock(self, now: float) -> None:
        self._now = max(self._now, now)
        self._send("clock")

    def publish_health(self, routers: list[RouterHealth]) -> None:
        """Tell subscribers how the routers are doing."""
        self._send("health", routers=[asdict(router) for router in routers])

    def _send_window(self, station: str, fresh: Sweeps) -> None:
        if station not in self._windows:
            oldest = self._now - 2 * BREAK_SECONDS
            self._windows = {name: w for name, w in self._windows.items() if w.newest >= oldest}
            self._windows[station] = _Window(fresh.sectors)
        window = self._windows[station]
        window.add(fresh)
        if window.rows:
            self._send(
                "window",
                map=self.map,
                station=station,
                routers=list(window.routers),
                sectors=window.sectors.astype("<i8").tobytes(),
                rows=window.rows,
                previous=window.number,
                fresh=len(fresh),
            )
            window.number = self._number

    def _send(self, kind: str, **fields: object) -> None:
        self._number += 1
        fields |= {"version": VERSION, "kind": kind, "run": self._run, "number": self._number}
        fields |= {"origin": self._origin, "now": self._now, "speed": self.speed}
        frame = msgpack.packb(fields, default=np.generic.item)
        while True:
            with suppress(zmq.Again):
                self._socket.send(frame)
                return
            if self._on_wait:
                self._on_wait()
