"""A particle filter for one station, which keeps checking that the sweeps bear it out.

Each sweep is also scored at *probes*: poses around the station and all over the area. As long as
the leading cloud explains sweeps better than the probes do, all is well. Where it does worse, doubt
adds up (Page's cumulative sum), and rival clouds put forward other accounts: the station is
elsewhere, its odometry is wrong, or a router is moved or at fault. The next sweeps decide.
"""

from functools import partial
from math import exp, log
from typing import NamedTuple

import numpy as np

from beamtrack_collector.records import Floats, Poses, Singles
from beamtrack_inference.core.odometry import Leg, leg_between
from beamtrack_inference.field.interface import FADING, Fit, Sweep
from beamtrack_inference.models.tracker.challenges import Challenges
from beamtrack_inference.models.tracker.cloud import ALARM, Cloud, weigh
from beamtrack_inference.models.tracker.particles import FADES, MOVE, POSE, SCALE, YAW, X, Y
from beamtrack_inference.models.tracker.repeats import Repeats
from beamtrack_inference.models.tracker.resampling import offspring
from beamtrack_inference.models.tracker.rivals import (
    FEWEST_SEARCHING,
    SEARCH_PARTICLES,
    SEARCH_STEPS,
    SPREAD_PARTICLES,
    Rivals,
)
from beamtrack_inference.models.tracker.routers import Routers
from beamtrack_inference.models.tracker.setup import FAR_PROBES, PROBE_SETS, PROBES, Setup
from beamtrack_inference.models.tracker.tuning import Tuning
from beamtrack_inference.models.tracker.wheels import SLIPPING, Agreement

SURPRISED, FEWEST = 20, 8
"""Effective sample sizes. Below SURPRISED, a step is drawn again with more particles. Weights are
softened until it is at least FEWEST."""
OUTLIER_LOG_SHARE = log(0.02)
"""The log chance that a sweep has nothing to do with the pose."""
OFF_ROUTE_COST = 0.5
"""Where there is a route, the log weight that a second away from it costs."""
STRAYING_COST = 0.1
"""Per second, how much a cloud's odds fall with its distance from where training went."""
LATEST = 2.0
"""A sweep that is older than the filter's time by more seconds than this is left out."""
MOVE_STEPS, FIRST_MOVE_PARTICLES, MOVE_PARTICLES = 12, 1024, 384
"""A cloud that also places a router has at least so many particles, at first and later."""
WHEELLESS_PARTICLES = 256
"""In a settled rival that only checks the odometry."""
_NO_PRIOR = np.zeros(PROBES, dtype=np.float32)


class Proposal(NamedTuple):
    """A cloud's particles, moved on and held against a sweep."""

    particles: Singles
    log_prior: Singles
    fit: Fit
    """Of the particles and then, for the leader, of the probes."""
    best: int

    @property
    def log_likelihood(self) -> Singles:
        return self.fit.log_likelihood[: len(self.log_prior)]


