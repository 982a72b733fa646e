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
from beamtrack_inference.tracker.cloud import Cloud, best_place
from beamtrack_inference.tracker.likelihood import Fit, Likelihood, Sweep
from beamtrack_inference.tracker.motion import Library
from beamtrack_inference.tracker.odometry import Reading, Wheels
from beamtrack_inference.tracker.particles import POSE, YAW, resample, shift
from beamtrack_inference.tracker.tuning import Tuning

SEARCH_PARTICLES = 6000
CROWD = 4
"""How many times the usual particles a cloud gets when it is spread out, or was surprised."""
SURPRISED = 25
"""Fewer effective particles than this are drawn again, as a crowd."""
FEWEST = 8
"""The likelihood is softened until this many effective particles are left."""
SEARCH_ODDS, HOPELESS_ODDS = -7.0, -35.0
SEARCH_SECONDS = 15.0
DOUBT_LIMIT = 4.0
SEARCH_EVERY = 200
"""Sweeps between searches when nothing is wrong."""
LATEST = 2.0
"""A sweep that is older than the filter's time by more seconds than this is left out."""


class State(NamedTuple):
    time: float
    step: int
    clouds: tuple[Cloud, ...]
    """The leading one, and perhaps a rival."""
    reading: Reading | None
    drift: Singles
    """(channels, sectors) dB by which today's SNRs exceed those of training."""
    learnt: int = 0
    """From how many sweeps."""
    usual_misfit: float = 1.0
    doubt: float = 0.0
    searched: float = 0.0
    """When the last search began."""
    searched_step: int = 0


Move = Callable[[Singles], None]
Witness = Callable[[Cloud, Singles], None]
"""Is shown each cloud after a step, and its particles as they were before it."""


