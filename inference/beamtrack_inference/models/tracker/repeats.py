"""Sweeps from about the same pose share their errors, so each further one tells less."""

from math import exp, hypot, inf
from typing import NamedTuple

from beamtrack_collector.records import Floats, wrap_angle

REPEAT_RADII, REPEAT_RADIANS = 0.6, 1.5
"""Moves after which a sweep's errors are new."""
REPEAT_SHARE = 0.05
"""The share of a sweep's error that the next one at that pose repeats."""
FADING_KEPT, FADING_RADII, FADING_SECONDS = 0.8, 2.0, 15.0
"""How much of a router's fading its next sweep shares, and the move and the time that end it."""


class Repeat(NamedTuple):
    worth: float
    """1 at a new pose, and less the more sweeps came from this one."""
    fading_kept: float
    usual_gain: float
    """The log evidence that the first sweeps from this pose gave it."""


class Repeats:
    def __init__(self, channels: int, routers: int, radius: float) -> None:
        self._radius = radius
        self._poses = [(inf, inf, 0.0)] * channels
        self._heard = [(inf, inf, -inf)] * routers
        self._counts, self._gains = [0.0] * channels, [0.0] * channels

    def enter(self, channel: int, router: int, pose: Floats, time: float) -> Repeat:
        """Count a sweep at the tracked pose."""
        (x, y, yaw), (last_x, last_y, last_yaw) = pose.tolist(), self._poses[channel]
        moved = hypot(x - last_x, y - last_y) / (REPEAT_RADII * self._radius)
        kept = exp(-moved - abs(wrap_angle(yaw - last_yaw)) / REPEAT_RADIANS)
        count = self._counts[channel] = (self._counts[channel] + 1) * kept
        self._gains[channel] *= kept
        last_x, last_y, then = self._heard[router]
        faded = hypot(x - last_x, y - last_y) / (FADING_RADII * self._radius)
        fading = FADING_KEPT * exp(-faded - (time - then) / FADING_SECONDS)
        self._poses[channel], self._heard[router] = (x, y, yaw), (x, y, time)
        # What one more of `count` equally correlated measurements adds to their mean's precision.
        return Repeat(1 / (1 + REPEAT_SHARE * count) ** 2, fading, self._gains[channel])

    def note(self, channel: int, repeat: Repeat, gain: float) -> None:
        self._gains[channel] += REPEAT_SHARE * repeat.worth * gain

    def forget(self) -> None:
        self._counts = [0.0] * len(self._counts)
