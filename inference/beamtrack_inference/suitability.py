"""Reasons to refuse a recording for a model, or several recordings for one training."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from beamtrack_collector.errors import BeamtrackError
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Floats, Sweeps
from beamtrack_inference.dataset import Segment
from beamtrack_inference.observations import Inputs

MAX_UNKNOWN_SHARE = 0.5
REVISIT_SECONDS = 20.0
COMPARED_SWEEPS = 1_500
COMPARED_SEGMENTS = 12
MIN_COMPARED_SWEEPS = 150


def check_map(known: str | None, recording: Recording) -> None:
    name = recording.metadata.get("map")
    if name and known and name != known:
        raise BeamtrackError(
            f"{recording.path}: was recorded on the map {name!r}, but the model knows {known!r}"
        )


def check_inputs(inputs: Inputs, sweeps: Sweeps, source: str) -> list[str]:
    """Refuse sweeps that the model mostly cannot read; otherwise say what it will ignore."""
    notes = []
    if poor := np.count_nonzero(~sweeps.well_dated):
        if poor == len(sweeps):
            raise BeamtrackError(f"{source}: no sweep is dated to within 0.2 s")
        notes.append(f"{source}: ignored {poor} sweeps that are dated worse than 0.2 s")
    foreign = inputs.channels_of(sweeps) < 0
    if foreign.any():
        theirs = _list_channels(Inputs.heard_in([sweeps[foreign]]))
        if foreign.mean() > MAX_UNKNOWN_SHARE:
            raise BeamtrackError(
                f"{source}: {foreign.mean():.0%} of the sweeps come from routers that the model "
                f"does not know ({theirs}); it knows {_list_channels(inputs)}"
            )
        notes.append(f"{source}: ignored {foreign.sum()} sweeps of unknown routers ({theirs})")
    heard = np.count_nonzero(~np.isnan(sweeps.snr), axis=0)
    unknown = ~np.isin(sweeps.sectors, inputs.sectors) & (heard > 0)
    if unknown.any():
        share = heard[unknown].sum() / heard.sum()
        what = f"{unknown.sum()} unknown sectors, {share:.1%} of the SNRs"
        if share > MAX_UNKNOWN_SHARE:
            raise BeamtrackError(f"{source}: has {what}; the model learnt another codebook")
        notes.append(f"{source}: ignored {what}")
    return notes


def _list_channels(inputs: Inputs) -> str:
    sides = {0: " as initiator", 1: " as responder"}
    return ", ".join(router + sides.get(direction, "") for router, direction in inputs.channels)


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
