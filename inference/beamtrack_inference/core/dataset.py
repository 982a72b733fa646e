"""Training data: stretches of sweeps without a break, split by time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from beamtrack_collector.records import Poses, runs
from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.core.observations import Inputs, Observations

VALIDATION_SHARE = 0.125
VALIDATION_BLOCKS = 6
MIN_BLOCK_SECONDS = 15.0
LEAST_PIECE_SWEEPS = 30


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
    referee: Weights | None = None
    """The tracker that was fitted to `train`, for a model that learns from its field."""

    def mapped(self, change: Callable[[Segment], Segment]) -> Self:
        train, validation, whole = (
            list(map(change, part)) for part in (self.train, self.validation, self.whole)
        )
        return replace(self, train=train, validation=validation, whole=whole)


def segments(sweeps: Observations, poses: Poses, odometry: Poses) -> list[Segment]:
    """Cut one station's data at its breaks."""
    everything = Segment(sweeps, poses, odometry)
    return [everything.cut(rows) for rows in runs(sweeps.time)]


def some_of(segments: Sequence[Segment], sweeps: float) -> list[Segment]:
    """Evenly spaced segments, cut short, with about so many sweeps in all."""
    share = sweeps / max(sum(len(segment.sweeps) for segment in segments), 1)
    # Many short pieces would try nothing but the start.
    step = max(round(share**-0.5), round(len(segments) * LEAST_PIECE_SWEEPS / sweeps), 1)
    chosen = segments[:: step if share < 1 else 1]
    share = sweeps / max(sum(len(segment.sweeps) for segment in chosen), 1)
    return [segment.cut(slice(int(len(segment.sweeps) * share) + 1)) for segment in chosen]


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
