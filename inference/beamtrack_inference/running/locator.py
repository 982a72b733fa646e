"""Sweeps and odometry in, positions out, for many stations. It knows nothing of sockets."""

import logging
import threading
import time
from array import array
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from math import inf, isfinite
from typing import Any

import numpy as np

from beamtrack_api.answers import Origin, Position, RouterFault, Station
from beamtrack_api.errors import BeamtrackError, UnknownStationError
from beamtrack_collector.records import BREAK_SECONDS, Floats, Poses, Sweeps, pose_times
from beamtrack_inference.core.estimator import Verdict
from beamtrack_inference.core.model import Model
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.running.fixes import Fix, Job, Memory, solve
from beamtrack_inference.running.history import PAST_SECONDS, History, extended, fix_at
from beamtrack_inference.running.rows import Row
from beamtrack_inference.running.trust import LOST_AFTER

log = logging.getLogger("beamtrack")

FUTURE_SECONDS = 5.0
EXPIRY_SECONDS = 300.0
MAX_STATIONS = 256
MAX_HELD_SWEEPS = 20_000
RATE_SECONDS = 5.0
BATCH = 16
"""A larger one is no quicker, and ONNX Runtime keeps a megabyte for each of its windows."""
PIECE_SWEEPS = 128
LIVE_SWEEPS = 300
"""The most that the referees take in one live update. Each sweep costs about a millisecond.
Without a limit, a service that is overloaded would fall further behind with every update."""
RESET = Verdict("warming_up", "it was reset, and no sweep has come since")
KNOWN_POSE = np.diag([0.25, 0.25, 0.07])
"""The covariance that RViz gives a pose that is set by hand."""


class OutOfRangeError(BeamtrackError):
    """A time that the service cannot answer for, or that cannot be right."""


def estimate_fields(row: Row) -> tuple[Any, ...]:
    """A row as the fields of `Estimate`, in their order."""
    when, x, y, yaw, vx, vy, xx, xy, yy, yaw_variance, age, status, reason, _ = row
    heading = (yaw, yaw_variance) if isfinite(yaw) else (None, None)
    covariance = [[xx, xy], [xy, yy]]
    return when, x, y, heading[0], [vx, vy], covariance, heading[1], age, status, reason


