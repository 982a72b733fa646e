"""Paths for training windows: recorded ones, changed or not, and made-up ones of every kind."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from beamtrack_collector.records import BREAK_SECONDS, Floats, Poses, wrap_angle
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.manoeuvres import manoeuvres
from beamtrack_inference.core.references import steadied

TICKS = 4
"""Poses to a bin."""
PACE_SIGMA = 0.12
SHIFT_RADII = 0.4
"""How far a recorded path is moved, unless it is a route."""
MADE_UP, TRIES = 5000, 200
"""The stock of made-up paths grows with each batch, up to so many paths or so many tries."""
BORROWED, MANOEUVRES = 200, 100
"""In a try, the paths that move as the robot did somewhere else, and those that need not."""
NEAR_RADII, NEAR_SHARE = 1.2, 0.92
"""That share of a path lies so near to where training went, since the field knows nowhere else."""


class Drives:
    """All segments on one clock, far enough apart that no window holds two.

    A path is (ticks, 3): x and y from the origin, and a heading that is not wrapped or is 0.
    """

    def __init__(
        self,
        segments: Sequence[Segment],
        origin: Floats,
        step: float,
        bins: int,
        radius: float,
        rng: Generator,
    ) -> None:
        self._rng, self._radius = rng, radius
        self._before = np.arange(bins * TICKS, -1, -1) * (step / TICKS)
        lengths = np.array([segment.end - segment.start for segment in segments])
        starts = np.cumsum(lengths + 4 * BREAK_SECONDS) - lengths
        self.shifts: Floats = starts - [segment.start for segment in segments]
        rows = [
            steadied(segment.poses, segment.odometry).shifted(shift).rows()
            for segment, shift in zip(segments, self.shifts, strict=True)
        ]
        self.poses = Poses.from_rows(np.concatenate(rows) - [0, *origin, 0])
        self.heading = bool(np.isfinite(self.poses.yaw).mean() > 0.5)
        self._visited = KDTree(self.poses.xy[:: len(self.poses) // 20_000 + 1])
        now = self.poses[:: len(self.poses) // 5_000 + 1]
        later = self.poses.at(now.time + 1)
        self._speed = float(np.quantile(np.nan_to_num(np.hypot(*(later.xy - now.xy).T)), 0.8))
        self._spin = float(np.quantile(np.nan_to_num(abs(wrap_angle(later.yaw - now.yaw))), 0.95))
        self._made_up, self._tries = np.empty((0, len(self._before), 3)), 0

    def ends(self, count: int) -> Floats:
        """Times at which windows may end. Some reach out of their segment at either side."""
        middle = self._rng.choice(self.poses.time, count)
        return np.asarray(middle + self._before[0] * self._rng.uniform(0.1, 0.6, count))

    def recorded(self, ends: Floats, pace: Floats | float = 1.0) -> Floats:
        """(windows, ticks, 3) NaN where there is no pose."""
        times = ends[:, None] - np.multiply.outer(np.broadcast_to(pace, ends.shape), self._before)
        paths = self.poses.at(times.ravel()).rows()[:, 1:].reshape(*times.shape, 3)
        yaw = paths[..., 2] if self.heading else paths[..., 0] * 0
        paths[..., 2] = np.unwrap(np.nan_to_num(yaw), axis=1) + yaw * 0
        return paths

    def changed(self, count: int, *, route: bool) -> Floats:
        """Recorded paths at another pace. Unless they are a route, they are also moved a little,
        and some are driven the other way."""
        rng = self._rng
        paths = self.recorded(self.ends(count), np.exp(rng.normal(0, PACE_SIGMA, count)))
        if route:
            return paths
        paths[..., :2] += rng.normal(0, SHIFT_RADII * self._radius, (count, 1, 2))
        if self.heading:
            back = rng.random(count) < 0.5
            paths[back] = paths[back, ::-1] + [0, 0, np.pi]
        return paths

    def made_up(self, count: int) -> Floats:
        if self.heading and self._tries < TRIES and len(self._made_up) < MADE_UP:
            self._made_up = np.concatenate([self._made_up, self._make_up()])
            self._tries += 1
        if not len(self._made_up):
            return self.changed(count, route=False)
        paths = self._made_up[self._rng.integers(len(self._made_up), size=count)]
        paths[..., :2] += self._rng.normal(0, SHIFT_RADII * self._radius / 2, (count, 1, 2))
        return paths

    def _make_up(self) -> Floats:
        """Paths laid down at random, less those that leave the places that training visited."""
        rng, ticks, tick = self._rng, len(self._before), self._before[-2]
        borrowed = self.recorded(self.ends(BORROWED))
        borrowed = borrowed[np.isfinite(borrowed).all(axis=(1, 2))]
        borrowed[rng.random(len(borrowed)) < 0.5] *= [1, -1, -1]  # mirrored
        velocities = manoeuvres(MANOEUVRES * ticks, tick, self._speed, self._spin, rng)
        forward, turning = velocities.T.reshape(2, -1, ticks)
        yaw = np.cumsum(turning, axis=1) * tick
        place = np.cumsum(forward * np.exp(1j * (yaw - turning * tick / 2)), axis=1) * tick
        place = np.vstack([place, borrowed[..., :2] @ [1, 1j]])
        yaw = np.vstack([yaw, borrowed[..., 2]])

        turn = rng.uniform(-np.pi, np.pi, (len(place), 1))
        middle = rng.choice(self.poses.xy, len(place)) @ [1, 1j]
        place = (place - place[:, ticks // 2, None]) * np.exp(1j * turn) + middle[:, None]
        paths = np.stack([place.real, place.imag, yaw + turn], axis=-1)
        reach = NEAR_RADII * self._radius
        away = self._visited.query(paths[:, :: 2 * TICKS, :2], distance_upper_bound=reach)[0]
        return np.asarray(paths[(away < reach).mean(axis=1) >= NEAR_SHARE])
