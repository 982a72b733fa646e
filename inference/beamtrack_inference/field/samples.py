"""Labelled sweeps, as a field learns from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from beamtrack_collector.records import BREAK_SECONDS, Floats, Integers, Rows, Singles
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.field.interface import YAW

RESTING_METRES, RESTING_RADIANS, RESTING_SWEEPS = 0.1, 0.1, 5
"""Of sweeps in a row that stay in a cell of this size, only so many teach anything new."""


@dataclass(frozen=True, eq=False)
class Samples:
    time: Floats
    """(n,) Ascending, with the segments laid end to end."""
    pose: Singles
    """(n, 3) x and y from the origin, and the heading or NaN."""
    channel: Integers
    snr: Singles

    @classmethod
    def of(cls, segments: Sequence[Segment], origin: Floats, *, heading: bool) -> Self:
        """With `heading`, only sweeps that have one; without, none has."""
        parts, clock = [], 0.0
        for segment in segments:
            sweeps = segment.sweeps
            poses = segment.poses.at(sweeps.time)
            pose = np.column_stack([poses.xy - origin, poses.yaw]).astype(np.float32)
            parts.append((sweeps.time - segment.start + clock, pose, sweeps.channel, sweeps.snr))
            clock += segment.end - segment.start + BREAK_SECONDS
        samples = cls(*map(np.concatenate, zip(*parts, strict=True)))
        if not heading:
            samples.pose[:, YAW] = np.nan
        return samples[np.isfinite(samples.pose[:, : YAW + heading].sum(axis=1))]

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.time[rows], self.pose[rows], self.channel[rows], self.snr[rows])

    def thinned(self, most: int) -> Self:
        return self[:: max(-(-len(self) // most), 1)]

    def moving(self) -> Self:
        """Without most of the sweeps of a parked station, which repeat one place's errors."""
        cell = np.array([RESTING_METRES, RESTING_METRES, RESTING_RADIANS])
        minute = self.time // 60
        keys = np.column_stack([np.nan_to_num(self.pose) // cell, minute, self.channel])
        order = np.lexsort(keys.T)
        kept = np.ones(len(self), dtype=bool)
        earlier, later = order[:-RESTING_SWEEPS], order[RESTING_SWEEPS:]
        kept[later] = (keys[earlier] != keys[later]).any(axis=1)
        return self[kept]
