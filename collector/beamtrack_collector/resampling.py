"""Poses at any rate to poses at 10 Hz, with no label where the robot's place is not known."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.holes import LATE, MAX_GAP, find_holes, trusted_rows, usual_step
from beamtrack_collector.records import POSE_RATE, Flags, Floats, Poses, pose_times

MAX_DAYS = 14
BATCH = 50_000
GAPS, JUMPS = "gaps left unlabelled", "jumps left unlabelled"


@dataclass(frozen=True)
class Clock:
    """What to add to a source's stamps to get another clock's time: linear between `stamps`."""

    stamps: Floats = field(default_factory=lambda: np.zeros(1))
    offsets: Floats = field(default_factory=lambda: np.zeros(1))
    gaps: Floats = field(default_factory=lambda: np.empty((0, 2)))
    """(n, 2) Stretches of stamps in which the offset is not known."""

    def shifted(self, seconds: float) -> Self:
        return replace(self, offsets=self.offsets + seconds)

    def then(self, second: Self) -> Self:
        """This clock followed by `second`, whose stamps are this one's times."""
        stamps = np.union1d(self.stamps, self.stamp_of(second.stamps))
        offsets = second.time_of(self.time_of(stamps)) - stamps
        return type(self)(stamps, offsets, np.vstack([self.gaps, self.stamp_of(second.gaps)]))

    def time_of(self, stamps: Floats) -> Floats:
        return stamps + np.interp(stamps, self.stamps, self.offsets)

    def stamp_of(self, times: Floats) -> Floats:
        return times - np.interp(times, self.stamps + self.offsets, self.offsets)


@dataclass(frozen=True)
class Trajectory:
    """10 Hz poses, and what was left out to get them."""

    poses: Poses
    span: tuple[float, float]
    """From the first sample to the last, unlabelled stretches included."""
    pauses: list[Poses]
    """The two ends of each gap in which the robot may have stood."""
    counts: Counter[str]
    """For the report, by what was done."""

    def __str__(self) -> str:
        return (
            f"{len(self.poses):,} rows at {POSE_RATE} Hz in the frame {self.poses.frame}"
            + "".join(f"; {what}: {count:,}" for what, count in self.counts.items() if count)
        )


@dataclass(frozen=True)
class Motion:
    """A robot's pose as a function of its source's stamps."""

    source: str
    """The file, and the topic or frames in it."""
    at: Callable[[Floats], Poses]
    span: tuple[float, float]
    gaps: Floats
    """(n, 2) Starts and ends of stretches that nothing may be interpolated in; so are `jumps`."""
    jumps: Floats
    pauses: Floats
    """Those of the `gaps` in which the robot may have stood."""
    counts: Counter[str]
    record_clock: Clock | None = None
    """For a bag: the time at which its recorder received each stamp."""

    @classmethod
    def from_samples(cls, samples: Poses, source: str) -> Self:
        """From poses in any order. A row without a position marks a stretch as unknown."""
        empty = np.isnan(samples.xy).any(axis=1)
        if empty.all():
            raise BeamtrackError(f"{source}: no row has both x and y")
        # An empty row counts only where a sample is missing. Elsewhere it is another topic's.
        stamps = np.unique(samples.time[~empty])
        late = steps_of(stamps, np.diff(stamps) > LATE * usual_step(stamps))
        samples = samples[~empty | overlapping(np.column_stack([samples.time] * 2), late)]
        rows, counts = trusted_rows(samples.time, samples.xy, source)
        filled = np.flatnonzero(~np.isnan(samples.xy[rows]).any(axis=1))
        known = samples[rows[filled]]
        time, distance = known.time, np.hypot(*np.diff(known.xy, axis=0).T)
        distance[np.diff(filled) > 1] = np.nan
        holes = find_holes(time, distance)
        stretches = (steps_of(time, which) for which in (holes.gap, holes.jump, holes.pause))
        gaps, jumps, pauses = stretches
        span = (float(time[0]), float(time[-1]))
        return cls(source, partial(known.at, max_gap=np.inf), span, gaps, jumps, pauses, counts)

    def resampled(self, clock: Clock | None = None) -> Trajectory:
        """The poses at the multiples of 0.1 s on `clock`, by default the stamps' own."""
        clock = clock or Clock()
        start, end = clock.time_of(np.array(self.span)).tolist()
        gaps, jumps = (
            clock.time_of(holes[overlapping(holes, np.array([self.span]))])
            for holes in (np.vstack([self.gaps, clock.gaps]), self.jumps)
        )
        times = self._labelled_times(start, end, gaps, jumps)
        xy, yaw, frame = np.empty((len(times), 2)), np.empty(len(times)), ""
        for first in range(0, len(times), BATCH):
            rows = slice(first, first + BATCH)
            batch = self.at(clock.stamp_of(times[rows]))
            xy[rows], yaw[rows], frame = batch.xy, batch.yaw, batch.frame
        stamps = self.pauses[~overlapping(self.pauses, clock.gaps)].ravel()
        if not len(times) and not len(stamps):
            raise BeamtrackError(
                f"{self.source}: gives no pose at {POSE_RATE} Hz, since its samples are too few or "
                f"over {MAX_GAP:g} s apart; are the times in seconds?"
            )
        ends = replace(self.at(stamps), time=clock.time_of(stamps))
        pauses = [ends[first : first + 2] for first in range(0, len(ends), 2)]
        counts = self.counts + Counter({GAPS: len(gaps), JUMPS: len(jumps)})
        return Trajectory(Poses(times, xy, yaw, frame or ends.frame), (start, end), pauses, counts)

    def _labelled_times(self, start: float, end: float, gaps: Floats, jumps: Floats) -> Floats:
        # Leave out at least one row at a jump, or sweeps would be interpolated across it.
        next_row = np.floor(jumps[:, 0] * POSE_RATE + 1e-4) + 1
        jump_ends = np.maximum(jumps[:, 1], (next_row + 0.01) / POSE_RATE)
        cuts = np.concatenate([gaps, np.column_stack([jumps[:, 0], jump_ends])])
        cuts = cuts[np.argsort(cuts[:, 0])]
        starts = np.maximum.accumulate(np.append(start, cuts[:, 1]))
        ends = np.append(cuts[:, 0], end)
        starts, ends = starts[ends >= starts], ends[ends >= starts]
        if (ends - starts).sum() + np.diff(self.pauses).sum() > MAX_DAYS * 86400:
            raise BeamtrackError(
                f"{self.source}: covers over {MAX_DAYS} days; split it, "
                "or check that the times are in seconds"
            )
        return np.concatenate([np.empty(0), *map(pose_times, starts, ends)])


def steps_of(time: Floats, which: Flags) -> Floats:
    """(n, 2) The starts and ends of some of the steps between `time`s."""
    return np.column_stack([time[:-1][which], time[1:][which]])


def overlapping(stretches: Floats, others: Floats) -> Flags:
    """Which of (n, 2) stretches share more than an end with any of (m, 2) others."""
    begun = np.searchsorted(np.sort(others[:, 0]), stretches[:, 1])
    return begun > np.searchsorted(np.sort(others[:, 1]), stretches[:, 0], "right")
