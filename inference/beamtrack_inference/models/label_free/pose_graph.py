"""The trajectory that best agrees with the odometry and with whatever else is known of it.

Odometry is laid end to end, and then corrected at nodes: each has a place, and the angle by which
the odometry's frame is turned there. Places are complex numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.linalg import spsolve

from beamtrack_collector.records import POSE_RATE, Flags, Floats, Poses, pose_times, wrap_angle
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.odometry import legs_between
from beamtrack_inference.models.label_free.anchors import Complexes, as_pairs
from beamtrack_inference.models.label_free.keyframes import Keyframes

NODE_ROWS = POSE_RATE
TOP_SPEED = 5.0
"""m/s. A quicker step of the odometry is a jump."""
WALK, VEER, TURN_NOISE, REST = 0.015, 0.005, 0.01, 0.1
"""Metres and radians of error after a metre, the share of a turn, and the metres of a second."""
BLIND = 0.5
"""Metres and radians of error from node to node, without odometry."""
OUTLIER = 4.0
"""Standard deviations beyond which a step of the odometry counts for less."""
CALIBRATION = np.array([0.03, 0.03, 0.01, 0.02])
"""The usual sizes of the odometry's lasting errors: shares of distances and of turns, and radians
for each second and for each metre."""
ALIGNING_NODES = 10.0


class Evidence(NamedTuple):
    """Quadratic terms of the log likelihood, about the present trajectory."""

    jacobian: sparse.csr_array
    """(rows, unknowns)"""
    slope: Floats
    """(rows,)"""
    curvature: sparse.csr_array
    """(rows, rows)"""

    @classmethod
    def of_misses(cls, jacobian: sparse.csr_array, misses: Floats, precision: Floats) -> Self:
        """For rows that should each grow by their miss."""
        return cls(jacobian, precision * misses, sparse.diags_array(precision, format="csr"))


@dataclass(frozen=True, eq=False)
class Reckoning:
    """The odometry of all segments at 10 Hz, on the keyframes' timeline."""

    time: Floats
    place: Complexes
    yaw: Floats
    """Not wrapped."""
    blind: Floats
    """How many steps so far had no odometry."""
    nodes: np.ndarray
    """Rows, among them each segment's first and last."""

    @classmethod
    def of(cls, keyframes: Keyframes) -> Self:
        times = [pose_times(part.start - 0.1, part.end + 0.1) for part in keyframes.segments]
        legs, nodes, first = [], [], 0
        for part, own in zip(keyframes.segments, times, strict=True):
            legs += [np.full((1, 6), np.nan), legs_between(part.odometry, own, np.inf, TOP_SPEED)]
            nodes.append(first + np.union1d(np.arange(0, len(own), NODE_ROWS), len(own) - 1))
            first += len(own)
        forward, sideways, turn = np.nan_to_num(every := np.vstack(legs))[:, :3].T
        yaw = turn.cumsum()
        place = np.cumsum((forward + 1j * sideways) * np.exp(1j * (yaw - turn)))
        blind = np.isnan(every[:, 0]).cumsum().astype(np.float64)
        return cls(keyframes.on_timeline(times), place, yaw, blind, np.concatenate(nodes))

    @property
    def usable(self) -> bool:
        """Whether it covers most of the recording, with its headings."""
        return bool(self.known.mean() > 0.5)

    @cached_property
    def known(self) -> Flags:
        """(nodes - 1,) Whether the odometry joins a node to the next."""
        return np.asarray(np.diff(self.blind[self.nodes]) == 0)


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The unknowns: x, y and the angle of each node, the calibration, and any of the caller's."""

    odometry: Reckoning
    place: Complexes
    angle: Floats
    calibration: Floats

    @classmethod
    def along(cls, odometry: Reckoning, timeline: Floats, places: Complexes) -> Self:
        """Through these places, and turned so that the odometry leads their way."""
        place = np.interp(odometry.time[odometry.nodes], timeline, places)
        turns = np.diff(place) * np.diff(odometry.place[odometry.nodes]).conj() * odometry.known
        angle, stretch = np.zeros(len(turns)), np.cumsum(~odometry.known)
        for rows in np.split(np.arange(len(turns)), np.flatnonzero(np.diff(stretch)) + 1):
            smooth = gaussian_filter1d(turns[rows], ALIGNING_NODES)
            moving = np.abs(smooth) >= 0.05 * np.abs(smooth).max()
            angle[rows] = np.interp(rows, rows[moving], np.unwrap(np.angle(smooth[moving])))
        # The step into a stretch is the first of its rows, so each node takes the step before it.
        return cls(odometry, place, np.append(angle[0], angle), np.zeros(len(CALIBRATION)))

    @property
    def time(self) -> Floats:
        return np.asarray(self.odometry.time[self.odometry.nodes])

    @property
    def size(self) -> int:
        return 3 * len(self.place) + len(CALIBRATION)

    def at(self, times: Floats) -> tuple[Complexes, Floats]:
        """Places and headings. The heading is NaN where there is no odometry."""
        odometry, (before, share) = self.odometry, self._between(times)
        told = np.interp(times, odometry.time, odometry.place)
        first, second = (
            self.place[n] + np.exp(1j * self.angle[n]) * (told - odometry.place[odometry.nodes[n]])
            for n in (before, before + 1)
        )
        yaw = np.interp(times, odometry.time, odometry.yaw) + np.interp(
            times, self.time, self.angle
        )
        return first + share * (second - first), np.where(odometry.known[before], yaw, np.nan)

    def jacobian(self, times: Floats) -> sparse.csr_array:
        """(3 len(times), size) Of x, y and heading."""
        before, share = self._between(times)
        rows, shape = np.tile(np.arange(len(times)), 2), (len(times), len(self.place))
        weights = sparse.coo_array(
            (np.r_[1 - share, share], (rows, np.r_[before, before + 1])), shape
        )
        jacobian = sparse.kron(weights, sparse.eye_array(3), format="csr")
        jacobian.resize(3 * len(times), self.size)
        return jacobian

    def near(self, times: Floats, places: Complexes, metres: float) -> Evidence:
        """That it passes these places, with so many metres of error."""
        misses = np.pad(as_pairs(places - self.at(times)[0]), ((0, 0), (0, 1)))
        precision = np.tile([metres**-2, metres**-2, 0], len(times))
        return Evidence.of_misses(self.jacobian(times), misses.ravel(), precision)

    def improved(self, evidence: Sequence[Evidence]) -> tuple[Self, Floats]:
        """After a step of Gauss and Newton's method; and the step of the caller's unknowns."""
        unknowns = evidence[0].jacobian.shape[1]
        terms = [*evidence, self._driven(unknowns)]
        normal = sum(each.jacobian.T @ each.curvature @ each.jacobian for each in terms)
        slope = sum(each.jacobian.T @ each.slope for each in terms)
        damped = sparse.csc_array(normal + 1e-4 * sparse.eye_array(unknowns))
        # In this order the matrix is banded but for its last few rows.
        step = spsolve(damped, slope, permc_spec="NATURAL")
        nodes, calibration, rest = np.split(step, [3 * len(self.place), self.size])
        x, y, angle = nodes.reshape(-1, 3).T
        return type(self)(
            self.odometry,
            self.place + x + 1j * y,
            self.angle + angle,
            self.calibration + calibration,
        ), rest

    def placed(self, factor: complex, shift: complex) -> Self:
        """Turned and stretched about the origin, and then shifted."""
        return replace(self, place=self.place * factor + shift, angle=self.angle + np.angle(factor))

    def label(self, keyframes: Keyframes) -> list[Segment]:
        """The segments, with this for their poses wherever there is odometry."""
        times = [pose_times(part.start - 0.1, part.end + 0.1) for part in keyframes.segments]
        place, yaw = self.at(self.odometry.time)
        rows = np.column_stack([np.concatenate(times), as_pairs(place), wrap_angle(yaw)])
        parts = np.split(rows, np.cumsum(list(map(len, times)))[:-1])
        return [
            replace(segment, poses=Poses.from_rows(own[np.isfinite(own[:, -1])]))
            for segment, own in zip(keyframes.segments, parts, strict=True)
        ]

    def _between(self, times: Floats) -> tuple[np.ndarray, Floats]:
        node = np.interp(times, self.time, np.arange(len(self.place)))
        before = np.minimum(node.astype(int), len(self.place) - 2)
        return before, node - before

    def _driven(self, unknowns: int) -> Evidence:
        """That each step is what the odometry told, and that its lasting errors are small."""
        odometry, count = self.odometry, len(self.place) - 1
        told, turned = (
            np.diff(odometry.place[odometry.nodes]),
            np.diff(odometry.yaw[odometry.nodes]),
        )
        seconds, known, metres = np.diff(self.time), odometry.known, np.abs(told)
        move = told * np.exp(0.5j * (self.angle[1:] + self.angle[:-1])) * known
        causes = np.column_stack([turned, seconds, metres]) * known[:, None]
        misses = np.column_stack(
            [
                as_pairs((1 + self.calibration[0]) * move - np.diff(self.place)),
                causes @ self.calibration[1:] - np.diff(self.angle),
            ]
        )
        by_calibration = np.zeros((count, 3, len(CALIBRATION)))
        by_calibration[:, :2, 0], by_calibration[:, 2, 1:] = -as_pairs(move), -causes
        by_node = np.tile(np.eye(3), (count, 2, 1, 1)) * np.array([-1, 1])[:, None, None]
        by_node[:, :, :2, 2] = -as_pairs(0.5j * move)[:, None]
        columns = (np.arange(count)[:, None] + [0, 1]).ravel()
        steps = sparse.bsr_array((by_node.reshape(-1, 3, 3), columns, 2 * np.arange(count + 1)))
        calibration = by_calibration.reshape(-1, len(CALIBRATION))
        jacobian = sparse.block_array(
            [[steps, sparse.coo_array(calibration)], [None, sparse.eye_array(len(CALIBRATION))]],
            format="csr",
        )
        jacobian.resize(jacobian.shape[0], unknowns)
        variances = np.outer(metres + REST * seconds, np.square([WALK, WALK, VEER]))
        variances[:, 2] += (TURN_NOISE * turned) ** 2
        variances *= 1 + (misses**2 / variances).sum(axis=1, keepdims=True) / OUTLIER**2
        variances[~known] = (BLIND * seconds[~known, None]) ** 2 * [1, 1, 1e4]
        return Evidence.of_misses(
            jacobian,
            np.append(misses, -self.calibration),
            1 / np.append(variances, CALIBRATION**2),
        )
