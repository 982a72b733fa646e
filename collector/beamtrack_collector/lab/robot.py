"""A TurtleBot that turns on the spot and drives straight, and its wheel odometry."""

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
CORNER_SIGMA = 0.03
"""Metres by which a lap misses each corner."""
SPEED_RANGE = (0.28, 0.4)
TURN_RATE_RANGE = (0.7, 1.0)
MIN_REST_SECONDS, MEAN_EXTRA_REST_SECONDS = 0.1, 0.4

# The errors of odometry, as standard deviations. Drift is a turn that it reports on a straight leg.
SCALE_SIGMA = 0.01
"""Of a robot's lasting factors on its distances and on its turns."""
DRIFT_SIGMA = 0.005
"""Of a robot's lasting drift, in radians a metre."""
TURN_NOISE, DISTANCE_NOISE = 0.01, 0.005
"""As shares of each turn and each leg."""
DRIFT_NOISE = 0.004
"""In radians, over one metre."""

# The columns of a stop, which is a moment at rest: seconds since the start, the pose in the map,
# and the pose by odometry. Yaws are not wrapped.
TIME, XY, YAW, ODOM_XY, ODOM_YAW = 0, slice(1, 3), 3, slice(4, 6), 6
COLUMNS = 7


class Robot:
    """Poses at any time from `start` on. They do not depend on the order of the calls."""

    def __init__(self, route: Route, start: float, rng: np.random.Generator) -> None:
        self._route, self._start, self._rng = route, start, rng
        self._corner = int(rng.integers(len(CORNERS)))
        self._wheel_scale, self._turn_scale = rng.normal(1, SCALE_SIGMA, 2)
        self._drift = rng.normal(0, DRIFT_SIGMA)
        self._lock = threading.Lock()
        self._stops = np.zeros((1, COLUMNS))
        self._stops[0, XY] = self._goals()[-1]
        self._stops[0, YAW] = (self._corner - 1) * np.pi / 2

    def poses(self, times: Floats) -> Poses:
        return self._between_stops(times, XY, YAW, "map")

    def odometry(self, times: Floats) -> Poses:
        return self._between_stops(times, ODOM_XY, ODOM_YAW, "odom")

    def _between_stops(self, times: Floats, xy: slice, yaw: int, frame: str) -> Poses:
        elapsed = np.maximum(times - self._start, 0)
        with self._lock:
            while self._stops[-1, TIME] <= elapsed.max(initial=0):
                self._stops = np.concatenate([self._stops, self._next_stops()])
            stops = self._stops
        after = np.searchsorted(stops[:, TIME], elapsed, "right")
        begin, end = stops[after - 1], stops[after]
        share = _progress(elapsed - begin[:, TIME], end[:, TIME] - begin[:, TIME])
        pose = begin + share[:, None] * (end - begin)
        return Poses(times, pose[:, xy], wrap_angle(pose[:, yaw]), frame)

    def _goals(self) -> Floats:
        if self._route == "roam":
            return self._rng.uniform(WALL_CLEARANCE, SIZE - WALL_CLEARANCE, (GOALS_AT_ONCE, 2))
        corners = CORNERS[(self._corner + 1 + np.arange(GOALS_AT_ONCE)) % len(CORNERS)]
        return np.asarray(
            corners + self._rng.normal(0, CORNER_SIGMA, corners.shape), dtype=np.float64
        )

    def _next_stops(self) -> Floats:
        """For each new goal: the end of the turn toward it, of the drive, and of a short rest."""
        rng, last, count = self._rng, self._stops[-1], GOALS_AT_ONCE
        leg = np.diff(self._goals(), axis=0, prepend=last[None, XY])
        distance = np.hypot(*leg.T)
        turn = wrap_angle(np.diff(np.arctan2(leg[:, 1], leg[:, 0]), prepend=last[YAW]))
        odom_turn = turn * (self._turn_scale + rng.normal(0, TURN_NOISE, count))
        odom_drift = self._drift * distance + rng.normal(0, DRIFT_NOISE, count) * np.sqrt(distance)
        odom_distance = distance * (self._wheel_scale + rng.normal(0, DISTANCE_NOISE, count))
        odom_heading = last[ODOM_YAW] + np.cumsum(odom_turn + odom_drift) - odom_drift / 2

        steps = np.zeros((count, 3, COLUMNS))
        turning, driving, resting = steps.transpose(1, 2, 0)
        turning[TIME] = RAMP_SECONDS + np.abs(turn) / rng.uniform(*TURN_RATE_RANGE, count)
        turning[YAW], turning[ODOM_YAW] = turn, odom_turn
        driving[TIME] = RAMP_SECONDS + distance / rng.uniform(*SPEED_RANGE, count)
        driving[XY] = leg.T
        driving[ODOM_XY] = odom_distance * np.array([np.cos(odom_heading), np.sin(odom_heading)])
        driving[ODOM_YAW] = odom_drift
        resting[TIME] = MIN_REST_SECONDS + rng.exponential(MEAN_EXTRA_REST_SECONDS, count)
        return np.asarray(last + np.cumsum(steps.reshape(-1, COLUMNS), axis=0), dtype=np.float64)


def _progress(elapsed: Floats, duration: Floats) -> Floats:
    """The share of a move that is done, at a speed that ramps up, holds and ramps down."""
    ramp = np.minimum(RAMP_SECONDS, duration / 2)
    rising = np.minimum(elapsed, ramp)
    falling = np.maximum(elapsed - (duration - ramp), 0)
    covered = elapsed - rising + (rising**2 - falling**2) / (2 * ramp)
    return np.asarray(covered / (duration - ramp), dtype=np.float64)
