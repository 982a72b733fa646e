"""Motion from odometry, corrected by what training learnt of its errors."""

from cmath import rect
from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan, sqrt
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Floats, Poses, Singles, wrap_angle
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.estimator import ODOMETRY_GAP
from beamtrack_inference.models.tracker.particles import BIAS, POSE, SCALE, YAW, noise, shift

LEG_SECONDS = 5.0
MIN_LEGS = 20
SCALE_SPREAD = 0.02
MIN_BIAS_SPREAD = 0.002
"""rad/s"""
WANDER_SECONDS = 100.0
"""How long the errors of scale and of turn rate take to change by their own spread."""


class Reading(NamedTuple):
    """The odometry at one time, in its own frame. Points are complex numbers."""

    place: complex
    yaw: float
    velocity: complex
    spin: float

    @classmethod
    def of(cls, odometry: Poses, time: float, arrival: float) -> Self | None:
        """From the poses up to `arrival`, carried on a little if `time` is past the last."""
        stamps = odometry.time
        if len(stamps) < 2:
            return None
        known = int(stamps.searchsorted(arrival, "right"))
        late = min(max(int(stamps.searchsorted(time)), 1), known - 1)
        if late < 1:
            return None
        start, end = stamps[late - 1 : late + 1].tolist()
        if not 0 < end - start <= ODOMETRY_GAP or abs(time - end) > ODOMETRY_GAP:
            return None
        first, second = (complex(*xy) for xy in odometry.xy[late - 1 : late + 1].tolist())
        before, yaw = odometry.yaw[late - 1 : late + 1].tolist()
        if isnan(before + yaw):
            return None
        velocity, spin = (second - first) / (end - start), wrap_angle(yaw - before) / (end - start)
        return cls(second + velocity * (time - end), yaw + spin * (time - end), velocity, spin)

    def own_velocity(self) -> Floats:
        """Forward, sideways and turning."""
        own = self.velocity * rect(1, -self.yaw)
        return np.array([own.real, own.imag, self.spin])


@dataclass(frozen=True)
class Wheels:
    """The defaults stand for a robot whose training runs had no odometry."""

    scale: float = 1.0
    skew: float = 0.0
    """The angle from the odometry's direction of travel to the true one."""
    turn_scale: float = 1.0
    bias: float = 0.0
    """rad/s to add."""
    walk: float = 0.015
    """Metres per root second."""
    turn_walk: float = 0.01
    """Radians per root second."""

    @classmethod
    def learn(cls, segments: Sequence[Segment]) -> Self:
        true, told = (
            np.concatenate([_legs(getattr(s, kind), s.start, s.end) for s in segments])
            for kind in ("poses", "odometry")
        )
        known = np.isfinite(true + told).all(axis=1)
        true, told = true[known], told[known]
        if len(true) < MIN_LEGS:
            return cls()
        turns, told_turns = true[:, 1].real, told[:, 1].real
        causes = np.column_stack([told_turns, np.full(len(told), LEG_SECONDS)])
        (extra, bias), turn_miss = _robust_fit(causes, wrap_angle(turns - told_turns))
        told_legs = told[:, 0] * np.exp(0.5j * bias * LEG_SECONDS)
        (error,), miss = _robust_fit(told_legs[:, None], true[:, 0] - told_legs)
        return cls(
            scale=float(abs(1 + error)),
            skew=float(np.angle(1 + error)),
            turn_scale=float(1 + extra),
            bias=float(bias),
            walk=max(miss / sqrt(2 * LEG_SECONDS), 0.003),
            turn_walk=max(turn_miss / sqrt(LEG_SECONDS), 0.002),
        )

    @property
    def _spreads(self) -> Singles:
        """(2, 1) Another day's errors may differ from these by about their own size."""
        return np.array([[SCALE_SPREAD], [max(abs(self.bias) / 2, MIN_BIAS_SPREAD)]], np.float32)

    def draw_errors(self, particles: Singles, rng: Generator) -> None:
        particles[SCALE : BIAS + 1] = noise(particles.shape[1], rng)[1][:2] * self._spreads

    def move(
        self,
        particles: Singles,
        start: Reading,
        end: Reading,
        seconds: float,
        roughness: float,
        rng: Generator,
    ) -> None:
        leg = (end.place - start.place) * rect(self.scale, self.skew - start.yaw)
        turn = wrap_angle(end.yaw - start.yaw)
        scale, veer = 1 + particles[SCALE], (particles[BIAS] + self.bias) * seconds
        shift(particles, leg.real * scale, leg.imag * scale, particles[YAW] + veer / 2)
        particles[YAW] += veer + turn * self.turn_scale
        heavy, normal = noise(particles.shape[1], rng)
        walk = roughness * self.walk * sqrt(seconds)
        turn_walk = roughness * sqrt(self.turn_walk**2 * seconds + (0.02 * turn) ** 2)
        particles[POSE] += heavy * np.array([[walk], [walk], [turn_walk]], dtype=np.float32)
        change = min(seconds / WANDER_SECONDS, 1)
        errors = particles[SCALE : BIAS + 1]
        errors *= sqrt(1 - change)
        errors += normal[:2] * (self._spreads * sqrt(change))


def _legs(poses: Poses, start: float, end: float) -> np.ndarray:
    """(n, 2) complex: the way driven in LEG_SECONDS, in the frame at its start, and the turn."""
    times = np.arange(start, end - LEG_SECONDS)
    first, last = poses.at(times), poses.at(times + LEG_SECONDS)
    way = (last.xy - first.xy) @ [1, 1j] * (np.cos(first.yaw) - 1j * np.sin(first.yaw))
    # Through the middle, so that a turn of more than half a circle keeps its sign.
    middle = poses.at(times + LEG_SECONDS / 2).yaw
    return np.column_stack([way, wrap_angle(middle - first.yaw) + wrap_angle(last.yaw - middle)])


def _robust_fit(causes: np.ndarray, effects: np.ndarray) -> tuple[np.ndarray, float]:
    """Least squares without the worst fifth, and the typical miss."""
    kept = np.ones(len(effects), dtype=bool)
    for _ in range(3):
        some = causes[kept].conj().T
        factors = np.linalg.solve(some @ causes[kept] + np.eye(len(some)), some @ effects[kept])
        miss = np.abs(effects - causes @ factors)
        kept = miss <= np.quantile(miss, 0.8)
    return factors, float(np.quantile(miss, 0.68))