class Locator:
    """Follows stations live, as `serve` does.

    One thread at a time may add sweeps, update, reset or swap the model; any may ask or add poses.
    `now` gives the time on the sweeps' clock.
    """

    def __init__(
        self, model: Model, origin: Origin = "live", now: Callable[[], float] = time.time
    ) -> None:
        self.model, self.origin, self.now = model, origin, now
        self.histories: dict[str, History] = {}
        self.counts: Counter[str] = Counter(solved=0, failed=0, unusable=0, refused=0, thinned=0)
        self._starts: dict[str, tuple[float, Memory]] = {}
        """For stations not heard yet: when they told their pose, by the monotonic clock, and it."""
        self._lock = threading.RLock()
        """Held while `histories` or a station's odometry is replaced. Readers need none."""

    # Input

    def add_sweeps(self, sweeps: Sweeps) -> None:
        """Take in sweeps of any stations, and compute their positions."""
        # In pieces, since each arrival's window is picked from all that is held.
        sweeps = sweeps[np.argsort(sweeps.arrival, kind="stable")]
        cuts = np.searchsorted(sweeps.arrival, sweeps.arrival[::PIECE_SWEEPS]).tolist()
        for first, end in pairwise([*cuts, len(sweeps)]):
            piece = sweeps[first:end]
            for station in dict.fromkeys(piece.station):
                if history := self.admit(station):
                    self.merge(history, piece[piece.station == station])
            self.update(every_arrival=True)
        self.expire()

    def add_odometry(self, station: str, poses: Poses) -> None:
        """Poses that are not newer than those held are ignored."""
        if history := self.admit(station):
            with self._lock:
                history.odometry = extended(history.odometry, poses)

    def add_reference(self, station: str, poses: Poses) -> None:
        if history := self.admit(station):
            history.reference = extended(history.reference, poses)

    def admit(self, station: str) -> History | None:
        """A station's history, begun if need be. None when there is no room for another."""
        with self._lock:
            if station not in self.histories:
                if len(self.histories) >= MAX_STATIONS:
                    self.expire(LOST_AFTER)
                if len(self.histories) >= MAX_STATIONS:
                    self.counts["refused"] += 1
                    return None
                history = History(time.monotonic())
                if station in self._starts:
                    # Dated only now, since the first sweeps may have set the clock.
                    told, history.memory = self._starts.pop(station)
                    history.reset_at = self.now() - (history.heard - told)
                self.histories = self.histories | {station: history}
            return self.histories[station]

    def merge(self, history: History, sweeps: Sweeps) -> bool:
        """Add the sweeps that the station lacks. False if the model can read none of them."""
        new = self.model.inputs.observe(sweeps)
        self.counts["unusable"] += len(sweeps) - len(new)
        if not len(new):
            return False
        history.merge(new)
        return True

    def update(self, *, every_arrival: bool) -> list[str]:
        """Solve all that is pending in batches, or only each station's latest. Say who moved."""
        waiting = {name: h for name, h in self.histories.items() if h.pending}
        queues, most = [], None if every_arrival else max(LIVE_SWEEPS // max(len(waiting), 1), 1)
        for history in waiting.values():
            # What a second collector sends late counts from now, never for a time gone by.
            floor = history.fixes[-1].arrival if history.fixes else -inf
            arrivals = sorted({max(arrival, floor) for arrival in history.pending}, reverse=True)
            queues.append((history, arrivals if every_arrival else arrivals[:1]))
            self.counts["thinned"] += most is not None and len(history.pending) > most
            history.pending = []
        turns = [(history, arrival) for history, queue in queues for arrival in reversed(queue)]
        for first in range(0, len(turns), BATCH):
            self._solve(turns[first : first + BATCH], most)
        for history in waiting.values():
            if history.sweeps is not None:
                newest = history.sweeps.time[-1]
                history.sweeps = history.sweeps.between(newest - BREAK_SECONDS, newest)[
                    -MAX_HELD_SWEEPS:
                ]
        return list(waiting)

    def reset(
        self, station: str, pose: Floats | None = None, covariance: Floats = KNOWN_POSE
    ) -> None:
        """Forget a station's sweeps and state. Its last position stands, as `warming_up`.

        With x, y and heading in `pose`, and their (3, 3) `covariance`, it starts from there.
        For a station that has not been heard, they wait for its first sweep.
        """
        if pose is not None and not (station in self.histories and self.histories[station].fixes):
            with self._lock:
                self.histories = {name: h for name, h in self.histories.items() if name != station}
                start = time.monotonic(), Memory((np.array(pose), covariance))
                self._starts = dict([*self._starts.items(), (station, start)][-MAX_STATIONS:])
            return
        history = self._known(station)
        last = history.fixes[-1]._replace(verdict=RESET)
        history.reset_at = last.newest
        history.sweeps, history.pending, history.odometry = None, [], NO_ODOMETRY
        history.memory = Memory(None if pose is None else (np.array(pose), covariance))
        if pose is not None:
            (xx, xy, _), (_, yy, _), (*_, yaw_variance) = covariance.tolist()
            last = last._replace(
                table=array("d", [last.newest, *pose, 0, 0, xx, xy, yy, yaw_variance])
            )
        history.fixes = [last]

    def swap(self, model: Model) -> None:
        """Use another model from each station's next window on, which is then read whole."""
        self.model = model
        for history in self.histories.values():
            history.sweeps, history.pending, history.cursors = None, [], {}

    def expire(self, seconds: float = EXPIRY_SECONDS) -> None:
        oldest = time.monotonic() - seconds
        with self._lock:
            self.histories = {name: h for name, h in self.histories.items() if h.heard >= oldest}
            self._starts = {name: s for name, s in self._starts.items() if s[0] >= oldest}

    def forget_all(self) -> None:
        with self._lock:
            self.histories = {}

    def _solve(self, turns: list[tuple[History, float]], most: int | None) -> None:
        jobs = [
            replace(Job.at(arrival, h.sweeps, h.odometry, h.memory), most=most)
            for h, arrival in turns
            if h.sweeps is not None
        ]
        for (history, _), fix in zip(turns, self._try(jobs), strict=True):
            self.counts["solved" if fix else "failed"] += 1
            if fix:
                history.append(fix)
            else:
                history.memory = Memory()

    def _try(self, jobs: list[Job]) -> list[Fix | None]:
        """One station that breaks the model must not take the others' positions with it."""
        try:
            return [fix if fix.is_finite() else None for fix in solve(self.model, jobs)]
        except Exception:
            if len(jobs) > 1:
                return [fix for job in jobs for fix in self._try([job])]
            if not self.counts["failed"]:
                log.exception("The model failed on a window; /metrics counts any further failures")
            return [None]

    # Output

    def stations(self) -> list[Station]:
        now, found = self.now(), []
        for name, history in sorted(self.histories.items()):
            if history.fixes:
                fix, sweeps = history.fixes[-1], history.sweeps
                recent = 0 if sweeps is None else len(sweeps.between(now - RATE_SECONDS, inf))
                row = fix.row(max(now, fix.arrival), history.odometry)
                found.append(Station(name, row.status, recent / RATE_SECONDS, row.age, self.origin))
        return found

    def router_faults(self) -> dict[str, dict[str, RouterFault]]:
        """For each of the model's routers, the stations that now find it at fault, and how."""
        found: dict[str, dict[str, RouterFault]] = {name: {} for name in self.model.inputs.routers}
        oldest = self.now() - LOST_AFTER
        for station, history in self.histories.items():
            if (
                history.fixes
                and (fix := history.fixes[-1]).newest > oldest
                and fix.model is self.model
            ):
                for router, fault in fix.verdict.faults:
                    found[router][station] = fault
        return found

    def position(self, station: str, at: float | None = None) -> Position:
        """Where the station is now, or what the answer was or would be at `at`."""
        history, now = self._known(station), self.now()
        fixes = history.fixes
        if at is None:
            fix = fixes[-1]
            return self._read(station, history, fix, max(now, fix.arrival), now)
        first, last = max(fixes[0].arrival, now - PAST_SECONDS), now + FUTURE_SECONDS
        if not first <= at <= last:
            raise OutOfRangeError(
                f"at: {at} is outside {first:.3f} to {last:.3f}; now is {now:.3f}"
            )
        return self._read(station, history, fix_at(fixes, at), at, now)

    def trajectory(self, station: str, past: float, future: float = 0.0) -> list[Position]:
        """The positions at each multiple of 0.1 s, as far back as the station was heard."""
        history, now = self._known(station), self.now()
        fixes = history.fixes
        times = pose_times(max(fixes[0].arrival, now - past), now + future).tolist()
        return [self._read(station, history, fix_at(fixes, at), at, now) for at in times]

    def _read(self, station: str, history: History, fix: Fix, at: float, now: float) -> Position:
        fields, model = estimate_fields(fix.row(at, history.odometry)), fix.model
        source: tuple[Any, ...] = station, model.card.frame, self.origin, model.id, now
        return Position(*fields, *source)

    def _known(self, station: str) -> History:
        history = self.histories.get(station)
        if history is None or not history.fixes:
            raise UnknownStationError(
                f"station: {station!r} has not been heard; /v1/stations lists who has"
            )
        return history
