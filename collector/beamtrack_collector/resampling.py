"""Poses at any rate to poses at 10 Hz, with no label where the robot's place is not known."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import POSE_RATE, Floats, Integers, Poses, pose_times, runs

MAX_GAP = 1.0
"""Seconds. A longer gap is bridged only if its ends are within MAX_REST_DISTANCE."""
MAX_REST_DISTANCE = 1.0
MAX_REST_SECONDS = 3600.0
"""A localiser such as AMCL publishes nothing while the robot rests."""
JUMP_DISTANCE = 0.3
"""Metres by which a step may exceed what the speed around it explains."""
JUMP_SPEED_FACTOR = 3
"""The speed around a step explains a step of up to this many times that speed."""
SLOW_SPEED = 0.5
"""Metres a second. A step that this speed explains is not examined as a jump."""
NEARBY_STEPS = 3
"""The speed around a step is the median of this many steps on each side."""
MAX_REVERSALS = 20
"""So many large steps in a row, each back the way that the last came, show two mixed tracks."""
REVERSAL_ANGLE = 0.85 * np.pi
COARSE_STAMP_SECONDS = 0.25
COPY_DISTANCE = 0.02
"""Metres. Poses that share a stamp and lie this close are copies of one pose."""
MAX_DAYS = 14
BATCH = 50_000


@dataclass(frozen=True)
class Clock:
    """What to add to a source's stamps to get another clock's time: linear between `stamps`."""

    stamps: Floats = field(default_factory=lambda: np.zeros(1))
    offsets: Floats = field(default_factory=lambda: np.zeros(1))

    def shifted(self, seconds: float) -> Self:
        return replace(self, offsets=self.offsets + seconds)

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
    repeats: int
    gaps: int
    jumps: int

    def __str__(self) -> str:
        left_out = {
            "repeated stamps dropped": self.repeats,
            "gaps left unlabelled": self.gaps,
            "jumps left unlabelled": self.jumps,
        }
        return (
            f"{len(self.poses):,} rows at {POSE_RATE} Hz in the frame {self.poses.frame}"
            + "".join(f"; {what}: {count:,}" for what, count in left_out.items() if count)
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
    repeats: int
    record_clock: Clock | None = None
    """For a bag: the time at which its recorder received each stamp."""

    @classmethod
    def from_samples(cls, samples: Poses, source: str) -> Self:
        """From poses in any order. A row without a position marks a stretch as unknown."""
        ordered = samples[distinct_rows(samples.time, samples.xy, source)]
        gaps, jumps = find_holes(ordered.time, np.hypot(*np.diff(ordered.xy, axis=0).T))
        at = partial(ordered.at, max_gap=np.inf)
        span = (float(ordered.time[0]), float(ordered.time[-1]))
        return cls(source, at, span, gaps, jumps, len(samples) - len(ordered))

    def resampled(self, clock: Clock | None = None) -> Trajectory:
        """The poses at the multiples of 0.1 s on `clock`, by default the stamps' own."""
        clock = clock or Clock()
        start, end = clock.time_of(np.array(self.span)).tolist()
        gaps, jumps = (
            clock.time_of(holes[(holes[:, 1] > self.span[0]) & (holes[:, 0] < self.span[1])])
            for holes in (self.gaps, self.jumps)
        )
        times = self._labelled_times(start, end, gaps, jumps)
        xy, yaw, frame = np.empty((len(times), 2)), np.empty(len(times)), ""
        for first in range(0, len(times), BATCH):
            rows = slice(first, first + BATCH)
            batch = self.at(clock.stamp_of(times[rows]))
            xy[rows], yaw[rows], frame = batch.xy, batch.yaw, batch.frame
        poses = Poses(times, xy, yaw, frame)[np.flatnonzero(~np.isnan(xy).any(axis=1))]
        if not len(poses):
            raise BeamtrackError(
                f"{self.source}: gives no pose at {POSE_RATE} Hz, since its samples are too few or "
                f"over {MAX_GAP:g} s and {MAX_REST_DISTANCE:g} m apart; are the times in seconds?"
            )
        # Gaps that touch are reported as one.
        separate_gaps = int(np.sum(gaps[1:, 0] != gaps[:-1, 1])) + bool(len(gaps))
        return Trajectory(poses, (start, end), self.repeats, separate_gaps, len(jumps))

    def _labelled_times(self, start: float, end: float, gaps: Floats, jumps: Floats) -> Floats:
        # Leave out at least one row at a jump, or sweeps would be interpolated across it.
        next_row = np.floor(jumps[:, 0] * POSE_RATE + 1e-4) + 1
        jump_ends = np.maximum(jumps[:, 1], (next_row + 0.01) / POSE_RATE)
        cuts = np.concatenate([gaps, np.column_stack([jumps[:, 0], jump_ends])])
        cuts = cuts[np.argsort(cuts[:, 0])]
        starts = np.maximum.accumulate(np.append(start, cuts[:, 1]))
        ends = np.append(cuts[:, 0], end)
        starts, ends = starts[ends >= starts], ends[ends >= starts]
        if (ends - starts).sum() > MAX_DAYS * 86400:
            raise BeamtrackError(
                f"{self.source}: covers over {MAX_DAYS} days; split it, "
                "or check that the times are in seconds"
            )
        return np.concatenate([np.empty(0), *map(pose_times, starts, ends)])


