"""The course of a clock offset that was not steady: straight lines, with steps between them."""

from dataclasses import dataclass, replace

import numpy as np

from beamtrack_collector.holes import MAX_GAP, MIN_GAP
from beamtrack_collector.records import MAX_POSE_STEP, Floats, Poses
from beamtrack_collector.resampling import Clock

MIN_CHANGE = 0.5
"""Seconds. An offset that changes less is within a sweep's own error of its middle."""
MAX_LINES, MIN_KNOWN_SHARE = 6, 0.6
MAX_DRIFT = 0.02
"""Seconds a second: hundreds of times that of a poor crystal."""


@dataclass(frozen=True)
class Course:
    """How the offset changed: (lines, 2) sweep times, and the offsets then."""

    times: Floats
    offsets: Floats
    lost_seconds: float
    """Of the drive, for which the offset is not known."""
    span: tuple[float, float]

    def shifted(self, seconds: float) -> "Course":
        return replace(self, offsets=self.offsets + seconds)

    def is_a_clock(self, poses: Poses) -> bool:
        """Whether a clock could have done this. Enough steps fit any laps to any others."""
        stamps, seconds = self.times + self.offsets, np.diff(self.times)
        if (
            len(stamps) > MAX_LINES
            or seconds.sum() < MIN_KNOWN_SHARE * np.ptp(self.span)
            or (np.abs(np.diff(self.offsets)) > MAX_DRIFT * seconds).any()
            or (np.diff(stamps, axis=0) <= 0).any()
        ):
            return False
        sizes = np.abs(self.offsets[1:, 0] - self.offsets[:-1, 1])
        for size, ends in zip(sizes, stamps.ravel()[1:-1].reshape(-1, 2), strict=True):
            holes = np.diff(poses.between(ends.min() - MAX_GAP, ends.max() + MAX_GAP).time)
            # A step leaves a hole as long as itself. If the poses were dated anew, it is a jump.
            shown = (np.abs(holes - size) < MAX_GAP) | ((holes > MAX_POSE_STEP) & (holes < MIN_GAP))
            if size > MAX_GAP + MIN_CHANGE and not shown.any():
                return False
        return True

    def clock(self) -> Clock:
        """From the robot's stamps to the collector's time, with gaps between the lines."""
        knots = [np.empty((2, 0))]
        lines = self.times + self.offsets
        for number, (stamps, offsets) in enumerate(zip(lines, self.offsets, strict=True)):
            # Stamps that two lines claim were used twice, after the clock was set back.
            first = lines[:number, 1].max(initial=stamps[0])
            last = lines[number + 1 :, 0].min(initial=stamps[1])
            if first < last:
                knots.append(np.array([[first, last], -np.interp([first, last], stamps, offsets)]))
        stamps, offsets = np.hstack(knots)
        # Poses before the first sweep and after the last keep the offset there, if it is known.
        gaps = np.concatenate([[-np.inf], stamps, [np.inf]]).reshape(-1, 2)
        unknown = np.ones(len(gaps), bool)
        unknown[[0, -1]] = self.times[0, 0] > self.span[0], self.times[-1, 1] < self.span[1]
        return Clock(stamps, offsets, gaps[unknown])

    def __str__(self) -> str:
        lines = (
            f"{first:+z.1f} s{f' drifting to {last:+z.1f} s' * bool(abs(last - first) > 0.1)} "
            f"for the seconds {start:.0f} to {end:.0f}"
            for (start, end), (first, last) in zip(
                self.times - self.span[0], self.offsets, strict=True
            )
        )
        lost = f"; no offset is known for {self.lost_seconds:.0f} s" * (self.lost_seconds >= 1)
        lost += ", in which a router may have changed instead" * (
            len(self.times) == 1 and bool(lost)
        )
        return f"the robot's clock is not steady, but ahead by {', and '.join(lines)}{lost}"
