"""Motion without odometry: each particle replays a moment of a library of runs.

Now and then it changes to a like moment. A particle on the *route* replays the place of a training
run as well as its motion. A *free* one replays motion wherever it is: that of training, its mirror
image, or a manoeuvre that training never saw.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

from beamtrack_collector.records import Floats, Integers, Singles
from beamtrack_inference.core.compiled import compiled, inlined, wrapped
from beamtrack_inference.core.odometry import Leg
from beamtrack_inference.field.grid import centres, look_up
from beamtrack_inference.models.tracker.particles import (
    FADES,
    POSE,
    ROW,
    YAW,
    X,
    Y,
    resample,
    shift,
    wander,
)

STEP = 0.2
"""Seconds between the library's rows."""
STRIDE = 1.0
"""The most seconds that a particle moves without a chance to change."""
REACH = 6.0
"""The distance between features beyond which two moments are not alike."""
SWITCHING, LEAVING, REJOINING, LEAPING = 1.0, 0.01, 0.3, 0.02
"""How often in a second a particle changes to a like moment, leaves the route, returns to it, and
takes up any motion at all."""
WALK = np.array([0.05, 0.01])
"""The random walk of place and heading in a second, as a share of typical velocities."""
PULL_SECONDS = 4.0
"""How long a particle on the route keeps its offset from the run that it replays."""
ENTRY_CELLS, ENTRY_HEADINGS = 50, 16
LANE = 0.3
"""Metres within which a place counts as visited."""
OUTSIDE = -15.0
FORECAST_PARTICLES = 33


def place_features(pose: Singles | Floats, scales: Singles) -> Singles:
    """(n, 4) from (3, n) poses, in units in which a distance of 1 is alike."""
    features = np.column_stack([pose[X], pose[Y], np.cos(pose[YAW]), np.sin(pose[YAW])])
    return np.asarray(features / scales)


class _Runs(NamedTuple):
    """What compiled code needs of a library."""

    path: Singles
    left: Integers
    neighbours: Integers
    freed: Integers
    bounds: Singles
    entries: Integers
    """(columns, rows, headings) A row of the route for each pose near it, or -1."""


