"""Composes a chain of transforms as tf2 does: each edge is interpolated alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector import rotations
from beamtrack_collector.bags.messages import POSITION, RECORDED, ROTATION, STAMP
from beamtrack_collector.bags.samples import Samples
from beamtrack_collector.holes import (
    COPY_DISTANCE,
    JUMP_DISTANCE,
    MAX_REST_DISTANCE,
    find_holes,
    trusted_rows,
)
from beamtrack_collector.records import BREAK_SECONDS, MAX_METRES, Floats, Poses
from beamtrack_collector.resampling import BATCH, Clock, Motion, steps_of
from beamtrack_collector.up_axis import Up, require_level, upright

Transform = tuple[Floats, Floats]
"""(n, 3) translations and (n, 4) rotations"""

TURN_RADIUS = 1.0
"""Metres. A localiser's correction of the heading is measured as an arc of this radius."""
ARM = np.array([[TURN_RADIUS, 0, 0]])
PROBES = 1000
"""The moments at which a stretch is sampled, to see where the robot went in it."""


@dataclass(frozen=True)
class Hop:
    """An edge of the tree, with the direction in which a chain crosses it."""

    name: str
    samples: Samples
    static: bool
    reversed: bool = False


class _Edge:
    def __init__(self, hop: Hop, source: str, up: Up | None, *, corrects: bool) -> None:
        """`corrects` marks a localiser's edge: one that moves, above another that does."""
        self.hop, self.corrects, table = hop, corrects, hop.samples.rows()
        position, rotation = table[:, POSITION], rotations.normalised(table[:, ROTATION])
        valid = (np.abs(position) < MAX_METRES).all(axis=1) & ~np.isnan(rotation[:, 0])
        if not valid.any():
            raise BeamtrackError(f"{source}: {hop.name} holds only NaN or zero quaternions")
        table, (position, rotation) = table[valid], upright(up, position[valid], rotation[valid])
        stamp = table[:, STAMP if hop.samples.stamped else RECORDED]
        # Where a correction puts a point at arm's length shows a change of the heading too.
        place = position + rotations.rotate(rotation, ARM) if corrects or hop.static else position
        if hop.static:
            if np.ptp(place, axis=0).max() > COPY_DISTANCE:
                raise BeamtrackError(
                    f"{source}: {hop.name} is published as static, with different values; "
                    "it has two publishers or was changed, so choose another --source"
                )
            kept, self.counts = np.array([len(table) - 1]), Counter[str]()
        else:
            kept, self.counts = trusted_rows(stamp, place, source, corrects=corrects)
            if not hop.samples.stamped:
                self.counts[f"unstamped samples of {hop.name} dated by record time"] = len(kept)
        self.stamp, self.recorded = stamp[kept], table[kept, RECORDED]
        self._position, self._rotation = position[kept], rotation[kept]

    def at(self, stamps: Floats) -> Transform:
        """Beyond its ends an edge holds still; callers keep within the span."""
        row = np.interp(stamps, self.stamp, np.arange(len(self.stamp), dtype=np.float64))
        before = row.astype(np.int64)
        after, share = np.minimum(before + 1, len(self.stamp) - 1), row - before
        position = self._position[before]
        position += share[:, None] * (self._position[after] - position)
        rotation = rotations.slerp(self._rotation[before], self._rotation[after], share)
        if self.hop.reversed:
            rotation = rotations.inverse(rotation)
            position = -rotations.rotate(rotation, position)
        return position, rotation


