"""Training data: stretches of sweeps without a break, split by time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from beamtrack_collector.records import Poses, runs
from beamtrack_inference.core.observations import Inputs, Observations

VALIDATION_SHARE = 0.125
VALIDATION_BLOCKS = 6
MIN_BLOCK_SECONDS = 15.0


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """One station's sweeps without a break, and its 10 Hz poses from the first to the last.

    A window never reaches out of its segment. Poses and odometry may have holes or be empty.
    """

    sweeps: Observations
    poses: Poses
    odometry: Poses

    @property
    def start(self) -> float:
        return float(self.sweeps.time[0])

    @property
    def end(self) -> float:
        return float(self.sweeps.time[-1])

    def cut(self, rows: slice) -> Self:
        sweeps = self.sweeps[rows]
        # One pose beyond each end lets the first and the last sweep be labelled.
        span = (sweeps.time[0] - 0.1, sweeps.time[-1] + 0.1)
        return type(self)(sweeps, self.poses.between(*span), self.odometry.between(*span))


@dataclass(frozen=True)
class Dataset:
    inputs: Inputs
    train: list[Segment]
    validation: list[Segment]
    whole: list[Segment]
    """The segments before the split, for a last fit once every setting is chosen."""


def segments(sweeps: Observations, poses: Poses, odometry: Poses) -> list[Segment]:
    """Cut one station's data at its breaks."""
    everything = Segment(sweeps, poses, odometry)
    return [everything.cut(rows) for rows in runs(sweeps.time)]


def split(inputs: Inputs, whole: Sequence[Segment]) -> Dataset:
    """Hold out evenly spaced blocks of time, so that validation sees every part of the day."""
    lengths = np.array([segment.end - segment.start for segment in whole])
    total = float(lengths.sum())
    blocks = np.clip(total * VALIDATION_SHARE // MIN_BLOCK_SECONDS, 1, VALIDATION_BLOCKS)
    period = total / blocks
    train: list[Segment] = []
    validation: list[Segment] = []
    for segment, before in zip(whole, np.cumsum(lengths) - lengths, strict=True):
        elapsed = before + segment.sweeps.time - segment.start
        held = np.abs(elapsed / period % 1 - 0.5) < VALIDATION_SHARE / 2
        if segment.end - segment.start < period * VALIDATION_SHARE:
            held[:] = held[len(held) // 2]  # a short pass stays in one piece
        for rows in runs(np.cumsum(np.diff(held, prepend=held[0]), dtype=np.float64), gap=0.5):
            (validation if held[rows.start] else train).append(segment.cut(rows))
    return Dataset(inputs, train, validation, list(whole))
