"""Keyframes: the times at which positions are learned, thinned from the sweeps' own times."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Floats, Poses
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.models.label_free.features import descriptors

MAX_KEYFRAMES = 120_000
"""A day's worth. Longer recordings are thinned further."""
MIN_KEYFRAMES = 30
KEYFRAME_SPACING = 0.5
"""In time scales."""
MAX_TIME_SCALE = 2.0
"""Seconds. The longest average then fits a live window well."""
SEGMENT_GAP = 1000.0
"""Seconds put between segments on the timeline, so that the prior holds them independent."""


def thin(time: Floats, step: float) -> Floats:
    """The first of the times in each `step`, and the last of all."""
    first = np.unique((time - time[0]) // step, return_index=True)[1]
    return np.unique(time[np.r_[first, -1]])


def find_time_scale(segments: Sequence[Segment]) -> float:
    """A quarter of the lag at which the busiest channel's autocorrelation has halved."""
    sweeps = max(segments, key=lambda segment: len(segment.sweeps)).sweeps[:MAX_KEYFRAMES]
    sweeps = sweeps[sweeps.channel == np.bincount(sweeps.channel).argmax()]
    described = descriptors(sweeps.snr)
    described -= described.mean(axis=0)
    interval = float(np.ptp(sweeps.time)) / max(len(sweeps) - 1, 1)
    nearest = np.vdot(described[1:], described[:-1])
    lag = 1
    while lag < len(sweeps) and np.vdot(described[lag:], described[:-lag]) > nearest / 2:
        lag += 1 + lag // 8
    return min(max(interval * lag / 4, interval, 0.01), MAX_TIME_SCALE)


@dataclass(frozen=True, eq=False)
class Keyframes:
    segments: Sequence[Segment]
    times: list[Floats]
    """For each segment."""

    @classmethod
    def of(cls, segments: Sequence[Segment], time_scale: float) -> Self:
        seconds = sum(segment.end - segment.start for segment in segments)
        step = max(KEYFRAME_SPACING * time_scale, seconds / MAX_KEYFRAMES)
        keyframes = cls(segments, [thin(segment.sweeps.time, step) for segment in segments])
        if len(keyframes.timeline) < MIN_KEYFRAMES:
            raise BeamtrackError(
                f"{seconds:.0f} s of sweeps are too few to learn from without poses; "
                "record a few minutes of driving"
            )
        return keyframes

    @cached_property
    def _shifts(self) -> Floats:
        starts, ends = np.array([(segment.start, segment.end) for segment in self.segments]).T
        return np.asarray(np.cumsum(ends - starts + SEGMENT_GAP) - ends)

    def on_timeline(self, times: Sequence[Floats]) -> Floats:
        """The segments' times, laid end to end, since stations may have driven at once."""
        return np.concatenate([own + shift for own, shift in zip(times, self._shifts, strict=True)])

    @cached_property
    def timeline(self) -> Floats:
        return self.on_timeline(self.times)

    def odometry(self) -> Floats:
        """(n, 2) NaN where there is none."""
        pairs = zip(self.segments, self.times, strict=True)
        return np.vstack([segment.odometry.at(own, max_gap=2.0).xy for segment, own in pairs])

    def times_of(self, anchors: Poses, slack: float) -> Floats:
        """The anchors' times on the timeline. Each must lie within `slack` of one segment."""
        starts, ends = np.array([(segment.start, segment.end) for segment in self.segments]).T
        inside = (anchors.time[:, None] >= starts - slack) & (anchors.time[:, None] <= ends + slack)
        for time, count in zip(anchors.time, inside.sum(axis=1), strict=True):
            if not count:
                raise BeamtrackError(
                    f"the anchor at time {time:.1f} has no sweeps near it (they run from "
                    f"{starts.min():.1f} to {ends.max():.1f}); correct its time or remove it"
                )
            if count > 1:
                raise BeamtrackError(
                    f"several stations or recordings have sweeps at the anchor at time {time:.1f};"
                    " train on the one station whose places the anchors give"
                )
        own = inside.argmax(axis=1)
        return np.asarray(np.clip(anchors.time, starts[own], ends[own]) + self._shifts[own])
