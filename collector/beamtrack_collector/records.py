"""Sweeps, poses and events as columns. Units are metres, radians, dB and Unix seconds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import pi, tau
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Names = NDArray[np.object_]
Rows = slice | Flags | Integers
Angle = TypeVar("Angle", float, NDArray[Any])
PoseKind = Literal["poses", "odometry"]
KINDS: tuple[PoseKind, ...] = ("poses", "odometry")
FRAMES = {"poses": "map", "odometry": "odom"}
"""The frame of each kind, where its source names none."""
Sender = Literal["station", "router"]
"""Which end of a link swept its sectors. The other end heard them."""
SENDERS: tuple[Sender, ...] = ("station", "router")

POSE_RATE = 10
"""Poses and tracks have a row at every multiple of 1 / POSE_RATE seconds."""
MAX_POSE_STEP = 1.5 / POSE_RATE
"""Seconds. Two rows of poses that are further apart have an unlabelled stretch between them."""
MAX_TIME_ERROR = 0.2
"""A sweep dated worse than this is kept and counted, but never labelled or used live."""
BREAK_SECONDS = 30.0
"""A longer silence is a break, which no window spans. It is also the length of a window."""
MAX_SECTORS = 4096
MAX_METRES = 1e8
INITIATOR, RESPONDER, UNKNOWN_DIRECTION = 0, 1, -1
"""A sweep's direction: whether its sender began the exchange or answered."""


def pose_times(start: float, end: float) -> Floats:
    """The multiples of 0.1 s from `start` to `end`, both included."""
    slack = 1e-5  # in steps, since float64 rounds a Unix time to 0.2 microseconds
    first, last = np.ceil(start * POSE_RATE - slack), np.floor(end * POSE_RATE + slack)
    return np.asarray(np.arange(first, last + 1) / POSE_RATE, dtype=np.float64)


def wrap_angle(angle: Angle) -> Angle:
    """The same angle in [-pi, pi). A Python float is wrapped without numpy, for speed."""
    wrapped: Angle = (angle + pi) % tau - pi
    return wrapped


def runs(time: Floats, gap: float = BREAK_SECONDS) -> list[slice]:
    """Cut sorted times wherever two neighbours are more than `gap` apart."""
    edges = [0, *(np.flatnonzero(np.diff(time) > gap) + 1).tolist(), len(time)]
    return [slice(a, b) for a, b in pairwise(edges) if b > a]


def sector_ranges(numbers: Iterable[int]) -> Iterator[str]:
    """As "0-30" and "61"."""
    sectors = np.array(sorted(numbers))
    return ("-".join(map(str, np.unique(sectors[run][[0, -1]]))) for run in runs(sectors, 1))


