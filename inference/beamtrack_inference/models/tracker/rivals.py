"""New clouds, each with its own account of the sweeps."""

from dataclasses import replace
from itertools import cycle
from math import log

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Floats, Singles
from beamtrack_inference.field.interface import FADING, Sweep
from beamtrack_inference.models.tracker.cloud import Account, Cloud, weigh
from beamtrack_inference.models.tracker.particles import MOVE, POSE, SCALE, YAW, X, Y, resample
from beamtrack_inference.models.tracker.setup import FAR_PROBES, Setup
from beamtrack_inference.models.tracker.tuning import Tuning
from beamtrack_inference.models.tracker.wheels import MOST_SLIP

SEARCH_PARTICLES, SPREAD_PARTICLES = 6144, 1536
"""In a search of the whole area, and in a cloud that has not settled or was surprised."""
SEARCH_STEPS = 3
"""For so many sweeps a search keeps half of its particles."""
FEWEST_SEARCHING = 100
"""Meanwhile its weights are softened until the effective sample size is this large."""
ELSEWHERE_LOG_ODDS = log(0.05)
"""The prior of a search for places where training never went, against those where it did."""
GIVEN_CREDIT = 100.0
"""The log evidence that a pose counts for when the robot gives it."""
FREED_SECONDS = 3.0
"""How long ago odometry is taken to have gone wrong, when a rival sets it aside."""
MOVE_DEVIATIONS, SLIGHT = np.array([[0.7], [0.7], [0.4]]), 0.1
"""Of a router's move in x and y, and of its turn; and the share of those that is a slight one."""
MOVE_JITTER = np.array([[0.1], [0.1], [0.04]])
"""Of the station's pose, beside what a router's move explains."""