@dataclass(frozen=True, eq=False)
class Library:
    path: Singles
    """(rows, 6) A pose and the change to the next. The route's rows come before the free ones."""
    gait: Singles
    """(rows, features) Forward, sideways and turning velocity, then their recent past; scaled."""
    left: Integers
    """(rows,) How many rows follow without a break."""
    neighbours: Integers
    """(rows, k) Like moments, each with a STRIDE left."""
    freed: Integers
    """(route rows,) A free row of like motion."""
    place_scales: Singles
    velocity_scales: Singles
    typical: Singles
    """(3,) Forward, sideways and turning velocity. That of turning is 0 without a heading."""
    bounds: Singles
    """(2, 2) The lowest and the highest corner of the area."""
    lanes: Singles
    """A grid over the area: 0 on the route, falling to a constant a little way from it."""

    @cached_property
    def _runs(self) -> _Runs:
        route = place_features(self.path[: len(self.freed), POSE].T, self.place_scales)
        places = centres(self.bounds, float(np.ptp(self.bounds, axis=0).max()) / ENTRY_CELLS)
        poses = np.empty((*places.shape[:2], ENTRY_HEADINGS, 3), dtype=np.float32)
        poses[..., :YAW] = places[:, :, None]
        poses[..., YAW] = np.linspace(0, 2 * np.pi, ENTRY_HEADINGS, endpoint=False)
        features = place_features(poses.reshape(-1, 3).T, self.place_scales)
        distance, rows = KDTree(route).query(features, distance_upper_bound=REACH, eps=0.5)
        entries = np.where(distance < REACH, rows, -1).reshape(poses.shape[:3])
        left, neighbours, freed = (
            a.astype(np.int64) for a in (self.left, self.neighbours, self.freed)
        )
        return _Runs(self.path.copy(), left, neighbours, freed, self.bounds.copy(), entries)

    @cached_property
    def _rows_at(self) -> Callable[[tuple[float, ...]], Integers]:
        """Some free rows of a scaled velocity."""
        tree = KDTree(self.gait[len(self.freed) :, :3])
        return lru_cache(4096)(lambda velocity: tree.query(velocity, 16)[1] + len(self.freed))

    @cached_property
    def _nearness(self) -> Singles:
        """A grid like `lanes`, which goes on falling with the distance from the training runs."""
        cell = np.ptp(self.bounds, axis=0) / self.lanes.shape
        away = distance_transform_edt(self.lanes < self.lanes.min() / 2, sampling=cell)
        nearness = -np.log1p((away / LANE) ** 2)
        # The rim stands for all that lies beyond the area.
        return np.pad(nearness[1:-1, 1:-1], 1, constant_values=OUTSIDE).astype(np.float32)

    def anywhere(self, on_route: int, free: int, rng: Generator) -> Singles:
        """So many particles on the route, followed by so many all over the area."""
        particles = np.zeros((FADES, on_route + free), dtype=np.float32)
        rows = rng.integers(len(self.freed), size=on_route)
        particles[POSE, :on_route], particles[ROW, :on_route] = self.path[rows, POSE].T, rows
        particles[:YAW, on_route:] = rng.uniform(self.bounds[0], self.bounds[1], (free, 2)).T
        if self.typical[YAW]:
            particles[YAW, on_route:] = rng.uniform(-np.pi, np.pi, free)
        self.forget_motion(particles[:, on_route:], rng)
        return particles

    def forget_motion(self, particles: Singles, rng: Generator) -> None:
        particles[ROW] = rng.integers(len(self.freed), len(self.path), particles.shape[1])

    def adopt(self, particles: Singles, leg: Leg) -> None:
        """Give the particles moments with the velocity at the end of a leg."""
        scaled = zip(leg[-3:], self.velocity_scales.tolist(), strict=True)
        rows = self._rows_at(tuple(round(2 * value / scale) / 2 for value, scale in scaled))
        particles[ROW] = rows.take(np.arange(particles.shape[1]), mode="wrap")

    def is_free(self, particles: Singles) -> np.ndarray:
        return np.asarray(particles[ROW] >= len(self.freed))

    def presence(self, particles: Singles, *, route: bool) -> Singles:
        """0 where the station went in training, and falling away from there."""
        return look_up(self.lanes if route else self._nearness, self.bounds, particles)

    def nearness(self, pose: Floats) -> float:
        """The same for one pose, off the route too."""
        return float(look_up(self._nearness, self.bounds, pose[:, None].astype(np.float32))[0])

    def velocity(self, particles: Singles) -> Singles:
        """(3, n) Forward, sideways and turning."""
        gait = self.gait.take(particles[ROW].astype(np.intp), axis=0)[:, :3]
        velocity: Singles = (gait * self.velocity_scales).T
        return velocity

    def move(
        self, particles: Singles, seconds: float, noise: float, route: bool, seed: int
    ) -> None:
        metres, radians = (noise * WALK * self.typical[[X, YAW]]).tolist()
        _move(self._runs, particles, seconds, metres, radians, route, seed)

    def ahead(
        self, particles: Singles, weights: Singles, seconds: Singles
    ) -> tuple[Singles, Singles]:
        """The change of pose after each of `seconds`, and its covariance."""
        return _ahead(self._runs, particles, weights, seconds)


@inlined
def _pose_at(path: Singles, row: np.float32) -> tuple[np.float32, np.float32, np.float32]:
    whole = np.uint32(row)
    rest = row - np.float32(whole)
    x, y = path[whole, X] + path[whole, X + 3] * rest, path[whole, Y] + path[whole, Y + 3] * rest
    return x, y, path[whole, YAW] + path[whole, YAW + 3] * rest