class Filter:
    def __init__(self, setup: Setup, time: float, *, remembers: bool = False) -> None:
        """With `remembers`, clouds keep their particles from before each move, for the smoother."""
        self.setup, self.time, self._remembers = setup, time, remembers
        self.clouds: list[Cloud] = []
        """The leading one first."""
        self.leg: Leg | None = None
        """What the odometry said of the last step."""
        self.routers = Routers(setup.inputs, time)
        self._rng = np.random.default_rng(setup.seed)
        self._rivals = Rivals(setup, self._rng)
        self._challenges = Challenges(setup, self._rivals, self.routers, time)
        self._steps = self._seed = 0
        self._repeats = Repeats(
            len(setup.inputs.channels), len(setup.inputs.routers), setup.free.radius
        )
        self._agreement: Agreement | None = None

    def tuning(self, cloud: Cloud) -> Tuning:
        return self.setup.driven if self.is_driven(cloud) else self.setup.free

    def is_driven(self, cloud: Cloud) -> bool:
        return self.leg is not None and cloud.account.trusts_wheels

    @property
    def moved_router(self) -> int | None:
        """The one that the sweeps have shown to have moved, if any."""
        return self._challenges.upheld

    def shares(self) -> list[float]:
        odds = [exp(cloud.log_odds) for cloud in self.clouds]
        return [value / sum(odds) for value in odds]

    def start_at(self, pose: Floats, covariance: Floats) -> None:
        """Begin from a pose that the robot knows. Should it be wrong, the sweeps will tell."""
        self.clouds = [self._rivals.given(pose, covariance)]

    def step(
        self, time: float, known: float, odometry: Poses, measured: tuple[int, Singles] | None
    ) -> None:
        """Go on to `time` by the odometry up to `known`, and take in a channel's SNRs, if any."""
        if self.time - time > LATEST:
            return
        setup, now, before = self.setup, max(time, self.time), self.leg
        if setup.wheels:
            self.leg = leg_between(odometry, self.time, now, known, setup.top_speed)
        if before and not self.leg:
            for cloud in self.clouds:
                if cloud.account.trusts_wheels:
                    setup.library.adopt(cloud.particles, before)
        seconds, self.time = now - self.time, now
        if measured is None:
            for cloud in self.clouds:
                particles, _ = self._moved(cloud, len(cloud.weights), seconds)
                weights = np.full_like(cloud.weights, 1 / len(cloud.weights))
                cloud.become(particles, weights, self.tuning(cloud).radius, FEWEST)
        else:
            self._measure(self.routers.hear(*measured, now), seconds, now - time)
        if self.clouds:
            self._review_wheels(seconds)

    def _measure(self, sweep: Sweep, seconds: float, lag: float) -> None:
        self._steps += 1
        if not self.clouds:
            self.clouds = self._challenges.begin(sweep)
            return
        leader, router = self.clouds[0], self.setup.inputs.router_of[sweep.channel]
        for cloud in self.clouds:
            cloud.log_odds += seconds * self.setup.library.nearness(cloud.centre) * STRAYING_COST
        repeat = self._repeats.enter(sweep.channel, router, leader.centre, self.time)
        propose = partial(self._propose, sweep, seconds, lag, repeat.fading_kept)
        proposals = [propose(cloud) for cloud in self.clouds]
        _, _, fit, best = max(proposals, key=lambda own: own.log_likelihood[own.best])
        temper, worth = self.tuning(leader).temper * fit.reliability.item(best), repeat.worth
        baseline = weigh(proposals[0].fit.log_likelihood[-PROBES:], temper, -np.inf, _NO_PRIOR)[1]
        # A place that the field explains badly is held against it once, and not at every sweep.
        excused = -min(repeat.usual_gain, 0)
        for cloud, proposal in zip(self.clouds, proposals, strict=True):
            own = proposal.log_likelihood
            _, evidence, effective = weigh(
                own, temper, baseline + OUTLIER_LOG_SHARE, proposal.log_prior
            )
            gain = evidence - baseline
            if cloud is leader:
                self._repeats.note(sweep.channel, repeat, gain)
                self._judge_router(cloud, sweep, proposal.fit, proposal.best, gain + excused, worth)
            if router in cloud.account.ignored:
                self._reweigh(cloud, proposal, seconds, 0.0, 0.0)
                continue
            if effective < SURPRISED and len(own) < SPREAD_PARTICLES:
                proposal = propose(cloud, SPREAD_PARTICLES)
            floor = baseline * worth + OUTLIER_LOG_SHARE
            evidence = self._reweigh(cloud, proposal, seconds, temper * worth, floor)
            cloud.log_odds += evidence - baseline * worth
            cloud.score(gain, excused, worth)
        self._challenge(sweep, proposals[0].fit.reliability.item(proposals[0].best))

    def _challenge(self, sweep: Sweep, reliability: float) -> None:
        clouds = self._challenges.sort_out(self.clouds, self.tuning(self.clouds[0]), self.time)
        tuning, driven = self.tuning(clouds[0]), self.is_driven(clouds[0])
        self.clouds = self._challenges.renew(clouds, sweep, tuning, reliability, driven=driven)
        if self._challenges.alarmed:
            self._repeats.forget()  # the station may not be standing as the leader takes it to

    def _propose(
        self,
        sweep: Sweep,
        seconds: float,
        lag: float,
        fading_kept: float,
        cloud: Cloud,
        count: int = 0,
    ) -> Proposal:
        count = count or self._count(cloud)
        particles, log_prior = self._moved(cloud, count, seconds)
        router = self.setup.inputs.router_of[sweep.channel]
        first = FADES + FADING * router
        fading = particles[first : first + FADING]
        states = np.concatenate([self._when_measured(cloud, particles, lag), fading * fading_kept])
        states = self._probed(states) if cloud is self.clouds[0] else states
        poses = states[POSE]
        if router == cloud.account.moved:
            moves = particles[MOVE].take(np.arange(poses.shape[1]), axis=1, mode="wrap")
            poses = np.concatenate([poses, moves])
        fit = self.setup.field.fit(
            poses, self.setup.as_meant(sweep, cloud.account.swapped), states[-FADING:]
        )
        fading[:] = fit.fading[:, :count]
        return Proposal(particles, log_prior, fit, int(fit.log_likelihood[:count].argmax()))

    def _count(self, cloud: Cloud) -> int:
        """How many particles its next step gets."""
        count = self.tuning(cloud).particles
        if not cloud.settled:
            count = SEARCH_PARTICLES // 2 if cloud.steps < SEARCH_STEPS else SPREAD_PARTICLES
        elif self.is_driven(self.clouds[0]) and not self.is_driven(cloud):
            count = WHEELLESS_PARTICLES
        if cloud.account.moved is None:
            return count
        return max(count, FIRST_MOVE_PARTICLES if cloud.steps < MOVE_STEPS else MOVE_PARTICLES)

    def _reweigh(
        self, cloud: Cloud, proposal: Proposal, seconds: float, temper: float, floor: float
    ) -> float:
        weights, evidence, _ = weigh(proposal.log_likelihood, temper, floor, proposal.log_prior)
        cloud.steps += 1
        if cloud.settled:
            places = proposal.particles[:YAW]
            cloud.pull(places @ weights - places.mean(axis=1), seconds)
        fewest = FEWEST_SEARCHING if cloud.steps < SEARCH_STEPS else FEWEST
        cloud.become(proposal.particles, weights, self.tuning(cloud).radius, fewest)
        return evidence

    def _judge_router(
        self, cloud: Cloud, sweep: Sweep, fit: Fit, best: int, gain: float, worth: float
    ) -> None:
        router = self.setup.inputs.router_of[sweep.channel]
        self.routers.judge(
            sweep, fit, best, gain, worth, learn=cloud.settled and cloud.doubt < ALARM
        )
        if router in cloud.account.ignored and self.routers.has_recovered(router):
            cloud.account = cloud.account._replace(ignored=cloud.account.ignored - {router})

    def _moved(self, cloud: Cloud, count: int, seconds: float) -> tuple[Singles, Singles]:
        """New particles from a cloud, and their log weights before the sweep."""
        tuning, library, wheels = self.tuning(cloud), self.setup.library, self.setup.wheels
        roughness = 0.0 if cloud.settled else 1 / (1 + cloud.steps)
        self._seed += 2
        seed = self.setup.seed * 7919 % 2**30 + self._seed
        particles = offspring(
            cloud.particles,
            cloud.weights,
            count,
            cloud.centre,
            tuning.radius,
            tuning.blur,
            tuning.inflation,
            roughness,
            seed,
        )
        cloud.before = particles.copy() if self._remembers else None
        log_prior = np.zeros(count, dtype=np.float32)
        if wheels and self.leg and cloud.account.trusts_wheels:
            wheels.move(particles, self.leg, seconds, tuning.noise, seed + 1)
        else:
            library.move(particles, seconds, tuning.noise, tuning.route, seed + 1)
            if tuning.route:
                log_prior -= OFF_ROUTE_COST * seconds * library.is_free(particles)
        log_prior += tuning.presence * seconds * library.presence(particles, route=tuning.route)
        return particles, log_prior

    def _when_measured(self, cloud: Cloud, particles: Singles, lag: float) -> Singles:
        """The poses at the time of a sweep, which may have come late."""
        if not lag:
            return particles[POSE]
        if self.leg and cloud.account.trusts_wheels:
            forward, sideways, spin = np.array([self.leg.speed, self.leg.side_speed, self.leg.spin])
        else:
            forward, sideways, spin = self.setup.library.velocity(particles)
        back = (forward + 1j * sideways) * np.exp(1j * particles[YAW]) * lag
        poses = [particles[X] - back.real, particles[Y] - back.imag, particles[YAW] - spin * lag]
        return np.array(poses, dtype=np.float32)

    def _probed(self, poses: Singles) -> Singles:
        count = poses.shape[1]
        both = np.concatenate([poses, self.setup.probes[self._steps % PROBE_SETS]], axis=1)
        both[:, count + FAR_PROBES :] += poses[:, :: count // PROBES][:, : PROBES - FAR_PROBES]
        return both

    def _review_wheels(self, seconds: float) -> None:
        """Take odometry up again once it has told of the same drive as the sweeps."""
        leader, wheels = self.clouds[0], self.setup.wheels
        if (
            self.leg
            and leader.account.trusts_wheels
            and abs(leader.particles[SCALE] @ leader.weights) > SLIPPING
        ):
            self.setup.library.adopt(leader.particles, self.leg)
            leader.account = leader.account._replace(trusts_wheels=False)
        if leader.account.trusts_wheels or not (wheels and self.leg and leader.settled):
            self._agreement = None
        elif self._agreement is None:
            self._agreement = Agreement(leader.centre)
        elif (
            agrees := self._agreement.follow(
                wheels.corrected(self.leg, seconds), leader.centre, self.setup.free.radius
            )
        ) is not None:
            leader.account, self._agreement = leader.account._replace(trusts_wheels=agrees), None
            wheels.draw_errors(leader.particles, self._rng)
