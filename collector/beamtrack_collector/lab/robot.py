"""A TurtleBot that turns on the spot and drives straight, and what its wheels make of that."""

import threading
from typing import Literal

import numpy as np

from beamtrack_collector.lab.room import SIZE
from beamtrack_collector.records import Floats, Poses, wrap_angle

Route = Literal["loop", "roam"]

CORNERS = SIZE * np.array([[0.22, 0.25], [0.78, 0.25], [0.78, 0.75], [0.22, 0.75]])
WALL_CLEARANCE = 0.8
RAMP_SECONDS = 1.0
GOALS_AT_ONCE = 256


class Robot:
    """Poses at any time from `start` on, whatever the order of the questions and the threads."""

    def __init__(self, route: Route, start: float, rng: np.random.Generator) -> None:
        self._route, self._start, self._rng = route, start, rng
        self._corner = int(rng.integers(len(CORNERS)))
        self._wheel_scale, self._turn_scale = rng.normal(1, 0.01, 2)
        self._veer = rng.normal(0, 0.005)  # radians a metre
        self._lock = threading.Lock()
        # One row for each moment at rest: seconds since the start, then x, y and unwrapped yaw
        # in the map, then the same by odometry.
        first = [0, *self._goals()[-1], (self._corner - 1) * np.pi / 2, 0, 0, 0]
        self._stops = np.array([first], dtype=np.float64)

    def poses(self, times: Floats) -> Poses:
        return self._between_stops(times, slice(1, 4), "map")

    def odometry(self, times: Floats) -> Poses:
        return self._between_stops(times, slice(4, 7), "odom")

    def _between_stops(self, times: Floats, columns: slice, frame: str) -> Poses:
        elapsed = np.maximum(times - self._start, 0)
        with self._lock:
            while self._stops[-1, 0] <= elapsed.max(initial=0):
                self._stops = np.concatenate([self._stops, self._next_stops()])
            stops = self._stops
        after = np.searchsorted(stops[:, 0], elapsed, "right")
        begin, end = stops[after - 1], stops[after]
        share = _progress(elapsed - begin[:, 0], end[:, 0] - begin[:, 0])
        pose = begin[:, columns] + share[:, None] * (end - begin)[:, columns]
        return Poses(times, pose[:, :2], wrap_angle(pose[:, 2]), frame)

    def _goals(self) -> Floats:
        if self._route == "roam":
            return self._rng.uniform(WALL_CLEARANCE, SIZE - WALL_CLEARANCE, (GOALS_AT_ONCE, 2))
        corners = CORNERS[(self._corner + 1 + np.arange(GOALS_AT_ONCE)) % len(CORNERS)]
        return np.asarray(corners + self._rng.normal(0, 0.03, corners.shape), dtype=np.float64)

    def _next_stops(self) -> Floats:
        """For each new goal: the end of the turn toward it, of the drive, and of a short rest."""
        rng, last, count = self._rng, self._stops[-1], GOALS_AT_ONCE
        leg = np.diff(self._goals(), axis=0, prepend=last[None, 1:3])
        distance = np.hypot(*leg.T)
        turn = wrap_angle(np.diff(np.arctan2(leg[:, 1], leg[:, 0]), prepend=last[3]))
        felt_turn = turn * (self._turn_scale + rng.normal(0, 0.01, count))
        felt_veer = self._veer * distance + rng.normal(0, 0.004, count) * np.sqrt(distance)
        felt_distance = distance * (self._wheel_scale + rng.normal(0, 0.005, count))
        felt_heading = last[6] + np.cumsum(felt_turn + felt_veer) - felt_veer / 2

        steps = np.zeros((count, 3, 7))
        turning, driving, resting = steps.transpose(1, 2, 0)
        turning[0] = RAMP_SECONDS + np.abs(turn) / rng.uniform(0.7, 1.0, count)
        turning[3], turning[6] = turn, felt_turn
        driving[0] = RAMP_SECONDS + distance / rng.uniform(0.28, 0.4, count)
        driving[1:3] = leg.T
        driving[4:6] = felt_distance * np.array([np.cos(felt_heading), np.sin(felt_heading)])
        driving[6] = felt_veer
        resting[0] = 0.1 + rng.exponential(0.4, count)
        return np.asarray(last + np.cumsum(steps.reshape(-1, 7), axis=0), dtype=np.float64)


def _progress(elapsed: Floats, duration: Floats) -> Floats:
    """The share of a move that is done, at a speed that ramps up, holds and ramps down."""
    ramp = np.minimum(RAMP_SECONDS, duration / 2)
    rising = np.minimum(elapsed, ramp)
    falling = np.maximum(elapsed - (duration - ramp), 0)
    covered = elapsed - rising + (rising**2 - falling**2) / (2 * ramp)
    return np.asarray(covered / (duration - ramp), dtype=np.float64)
