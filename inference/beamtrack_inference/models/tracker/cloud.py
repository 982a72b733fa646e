"""Weighted particles that share one account of what is going on, and their statistics."""

from dataclasses import dataclass, field
from math import hypot, inf
from typing import NamedTuple

import numpy as np

from beamtrack_collector.records import Floats, Singles
from beamtrack_inference.core.compiled import compiled, cos_sin, exp, wrapped
from beamtrack_inference.models.tracker.particles import MOVE, YAW, X, Y

SETTLED_SUPPORT = 0.8
ALARM, MOST_DOUBT = 4.0, 12.0
"""The doubt at which a cloud is in trouble, and beyond which no more adds up."""
LOST_DOUBT = 2 * ALARM
GAIN_SWEEPS = 8
DRAG_SECONDS = 10.0
"""How long a cloud remembers where the sweeps pulled it."""
MOVED_HANDICAP = 14.0
"""Furniture that has moved lets a moved router seem likely for a few metres. So that account must
gain so much more before it leads. Meanwhile it widens the ellipse."""
MOVED_COST = 0.05
"""In log odds a sweep. With a router to place freely, any sweep fits a little better."""
LEAST_MOVE, LEAST_TURN = 0.25, 0.08
"""In metres and radians. A router that has moved less is taken to stand where it stood."""
MEDIAN_STEPS = 8


class Account(NamedTuple):
    """What a cloud takes to be at fault."""

    trusts_wheels: bool = True
    ignored: frozenset[int] = frozenset()
    """Routers."""
    swapped: tuple[int, ...] = ()
    """Two routers that bear each other's name."""
    moved: int | None = None
    """A router that stands elsewhere than in training, or is turned."""


@dataclass(slots=True, eq=False)
class Cloud:
    particles: Singles
    weights: Singles
    """They add up to 1."""
    log_odds: float = 0.0
    """Against the leading cloud."""
    hopeless: float = -inf
    """The log odds at which it is given up, though it is new."""
    born: float = 0.0
    """When it began."""
    account: Account = field(default_factory=Account)
    steps: int = 0
    doubt: float = 0.0
    """The cumulative sum of the log evidence against it."""
    credit: float = 0.0
    """The log evidence for it, since it began or was last in grave doubt."""
    recent_gain: float = 0.0
    """The mean log evidence that its last sweeps gave it."""
    centre: Floats = field(default_factory=lambda: np.zeros(3))
    """The best pose."""
    covariance: Floats = field(default_factory=lambda: np.zeros((3, 3)))
    """Of all particles, about the centre."""
    drag: Floats = field(default_factory=lambda: np.zeros(2))
    """How far the sweeps have lately pulled it from where its motion led."""
    strained: bool = False
    """Whether its doubt or its drag calls for rivals."""
    support: float = 0.0
    """The weight of the particles within a radius of the centre."""
    before: Singles | None = None
    """The particles as they were before they last moved, if a smoother wants them."""

    @property
    def settled(self) -> bool:
        return self.support >= SETTLED_SUPPORT

    def handicap(self, leader: "Cloud") -> float:
        """The part of its log odds that is no evidence, but reluctance to let it lead."""
        return MOVED_HANDICAP * (self.account.moved not in (None, leader.account.moved))

    def fair_log_odds(self, leader: "Cloud") -> float:
        """Against the leader, without its handicap."""
        return self.log_odds - leader.log_odds + self.handicap(leader)

    def score(self, gain: float, excused: float, worth: float) -> None:
        """Book the log evidence of a sweep. So much of a loss is `excused` as old news."""
        self.doubt = min(max(self.doubt - gain - excused, 0.0), MOST_DOUBT)
        self.credit = max(self.credit + gain * worth, 0.0) * (self.doubt < ALARM)
        self.recent_gain += (gain - self.recent_gain) / min(self.steps, GAIN_SWEEPS)
        if self.account.moved is not None:
            self.log_odds -= MOVED_COST * worth
            east, north, turn = np.sqrt(self.particles[MOVE] ** 2 @ self.weights)
            if hypot(east, north) < LEAST_MOVE and turn < LEAST_TURN:
                self.account, self.particles[MOVE] = self.account._replace(moved=None), 0

    def pull(self, offset: Singles, seconds: float) -> None:
        """A sweep has moved it by `offset`, so long after the last."""
        self.drag = self.drag * np.exp(-seconds / DRAG_SECONDS) + offset

    def become(self, particles: Singles, weights: Singles, radius: float, fewest: int) -> None:
        """The weights are softened until the effective sample size is at least `fewest`."""
        self.particles, self.weights = particles, weights
        self.centre, self.covariance, self.support = describe(particles, weights, radius, fewest)


@compiled
def weigh(
    log_likelihood: Singles, temper: float, floor: float, log_prior: Singles
) -> tuple[Singles, float, float]:
    """Weights that add up to 1, the log evidence, and the effective sample size.

    No tempered log likelihood counts as much less than `floor`, since any sweep may be an outlier.
    """
    count = len(log_prior)
    weights, top = np.empty(count, np.float32), np.float32(floor)
    for index in range(count):
        top = max(top, np.float32(temper * log_likelihood[index]))
    least, likeliest, before = exp(floor - top), log_prior.max(), np.float32(0)
    for index in range(count):
        own = exp(np.float32(temper) * log_likelihood[index] - top) + least
        # The last term keeps products clear of subnormal numbers, which are slow.
        prior = exp(log_prior[index] - likeliest)
        weights[index], before = own * prior + np.float32(1e-15), before + prior
    total = weights.sum()
    weights /= total
    return weights, top + np.log(total / before), 1 / (weights * weights).sum()


@compiled
def describe(
    particles: Singles, weights: Singles, radius: float, fewest: int
) -> tuple[Floats, Floats, float]:
    while (weights * weights).sum() * min(fewest, len(weights) // 2) > 1:
        weights[:] = weights ** np.float32(0.7)
        weights /= weights.sum()
    x, y = (particles[X] * weights).sum(), (particles[Y] * weights).sum()
    # Weiszfeld's steps to the geometric median, which lies in the heaviest cluster. Within a
    # fraction of the radius it acts as the mean.
    near = np.empty_like(weights)
    for _ in range(MEDIAN_STEPS):
        for index in range(len(weights)):
            dx, dy = particles[X, index] - x, particles[Y, index] - y
            near[index] = weights[index] / np.sqrt(dx * dx + dy * dy + np.float32(radius**2 / 9))
        near /= near.sum()
        old_x, old_y, x, y = x, y, (particles[X] * near).sum(), (particles[Y] * near).sum()
        if abs(x - old_x) + abs(y - old_y) < radius / 100:
            break
    east = north = np.float32(0)
    for index in range(len(weights)):
        cos, sin = cos_sin(particles[YAW, index])
        east, north = east + cos * near[index], north + sin * near[index]
    yaw, covariance, support = np.float32(np.arctan2(north, east)), np.zeros((3, 3)), 0.0
    for index in range(len(weights)):
        miss = (
            particles[X, index] - x,
            particles[Y, index] - y,
            wrapped(particles[YAW, index] - yaw),
        )
        support += weights[index] * (miss[X] ** 2 + miss[Y] ** 2 < radius**2)
        for i in range(3):
            for j in range(3):
                covariance[i, j] += weights[index] * miss[i] * miss[j]
    return np.array([x, y, yaw], np.float64), covariance, support
