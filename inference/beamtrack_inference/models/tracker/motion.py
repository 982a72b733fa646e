"""Motion without odometry: each particle replays a moment of the training runs.

Now and then it changes to a like moment. A particle on the *route* replays the place as well as
the motion. A *free* one replays the motion, or its mirror image, wherever it is, and at times
improvises a velocity that training never saw.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, exp, sqrt

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from beamtrack_collector.records import Flags, Floats, Integers, Singles
from beamtrack_inference.models.tracker.grid import look_up
from beamtrack_inference.models.tracker.particles import (
    FORWARD,
    IMPROVISED,
    POSE,
    ROW,
    SIDEWAYS,
    SPIN,
    WIDTH,
    YAW,
    X,
    Y,
    noise,
    shift,
    wrapped,
)
from beamtrack_inference.models.tracker.tuning import Tuning

STEP = 0.2
"""Seconds between the library's rows."""
STRIDE = 1.0
"""The most seconds that a particle moves without a chance to change."""
REACH = 6.0
"""The distance between features beyond which two moments are not alike."""
SWITCHING, LEAVING, REJOINING, IMPROVISING, SETTLING = 1.0, 0.01, 0.3, 0.04, 0.3
"""Events a second."""
WALK = np.array([0.05, 0.05, 0.01])
"""The random walk of the pose in a second, as a share of typical velocities."""
PULL_SECONDS = 4.0
"""How long a particle on the route keeps its offset from the run that it replays."""


