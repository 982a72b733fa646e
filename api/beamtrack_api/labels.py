"""Send a robot's own poses to `beamtrack collect --labels`, on the collector's clock."""

import time as clock
from collections import deque
from typing import Any, Literal, NamedTuple

from .answers import Origin
from .client import FIRST_MEASUREMENTS, Connection, station_path
from .errors import UnreachableError

DEFAULT_COLLECT_URL = "http://127.0.0.1:8001"
MAX_ROWS = 5_000
"""Of one request."""
MAX_WAITING_ROWS = 200_000
"""Over an hour of a robot's samples. Beyond that the oldest are lost."""
MAX_CLOCK_ERROR = 0.1
"""Seconds. While the clock's offset is known less well than this, samples wait."""
GAP_SECONDS = 2.0
MAX_DRIFT = 0.005
"""An offset that changes faster than this has stepped."""

Edge = Literal["odometry", "corrections"]


class _Offset(NamedTuple):
    """The collector's clock minus this machine's monotonic one, at a time on the latter."""

    time: float
    seconds: float


class LabelSender(Connection):
    """One thread may `add` while another sends. Nothing is dropped until the collector has it.

    Samples are dated on the monotonic clock, so a step of the wall clock does them no harm.
    """

    command = "collect --labels"

    def __init__(
        self,
        url: str,
        station: str,
        *,
        token: str | None = None,
        origin: Origin = "live",
    ) -> None:
        super().__init__(url, token=token, origin=origin)
        self._path = station_path(station, "labels")
        self.waiting: deque[tuple[Edge, float, float, float, float]] = deque(
            maxlen=MAX_WAITING_ROWS
        )
        self._batch: dict[str, Any] | None = None
        self._before: _Offset | None = None
        """As measured before any of the samples that wait."""

    def add(self, edge: Edge, time: float, x: float, y: float, yaw: float) -> None:
        """The base's pose in the odometry's frame, or that frame's pose in the map."""
        self.waiting.append((edge, time, x, y, yaw))

    def send(self, frame: str, odometry_frame: str) -> str | None:
        """Send all that waits. Returns why the collector makes no labels of it, if it does not."""
        while True:
            self._batch = self._batch or self._next_batch()
            names = {"origin": self.origin, "frame": frame, "odometry_frame": odometry_frame}
            answer = self._request("POST", self._path, json=self._batch | names)
            sent, self._batch = self._batch, None
            # After a failure, a small batch has a backlog behind it.
            if len(sent["odometry"]) + len(sent["corrections"]) >= len(self.waiting):
                problem: str | None = answer["problem"]
                return problem

    def _next_batch(self) -> dict[str, Any]:
        # One measurement, perhaps on a new connection, should not date a whole backlog.
        after_gap = self._before and clock.monotonic() - self._before.time > GAP_SECONDS
        for _ in range(FIRST_MEASUREMENTS if after_gap else 0):
            self._request("GET", "/healthz")
        offset, error = self.measured_offset()
        if error > MAX_CLOCK_ERROR:
            self._request("GET", "/healthz")  # which measures it again
            raise UnreachableError(f"{self.url}: answers too slowly to compare the clocks")
        monotonic = clock.monotonic()
        now = _Offset(monotonic, offset + clock.time() - monotonic)
        before = self._before or now
        seconds, change = now.time - before.time, now.seconds - before.seconds
        # Through a gap in the network the clocks drift apart, evenly unless one has stepped.
        steady = seconds > 0 and abs(change) < MAX_CLOCK_ERROR + MAX_DRIFT * seconds
        drift = change / seconds if steady else 0.0
        count = min(len(self.waiting), MAX_ROWS)
        self._before = now if count < MAX_ROWS else before
        batch: dict[str, Any] = {"odometry": [], "corrections": []}
        for _ in range(count):
            edge, time, *pose = self.waiting.popleft()
            age = min(max(now.time - time, 0.0), seconds)
            batch[edge].append([time + now.seconds - drift * age, *pose])
        return batch | {"clock_offset": offset, "clock_error": error}
