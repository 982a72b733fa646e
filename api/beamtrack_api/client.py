"""Ask a position service from a robot. Light to import: no numpy."""

import json
import time as clock
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode

import httpx

from .answers import Origin, Position, Station
from .errors import (
    BeamtrackError,
    UnknownStationError,
    UnreachableError,
    WrongOriginError,
)

if TYPE_CHECKING:
    from typing_extensions import Self

DEFAULT_URL = "http://127.0.0.1:8000"
SAME_CLOCK_SECONDS = 0.02
"""An offset below this, plus the uncertainty of its measurement, is taken to be none."""
MEASUREMENT_LIFE_SECONDS = 10.0
FIRST_MEASUREMENTS = 3
KEPT_MEASUREMENTS = 8
POSE_FIELDS = ("x", "y", "yaw")
STALE_SECONDS = 1.0
"""A pushed position that waited longer than this on its way is skipped."""


class _ClockMeasurement(NamedTuple):
    """One reading of the service's clock, and this machine's two clocks then."""

    uncertainty: float
    offset: float
    wall: float
    monotonic: float


class Connection:
    """Requests to a beamtrack server, whose answers also show how far off its clock is."""

    command = "serve"
    """The command that runs the server."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        token: str | None = None,
        origin: Origin = "live",
        timeout: float = 2.0,
    ) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self.origin, self._timeout = origin, timeout
        self._headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        # A proxy named in the environment is for the internet, and must not see positions.
        self._http = httpx.Client(headers=self._headers, timeout=timeout, trust_env=False)
        self._measurements: list[_ClockMeasurement] = []

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def measured_offset(self) -> tuple[float, float]:
        """The server's clock minus this machine's, and the most by which that can be wrong."""
        if not self._valid_measurements():
            for _ in range(FIRST_MEASUREMENTS):
                self._request("GET", "/healthz")
        best = min(self._measurements)
        return best.offset, best.uncertainty

    def _request(self, method: str, path: str, **options: Any) -> Any:
        sent = clock.time()
        try:
            response = self._http.request(method, self.url + path, **options)
            uncertainty = (clock.time() - sent) / 2
            answer = response.json()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnreachableError(
                f"{self.url}: {error}; is `beamtrack {self.command}` running?"
            ) from error
        except json.JSONDecodeError as error:
            raise UnreachableError(f"{self.url}: did not answer as a beamtrack service") from error
        if response.is_error:
            kinds = {404: UnknownStationError, 409: WrongOriginError}
            detail = answer.get("detail", response.reason_phrase)  # a proxy's error has none
            raise kinds.get(response.status_code, BeamtrackError)(f"{self.url}: {detail}")
        if "server_time" in answer:
            self._measure_clock(uncertainty, answer["server_time"] - sent - uncertainty)
        return answer

    def _valid_measurements(self) -> list[_ClockMeasurement]:
        """The measurements that are recent, and newer than any step of this machine's clock."""
        wall, monotonic = clock.time(), clock.monotonic()
        return [
            old
            for old in self._measurements
            if monotonic - old.monotonic < MEASUREMENT_LIFE_SECONDS
            and abs((wall - old.wall) - (monotonic - old.monotonic)) < SAME_CLOCK_SECONDS
        ]

    def _measure_clock(self, uncertainty: float, offset: float) -> None:
        """The quickest exchange bounds the offset best, unless the service's clock has moved."""
        agreeing = [
            old
            for old in self._valid_measurements()
            if abs(offset - old.offset) <= uncertainty + old.uncertainty + SAME_CLOCK_SECONDS
        ]
        # Replaced in one step, so that threads may share a client.
        newest = _ClockMeasurement(uncertainty, offset, clock.time(), clock.monotonic())
        self._measurements = [*agreeing, newest][-KEPT_MEASUREMENTS:]


