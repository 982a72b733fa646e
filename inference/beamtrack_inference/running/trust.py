"""How far a position can be trusted: its status, the reason for it, and an honest covariance.

Every model file holds a referee, a particle filter on the radio field. It tests its own answers
against the sweeps, and any other model's answers are held against its own.
"""

from dataclasses import dataclass, replace
from math import exp

import numpy as np

from beamtrack_api.answers import Status
from beamtrack_collector.records import BREAK_SECONDS, Floats, wrap_angle
from beamtrack_inference.core.estimator import Estimates, Verdict, interpolate
from beamtrack_inference.core.model import Model

COASTING_AFTER, LOST_AFTER = 2.0, 10.0
"""Seconds without a sweep. With sound odometry, LOST_AFTER and BREAK_SECONDS take their places."""
LEAST_DISPUTE_METRES, DISPUTE_FACTOR = 1.0, 2.0
"""A model is disputed beyond so many times its 90th percentile error from the referee."""
DISPUTE_SECONDS = 8.0
DISPUTED = "the model puts the robot elsewhere than the sweeps do; has it left the trained route?"
UNFAMILIAR = Verdict("lost", "the sweeps do not resemble those of training")
TOO_FEW = Verdict("warming_up", "too few sweeps have come yet")


def status_at(age: float, verdict: Verdict, *, reckoned: bool = False) -> tuple[Status, str | None]:
    """`age` seconds after the verdict. `reckoned` says that odometry covers that time."""
    coasting, lost = (LOST_AFTER, BREAK_SECONDS) if reckoned else (COASTING_AFTER, LOST_AFTER)
    if age > lost:
        return "lost", f"no sweep has come for over {lost:g} s"
    if age > coasting and verdict.status == "tracking":
        return "coasting", f"no sweep has come for over {coasting:g} s"
    return verdict.status, verdict.reason


def held_against(own: Estimates, referee: Estimates) -> tuple[Estimates, Floats]:
    """A model's estimates with the spread of the referee's belief about them; and how far apart."""
    heading = np.cos(referee.yaw), np.sin(referee.yaw), referee.yaw_variance
    columns = np.column_stack([referee.xy, *heading, referee.covariance.reshape(-1, 4)])
    beside = interpolate(own.time, referee.time, columns)
    miss, (cos, sin, yaw_variance) = own.xy - beside[:, :2], beside[:, 2:5].T
    covariance = beside[:, 5:].reshape(-1, 2, 2) + miss[:, :, None] * miss[:, None]
    yaw_variance = yaw_variance + wrap_angle(own.yaw - np.arctan2(sin, cos)) ** 2
    return replace(own, covariance=covariance, yaw_variance=yaw_variance), np.hypot(*miss.T)


def never_surer(estimates: Estimates, newest: float) -> Estimates:
    """Without a sweep, no variance shrinks, even where model and referee happen to draw closer."""
    later = estimates.covariance[estimates.time.searchsorted(newest) :]
    for axis in range(2):
        np.maximum.accumulate(later[:, axis, axis], out=later[:, axis, axis])
    return estimates


def dispute_limit(model: Model) -> float:
    usual = model.card.scores.get("live", {}).get("p90") or 0.0
    return max(DISPUTE_FACTOR * usual, LEAST_DISPUTE_METRES)


@dataclass(slots=True)
class Dispute:
    """Whether a model has kept away from its referee lately. One wild answer is not enough."""

    time: float
    share: float = 0.0
    """Of the last seconds."""
    open: bool = False

    def judge(self, verdict: Verdict, time: float, *, apart: bool) -> Verdict:
        weight = 1 - exp(-min(max(time - self.time, 0), 1) / DISPUTE_SECONDS)
        self.time, self.share = time, self.share + weight * (apart - self.share)
        self.open = self.share > (0.25 if self.open else 0.6)
        if self.open and verdict.status == "tracking":
            return verdict._replace(status="lost", reason=DISPUTED)
        return verdict