@inlined
def _replay(runs: _Runs, particles: Singles, index: int, rows: float, pull: float) -> None:
    """Go on by so many rows. `pull` is the share of its offset that one on the route loses."""
    start = _pose_at(runs.path, particles[ROW, index])
    particles[ROW, index] += rows
    end = _pose_at(runs.path, particles[ROW, index])
    turned = wrapped(particles[YAW, index] - start[YAW])
    if particles[ROW, index] < len(runs.freed):
        particles[X, index] -= pull * (particles[X, index] - start[X])
        particles[Y, index] -= pull * (particles[Y, index] - start[Y])
        particles[YAW, index] -= pull * turned
        turned = np.float32(0)
    shift(particles, index, end[X] - start[X], end[Y] - start[Y], turned)
    particles[YAW, index] += end[YAW] - start[YAW]


@inlined
def _entry(runs: _Runs, particles: Singles, index: int) -> int:
    columns, rows, headings = runs.entries.shape
    (west, south), (east, north) = runs.bounds
    column = int(np.floor((particles[X, index] - west) / (east - west) * columns))
    row = int(np.floor((particles[Y, index] - south) / (north - south) * rows))
    heading = int(np.rint(particles[YAW, index] / (2 * np.pi) * headings)) % headings
    return (
        int(runs.entries[column, row, heading]) if 0 <= column < columns and 0 <= row < rows else -1
    )


@inlined
def _after_event(runs: _Runs, particles: Singles, index: int, seconds: float, route: bool) -> int:
    """The particle's row, once it has had the chance to leave the route, rejoin it, or leap."""
    row, event = int(particles[ROW, index]), np.random.random()
    if row < len(runs.freed):
        return int(runs.freed[row]) if event < LEAVING * seconds or not route else row
    if event < LEAPING * seconds:
        return int(np.random.randint(len(runs.freed), len(runs.path)))
    entry = _entry(runs, particles, index) if route and event < REJOINING * seconds else -1
    return row if entry < 0 else entry


@compiled
def _move(
    runs: _Runs,
    particles: Singles,
    seconds: float,
    metres: float,
    radians: float,
    route: bool,
    seed: int,
) -> None:
    np.random.seed(seed)
    strides = int(np.ceil(seconds / STRIDE))
    stride = seconds / max(strides, 1)
    staying, pull = np.exp(-SWITCHING * stride), 1 - np.exp(-stride / PULL_SECONDS)
    for _ in range(strides):
        for index in range(particles.shape[1]):
            old = int(particles[ROW, index])
            row = _after_event(runs, particles, index, stride, route)
            switch = np.random.random()
            if switch > staying or runs.left[row] <= STRIDE / STEP + 1:
                row = int(runs.neighbours[row, int(switch * 65536) % runs.neighbours.shape[1]])
            particles[ROW, index] += row - old
            _replay(runs, particles, index, stride / STEP, pull)
            wander(particles, index, metres * np.sqrt(stride), radians * np.sqrt(stride))


@compiled
def _ahead(
    runs: _Runs, particles: Singles, weights: Singles, seconds: Singles
) -> tuple[Singles, Singles]:
    count = FORECAST_PARTICLES
    start = particles[:, resample(weights, count, 0.5)]
    moved, miss = start.copy(), np.empty((3, count), np.float32)
    typical, growth = (
        np.zeros((len(seconds), 3), np.float32),
        np.zeros((len(seconds), 3, 3), np.float32),
    )
    for time in range(1, len(seconds)):
        for index in range(count):
            row = moved[ROW, index]
            rows = min((seconds[time] - seconds[time - 1]) / STEP, max(runs.left[int(row)] - 1, 0))
            _replay(runs, moved, index, rows, 0.0)
        for axis in range(3):
            for index in range(count):
                miss[axis, index] = moved[axis, index] - start[axis, index]
            # The median, because the mean of stopping and driving on is neither.
            typical[time, axis] = np.median(miss[axis])
        for i in range(3):
            for j in range(3):
                for index in range(count):
                    product = (miss[i, index] - typical[time, i]) * (
                        miss[j, index] - typical[time, j]
                    )
                    growth[time, i, j] += product / count
    return typical, growth