class Client(Connection):
    """A connection to `beamtrack serve`. Threads may share it.

    Only `live` positions are accepted unless `origin` names another, so a replay cannot steer a
    robot. Times given and returned are on this machine's clock, however far off it is; in a
    replay they are the recording's.
    """

    def stations(self) -> list[Station]:
        answers = self._request("GET", "/v1/stations")
        return [Station(**self._accept(Station, answer)) for answer in answers]

    def position(self, station: str, at: float | None = None) -> Position:
        """Where the station is now, or at a time shortly before or after."""
        offset = self.clock_offset()
        query = {} if at is None else {"at": float(at + offset)}
        return self._position(
            self._request("GET", station_path(station, "position"), params=query), offset
        )

    def trajectory(self, station: str, past: float = 10.0, future: float = 0.0) -> list[Position]:
        """A position every 0.1 s, from `past` seconds ago to `future` seconds ahead."""
        offset, query = self.clock_offset(), {"past": past, "future": future}
        answer = self._request("GET", station_path(station, "trajectory"), params=query)
        return [self._position(position, offset) for position in answer["positions"]]

    def subscribe(self, *stations: str) -> Iterator[Position]:
        """Positions of these stations, or of all: at each sweep, and every 0.1 s in between.

        A slow loop gets each station's newest position, never a backlog. If the service goes
        away this raises `UnreachableError`, so that the robot can stop and subscribe again.
        """
        from websockets.exceptions import WebSocketException
        from websockets.sync.client import connect

        self.stations()  # a wrong token or origin is best explained over HTTP
        query = urlencode({"station": stations}, doseq=True, quote_via=quote)
        url = f"ws{self.url.removeprefix('http')}/v1/stream?{query}"
        try:
            with connect(
                url,
                additional_headers=self._headers,
                open_timeout=self._timeout,
                close_timeout=0.1,
                ping_interval=self._timeout,
                ping_timeout=self._timeout,
                max_queue=None,
                compression=None,
                proxy=None,
            ) as socket:
                newest: dict[str, Any] = {}
                while True:
                    # Read all that has come, and wait only if no position is left to give.
                    with suppress(TimeoutError):
                        while True:
                            answer = json.loads(socket.recv(0 if newest else None))
                            newest[answer["station"]] = answer
                    position = self._position(newest.pop(next(iter(newest))), self.clock_offset())
                    if self.origin == "replay" or abs(clock.time() - position.time) < STALE_SECONDS:
                        yield position
                    else:  # it is stale, unless the service's clock has moved, so measure that
                        self._request("GET", "/healthz")
        except (OSError, WebSocketException) as error:
            raise UnreachableError(f"{self.url}: the stream of positions ended: {error}") from error

    def send_odometry(
        self, station: str, x: float, y: float, yaw: float, time: float | None = None
    ) -> Position:
        """Give the wheel odometry's pose, in its own frame, as of `time` or of now."""
        if time is None and self.origin == "replay":
            raise BeamtrackError("odometry for a replay needs the recording's `time`")
        return self.send_odometry_rows(
            station, [(clock.time() if time is None else time, x, y, yaw)]
        )

    def send_odometry_rows(self, station: str, rows: Iterable[Sequence[float]]) -> Position:
        """Give several poses of the odometry as time, x, y and yaw. Returns the position now."""
        offset = self.clock_offset()
        poses = [
            {"time": float(time + offset), "x": float(x), "y": float(y), "yaw": float(yaw)}
            for time, x, y, yaw in rows
        ]
        path, query = station_path(station, "odometry"), {"origin": self.origin}
        return self._position(self._request("POST", path, json=poses, params=query), offset)

    def reset(
        self,
        station: str,
        pose: Sequence[float] | None = None,
        covariance: Sequence[Sequence[float]] | None = None,
    ) -> None:
        """Make the service forget a station, as after the robot was carried elsewhere.

        With x, y and yaw in `pose`, and optionally their 3 x 3 `covariance`, it starts from there,
        also if it has not been heard yet.
        """
        body: dict[str, Any] = {}
        if pose is not None:
            if len(pose) != len(POSE_FIELDS):
                raise BeamtrackError(f"pose: has {len(pose)} numbers; give x, y and yaw")
            body |= zip(POSE_FIELDS, map(float, pose), strict=True)
        if covariance is not None:
            body["covariance"] = [list(map(float, row)) for row in covariance]
        path, query = station_path(station, "reset"), {"origin": self.origin}
        self._request("POST", path, json=body, params=query)

    def clock_offset(self) -> float:
        """The service's clock minus this machine's, measured again every few seconds."""
        if self.origin == "replay":
            return 0.0
        offset, uncertainty = self.measured_offset()
        return offset if abs(offset) > uncertainty + SAME_CLOCK_SECONDS else 0.0

    def _accept(self, kind: type[Position | Station], answer: dict[str, Any]) -> dict[str, Any]:
        if answer["origin"] != self.origin:
            raise WrongOriginError(
                f"{self.url}: serves {answer['origin']} positions and this client takes "
                f"{self.origin}; pass origin={answer['origin']!r} if no real robot steers by them"
            )
        return {field.name: answer[field.name] for field in fields(kind)}

    def _position(self, answer: dict[str, Any], offset: float) -> Position:
        return Position(**self._accept(Position, answer) | {"time": answer["time"] - offset})


def station_path(station: str, route: str) -> str:
    return f"/v1/stations/{quote(station, safe='')}/{route}"
