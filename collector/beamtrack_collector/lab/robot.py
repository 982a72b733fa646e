"""A TurtleBot that turns on the spot and drives straight, and its wheel odometry."""

import threading

import numpy as np

from beamtrack_collector.lab.floor import Floor
from beamtrack_collector.lab.routes import Gait, Route, draw_goals, first_heading, habits
from beamtrack_collector.records import Floats, Poses, wrap_angle

RAMP_SECONDS = 1.0
MIN_REST_SECONDS = 0.1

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

    def __init__(
        self, floor: Floor, route: Route, gait: Gait, start: float, rng: np.random.Generator
    ) -> None:
        self._floor, self._route, self._gait = floor, route, gait
        self._start, self._rng = start, rng
        self._corner = int(rng.integers(len(floor.loop)))
        self._wheel_scale, self._turn_scale = rng.normal(1, SCALE_SIGMA, 2)
        self._drift = rng.normal(0, DRIFT_SIGMA)
        self._lock = threading.Lock()
        self._stops = np.zeros((1, COLUMNS))
        self._stops[0, XY] = self._goals()[-1]
        self._stops[0, YAW] = first_heading(route, self._corner)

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
        return draw_goals(self._route, self._floor, self._corner, self._rng)

    def _next_stops(self) -> Floats:
        """For each new leg: the end of the turn toward it, of the drive, and of a rest."""
        rng, last, gait = self._rng, self._stops[-1], self._gait
        leg = np.diff(self._floor.way(last[XY], self._goals()), axis=0, prepend=last[None, XY])
        distance, count = np.hypot(*leg.T), len(leg)
        backward, spin, wait = habits(self._route, count, rng)
        heading = np.arctan2(leg[:, 1], leg[:, 0]) + np.pi * backward
        turn = wrap_angle(np.diff(heading, prepend=last[YAW])) + spin
        odom_turn = turn * (self._turn_scale + rng.normal(0, TURN_NOISE, count))
        odom_drift = self._drift * distance + rng.normal(0, DRIFT_NOISE, count) * np.sqrt(distance)
        odom_distance = distance * (self._wheel_scale + rng.normal(0, DISTANCE_NOISE, count))
        odom_distance[backward] *= -1
        odom_heading = last[ODOM_YAW] + np.cumsum(odom_turn + odom_drift) - odom_drift / 2

        steps = np.zeros((count, 3, COLUMNS))
        turning, driving, resting = steps.transpose(1, 2, 0)
        turning[TIME] = RAMP_SECONDS + np.abs(turn) / rng.uniform(*gait.turn_rate, count)
        turning[YAW], turning[ODOM_YAW] = turn, odom_turn
        driving[TIME] = RAMP_SECONDS + distance / rng.uniform(*gait.speed, count)
        driving[XY] = leg.T
        driving[ODOM_XY] = odom_distance * np.array([np.cos(odom_heading), np.sin(odom_heading)])
        driving[ODOM_YAW] = odom_drift
        resting[TIME] = MIN_REST_SECONDS + rng.exponential(gait.mean_rest, count) + wait
        return np.asarray(last + np.cumsum(steps.reshape(-1, COLUMNS), axis=0), dtype=np.float64)


def _progress(elapsed: Floats, duration: Floats) -> Floats:
    """The share of a move that is done, at a speed that ramps up, holds and ramps down."""
    ramp = np.minimum(RAMP_SECONDS, duration / 2)
    rising = np.minimum(elapsed, ramp)
    falling = np.maximum(elapsed - (duration - ramp), 0)
    covered = elapsed - rising + (rising**2 - falling**2) / (2 * ramp)
    return np.asarray(covered / (duration - ramp), dtype=np.float64)
