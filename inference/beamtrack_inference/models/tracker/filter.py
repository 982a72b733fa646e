"""One step of the filter: move the particles, weigh them by a sweep, and keep doubts in check.

A wrong lock, or a station that was carried off, shows as sweeps that fit badly. A rival cloud then
searches the whole area, and the evidence of the next sweeps decides between the two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, log
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Poses, Singles
from beamtrack_inference.models.tracker.cloud import Cloud, blur, normalised
from beamtrack_inference.models.tracker.drift import Drift
from beamtrack_inference.models.tracker.likelihood import Fit, Likelihood, Sweep
from beamtrack_inference.models.tracker.motion import Library
from beamtrack_inference.models.tracker.odometry import Reading, Wheels
from beamtrack_inference.models.tracker.particles import POSE, YAW, noise, resample, shift
from beamtrack_inference.models.tracker.rays import Rays
from beamtrack_inference.models.tracker.tuning import Tuning

CROWD = 4
"""How many times the usual particles a cloud gets when it is spread out, or was surprised."""
SURPRISED = 25
"""Fewer effective particles than this are drawn again, as a crowd."""
FEWEST, FEWEST_FOUND = 8, 100
"""The likelihood is softened until so many effective particles are left; and by a search."""
YOUNG, SHAKY = 50, 0.2
"""With odometry, a cloud is blurred only for its first steps, or above this doubt."""
STRAYING = 0.5
"""Where there is a route, the log weight that a second away from it costs."""
FIRST_TEMPER = 0.6
LATEST = 2.0
"""A sweep that is older than the filter's time by more seconds than this is left out."""

SEARCH_PARTICLES = 6000
ELSEWHERE = 0.02
"""The odds that a search finds the station away from where it went in training."""
HOPELESS_ODDS = -35.0
SEARCH_SECONDS = 15.0
"""A rival is dropped at those log odds, or if it has not gained on the leader in this time."""
TRIAL_STEPS = 4
"""The least that a rival gets before another takes its place."""
DOUBT_LIMIT = 3.0


class Search(NamedTuple):
    time: float
    step: int
    shaken: int
    """The last step at which doubt, and not routine, began a search."""


class State(NamedTuple):
    time: float
    step: int
    clouds: tuple[Cloud, ...]
    """The leading one, and perhaps a rival."""
    reading: Reading | None
    drifts: tuple[Drift, ...]
    """By channel."""
    search: Search
    usual_misfit: float = 2.0
    """1 for data like that of training. A new day is not trusted to be."""
    doubt: float = 0.0
    """Misfit beyond the usual, added up over the last sweeps."""

    def shares(self) -> list[float]:
        odds = [exp(cloud.log_odds) for cloud in self.clouds]
        return [value / sum(odds) for value in odds]


Witness = Callable[[Cloud, Singles], None]
"""Is shown each cloud after a step, and its particles as they were before it."""