@dataclass(frozen=True, slots=True, eq=False)
class Sweeps:
    """n sweeps over s sectors."""

    time: Floats
    """(n,) When the sweep was heard."""
    time_error: Floats
    """(n,) The true time lies within this many seconds of `time`."""
    arrival: Floats
    """(n,) When the collector had the sweep: the earliest that a live position can use it."""
    router: Names
    station: Names
    direction: Integers
    """(n,) INITIATOR, RESPONDER or UNKNOWN_DIRECTION."""
    sender: Names
    """(n,) One of SENDERS. `router` and `station` name the link either way."""
    sectors: Integers
    """(s,) Ascending sector numbers."""
    snr: Singles
    """(n, s) In dB; NaN where the sector was missed."""

    @classmethod
    def build(
        cls,
        time: ArrayLike,
        sectors: ArrayLike,
        snr: ArrayLike,
        *,
        router: ArrayLike,
        station: ArrayLike,
        direction: ArrayLike = UNKNOWN_DIRECTION,
        sender: ArrayLike = "station",
        time_error: ArrayLike = 0.0,
        arrival: ArrayLike | None = None,
    ) -> Self:
        """Make sweeps from columns or from single values that hold for every row."""
        times = np.asarray(time, dtype=np.float64)
        numbers = np.asarray(sectors, dtype=np.int64)
        order = np.argsort(numbers)

        def column(values: ArrayLike, dtype: type) -> NDArray[Any]:
            return np.full(len(times), np.asarray(values, dtype=dtype), dtype=dtype)

        senders = column(sender, object)
        if unknown := set(senders.tolist()).difference(SENDERS):
            raise ValueError(f"a sender is 'station' or 'router', not {unknown.pop()!r}")
        return cls(
            time=times,
            time_error=column(time_error, np.float64),
            arrival=times if arrival is None else column(arrival, np.float64),
            router=column(router, object),
            station=column(station, object),
            direction=column(direction, np.int64),
            sender=senders,
            sectors=numbers[order],
            snr=np.asarray(snr, dtype=np.float32).reshape(len(times), len(numbers))[:, order],
        )

    @classmethod
    def empty(cls) -> Self:
        return cls.build([], [], [], router="", station="")

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The rows of all parts, in the order given, over the union of their sectors."""
        if not parts:
            return cls.empty()
        sectors = np.unique(np.concatenate([part.sectors for part in parts]))
        return cls(
            time=np.concatenate([part.time for part in parts]),
            time_error=np.concatenate([part.time_error for part in parts]),
            arrival=np.concatenate([part.arrival for part in parts]),
            router=np.concatenate([part.router for part in parts]),
            station=np.concatenate([part.station for part in parts]),
            direction=np.concatenate([part.direction for part in parts]),
            sender=np.concatenate([part.sender for part in parts]),
            sectors=sectors,
            snr=np.concatenate([part.snr_of(sectors) for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(
            self.time[rows],
            self.time_error[rows],
            self.arrival[rows],
            self.router[rows],
            self.station[rows],
            self.direction[rows],
            self.sender[rows],
            self.sectors,
            self.snr[rows],
        )

    @property
    def well_dated(self) -> Flags:
        """(n,) Which sweeps may be labelled and used live."""
        return self.time_error <= MAX_TIME_ERROR

    def by_time(self) -> Self:
        return self[np.argsort(self.time, kind="stable")]

    def station_rows(self) -> dict[str, Flags]:
        """Which rows are each station's."""
        return {name: self.station == name for name in dict.fromkeys(self.station.tolist())}

    def channels(self) -> Iterator[tuple[str, int, str]]:
        """Each sweep's router, direction and sender. SNRs compare only where all three agree."""
        return zip(self.router, self.direction.tolist(), self.sender, strict=True)

    def by_link(self) -> Iterator[Self]:
        """One station's sweeps, split by router, direction and sender."""
        for router, direction, sender in sorted(set(self.channels())):
            yield self[
                (self.router == router) & (self.direction == direction) & (self.sender == sender)
            ]

    def snr_of(self, sectors: Integers) -> Singles:
        """(n, len(sectors)) SNRs of the given sectors; NaN for one that these sweeps lack."""
        if np.array_equal(sectors, self.sectors):
            return self.snr
        snr = np.full((len(self), len(sectors)), np.nan, dtype=np.float32)
        _, theirs, ours = np.intersect1d(sectors, self.sectors, return_indices=True)
        snr[:, theirs] = self.snr[:, ours]
        return snr


@dataclass(frozen=True, slots=True, eq=False)
class Poses:
    """n planar poses of one station, in time order."""

    time: Floats
    xy: Floats
    """(n, 2)"""
    yaw: Floats
    """(n,) NaN where the heading is unknown."""
    frame: str = "map"

    @classmethod
    def from_rows(cls, rows: ArrayLike, frame: str = "map") -> Self:
        """From (n, 4) rows of time, x, y, yaw."""
        table = np.asarray(rows, dtype=np.float64).reshape(-1, 4)
        return cls(table[:, 0].copy(), table[:, 1:3].copy(), table[:, 3].copy(), frame)

    def rows(self) -> Floats:
        """(n, 4) time, x, y, yaw."""
        return np.column_stack([self.time, self.xy, self.yaw])

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.time[rows], self.xy[rows], self.yaw[rows], self.frame)

    def between(self, start: float, end: float) -> Self:
        """The poses from `start` to `end`, both included."""
        return self[np.searchsorted(self.time, start) : np.searchsorted(self.time, end, "right")]

    def shifted(self, seconds: float) -> Self:
        return replace(self, time=self.time + seconds)

    def at(self, times: Floats, max_gap: float = MAX_POSE_STEP) -> Self:
        """Interpolate, turning the short way. NaN outside the poses or in a longer gap."""
        if not len(self):
            unknown = np.full((len(times), 3), np.nan)
            return type(self)(times, unknown[:, :2], unknown[:, 2], self.frame)
        slack = 1e-6  # seconds within which a time counts as a row's own
        before = np.maximum(np.searchsorted(self.time, times + slack, "right") - 1, 0)
        since = times - self.time[before]
        exact = np.abs(since) <= slack
        after = np.where(exact, before, np.minimum(before + 1, len(self) - 1))
        gap = self.time[after] - self.time[before]
        bridged = (since > 0) & (gap > 0) & (gap <= max_gap)
        share = np.divide(since, gap, out=np.where(exact, 0.0, np.nan), where=bridged)
        xy = self.xy[before] + share[:, None] * (self.xy[after] - self.xy[before])
        yaw = self.yaw[before] + share * wrap_angle(self.yaw[after] - self.yaw[before])
        return type(self)(times, xy, np.where(exact, yaw, wrap_angle(yaw)), self.frame)


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened to a recording: a gap, a loss, a reconnect, an alignment."""

    time: float
    kind: str
    router: str = ""
    detail: dict[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold."""
