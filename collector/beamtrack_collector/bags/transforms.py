"""Composes a chain of transforms as tf2 does: each edge is interpolated alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector import rotations
from beamtrack_collector.bags.messages import POSITION, RECORDED, ROTATION, STAMP
from beamtrack_collector.bags.samples import Samples
from beamtrack_collector.records import MAX_METRES, Floats, Poses
from beamtrack_collector.resampling import BATCH, Clock, Motion, distinct_rows, find_holes

Transform = tuple[Floats, Floats]
"""(n, 3) translations and (n, 4) rotations"""

TURN_RADIUS = 1.0
"""Metres. A localiser's correction of the heading is measured as an arc of this radius."""


@dataclass(frozen=True)
class Hop:
    """An edge of the tree, with the direction in which a chain crosses it."""

    name: str
    samples: Samples
    static: bool
    reversed: bool = False


class _Edge:
    def __init__(self, hop: Hop, source: str) -> None:
        self.hop, table = hop, hop.samples.rows()
        rotation = rotations.normalised(table[:, ROTATION])
        valid = (np.abs(table[:, POSITION]) < MAX_METRES).all(axis=1) & ~np.isnan(rotation[:, 0])
        if not valid.any():
            raise BeamtrackError(f"{source}: {hop.name} holds only NaN or zero quaternions")
        rows = np.flatnonzero(valid)
        if hop.static:
            kept = rows[-1:]
        else:
            kept = rows[distinct_rows(table[rows, STAMP], table[rows, POSITION], source)]
        self.repeats = 0 if hop.static else len(rows) - len(kept)
        self.stamp, self.recorded = table[kept, STAMP], table[kept, RECORDED]
        self._position, self._rotation = table[kept, POSITION], rotation[kept]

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


def compose(hops: Sequence[Hop], frame: str, source: str) -> Motion:
    """The motion of the chain's last frame in its first. At least one hop is not static."""
    edges = [_Edge(hop, source) for hop in hops]
    moving = [edge for edge in edges if not edge.hop.static]
    span = (max(edge.stamp[0] for edge in moving), min(edge.stamp[-1] for edge in moving))
    if span[0] > span[1]:
        spans = (f"{e.hop.name} from {e.stamp[0]:.1f} to {e.stamp[-1]:.1f}" for e in moving)
        raise BeamtrackError(
            f"{source}: its transforms share no moment ({', '.join(spans)}); "
            "their publishers use different clocks, so check use_sim_time"
        )
    holes = [
        find_holes(edge.stamp, _steps(edge, edges[index + 1 :], corrects=edge is not moving[-1]))
        for index, edge in enumerate(edges)
        if edge in moving
    ]
    gaps, jumps = map(np.concatenate, zip(*holes, strict=True))
    repeats = sum(edge.repeats for edge in moving)
    at = partial(_poses, edges, frame)
    return Motion(source, at, span, gaps, jumps, repeats, _record_clock(moving[-1]))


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


def _steps(edge: _Edge, below: Sequence[_Edge], *, corrects: bool) -> Floats:
    """How far each change of one edge moves the robot.

    The edge's own translation would mislead: far from the origin of `odom`, a small correction of
    the heading changes map>odom by metres while the robot stays where it is. `corrects` marks a
    localiser's edge, whose turns count as well.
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
        arc = 2 * np.arccos(cosine) * TURN_RADIUS * corrects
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
