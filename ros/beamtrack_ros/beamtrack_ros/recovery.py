"""When another localiser should be told where the robot is."""

from math import inf, pi, sqrt

from .api.answers import Position
from .geometry import Pose, wrapped

SIGMAS = 4.0
MAX_SIGMA = 0.5
"""Metres. A position that is less certain overrules nobody."""
MIN_TURN = pi / 4
HOLD_SECONDS = 3.0
"""The two must disagree for this long without a break."""
SETTLE_SECONDS = 10.0
"""The other localiser gets this long to take up a pose that it was sent."""


class Recovery:
    def __init__(self, distance: float) -> None:
        self._distance = distance
        self._since, self._judged, self._sent = inf, -inf, -inf
        self.count = 0

    def is_due(self, now: float, position: Position, ours: Pose, theirs: Pose | None) -> bool:
        """Call it with each trusted position. `theirs` is None while the other has no pose."""
        (xx, _), (_, yy) = position.covariance
        sigma = sqrt(xx + yy)
        sure = position.status == "tracking" and sigma <= MAX_SIGMA
        unbroken, self._judged = now - self._judged < HOLD_SECONDS / 2, now
        if not sure or (theirs and not self._apart(ours, theirs, sigma, position.yaw_variance)):
            self._since = inf
            return False
        self._since = min(self._since, now) if unbroken else now
        if now - self._since < HOLD_SECONDS or now - self._sent < SETTLE_SECONDS:
            return False
        self._sent, self.count = now, self.count + 1
        return True

    def _apart(self, ours: Pose, theirs: Pose, sigma: float, yaw_variance: float | None) -> bool:
        turn = inf if yaw_variance is None else max(MIN_TURN, SIGMAS * sqrt(yaw_variance))
        far = abs(ours.place - theirs.place) > max(self._distance, SIGMAS * sigma)
        return far or abs(wrapped(ours.yaw - theirs.yaw)) > turn
