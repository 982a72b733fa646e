"""Labelled sweeps, as the likelihoods learn from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from beamtrack_collector.records import BREAK_SECONDS, Floats, Integers, Rows, Singles
from beamtrack_inference.core.dataset import Segment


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
            samples.pose[:, 2] = np.nan
        return samples[np.isfinite(samples.pose[:, : 2 + heading].sum(axis=1))]

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(self.time[rows], self.pose[rows], self.channel[rows], self.snr[rows])

    def thinned(self, most: int) -> Self:
        return self[:: max(-(-len(self) // most), 1)]
