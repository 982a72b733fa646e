"""Motion from odometry, corrected by what training learnt of its errors."""

from cmath import rect
from collections.abc import Sequence
from dataclasses import dataclass
from math import cos, hypot, sin, sqrt
from typing import Self

import numpy as np
from numpy.random import Generator

from beamtrack_collector.records import Floats, Poses, Singles, wrap_angle
from beamtrack_inference.core.compiled import compiled
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.odometry import Leg
from beamtrack_inference.models.tracker.particles import (
    BIAS,
    SCALE,
    YAW,
    X,
    Y,
    normal,
    shift,
    wander,
)

LEG_SECONDS = 5.0
MIN_LEGS = 20
SCALE_SPREAD = 0.02
MIN_BIAS_SPREAD = 0.002
"""rad/s"""
WANDER_SECONDS = 100.0
"""How long the errors of scale and of turn rate take to change by their own spread."""
AGREEMENT_RADII, AGREEMENT_SHARE, AGREEMENT_RADIANS = 4.0, 0.2, 0.3
MOST_SLIP, SLIPPING = 0.6, 0.2
"""The largest error of scale that a rival tries, and that at which odometry is set aside."""
TURN_NOISE = 0.02
"""Of each turn."""
RESTING_SPEED, RESTING_SPIN, RESTING_NOISE = 0.01, 0.02, 0.2
"""Below these velocities a robot stands, and its random walk is this share of the usual one."""


def is_resting(leg: Leg, seconds: float) -> bool:
    still = hypot(leg.speed, leg.side_speed) < RESTING_SPEED
    return (
        still
        and abs(leg.turn) <= RESTING_SPIN * (seconds + 0.5)
        and (hypot(leg.forward, leg.sideways) <= RESTING_SPEED * seconds)
    )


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
    def _spreads(self) -> tuple[float, float]:
        """Of scale and turn rate. Another day's errors may differ by about their own size."""
        return SCALE_SPREAD, max(abs(self.bias) / 2, MIN_BIAS_SPREAD)

    def draw_errors(self, particles: Singles, rng: Generator) -> None:
        particles[SCALE : BIAS + 1] = rng.normal(0, self._spreads, (particles.shape[1], 2)).T

    def corrected(self, leg: Leg, seconds: float) -> Leg:
        along, across = self.scale * cos(self.skew), self.scale * sin(self.skew)
        return leg._replace(
            forward=along * leg.forward - across * leg.sideways,
            sideways=across * leg.forward + along * leg.sideways,
            turn=self.turn_scale * leg.turn + self.bias * seconds,
        )

    def move(self, particles: Singles, leg: Leg, seconds: float, noise: float, seed: int) -> None:
        walk = (
            noise * sqrt(seconds) * self.walk * (RESTING_NOISE if is_resting(leg, seconds) else 1)
        )
        turn_walk = noise * sqrt(self.turn_walk**2 * seconds + (TURN_NOISE * leg.turn) ** 2)
        move = self.corrected(leg, seconds)[:3]
        _move(particles, move, seconds, (walk, turn_walk), self._spreads, seed)


class Agreement:
    """Compares where the odometry leads from a pose with where the sweeps put the station."""

    def __init__(self, pose: Floats) -> None:
        self._start = self._place = complex(pose[X], pose[Y])
        self._yaw: float = pose.item(YAW)

    def follow(self, leg: Leg, pose: Floats, radius: float) -> bool | None:
        """Whether they agree; None until either has gone far enough to tell."""
        self._place += complex(leg.forward, leg.sideways) * rect(1, self._yaw)
        self._yaw += leg.turn
        place = complex(pose[X], pose[Y])
        reach = max(abs(self._place - self._start), abs(place - self._start))
        if reach < AGREEMENT_RADII * radius:
            return None
        turned = abs(wrap_angle(self._yaw - pose.item(YAW)))
        return abs(place - self._place) < AGREEMENT_SHARE * reach and turned < AGREEMENT_RADIANS


@compiled
def _move(
    particles: Singles,
    move: tuple[float, ...],
    seconds: float,
    walks: tuple[float, float],
    spreads: tuple[float, float],
    seed: int,
) -> None:
    np.random.seed(seed)
    forward, sideways, turn = move
    change = min(seconds / WANDER_SECONDS, 1)
    kept, fresh = np.sqrt(1 - change), np.sqrt(change)
    for index in range(particles.shape[1]):
        scale, veer = 1 + particles[SCALE, index], particles[BIAS, index] * seconds
        shift(particles, index, forward * scale, sideways * scale, particles[YAW, index] + veer / 2)
        particles[YAW, index] += veer + turn
        wander(particles, index, *walks)
        particles[SCALE, index] = kept * particles[SCALE, index] + fresh * spreads[0] * normal()
        particles[BIAS, index] = kept * particles[BIAS, index] + fresh * spreads[1] * normal()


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