class Rivals:
    def __init__(self, setup: Setup, rng: Generator) -> None:
        self._setup, self._rng = setup, rng
        self._swaps = cycle(setup.swaps or [()])

    def given(self, pose: Floats, covariance: Floats) -> Cloud:
        """The station is where it says that it is."""
        particles = self._anywhere(0, SPREAD_PARTICLES)
        particles[POSE] = self._rng.multivariate_normal(pose, covariance, SPREAD_PARTICLES).T
        return replace(self._cloud(particles), steps=SEARCH_STEPS, credit=GIVEN_CREDIT)

    def search(
        self, sweep: Sweep, tuning: Tuning, account: Account, leader: Cloud | None = None
    ) -> Cloud:
        """The station is anywhere. A quarter of the particles look where it went in training, and
        another quarter close to the leader, if there is one."""
        field, quarter = self._setup.field, SEARCH_PARTICLES // 4
        particles = self._anywhere(quarter, SEARCH_PARTICLES - quarter)
        poses, log_weights = (
            particles[POSE, quarter:].copy(),
            np.zeros(SEARCH_PARTICLES, np.float32),
        )
        log_weights[quarter:] = field.face(poses, sweep, self._rng) + ELSEWHERE_LOG_ODDS
        particles[POSE, quarter:] = poses
        if leader:
            particles[POSE, -quarter:], log_weights[-quarter:] = self._around(leader, quarter), 0
            if leader.strained:  # the wheels may be slipping
                particles[SCALE, -quarter::2] = self._rng.uniform(
                    -MOST_SLIP, MOST_SLIP, quarter // 2
                )
        if self._setup.inputs.router_of[sweep.channel] not in account.ignored:
            fit = field.fit(particles[POSE], self._setup.as_meant(sweep, account.swapped))
            temper = tuning.temper * fit.reliability[fit.log_likelihood.argmax()]
            log_weights += temper * fit.log_likelihood
        return replace(self._cloud(particles, log_weights), account=account)

    def without_wheels(self, leader: Cloud) -> Cloud:
        """The odometry went wrong a moment ago."""
        particles = np.repeat(leader.particles, -(-SPREAD_PARTICLES // len(leader.weights)), axis=1)
        library, seed = self._setup.library, int(self._rng.integers(2**31))
        library.forget_motion(particles, self._rng)
        library.move(particles, FREED_SECONDS, self._setup.free.noise, False, seed)
        account = leader.account._replace(trusts_wheels=False)
        return replace(self._cloud(particles), account=account, steps=SEARCH_STEPS)

    def without_router(self, leader: Cloud, router: int) -> Cloud:
        """A router is at fault, and may have pulled the leader off its place."""
        particles = self._anywhere(0, SPREAD_PARTICLES)
        particles[POSE] = self._around(leader, SPREAD_PARTICLES)
        account = leader.account._replace(ignored=leader.account.ignored | {router}, moved=None)
        return replace(self._cloud(particles), account=account, steps=SEARCH_STEPS)

    def with_move(self, leader: Cloud, router: int) -> Cloud:
        """A router was moved or turned, and may have drawn the leader after it."""
        inputs, particles = self._setup.inputs, self._offspring(leader)
        move = MOVE_DEVIATIONS * self._rng.standard_normal((3, SPREAD_PARTICLES))
        # Mostly a router is either shifted or turned.
        move[:YAW, ::4] *= SLIGHT
        move[YAW, 1::2] *= SLIGHT
        # No sweep shows the turn of a router that only listens.
        name = inputs.routers[router]
        move[YAW] *= any(c.router == name and c.sender == "router" for c in inputs.channels)
        self._carry_along(particles, router, move)
        particles[MOVE] = move
        account = leader.account._replace(moved=router, ignored=leader.account.ignored - {router})
        return replace(self._cloud(particles), account=account, steps=SEARCH_STEPS)

    def without_move(self, leader: Cloud, router: int) -> Cloud:
        """The router that the leader takes to have moved stands where it stood."""
        particles = self._offspring(leader)
        self._carry_along(particles, router, -particles[MOVE])
        particles[MOVE] = 0
        account = leader.account._replace(moved=None)
        return replace(self._cloud(particles), account=account, steps=SEARCH_STEPS)

    def next_swap(self, leader: Account) -> Account:
        """Each pair of routers in turn; or none, if the leader has one."""
        swapped = () if leader.swapped else next(self._swaps)
        return Account(leader.trusts_wheels, swapped=swapped)

    def _offspring(self, cloud: Cloud) -> Singles:
        parents = resample(cloud.weights, SPREAD_PARTICLES, self._rng.random())
        return cloud.particles.take(parents, axis=1)

    def _carry_along(self, particles: Singles, router: int, move: Floats | Singles) -> None:
        """Move each pose as if fixed to the router: by none of the way, all of it, or a share."""
        places, count = self._setup.field.places, particles.shape[1]
        assert places is not None
        pivot = complex(*places[self._setup.inputs.router_of.index(router)])
        east, north, turn = move * np.clip(self._rng.uniform(-0.5, 1.5, count), 0, 1)
        place = pivot + (particles[X] + 1j * particles[Y] - pivot) * np.exp(1j * turn)
        particles[POSE] = place.real + east, place.imag + north, particles[YAW] + turn
        particles[POSE] += MOVE_JITTER * self._rng.standard_normal((3, count))

    def _around(self, cloud: Cloud, count: int) -> Singles:
        """Poses at every distance up to that of the probes."""
        offsets = self._setup.probes[:, POSE, FAR_PROBES:].swapaxes(0, 1).reshape(3, -1)[:, :count]
        return np.asarray(
            cloud.centre[:, None] + offsets * self._rng.random(count), dtype=np.float32
        )

    def _anywhere(self, visited: int, free: int) -> Singles:
        particles = self._setup.library.anywhere(visited, free, self._rng)
        particles = np.pad(particles, ((0, FADING * len(self._setup.inputs.routers)), (0, 0)))
        if self._setup.wheels:
            self._setup.wheels.draw_errors(particles, self._rng)
        return particles

    def _cloud(self, particles: Singles, log_weights: Singles | None = None) -> Cloud:
        flat = np.zeros(particles.shape[1], dtype=np.float32)
        weights = weigh(flat, 0.0, 0.0, flat if log_weights is None else log_weights)[0]
        cloud = Cloud(particles, weights)
        cloud.become(particles, weights, self._setup.free.radius, FEWEST_SEARCHING)
        return cloud