def distinct_rows(time: Floats, position: Floats, source: str) -> Integers:
    """The first row of each stamp, in time order. Refuses stamps too coarse to date the rows."""
    stamps, rows = np.unique(time, return_index=True)
    if len(rows) < len(time) / 2:
        # slam_toolbox repeats each transform until the next scan, which does no harm.
        moved = np.abs(position - position[rows[np.searchsorted(stamps, time)]]).max(axis=1)
        if (
            len(rows) == 1
            or np.median(np.diff(stamps)) > COARSE_STAMP_SECONDS
            or np.median(moved) > COPY_DISTANCE
        ):
            raise BeamtrackError(
                f"{source}: {1 - len(rows) / len(time):.0%} of its {len(time):,} poses have "
                "repeated stamps, so their times are unknown; record or save them with finer stamps"
            )
    _require_one_track(time, position, source)
    return rows


def _require_one_track(time: Floats, position: Floats, source: str) -> None:
    order = np.argsort(time, kind="stable")
    steps = np.nan_to_num(np.diff(position[order, 0] + 1j * position[order, 1]))
    large = np.flatnonzero((np.abs(steps) > JUMP_DISTANCE) & (np.diff(time[order]) <= MAX_GAP))
    reversals = np.flatnonzero(
        np.abs(np.angle(steps[large[1:]] / steps[large[:-1]])) > REVERSAL_ANGLE
    )
    for run in runs(reversals.astype(np.float64), 1):
        if run.stop - run.start >= MAX_REVERSALS:
            raise BeamtrackError(
                f"{source}: from {time[order[large[reversals[run.start]]]]:.1f} on, its "
                "poses flip between two tracks; it mixes two robots or two publishers, or its "
                "clock was reset, so keep one of them or name each row's station"
            )


def find_holes(time: Floats, distance: Floats) -> tuple[Floats, Floats]:
    """The gaps and the jumps among steps of the given `distance`, which is NaN if unknown."""
    duration = np.diff(time)
    long = duration > MAX_GAP + 1e-6
    gap = np.isnan(distance) | (
        long & ((distance > MAX_REST_DISTANCE) | (duration > MAX_REST_SECONDS))
    )
    speed = np.nan_to_num(distance / np.maximum(duration, 1e-9))
    # The usual speed is that of the steps nearby, so that a car is not taken for a string of jumps.
    suspects = np.flatnonzero(~gap & ~long & (distance > JUMP_DISTANCE + SLOW_SPEED * duration))
    # At the ends of the series, the neighbourhood is mirrored.
    nearby = np.abs(suspects[:, None] + np.arange(-NEARBY_STEPS, NEARBY_STEPS + 1))
    nearby = np.clip(np.minimum(nearby, 2 * (len(speed) - 1) - nearby), 0, None)
    usual = np.median(speed[nearby], axis=1)
    explained = JUMP_SPEED_FACTOR * usual * duration[suspects]
    jumps = suspects[distance[suspects] > JUMP_DISTANCE + explained]
    steps = np.column_stack([time[:-1], time[1:]])
    return steps[gap], steps[jumps]