@dataclass(frozen=True, eq=False)
class Filter:
    likelihood: Likelihood
    library: Library
    wheels: Wheels | None
    """None without a heading, which odometry needs."""
    tuning: Tuning
    shape: tuple[int, int]
    """Channels and sectors."""
    seed: int

    def start(self, time: float) -> State:
        return State(time, 0, (), None, np.zeros(self.shape, dtype=np.float32))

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
        if (lag := state.time - time) > LATEST:
            return state
        rng = np.random.default_rng((self.seed, state.step))
        time = max(time, state.time)
        reading = Reading.of(odometry, time, arrival) if self.wheels else None
        move = self._mover(state, time, reading, rng)
        sweep = None
        if measured:
            channel, snr = measured
            heard = (~np.isnan(snr)).nonzero()[0]
            sweep = Sweep(channel, heard, (snr - state.drift[channel])[heard])
        presence = self.tuning.presence * (time - state.time)
        state = state._replace(time=time, step=state.step + 1, reading=reading)
        results = [
            self._advance(cloud, move, sweep, max(lag, 0), presence, rng, witness)
            for cloud in state.clouds
        ]
        if sweep and results and (fit := results[0][1]):
            state = self._judge(state, results[0][0], sweep, fit)
        clouds = [cloud for cloud, _ in results]
        due = state.doubt > DOUBT_LIMIT or state.step - state.searched_step > SEARCH_EVERY
        if sweep and (not clouds or (due and len(clouds) == 1)):
            odds = state.clouds[0].log_odds + SEARCH_ODDS if clouds else 0.0
            clouds.append(self._search(sweep, odds, state.step, rng))
            state = state._replace(doubt=0.0, searched=time, searched_step=state.step)
            if witness:
                witness(clouds[-1], clouds[-1].particles)
        return state._replace(clouds=self._survivors(clouds, state))

    def _mover(self, state: State, time: float, reading: Reading | None, rng: Generator) -> Move:
        seconds, start, wheels = time - state.time, state.reading, self.wheels
        # Odometry that is restarted jumps back to its origin.
        fastest = 10 * max(float(self.library.typical[0]), 0.3) * (seconds + 0.1)
        if not (wheels and start and reading and abs(reading.place - start.place) < fastest):
            return lambda particles: self.library.move(particles, seconds, self.tuning, rng)

        def drive(particles: Singles) -> None:
            wheels.move(particles, start, reading, seconds, self.tuning.odometry_noise, rng)
            self.library.adopt(particles, reading.own_velocity())

        return drive

    def _advance(
        self,
        cloud: Cloud,
        move: Move,
        sweep: Sweep | None,
        lag: float,
        presence: float,
        rng: Generator,
        witness: Witness | None,
    ) -> tuple[Cloud, Fit | None]:
        few, fit = self.tuning.particles, None
        for count in (few, CROWD * few)[cloud.support < 0.8 :]:
            parents = resample(cloud.weights, count, rng.random())
            particles = cloud.particles.take(parents, axis=1)
            move(particles)
            log_weights = np.zeros(count, dtype=np.float32)
            if presence:
                log_weights += presence * self.library.presence(particles)
            if sweep:
                fit = self.likelihood.fit(self._earlier(particles, lag), sweep)
                log_weights += self.tuning.temper * fit.log_likelihood
            weights, evidence = _normalised(log_weights)
            if weights @ weights < 1 / SURPRISED:
                break
        moved = self._cloud(particles, log_weights, weights, cloud.log_odds + evidence, cloud.born)
        if witness:
            witness(moved, cloud.particles.take(parents, axis=1))
        return moved, fit

    def _earlier(self, particles: Singles, seconds: float) -> Singles:
        """Where the particles were when a sweep that came late was measured."""
        if not seconds:
            return particles
        poses, back = particles[POSE].copy(), self.library.velocity(particles) * -seconds
        shift(poses, back[0], back[1], poses[YAW] + back[2] / 2)
        poses[YAW] += back[2]
        return poses

    def _search(self, sweep: Sweep, log_odds: float, step: int, rng: Generator) -> Cloud:
        known = SEARCH_PARTICLES // 2 if self.tuning.route or self.tuning.presence else 0
        particles = self.library.anywhere(known, SEARCH_PARTICLES - known, rng)
        if self.wheels:
            self.wheels.draw_errors(particles, rng)
        log_weights = np.zeros(SEARCH_PARTICLES, dtype=np.float32)
        log_weights[known:] = self.likelihood.aim(particles[:, known:], sweep, rng)
        log_weights[known:] += log(0.05) if known else 0
        log_weights += self.tuning.temper * self.likelihood.fit(particles, sweep).log_likelihood
        weights, evidence = _normalised(log_weights)
        return self._cloud(particles, log_weights, weights, log_odds + evidence, step, 12 * FEWEST)

    def _cloud(
        self,
        particles: Singles,
        log_weights: Singles,
        weights: Singles,
        log_odds: float,
        born: int,
        fewest: int = FEWEST,
    ) -> Cloud:
        while weights @ weights > 1 / fewest:
            log_weights = log_weights * 0.7
            weights, _ = _normalised(log_weights)
        place = best_place(particles[:YAW], weights, self.tuning.radius)
        return Cloud(particles, weights, log_odds, born, *place)

    def _judge(self, state: State, cloud: Cloud, sweep: Sweep, fit: Fit) -> State:
        """Count a bad fit as doubt, and learn the drift in gain from a good one."""
        best = int(cloud.weights.argmax())
        misfit = float(np.minimum(fit.misfit[best], 9).sum()) / len(sweep.heard)
        usual = state.usual_misfit
        excess = (misfit / usual - 1.5) * min(len(sweep.heard) / 12, 1.5)
        doubt = min(max(state.doubt + excess, 0.0), 2 * DOUBT_LIMIT)
        usual = max(usual + 0.02 * (min(misfit, 2 * usual) - usual), 0.5)
        state = state._replace(doubt=doubt, usual_misfit=usual)
        if not self.tuning.drift or cloud.support < 0.8 or doubt > DOUBT_LIMIT:
            return state
        # Quick at first, as a running mean is, and then forgetting at a steady rate.
        rate = max(self.tuning.drift, 1 / (state.learnt / self.shape[0] + 0.1 / self.tuning.drift))
        drift = state.drift.copy()
        drift[sweep.channel] += rate * min(max(float(fit.level[best]), -3), 3)
        drift[sweep.channel, sweep.heard] += rate * fit.residual[best].clip(-3, 3)
        return state._replace(drift=drift, learnt=state.learnt + 1)

    def _survivors(self, clouds: list[Cloud], state: State) -> tuple[Cloud, ...]:
        leader, *rivals = sorted(clouds, key=lambda cloud: -cloud.log_odds)
        kept = [leader._replace(log_odds=0.0)]
        for rival in rivals:
            odds = rival.log_odds - leader.log_odds
            apart = float(np.hypot(*(rival.centre - leader.centre))) > self.tuning.radius / 2
            hopeful = odds > HOPELESS_ODDS and state.time - state.searched < SEARCH_SECONDS
            if (hopeful and (apart or rival.support < 0.8 or state.doubt > 1)) or (
                apart and odds > -3
            ):
                kept.append(rival._replace(log_odds=odds))
        return tuple(kept)


def shares(clouds: tuple[Cloud, ...]) -> list[float]:
    odds = [exp(cloud.log_odds) for cloud in clouds]
    return [value / sum(odds) for value in odds]


def _normalised(log_weights: Singles) -> tuple[Singles, float]:
    """Weights that add up to 1, and the logarithm of their mean before."""
    top = float(log_weights.max())
    # The floor keeps products clear of subnormal numbers, which are slow.
    weights = np.exp(np.maximum(log_weights - top, -30))
    total = float(weights.sum())
    return weights / total, top + log(total / len(weights))