def compose(hops: Sequence[Hop], frame: str, source: str, up: Up | None = None) -> Motion:
    """The motion of the chain's last frame in its first. At least one hop is not static."""
    edges = [
        _Edge(hop, source, up, corrects=not hop.static and not all(h.static for h in hops[n + 1 :]))
        for n, hop in enumerate(hops)
    ]
    moving = [edge for edge in edges if not edge.hop.static]
    span = (max(edge.stamp[0] for edge in moving), min(edge.stamp[-1] for edge in moving))
    if span[0] > span[1]:
        spans = (f"{e.hop.name} from {e.stamp[0]:.1f} to {e.stamp[-1]:.1f}" for e in moving)
        raise BeamtrackError(
            f"{source}: its transforms share no moment ({', '.join(spans)}); "
            "their publishers use different clocks, so check use_sim_time"
        )
    if up is None:
        stamps = moving[-1].stamp
        require_level(_chain(edges, stamps[:: len(stamps) // PROBES + 1])[0], source)
    holes = [_holes(edge, edges[n + 1 :]) for n, edge in enumerate(edges) if edge in moving]
    gaps, jumps, pauses = map(np.concatenate, zip(*holes, strict=True))
    # The lowest of several moving edges is the odometry, which cannot vouch for its own gaps.
    pauses = pauses if len(moving) == 1 else pauses[:0]
    counts = sum((edge.counts for edge in moving), Counter[str]())
    at = partial(_poses, edges, frame)
    return Motion(source, at, span, gaps, jumps, pauses, counts, _record_clock(moving[-1]))


def _holes(edge: _Edge, below: Sequence[_Edge]) -> tuple[Floats, Floats, Floats]:
    """One edge's gaps, jumps and pauses."""
    distance = _steps(edge, below)
    holes = find_holes(edge.stamp, distance)
    # While a localiser is silent, the odometry below it carries the robot. That will do if it
    # needed little correction afterwards, and had no time or no way in which to drift.
    for step in np.flatnonzero(holes.pause & (distance <= JUMP_DISTANCE)) if edge.corrects else ():
        start, end = edge.stamp[step : step + 2]
        holes.gap[step] = end - start > BREAK_SECONDS and _drove(below, start, end)
    stretches = (steps_of(edge.stamp, which) for which in (holes.gap, holes.jump, holes.pause))
    gaps, jumps, pauses = stretches
    return gaps, jumps, pauses


def _drove(edges: Sequence[_Edge], start: float, end: float) -> bool:
    position = _chain(edges, np.linspace(start, end, PROBES))[0]
    return bool(np.ptp(position, axis=0).max() > MAX_REST_DISTANCE)


def _poses(edges: Sequence[_Edge], frame: str, stamps: Floats) -> Poses:
    position, rotation = _chain(edges, stamps)
    return Poses(stamps, position[:, :2], rotations.yaw_of(rotation), frame)


def _chain(edges: Sequence[_Edge], stamps: Floats) -> Transform:
    position, rotation = edges[0].at(stamps)
    for edge in edges[1:]:
        step, turn = edge.at(stamps)
        position += rotations.rotate(rotation, step)
        rotation = rotations.multiply(rotation, turn)
    return position, rotation


def _steps(edge: _Edge, below: Sequence[_Edge]) -> Floats:
    """How far each change of one edge moves the robot.

    The edge's own translation would mislead: far from the origin of `odom`, a small correction of
    the heading changes map>odom by metres while the robot stays where it is. A localiser's turns
    count as well.
    """
    steps = [np.empty(0)]
    for first in range(0, len(edge.stamp) - 1, BATCH):
        stamps = edge.stamp[first : first + BATCH + 1]
        position, rotation = edge.at(stamps)
        step = np.diff(position, axis=0)
        if below:
            robot = _chain(below, stamps[1:])[0]
            step += rotations.rotate(rotation[1:], robot) - rotations.rotate(rotation[:-1], robot)
        cosine = np.minimum(np.abs((rotation[1:] * rotation[:-1]).sum(axis=1)), 1)
        arc = 2 * np.arccos(cosine) * TURN_RADIUS * edge.corrects
        steps.append(np.maximum(np.hypot(step[:, 0], step[:, 1]), arc))
    return np.concatenate(steps)


def _record_clock(edge: _Edge) -> Clock:
    """Pair stamps with record times by the least delayed message of each second."""
    delay = edge.recorded - edge.stamp
    second = np.floor(edge.stamp)
    order = np.lexsort((delay, second))
    quickest = order[np.unique(second[order], return_index=True)[1]]
    stamps = edge.stamp[quickest]
    return Clock(stamps, np.maximum.accumulate(edge.recorded[quickest]) - stamps)
