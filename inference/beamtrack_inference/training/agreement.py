"""Whether the stretches of one training have their poses on one map."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Floats
from beamtrack_inference.core.dataset import Segment

REVISIT_SECONDS = 20.0
COMPARED_SWEEPS = 1_500
COMPARED_SEGMENTS = 12
MIN_COMPARED_SWEEPS = 150


@dataclass(frozen=True)
class _Sample:
    """Labelled sweeps of one segment, thinned, with missed sectors at the floor."""

    name: str
    time: Floats
    features: Floats
    xy: Floats

    def nearest(self, other: "_Sample") -> tuple[Floats, Floats]:
        """For each sweep, how unlike the other's most similar sweep is, and how far away."""
        ours, theirs = self.features, other.features
        unlike = (ours**2).sum(axis=1)[:, None] - 2 * ours @ theirs.T + (theirs**2).sum(axis=1)
        if other is self:
            unlike[np.abs(self.time[:, None] - self.time) < REVISIT_SECONDS] = np.inf
        best = unlike.argmin(axis=1)
        return unlike.min(axis=1), np.linalg.norm(self.xy - other.xy[best], axis=1)


def check_agreement(named: Sequence[tuple[str, Segment]]) -> None:
    """Refuse segments whose similar sweeps lie in different places, as after running SLAM again."""
    floor = min(float(np.nanmin(segment.sweeps.snr)) for _, segment in named)
    samples = []
    for name, segment in sorted(named, key=lambda pair: -len(pair[1].sweeps))[:COMPARED_SEGMENTS]:
        xy = segment.poses.at(segment.sweeps.time).xy
        rows = np.flatnonzero(~np.isnan(xy[:, 0]))
        if len(rows) >= MIN_COMPARED_SWEEPS and segment.end - segment.start > 3 * REVISIT_SECONDS:
            rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), COMPARED_SWEEPS), dtype=int)]
            sweeps = segment.sweeps[rows]
            apart = 1e3 * sweeps.channel  # sweeps of two routers are never alike
            features = np.column_stack([np.nan_to_num(sweeps.snr, nan=floor), apart])
            samples.append(_Sample(name, sweeps.time, features, xy[rows]))
    within = {id(sample): sample.nearest(sample) for sample in samples} if len(samples) > 1 else {}
    for large, small in combinations(samples, 2):
        usual = [within[id(large)], within[id(small)]]
        # Judge only by matches as close as the better half of each segment's own revisits.
        close = min(float(np.median(unlike)) for unlike, _ in usual)
        expected = max(float(np.median(far[unlike <= np.median(unlike)])) for unlike, far in usual)
        unlike, far = small.nearest(large)
        matched = far[unlike <= close]
        if len(matched) >= 0.15 * len(far) and np.median(matched) > 2 * expected + 0.3:
            raise BeamtrackError(
                f"similar sweeps lie {np.median(matched):.1f} m apart in {large.name} and "
                f"{small.name}, against {expected:.1f} m within each: their poses are not on "
                "one map, or a router was moved; train on one of them, or align both to one map"
            )
