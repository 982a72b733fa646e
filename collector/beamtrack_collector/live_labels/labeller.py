"""One robot's odometry and map>odom to poses at 10 Hz, by the rules that hold for a bag."""

from math import inf
from typing import NamedTuple

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.bags.messages import POSITION, ROTATION, STAMP
from beamtrack_collector.bags.samples import Samples, Spool
from beamtrack_collector.bags.transforms import Hop, compose
from beamtrack_collector.records import BREAK_SECONDS, KINDS, POSE_RATE, PoseKind, Poses
from beamtrack_collector.rotations import from_yaw

UNSETTLED_SECONDS = 10.0
"""Labels this recent are written again with each batch, since later samples may show a jump."""
BLOCK_SECONDS = 30.0
"""Labels settle so many seconds at once, and become one block of the recording."""
HELD_SECONDS = UNSETTLED_SECONDS + BLOCK_SECONDS + BREAK_SECONDS
MAX_RATE = 100
"""Samples a second that are kept."""
LATE_SECONDS = 5.0
NO_CORRECTION = "the robot sends odometry, but no map>odom; start its localiser"
UNCORRECTED = "map>odom has not changed yet, so it may only pin the odometry; drive on"


class Stretch(NamedTuple):
    """Poses that replace a station's over `span`."""

    station: str
    kind: PoseKind
    span: tuple[float, float]
    poses: Poses


class Labeller:
    def __init__(self, station: str, frame: str, odometry_frame: str) -> None:
        self._station = station
        self.odometry = Poses.from_rows([], odometry_frame)
        self._corrections = Poses.from_rows([], frame)
        self._corrected = False
        self._settled = dict.fromkeys(KINDS, -inf)
        self.newest: Poses = self._corrections
        """The last label, once there is one."""
        self.problem = ""
        """Why there are no labels now."""

    def add(self, odometry: Poses, corrections: Poses) -> None:
        """Samples that are not newer than those held are ignored, so a batch may come twice."""
        self.odometry = _extended(self.odometry, odometry)
        self._corrections = _extended(self._corrections, corrections)

    def stretches(self) -> list[Stretch]:
        """What has changed since the last call."""
        if not len(self.odometry):
            return []
        found, wheels, end = [], _hop("odom>base", self.odometry), self.odometry.time[-1]
        try:
            found += self._stretch("odometry", [wheels], [self.odometry])
            found += self._poses(wheels)
        except BeamtrackError as error:
            self.problem = str(error)
        self.odometry = self.odometry.between(end - HELD_SECONDS, inf)
        self._corrections = self._corrections.between(end - HELD_SECONDS, inf)
        return found

    def _poses(self, wheels: Hop) -> list[Stretch]:
        corrections = self._corrections
        late = not len(corrections) or corrections.time[-1] < self.odometry.time[-1] - LATE_SECONDS
        self.problem = NO_CORRECTION if late else ""
        if not len(corrections):
            return []
        correction = _hop("map>odom", corrections)
        self._corrected |= correction.samples.changes
        if not self._corrected:
            self.problem = self.problem or UNCORRECTED
            return []
        found = self._stretch("poses", [correction, wheels], [corrections, self.odometry])
        if found and len(found[0].poses):
            self.newest = found[0].poses[-1:]
        return found

    def _stretch(self, kind: PoseKind, hops: list[Hop], edges: list[Poses]) -> list[Stretch]:
        start = max(self._settled[kind], *(edge.time[0] for edge in edges))
        end = min(edge.time[-1] for edge in edges)
        if end - start < 1 / POSE_RATE:
            return []
        poses = compose(hops, edges[0].frame, f"the robot's {kind}").resampled().poses
        if end - start > UNSETTLED_SECONDS + BLOCK_SECONDS:
            self._settled[kind] = end - UNSETTLED_SECONDS
        return [Stretch(self._station, kind, (start, end), poses.between(start, end))]


def _extended(held: Poses, new: Poses) -> Poses:
    rows = np.concatenate([held.rows(), new.rows()])
    ticks = np.floor(rows[:, 0] * MAX_RATE)
    return Poses.from_rows(
        rows[np.diff(np.maximum.accumulate(ticks), prepend=-inf) > 0], held.frame
    )


def _hop(name: str, poses: Poses) -> Hop:
    rows = np.zeros((len(poses), ROTATION.stop))
    rows[:, STAMP] = poses.time
    rows[:, POSITION][:, :2] = poses.xy
    rows[:, ROTATION] = from_yaw(poses.yaw)
    samples = Samples(Spool())
    samples.add(rows)
    return Hop(name, samples, static=False)