@dataclass(frozen=True, eq=False)
class Filter:
    likelihood: Likelihood
    library: Library
    wheels: Wheels | None
    """None without a heading, which odometry needs."""
    tuning: Tuning
    driven: Tuning
    """The same while odometry comes."""
    shape: tuple[int, int]
    """Channels and sectors."""
    seed: int

    def start(self, time: float) -> State:
        drifts = (Drift.none(self.shape[1]),) * self.shape[0]
        return State(time, 0, (), None, drifts, Search(time, 0, 0))

    def step(
        self,
        state: State,
        time: float,
        arrival: float,
        odometry: Poses,
        measured: tuple[int, Singles] | None,
        witness: Witness | None = None,
    ) -> State:
        """Go on to `time`, and take in a channel's SNRs if some were `measured` then."""
        if state.time - time > LATEST:
            return state
        now = max(time, state.time)
        reading = Reading.of(odometry, now, arrival) if self.wheels else None
        sweep = state.drifts[measured[0]].undone(*measured) if measured else None
        rng = np.random.default_rng((self.seed, state.step))
        update = _Update(self, state, now - state.time, now - time, reading, rng, witness)
        results = [update.advance(cloud, sweep) for cloud in state.clouds]
        clouds = [cloud for cloud, _ in results]
        state = state._replace(time=now, step=state.step + 1, reading=reading)
        if sweep and results and (fit := results[0][1]):
            state = self._judge(state, clouds[0], sweep, fit)
        if sweep and self._search_is_due(state, clouds):
            clouds[1:] = [update.search(sweep)]
            shaken = state.step if state.doubt > DOUBT_LIMIT else state.search.shaken
            state = state._replace(doubt=0.0, search=Search(now, state.step, shaken))
        return state._replace(clouds=self._survivors(state, clouds))

    def _judge(self, state: State, cloud: Cloud, sweep: Sweep, fit: Fit) -> State:
        """Count a bad fit as doubt, and learn the drift from a good one."""
        best = int(cloud.weights.argmax())
        misfit = float(np.minimum(fit.misfit[best], 9).sum()) / len(sweep.heard)
        usual = state.usual_misfit
        excess = (misfit / usual - 1.5) * min(len(sweep.heard) / 12, 1.5)
        doubt = max(state.doubt + excess, 0.0)
        usual += max(1 / (state.step + 10), 0.02) * (min(misfit, 2 * usual) - usual)
        state = state._replace(doubt=min(doubt, 2 * DOUBT_LIMIT), usual_misfit=max(usual, 1.0))
        if not cloud.settled or doubt > DOUBT_LIMIT or state.step - cloud.born < 2 * TRIAL_STEPS:
            return state
        rays, drifts = self.likelihood, list(state.drifts)
        drift = drifts[sweep.channel]
        if isinstance(rays, Rays) and fit.direct is not None:
            expected = rays.direct_gains(sweep.channel, *cloud.centre.tolist())
            drift = drift.with_aim(fit.direct.item(best), expected, rays.variances.item(2))
        # A map's residuals belong to the place more than to the day.
        by_sector = isinstance(rays, Rays)
        drifts[sweep.channel] = drift.with_gains(sweep, fit, best, by_sector=by_sector)
        return state._replace(drifts=tuple(drifts))

    def _search_is_due(self, state: State, clouds: list[Cloud]) -> bool:
        if not clouds:
            return True
        leader, since = clouds[0], state.step - state.search.step
        for rival in clouds[1:]:
            gaining = rival.log_odds > leader.log_odds + self.tuning.search_odds
            if since < TRIAL_STEPS or (gaining and state.doubt < 2 * DOUBT_LIMIT):
                return False
        # Some wrong places fit quite well, so searches go on, at intervals that double.
        calm = state.search.step - max(leader.born, state.search.shaken)
        strayed = self.tuning.route and not state.reading and self.library.free(leader.particles)[0]
        patience = min(calm + TRIAL_STEPS, self.tuning.search_every / (8 if strayed else 1))
        return state.doubt > DOUBT_LIMIT or since > patience

    def _survivors(self, state: State, clouds: list[Cloud]) -> tuple[Cloud, ...]:
        leader, *rivals = sorted(clouds, key=lambda cloud: -cloud.log_odds)
        kept = [leader._replace(log_odds=0.0)]
        for rival in rivals:
            odds = rival.log_odds - leader.log_odds
            apart = float(np.hypot(*(rival.centre - leader.centre))) > self.tuning.radius / 2
            hopeful = odds > HOPELESS_ODDS and state.time - state.search.time < SEARCH_SECONDS
            distinct = apart or not rival.settled or state.doubt > 1
            if (hopeful and distinct) or (apart and odds > self.tuning.search_odds):
                kept.append(rival._replace(log_odds=odds))
        return tuple(kept)