def place_features(pose: Singles, scales: Singles) -> Singles:
    """(n, 4) from (3, n) poses, in units in which a distance of 1 is alike."""
    features = np.column_stack([pose[X], pose[Y], np.cos(pose[YAW]), np.sin(pose[YAW])])
    return np.asarray(features / scales)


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
    """(3,) The size of improvised velocities. That of turning is 0 without a heading."""
    bounds: Singles
    """(2, 2) The lowest and the highest corner of the area."""
    lanes: Singles
    """A grid over the area: 0 on the route, falling to a constant a little way from it."""

    @cached_property
    def _route(self) -> KDTree:
        route = slice(len(self.freed))
        places = place_features(self.path[route, :3].T, self.place_scales)
        return KDTree(np.hstack([places, self.gait[route]]))

    @cached_property
    def _velocities(self) -> KDTree:
        return KDTree(self.gait[len(self.freed) :, :3])

    def anywhere(self, on_route: int, free: int, rng: Generator) -> Singles:
        """So many particles on the route, followed by so many all over the area."""
        particles = np.zeros((WIDTH, on_route + free), dtype=np.float32)
        rows = rng.integers(len(self.freed), size=on_route + free)
        particles[POSE] = self.path[rows, :3].T
        particles[ROW, :on_route] = rows[:on_route]
        particles[ROW, on_route:] = self.freed[rows[on_route:]]
        particles[:YAW, on_route:] = rng.uniform(self.bounds[0], self.bounds[1], (free, 2)).T
        if self.typical[2]:
            particles[YAW, on_route:] = rng.uniform(-np.pi, np.pi, free)
        return particles

    def adopt(self, particles: Singles, velocity: Floats) -> None:
        """Give the particles moments of this velocity, to go on with if odometry stops."""
        rows = self._velocities.query(velocity / self.velocity_scales, 16)[1] + len(self.freed)
        particles[ROW] = rows.take(np.arange(particles.shape[1]) & 15)
        particles[IMPROVISED] = 0

    def free(self, particles: Singles) -> Flags:
        return np.asarray(particles[ROW] >= len(self.freed))

    def on_route(self, particles: Singles) -> Singles:
        return look_up(self.lanes, self.bounds, particles)

    def velocity(self, particles: Singles) -> Singles:
        """(3, n) Forward, sideways and turning."""
        gait = self.gait.take(particles[ROW].astype(np.intp), axis=0)[:, :3]
        velocity: Singles = (gait * self.velocity_scales).T + particles[IMPROVISED]
        return velocity

    def move(self, particles: Singles, seconds: float, tuning: Tuning, rng: Generator) -> None:
        strides = ceil(seconds / STRIDE)
        for _ in range(strides):
            self._change(particles, seconds / strides, tuning, rng)
            self._stride(particles, seconds / strides, tuning, rng)

    def ahead(self, particles: Singles, seconds: Singles) -> Singles:
        """(3, times, n) The poses after each of `seconds`, the first of which is 0."""
        rows = particles[ROW]
        left = self.left.take(rows.astype(np.intp)).astype(np.float32)
        replayed = self._at(rows + np.minimum((seconds / STEP)[:, None], left))
        moved = replayed - replayed[:, :1]
        poses = np.repeat(particles[POSE, None], len(seconds), axis=1)
        turn = (particles[YAW] - replayed[YAW, 0]) * self.free(particles)
        shift(poses, moved[X], moved[Y], turn)
        poses[YAW] += moved[YAW]
        lasting = -np.expm1(-SETTLING * seconds)[:, None] / SETTLING
        shift(poses, particles[FORWARD] * lasting, particles[SIDEWAYS] * lasting, particles[YAW])
        poses[YAW] += particles[SPIN] * lasting
        return poses

    def _at(self, rows: Singles) -> Singles:
        """(3, ...) The poses at fractional rows."""
        whole = np.floor(rows)
        found = self.path.take(whole.astype(np.intp), axis=0)
        found = np.ascontiguousarray(found.transpose(-1, *range(rows.ndim)))
        poses: Singles = found[:3] + found[3:] * (rows - whole)
        return poses

    def _change(self, particles: Singles, seconds: float, tuning: Tuning, rng: Generator) -> None:
        rows = particles[ROW].astype(np.intp)
        count, route = len(rows), len(self.freed)
        switch, event = rng.random((2, count), dtype=np.float32)
        changed = rows.copy()
        free = rows >= route
        leaving = (event < (LEAVING * seconds if tuning.route else 1)) & ~free
        changed[leaving] = self.freed[rows[leaving]]
        if tuning.route:
            self._rejoin(particles, changed, (event > 1 - REJOINING * seconds) & free)
        particles[IMPROVISED] *= (event > SETTLING * seconds) & (changed >= route)
        bold = ((event < IMPROVISING * seconds) & (changed >= route)).nonzero()[0]
        particles[IMPROVISED, bold] = rng.standard_normal((3, len(bold))) * self.typical[:, None]

        switching = switch > exp(-SWITCHING * seconds)
        switching |= self.left.take(changed) <= STRIDE / STEP + 1
        width = self.neighbours.shape[1]
        choice = (switch * 65536).astype(np.intp) % width
        changed = np.where(switching, self.neighbours.take(changed * width + choice), changed)
        particles[ROW] += changed - rows

    def _rejoin(self, particles: Singles, rows: Integers, chosen: Flags) -> None:
        # A few are enough: if the route explains the sweeps better, their offspring take over.
        if len(some := chosen.nonzero()[0]):
            some = some[:: len(some) // 8 + 1]
            places = place_features(particles[POSE, some], self.place_scales)
            features = np.hstack([places, self.gait[rows[some]]])
            distance, found = self._route.query(features, distance_upper_bound=REACH)
            rows[some] = np.where(distance < REACH, found, rows[some])

    def _stride(self, particles: Singles, seconds: float, tuning: Tuning, rng: Generator) -> None:
        rows = particles[ROW]
        start = self._at(rows)
        rows += seconds / STEP
        moved = self._at(rows) - start
        offset = particles[POSE] - start
        offset[YAW] = wrapped(offset[YAW])
        free = self.free(particles)
        improvised = particles[IMPROVISED] * seconds
        shift(particles, moved[X], moved[Y], (offset[YAW] + improvised[2] / 2) * free)
        shift(particles, improvised[0], improvised[1], particles[YAW] + improvised[2] / 2)
        particles[YAW] += moved[YAW] + improvised[2]
        if tuning.route:
            particles[POSE] -= offset * (~free * np.float32(1 - exp(-seconds / PULL_SECONDS)))
        size = tuning.noise * sqrt(seconds) * self._walk
        particles[POSE] += noise(len(rows), rng)[0] * size

    @cached_property
    def _walk(self) -> Singles:
        """(3, 1) Per root second."""
        return np.asarray(self.typical[[0, 0, 2]] * WALK, dtype=np.float32)[:, None]
