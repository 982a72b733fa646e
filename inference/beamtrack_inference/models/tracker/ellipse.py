"""The covariance of a filter's answer: its particles, its rivals, and signs that both are too sure.

The constants were fitted to the errors in 16 simulated rooms, on drives with and without faults.
"""

from math import exp, inf, sqrt

import numpy as np

from beamtrack_collector.records import Floats
from beamtrack_inference.models.tracker.cloud import LOST_DOUBT, Cloud
from beamtrack_inference.models.tracker.filter import Filter
from beamtrack_inference.models.tracker.particles import YAW, X, Y

LEAST_SHARE = 0.003
"""A rival that is less likely does not widen the ellipse."""
HELD_BACK_SHARE = 0.15
"""The most for a rival that would lead but for its handicap."""
LASTING_STEPS, LASTING_LOG_ODDS, LASTING_SHARE = 12, 7.0, 0.6
"""A rival that outlasts so many sweeps is right more often than its odds say. It counts as if they
were so much higher, up to this share."""
USUAL_CAUTION, MOST_CAUTION = 1.2, 16.0
"""In squared radii: the variance that is added to a cloud of one radius, and the most for any. It
grows with the square of the cloud's own, since a wide cloud is also more often in a wrong place."""
WEAK_SIGN, MISFIT_SIGN, DOUBT_SIGN, MOVED_SIGN = 2.0, 5.5, 2.4, 5.5
"""Logarithms of factors on that: for each nat by which a sweep tells less than USUAL_GAIN, for the
worst router's misfit, for grave doubt in the last seconds, and for a router that has moved."""
USUAL_GAIN, MOST_GAIN = 1.5, 3.0
DOUBT_SECONDS = 20.0


class Ellipse:
    def __init__(self) -> None:
        self._doubt, self._doubted = 0.0, -inf
        self.covariance = np.eye(3)
        """Of the pose."""
        self.size = inf
        """In radii: the spread of the particles alone, with those of the rivals."""
        self.caution = 0.0
        """The variance that was added for signs of trouble."""

    def update(self, station: Filter, used: list[int]) -> None:
        """`used` are the routers that the position rests on."""
        leader, *rivals = station.clouds
        area, self.covariance = station.setup.free.radius**2, leader.covariance.copy()
        width = _variance(leader.covariance) / area
        for rival, share in zip(rivals, station.shares()[1:], strict=True):
            odds = rival.fair_log_odds(leader)
            likely = counted = max(share, min(exp(odds), HELD_BACK_SHARE))
            if rival.steps > LASTING_STEPS:
                counted = max(likely, min(exp(odds + LASTING_LOG_ODDS), LASTING_SHARE))
            if counted > LEAST_SHARE:
                spread = _spread(rival, leader)
                self.covariance[:YAW, :YAW] += counted * spread
                width += likely * (likely > LEAST_SHARE) * _variance(spread) / area
        caution = USUAL_CAUTION * width**2 * exp(self._trouble(station, used))
        self.size, self.caution = sqrt(width), area * min(caution, MOST_CAUTION)
        self.covariance[X, X] += self.caution
        self.covariance[Y, Y] += self.caution

    def _trouble(self, station: Filter, used: list[int]) -> float:
        leader, routers = station.clouds[0], station.routers
        past = self._doubt * exp((self._doubted - station.time) / DOUBT_SECONDS)
        self._doubt, self._doubted = max(past, min(leader.doubt / LOST_DOUBT, 1)), station.time
        misfit = max((routers.misfit[router] for router in used), default=0.0)
        on_map = station.setup.field.places is None  # where every sweep is weak
        gain = USUAL_GAIN if on_map else min(max(routers.gain, 0), MOST_GAIN)
        return (
            WEAK_SIGN * (USUAL_GAIN - gain)
            + MISFIT_SIGN * min(max(misfit, 0), 1)
            + DOUBT_SIGN * self._doubt
            + MOVED_SIGN * (leader.account.moved is not None)
        )


def _spread(rival: Cloud, leader: Cloud) -> Floats:
    """(2, 2) Of a rival's particles, about the leader's place."""
    offset = (rival.centre - leader.centre)[:YAW]
    return rival.covariance[:YAW, :YAW] + offset[:, None] * offset


def _variance(covariance: Floats) -> float:
    return covariance.item(X, X) + covariance.item(Y, Y)
