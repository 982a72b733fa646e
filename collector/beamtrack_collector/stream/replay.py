"""Publish a recording as the collector published it: in arrival order, one window per arrival."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import (
    BREAK_SECONDS,
    POSE_RATE,
    PoseKind,
    Poses,
    Sweeps,
    runs,
)
from beamtrack_collector.stream.messages import MAX_SPEED, RouterHealth
from beamtrack_collector.stream.publisher import Publisher

TICK_SECONDS = 1 / POSE_RATE
"""How often, on the wall clock, poses and the time are sent while no sweep is due."""
EARLY_SECONDS = 1.0
"""No well-dated sweep arrived longer than this before its own time."""
HEALTH_SECONDS = 3.0
POSES_HELD_SECONDS = 5.0
"""A fast replay sends poses in bundles of at most this much of the recording."""
READ_AHEAD_SECONDS = 600.0


def by_arrival(chunks: Iterator[Sweeps]) -> Iterator[Sweeps]:
    """Regroup sweeps that come in time order into those of each arrival, the earliest first."""
    held = Sweeps.empty()
    for chunk in chunks:
        held = Sweeps.concatenate([held, chunk[chunk.well_dated]])
        held = held[np.argsort(held.arrival, kind="stable")]
        settled = int(np.searchsorted(held.arrival, chunk.time[-1] - EARLY_SECONDS))
        yield from (held[rows] for rows in runs(held.arrival[:settled], gap=0))
        held = held[settled:]
    yield from (held[rows] for rows in runs(held.arrival, gap=0))


class _PoseFeed:
    """Hands out one station's poses as their times pass, reading a few minutes at once."""

    def __init__(self, recording: Recording, station: str, kind: PoseKind) -> None:
        self.station, self.kind = station, kind
        self._read = partial(recording.poses_of, kind)
        self._ahead = Poses.from_rows([])
        self._given = self._loaded = -inf

    def until(self, now: float) -> Poses | None:
        if now > self._loaded:
            self._loaded = now + READ_AHEAD_SECONDS
            start = max(np.nextafter(self._given, inf), now - BREAK_SECONDS)
            self._ahead = self._read(self.station, start, self._loaded)
        self._given = now
        if not len(self._ahead) or self._ahead.time[0] > now:
            return None
        due = np.searchsorted(self._ahead.time, now, "right")
        poses, self._ahead = self._ahead[:due], self._ahead[due:]
        return poses


class _HealthFromSweeps:
    """Router health, as far as the sweeps themselves show it."""

    def __init__(self) -> None:
        self._newest: dict[str, float] = {}
        self._parts: list[Sweeps] = []

    def add(self, sweeps: Sweeps) -> list[RouterHealth]:
        """Returns the routers' health once every HEALTH_SECONDS, and otherwise nothing."""
        now = float(sweeps.arrival[0])
        span = now - float(self._parts[0].arrival[0]) if self._parts else 0.0
        if span < HEALTH_SECONDS:
            self._parts.append(sweeps)
            return []
        past, self._parts = Sweeps.concatenate(self._parts), [sweeps]
        names, heard = past.router, np.isfinite(past.snr).sum(axis=1)
        self._newest |= dict(zip(names, past.time.tolist(), strict=True))
        routers = []
        for name, newest in sorted(self._newest.items()):
            count = int(np.count_nonzero(names == name))
            state, sectors = ("replayed", heard[names == name].mean()) if count else ("silent", 0)
            routers.append(RouterHealth(name, state, count / span, now - newest, sectors, 0))
        return routers


@dataclass(frozen=True)
class Replay:
    """A stretch of a recording, checked and ready to play."""

    recording: Recording
    start: float
    end: float
    speed: float
    station: str | None
    pose_kinds: Sequence[PoseKind]

    @classmethod
    def of(
        cls,
        recording: Recording,
        *,
        speed: float = 1.0,
        start: float = 0.0,
        end: float = inf,
        station: str | None = None,
        odometry: bool = True,
        poses: bool = True,
    ) -> "Replay":
        """`start` and `end` are seconds from the first sweep, or Unix times in the recording."""
        if not speed > 0:
            raise BeamtrackError(f"--speed {speed:g} must be above 0; `inf` is as fast as possible")
        begin, finish = recording.stretch(start, end)
        first, last = recording.span or (begin, finish)
        station = station and recording.station(station)
        if not any(c.well_dated.any() for c in recording.sweep_chunks(station, begin, finish)):
            raise BeamtrackError(
                f"{recording.path}: has no well-dated sweep from {start:g} s to {end:g} s; "
                f"it lasts {last - first:.1f} s"
            )
        wanted: dict[PoseKind, bool] = {"odometry": odometry, "poses": poses}
        pose_kinds = [kind for kind in wanted if wanted[kind]]
        return cls(recording, max(begin, first), min(finish, last), speed, station, pose_kinds)

    def play(self, publisher: Publisher, progress: Progress = lambda *_: None) -> None:
        """Play once, skipping breaks. `progress` is given the share played, and a note."""
        stations = [self.station] if self.station else self.recording.stations
        feeds = [
            _PoseFeed(self.recording, name, kind) for name in stations for kind in self.pose_kinds
        ]
        publisher.start_again()
        publisher.map = self.recording.metadata.get("map")
        publisher.speed = min(self.speed, MAX_SPEED) if self.speed < inf else 1.0

        def send_poses(now: float, chosen: Iterable[_PoseFeed] = feeds) -> None:
            for feed in chosen:
                if poses := feed.until(now):
                    publisher.publish_poses(feed.station, feed.kind, poses)

        health, previous, clock_origin, poses_due = _HealthFromSweeps(), -inf, (0.0, 0.0), -inf
        for sweeps in by_arrival(self.recording.sweep_chunks(self.station, self.start, self.end)):
            arrival = float(sweeps.arrival[0])
            if arrival - previous > BREAK_SECONDS:
                clock_origin = (arrival, time.monotonic())
            for now in self._ticks(clock_origin, arrival):
                send_poses(now)
                publisher.publish_clock(now)
            if arrival >= poses_due:
                send_poses(arrival)
                poses_due = arrival + min(self.speed * TICK_SECONDS / 2, POSES_HELD_SECONDS)
            else:  # other poses can wait for their bundle, but a window needs its odometry first
                swept = set(sweeps.station)
                send_poses(
                    arrival, (f for f in feeds if f.kind == "odometry" and f.station in swept)
                )
            publisher.publish(sweeps)
            if routers := health.add(sweeps):
                publisher.publish_health(routers)
            previous = arrival
            played = arrival - self.start
            progress(played / max(self.end - self.start, played, 1e-9), f"{played:.0f} s")
        send_poses(previous)
        # From here the service's clock runs on at the usual pace, and stations coast to lost.
        publisher.speed = 1.0
        publisher.publish_clock(previous)

    def _ticks(self, clock_origin: tuple[float, float], until: float) -> Iterator[float]:
        """Sleep until the recording's time is `until`, yielding that time now and then.

        `clock_origin` is one moment, on the recording's clock and on the monotonic one.
        """
        recorded, wall = clock_origin
        while (left := wall + (until - recorded) / self.speed - time.monotonic()) > 0:
            time.sleep(min(left, TICK_SECONDS))
            if left > TICK_SECONDS:
                yield min(until, recorded + (time.monotonic() - wall) * self.speed)
