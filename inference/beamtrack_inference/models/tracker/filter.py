"""A particle filter for one station, which keeps checking that the sweeps bear it out.

Each sweep is also scored at *probes*: poses around the station and all over the area. As long as
the leading cloud explains sweeps better than the probes do, all is well. Where it does worse, doubt
adds up (Page's cumulative sum), and rival clouds put forward other accounts: the station is
elsewhere, its odometry is wrong, or a router is at fault. The next sweeps decide between them.
"""

from functools import partial
from math import exp, hypot, log
from typing import NamedTuple

import numpy as np

from beamtrack_collector.records import Floats, Poses, Singles
from beamtrack_inference.core.odometry import Leg, leg_between
from beamtrack_inference.field.interface import FADING, Fit, Sweep
from beamtrack_inference.models.tracker.cloud import Account, Cloud, weigh
from beamtrack_inference.models.tracker.particles import FADES, POSE, SCALE, YAW, X, Y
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
ALARM, MOST_DOUBT = 4.0, 12.0
"""The doubt at which rivals start, and beyond which it does not grow."""
GAIN_SWEEPS = 8
HOPELESS_LOG_ODDS = -22.0
TRIAL_STEPS, TRIAL_SECONDS = 6, 20.0
"""The least that a rival gets before another takes its place, and the most unless it has gained."""
USUAL_RELIABILITY, HASTE = 0.3, 20
"""Sweeps that are less reliable bring the next search on up to so many times sooner."""
DRAG_SECONDS, DRAG_ALARM = 10.0, 0.4
"""Odometry is in doubt too when the sweeps pull the station so many radii in so many seconds."""
FIRST_SWAPS, SWAPPED_LOG_ODDS = 3, -8.0
"""At the start, so many pairs of routers are tried under each other's name, at these odds."""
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
        self._steps = self._seed = self._searched = self._found = 0
        self._repeats = Repeats(
            len(setup.inputs.channels), len(setup.inputs.routers), setup.free.radius
        )
        self._since_search = 0.0
        self._agreement: Agreement | None = None

    def tuning(self, cloud: Cloud) -> Tuning:
        return self.setup.driven if self.is_driven(cloud) else self.setup.free

    def is_driven(self, cloud: Cloud) -> bool:
        return self.leg is not None and cloud.account.trusts_wheels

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
        self._seconds = seconds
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
            self.clouds = [self._rivals.search(sweep, self.setup.free, Account())]
            for _ in self.setup.swaps[:FIRST_SWAPS]:
                swap = self._rivals.next_swap(Account())
                self._enter(self._rivals.search(sweep, self.setup.free, swap), SWAPPED_LOG_ODDS)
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
                shortfall = 1 - proposal.fit.reliability.item(proposal.best) / USUAL_RELIABILITY
                self._since_search += 1 + HASTE * max(shortfall, 0)
            if router in cloud.account.ignored:
                self._reweigh(cloud, proposal, 0.0, 0.0)
                continue
            if effective < SURPRISED and len(own) < SPREAD_PARTICLES:
                proposal = propose(cloud, SPREAD_PARTICLES)
            evidence = self._reweigh(
                cloud, proposal, temper * worth, baseline * worth + OUTLIER_LOG_SHARE
            )
            cloud.log_odds += evidence - baseline * worth
            cloud.doubt = min(max(cloud.doubt - gain - excused, 0.0), MOST_DOUBT)
            cloud.credit = max(cloud.credit + gain * worth, 0.0) * (cloud.doubt < ALARM)
            cloud.recent_gain += (gain - cloud.recent_gain) / min(cloud.steps, GAIN_SWEEPS)
        self._sort_out()
        self._raise_rivals(sweep)

    def _propose(
        self,
        sweep: Sweep,
        seconds: float,
        lag: float,
        fading_kept: float,
        cloud: Cloud,
        count: int = 0,
    ) -> Proposal:
        spread = SEARCH_PARTICLES // 2 if cloud.steps < SEARCH_STEPS else SPREAD_PARTICLES
        count = count or (self.tuning(cloud).particles if cloud.settled else spread)
        particles, log_prior = self._moved(cloud, count, seconds)
        first = FADES + FADING * self.setup.inputs.router_of[sweep.channel]
        fading = particles[first : first + FADING]
        states = np.concatenate([self._when_measured(cloud, particles, lag), fading * fading_kept])
        states = self._probed(states) if cloud is self.clouds[0] else states
        fit = self.setup.field.fit(
            states[POSE], self.setup.as_meant(sweep, cloud.account.swapped), states[-FADING:]
        )
        fading[:] = fit.fading[:, :count]
        return Proposal(particles, log_prior, fit, int(fit.log_likelihood[:count].argmax()))

    def _reweigh(self, cloud: Cloud, proposal: Proposal, temper: float, floor: float) -> float:
        weights, evidence, _ = weigh(proposal.log_likelihood, temper, floor, proposal.log_prior)
        cloud.steps += 1
        before = proposal.particles[:YAW].mean(axis=1)
        if cloud.settled:
            cloud.drag = (
                cloud.drag * exp(-self._seconds / DRAG_SECONDS)
                + proposal.particles[:YAW] @ weights
                - before
            )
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

    # Rivals

    def _sort_out(self) -> None:
        """Put the likeliest cloud first, and drop the rivals that have lost or add nothing."""
        former = self.clouds[0]
        leader, *rivals = sorted(self.clouds, key=lambda cloud: -cloud.log_odds)
        top, tuning = leader.log_odds, self.tuning(leader)
        self.clouds = [leader]
        for rival in rivals:
            odds = rival.log_odds - top
            apart = np.hypot(*(rival.centre - leader.centre)[:YAW]) > tuning.radius / 2
            alike = rival.account == leader.account
            on_trial = self.time - rival.born < TRIAL_SECONDS and odds > HOPELESS_LOG_ODDS
            if (on_trial or odds > tuning.search_odds) and (
                apart or not alike or not rival.settled
            ):
                self.clouds.append(rival)
        for cloud in self.clouds:
            cloud.log_odds -= top
        if leader is not former:
            self._found = self._steps

    def _raise_rivals(self, sweep: Sweep) -> None:
        leader, since = self.clouds[0], self._steps - self._searched
        tuning = self.tuning(leader)
        dragged = self.is_driven(leader) and hypot(*leader.drag) > DRAG_ALARM * tuning.radius
        alarmed = leader.strained = leader.doubt > ALARM or (dragged and len(self.clouds) == 1)
        if since < TRIAL_STEPS:
            return
        # Some wrong places fit quite well, so searches go on, at intervals that double.
        calm = self._searched - self._found
        if not alarmed and since <= calm + TRIAL_STEPS and self._since_search < tuning.search_every:
            return
        self._searched, self._since_search = self._steps, 0.0
        if alarmed:
            self._repeats.forget()  # the station may not be standing as the leader takes it to
        # The sweeps that raised the doubt would have cost a rival nothing.
        odds, account = min(tuning.search_odds + leader.doubt, -ALARM), leader.account
        del self.clouds[1 + sum(cloud.log_odds > odds for cloud in self.clouds[1:]) :]
        makers = {account: partial(self._rivals.search, sweep, tuning, account, leader)}
        if self.setup.swaps:
            swap = self._rivals.next_swap(account)
            makers[swap] = partial(self._rivals.search, sweep, tuning, swap)
        if alarmed and self.is_driven(leader):
            makers[account._replace(trusts_wheels=False)] = partial(
                self._rivals.without_wheels, leader
            )
        for router in self.routers.suspects(account.ignored) if alarmed else ():
            without = account._replace(ignored=account.ignored | {router})
            makers[without] = partial(self._rivals.without_router, leader, router)
        running = [cloud.account for cloud in self.clouds[1:]]
        for wanted, make in makers.items():
            if wanted not in running:
                self._enter(make(), odds)

    def _enter(self, rival: Cloud, log_odds: float) -> None:
        rival.log_odds, rival.doubt, rival.born = log_odds, ALARM / 2, self.time
        self.clouds.append(rival)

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
