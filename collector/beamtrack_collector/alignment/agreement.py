"""How well poses explain sweeps, stretch by stretch.

Each stretch of sweeps is predicted from its poses by a map that was fitted to all the others. Its
gain is the logarithm of the factor by which that cuts the variance: above 0 for right labels in
places that the robot has been to at other times, and below 0 for wrong ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from beamtrack_collector.alignment.features import Landmarks, shapes
from beamtrack_collector.records import (
    BREAK_SECONDS,
    Floats,
    Integers,
    Poses,
    Singles,
    Sweeps,
    runs,
)

MIN_STRETCH_SECONDS = 15.0
MAX_STRETCHES = 200
MIN_SWEEPS = 50
MIN_LANDMARKS, MAX_LANDMARKS, SECONDS_PER_LANDMARK = 30, 100, 8
RIDGE = 1.0
VARIANCE_FLOOR = 0.05
"""As a share of the link's variance. It keeps one nearly exact prediction from counting much."""
CLEAR_GAIN, SLIGHT_GAIN = 4.0, 2.0
"""Standard errors by which some labels predict the sweeps better than others."""
MIN_LIKENESS = 0.15
STEP = 0.2
"""Seconds between the shifts that are tried."""


@dataclass(frozen=True)
class _Link:
    time: Floats
    stretch: Integers
    shapes: Singles
    landmarks: Landmarks
    floor: float


class Agreement:
    """Offsets are pose time minus sweep time, for all stretches or for each."""

    def __init__(self, sweeps: Sweeps, poses: Poses) -> None:
        sweeps, self._poses = sweeps.by_time(), poses
        seconds = np.minimum(np.diff(sweeps.time), BREAK_SECONDS).sum()
        length = max(MIN_STRETCH_SECONDS, seconds / MAX_STRETCHES)
        numbers = (sweeps.time - sweeps.time[:1]) // length
        self.spans = np.array([sweeps.time[rows][[0, -1]] for rows in runs(numbers, 0)]).reshape(
            -1, 2
        )
        """(stretches, 2) The times of the first and the last sweep of each."""
        self.centres = self.spans.mean(axis=1)
        self._usual_count = len(sweeps) / max(len(self.spans), 1)
        count = int(np.clip(seconds / SECONDS_PER_LANDMARK, MIN_LANDMARKS, MAX_LANDMARKS))
        landmarks = {sender: Landmarks(poses, count, sender) for sender in set(sweeps.sender)}
        self._links = []
        for link in sweeps.by_link():
            if len(link) >= MIN_SWEEPS and (values := shapes(link)).any():
                stretch = np.searchsorted(self.spans[:, 1], link.time)
                floor = VARIANCE_FLOOR * float(np.square(values).sum(axis=1).mean())
                self._links.append(
                    _Link(link.time, stretch, values, landmarks[link.sender[0]], floor)
                )

    @property
    def telling(self) -> bool:
        """Whether a sweep is like the one before, as it is if it follows the pose and not noise."""
        alike = sum(float(np.vdot(link.shapes[1:], link.shapes[:-1])) for link in self._links)
        total = sum(float(np.vdot(link.shapes, link.shapes)) for link in self._links)
        return alike > MIN_LIKENESS * total

    def gains(self, offsets: Floats | float) -> Floats:
        """(stretches,) A stretch whose offset is NaN, or that has no poses, gains nothing."""
        gains = np.zeros(len(self.spans))
        for link in self._links:
            for stretch, rows, weights, nearness in self._maps(link, offsets):
                errors = np.square(link.shapes[rows] - nearness @ weights).sum(axis=1)
                gains[stretch] += self._gain(link, rows, errors[:, None])[0]
        return gains

    def surface(self, offsets: Floats | float, tried: Floats) -> Floats:
        """(stretches, tried) The gains of each stretch at each of `tried`, which are STEP apart."""
        gains = np.zeros((len(self.spans), len(tried)))
        fits: dict[int, list[tuple[_Link, slice, Floats]]] = {}
        for link in self._links:
            for stretch, rows, weights, _ in self._maps(link, offsets):
                fits.setdefault(stretch, []).append((link, rows, weights))
        for stretch, maps in fits.items():
            start, end = self.spans[stretch]
            route = self._poses.at(np.arange(start + tried[0], end + tried[-1] + 2 * STEP, STEP))
            nearness = {
                each: each.nearness(route) for each in {link.landmarks for link, *_ in maps}
            }
            for link, rows, weights in maps:
                heard, expected = link.shapes[rows], nearness[link.landmarks] @ weights
                errors = np.square(expected).sum(axis=1) - 2 * heard @ expected.T
                first = np.rint((link.time[rows] - start) / STEP).astype(int)
                errors = np.take_along_axis(errors, first[:, None] + np.arange(len(tried)), axis=1)
                gains[stretch] += self._gain(
                    link, rows, errors + np.square(heard).sum(axis=1)[:, None]
                )
        return gains

    def _maps(
        self, link: _Link, offsets: Floats | float
    ) -> Iterator[tuple[int, slice, Floats, Floats]]:
        """For each stretch: its rows, the map fitted without them, and their input to it."""
        stamps = link.time + np.broadcast_to(offsets, len(self.spans))[link.stretch]
        nearness = link.landmarks.nearness(self._poses.at(stamps))
        gram = nearness.T @ nearness + RIDGE * np.eye(nearness.shape[1])
        moments = nearness.T @ link.shapes
        for rows in runs(link.stretch.astype(np.float64), 0):
            own = nearness[rows]
            weights = np.linalg.solve(gram - own.T @ own, moments - own.T @ link.shapes[rows])
            yield int(link.stretch[rows.start]), rows, weights.astype(np.float64), own

    def _gain(self, link: _Link, rows: slice, errors: Floats) -> Floats:
        """From (sweeps, cases) summed square errors."""
        before = np.square(link.shapes[rows]).sum(axis=1, keepdims=True)
        ratios = (before + link.floor) / (np.maximum(errors, 0) + link.floor)
        return np.asarray(np.log(ratios).sum(axis=0) / self._usual_count)


def lead(gains: Floats, others: Floats | float = 0.0) -> float:
    """How far some stretches' gains exceed others, in standard errors."""
    ahead = gains - others
    ahead = ahead[np.abs(ahead) > 1e-6]
    if len(ahead) < 3:
        return 0.0
    return float(ahead.mean() / (ahead.std(ddof=1) + 1e-9) * np.sqrt(len(ahead)))