class _Update:
    """What one step does to each cloud."""

    def __init__(
        self,
        engine: Filter,
        before: State,
        seconds: float,
        lag: float,
        reading: Reading | None,
        rng: Generator,
        witness: Witness | None,
    ) -> None:
        self.engine, self.library = engine, engine.library
        self.tuning = engine.driven if reading else engine.tuning
        self.step, self.seconds, self.lag = before.step + 1, seconds, lag
        self.rng, self.witness, self.doubt = rng, witness, before.doubt
        # The first sweeps repeat no earlier errors.
        self.temper = max(self.tuning.temper, FIRST_TEMPER / self.step) / before.usual_misfit
        self.leg: tuple[Reading, Reading] | None = None
        # Odometry that is restarted jumps back to its origin.
        furthest = 10 * max(self.library.typical.item(0), 0.3) * (seconds + 0.1)
        if before.reading and reading and abs(reading.place - before.reading.place) < furthest:
            self.leg = before.reading, reading

    def advance(self, cloud: Cloud, sweep: Sweep | None) -> tuple[Cloud, Fit | None]:
        few, fit = self.tuning.particles, None
        for count in (few, CROWD * few) if cloud.settled else (CROWD * few,):
            parents = resample(cloud.weights, count, self.rng.random())
            particles = cloud.particles.take(parents, axis=1)
            log_weights = self._move(cloud, particles)
            if sweep:
                fit = self.engine.likelihood.fit(self._when_measured(particles), sweep)
                log_weights += self.temper * fit.log_likelihood
                log_weights += self.tuning.presence * self.seconds * fit.nearness
            weights, evidence = normalised(log_weights)
            if weights @ weights < 1 / SURPRISED:
                break
        odds = cloud.log_odds + evidence
        moved = Cloud.of(particles, weights, odds, cloud.born, self.tuning.radius, FEWEST)
        if self.witness:
            self.witness(moved, cloud.particles.take(parents, axis=1))
        return moved, fit

    def search(self, sweep: Sweep) -> Cloud:
        likelihood, rng = self.engine.likelihood, self.rng
        known = SEARCH_PARTICLES // 2 if self.tuning.route or self.tuning.presence else 0
        particles = self.library.anywhere(known, SEARCH_PARTICLES - known, rng)
        if self.engine.wheels:
            self.engine.wheels.draw_errors(particles, rng)
        log_weights = np.zeros(SEARCH_PARTICLES, dtype=np.float32)
        log_weights[known:] = likelihood.face(particles[:, known:], sweep, rng)
        log_weights[known:] += log(ELSEWHERE) if known else 0
        log_weights += self.temper * likelihood.fit(particles, sweep).log_likelihood
        weights, evidence = normalised(log_weights)
        odds = self.tuning.search_odds + evidence
        found = Cloud.of(particles, weights, odds, self.step, self.tuning.radius, FEWEST_FOUND)
        if self.witness:
            self.witness(found, particles)
        return found

    def _move(self, cloud: Cloud, particles: Singles) -> Singles:
        """Move in place particles that were drawn from the cloud. Gives their log weights."""
        tuning, wheels, count = self.tuning, self.engine.wheels, particles.shape[1]
        if tuning.blur and (not self.leg or self.doubt > SHAKY or self.step - cloud.born < YOUNG):
            jitter = noise(count, self.rng)[1] * self.library.free(particles)
            particles[POSE] += blur(cloud, tuning.blur) @ jitter
        if wheels and self.leg:
            wheels.move(particles, *self.leg, self.seconds, tuning.noise, self.rng)
            self.library.adopt(particles, self.leg[1].own_velocity())
            keeping = tuning.route * tuning.presence * self.seconds
            return self.library.on_route(particles) * keeping
        self.library.move(particles, self.seconds, tuning, self.rng)
        return self.library.free(particles) * np.float32(-STRAYING * self.seconds * tuning.route)

    def _when_measured(self, particles: Singles) -> Singles:
        """The poses at the time of a sweep that came late."""
        if not self.lag:
            return particles
        poses, back = particles[POSE].copy(), self.library.velocity(particles) * -self.lag
        shift(poses, back[0], back[1], poses[YAW] + back[2] / 2)
        poses[YAW] += back[2]
        return poses
