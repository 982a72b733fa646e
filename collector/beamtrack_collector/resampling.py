"""Poses at any rate to poses at 10 Hz, with no label where the robot's place is not known."""

from dataclasses import dataclass

import numpy as np

from beamtrack_collector.errors import BeamtrackError
from beamtrack_collector.records import POSE_RATE, Flags, Floats, Integers, Poses, pose_times

MAX_GAP = 1.0
"""Seconds. A longer gap is bridged only if its ends are within MAX_REST_DISTANCE."""
MAX_REST_DISTANCE = 1.0
MAX_REST = 3600.0
JUMP_DISTANCE = 0.3
"""Metres that a step may exceed what the speed around it explains."""
MAX_DAYS = 14


@dataclass(frozen=True)
class Trajectory:
    """10 Hz poses, and what was left out to get them."""

    poses: Poses
    span: tuple[float, float]
    """From the first sample to the last, unlabelled stretches included."""
    repeats: int = 0
    gaps: int = 0
    jumps: int = 0

    def __str__(self) -> str:
        left_out = {
            "repeated stamps dropped": self.repeats,
            "gaps left unlabelled": self.gaps,
            "jumps left unlabelled": self.jumps,
        }
        return (
            f"{len(self.poses):,} poses at {POSE_RATE} Hz in the frame {self.poses.frame}"
            + "".join(f"; {what}: {count:,}" for what, count in left_out.items() if count)
        )


@dataclass(frozen=True)
class Holes:
    """Stretches between two samples that no pose may be interpolated in."""

    gaps: Floats
    """(n, 2) start and end"""
    jumps: Floats


def distinct_rows(time: Floats, source: str) -> Integers:
    """The first row of each stamp, in time order. Refuses stamps too coarse to order the rows."""
    _, rows = np.unique(time, return_index=True)
    # A relay or a second publisher doubles every message, which does no harm.
    if len(rows) < 0.4 * len(time):
        raise BeamtrackError(
            f"{source}: {1 - len(rows) / len(time):.0%} of its {len(time):,} poses have repeated "
            "stamps, so their times are unknown; record or save them with finer stamps"
        )
    return rows


def find_holes(time: Floats, distance: Floats) -> Holes:
    """Judge each step between samples by its duration and the `distance` moved (NaN: unknown)."""
    duration = np.diff(time)
    long = duration > MAX_GAP + 1e-6
    gap = np.isnan(distance) | (long & ((distance > MAX_REST_DISTANCE) | (duration > MAX_REST)))
    speed = np.nan_to_num(distance / duration)
    # The usual speed is that of the steps nearby, so that a car is not taken for a string of jumps.
    suspects = np.flatnonzero(~gap & ~long & (distance > JUMP_DISTANCE + 0.5 * duration))
    nearby = np.abs(suspects[:, None] + np.arange(-3, 4))
    nearby = np.clip(np.minimum(nearby, 2 * (len(speed) - 1) - nearby), 0, None)
    usual = np.median(speed[nearby], axis=1)
    jumps = suspects[distance[suspects] > JUMP_DISTANCE + 3 * usual * duration[suspects]]
    steps = np.column_stack([time[:-1], time[1:]])
    return Holes(steps[gap], steps[jumps])


def labelled_times(span: tuple[float, float], holes: list[Holes], source: str) -> Floats:
    """The 10 Hz times in `span` that lie in no hole."""
    gaps = np.concatenate([np.empty((0, 2)), *(hole.gaps for hole in holes)])
    jumps = np.concatenate([np.empty((0, 2)), *(hole.jumps for hole in holes)])
    # A jump always costs a row: between two neighbouring rows, sweeps would be labelled across it.
    next_row = np.floor(jumps[:, 0] * POSE_RATE + 1e-4) + 1
    jumps[:, 1] = np.maximum(jumps[:, 1], (next_row + 0.01) / POSE_RATE)
    cuts = np.concatenate([gaps, jumps])
    cuts = cuts[np.argsort(cuts[:, 0])]
    starts = np.maximum.accumulate(np.append(span[0], cuts[:, 1]))
    ends = np.minimum(np.append(cuts[:, 0], span[1]), span[1])
    starts, ends = starts[ends >= starts], ends[ends >= starts]
    if (ends - starts).sum() > MAX_DAYS * 86400:
        raise BeamtrackError(
            f"{source}: its poses cover over {MAX_DAYS} days; split them, "
            "or check that the times are in seconds"
        )
    return np.concatenate([np.empty(0), *map(pose_times, starts, ends)])


def resample(samples: Poses, source: str) -> Trajectory:
    """Resample poses in any order. A row without a position marks a stretch as unknown."""
    ordered = samples[distinct_rows(samples.time, source)]
    holes = find_holes(ordered.time, np.hypot(*np.diff(ordered.xy, axis=0).T))
    span = (float(ordered.time[0]), float(ordered.time[-1]))
    poses = ordered.at(labelled_times(span, [holes], source), max_gap=np.inf)
    known: Flags = ~np.isnan(poses.xy).any(axis=1)
    gaps = len(holes.gaps) - int(np.isnan(ordered.xy[1:-1]).any(axis=1).sum())
    return Trajectory(poses[known], span, len(samples) - len(ordered), gaps, len(holes.jumps))
