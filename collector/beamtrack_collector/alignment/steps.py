"""Finds a large step of the robot's clock, as when NTP first sets it, by the hole that it leaves.

A step forward skips as many stamps as it is long. A step back uses as many twice, and those have
been dropped. Either way the hole's length gives the step's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from beamtrack_collector.alignment.agreement import CLEAR_GAIN, Agreement, lead
from beamtrack_collector.alignment.course import Course
from beamtrack_collector.records import BREAK_SECONDS, POSE_RATE, Poses, Sweeps


@dataclass(frozen=True)
class Step:
    mended: Poses
    """With one side of the hole moved onto the clock of the other."""
    row: int
    """The first after the hole."""
    ahead: tuple[float, float]
    """How far the stamps before the hole and after it are ahead of the mended ones."""

    def course(self, offset: float) -> Course:
        """`offset` is that of the mended poses."""
        times = self.mended.time[[0, self.row - 1, self.row, -1]].reshape(2, 2) - offset
        offsets = offset + np.column_stack([self.ahead] * 2)
        return Course(times, offsets, 0.0, (times[0, 0], times[-1, 1]))

    def __str__(self) -> str:
        return f"the robot's clock stepped by {self.ahead[1] - self.ahead[0]:+.1f} s"


def find_step(
    sample: Callable[[Poses, float], Sweeps], poses: Poses, offsets: Sequence[float]
) -> Step | None:
    """A step at the longest hole, if the sweeps bear it out. One side has one of `offsets`."""
    holes = np.diff(poses.time)
    if not len(holes) or holes.max() < BREAK_SECONDS:
        return None
    row, length = int(holes.argmax()) + 1, float(holes.max())
    later = np.arange(len(poses)) >= row
    best, most = None, CLEAR_GAIN
    # The rows on each side of the hole lie about one row's time from the step itself.
    for size, offset in product((length - 1 / POSE_RATE, 2 / POSE_RATE - length), offsets):
        for ahead in ((0.0, size), (-size, 0.0)):
            mended = replace(poses, time=poses.time - np.where(later, ahead[1], ahead[0]))
            sweeps = sample(mended, offset)
            gains = Agreement(sweeps, mended).gains(offset)
            ahead_by = min(lead(gains), lead(gains, Agreement(sweeps, poses).gains(offset)))
            if ahead_by > most:
                best, most = Step(mended, row, ahead), ahead_by
    return best
