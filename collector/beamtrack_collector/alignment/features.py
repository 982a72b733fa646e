"""Poses and sweeps as vectors, between which a linear map can be fitted."""

import numpy as np

from beamtrack_collector.records import Floats, Poses, Singles, Sweeps

PLACE_SCALE = 0.6
"""Of the route's radius: a move that matters as much as a turn of 1 / HEADING_SCALE radians."""
HEADING_SCALE = 2.0
MIN_RADIUS = 0.05
"""Metres. The route's radius is the RMS distance of the poses from their mean."""
KERNEL_WIDTH = 8.0
"""In squared distances between neighbouring landmarks."""
MIN_EXPONENT = -20
"""Keeps the kernel from underflowing far from a landmark."""
MAX_CANDIDATES = 3000
MANY_SECTORS = 10
"""With more, a sweep's common gain (blockage, fading) can be told from its shape and is ignored."""
FLOOR_QUANTILE = 0.02


def radius_of(poses: Poses) -> float:
    return float(np.sqrt(poses.xy.var(axis=0).sum()))


class Landmarks:
    """Smooth functions of the pose: its nearness to each of some poses spread over the route."""

    def __init__(
        self, route: Poses, count: int, sender: str, place_scale: float = PLACE_SCALE
    ) -> None:
        self._centre = route.xy.mean(axis=0)
        self._metres = place_scale * max(radius_of(route), MIN_RADIUS)
        # A router's sweep follows the bearing from the router, however the robot is turned.
        self._heading_scale = HEADING_SCALE if sender == "station" else 0.0
        points = self._points(route[:: len(route) // MAX_CANDIDATES + 1])
        chosen, distance = [0], np.full(len(points), np.inf)
        for _ in range(count):  # each is the farthest from those before it
            distance = np.minimum(distance, np.square(points - points[chosen[-1]]).sum(axis=1))
            chosen.append(int(distance.argmax()))
        self._landmarks = points[chosen]
        self._width = KERNEL_WIDTH * max(distance.max(), 0.01)

    def nearness(self, poses: Poses) -> Floats:
        """(poses, landmarks) Zero where the place is unknown."""
        points, landmarks = self._points(poses), self._landmarks
        squares = np.square(points).sum(axis=1)[:, None] + np.square(landmarks).sum(axis=1)
        exponent = (2 * points @ landmarks.T - squares) / self._width
        return np.asarray(np.exp(np.maximum(exponent, MIN_EXPONENT)) * np.isfinite(poses.xy[:, :1]))

    def _points(self, poses: Poses) -> Floats:
        heading = self._heading_scale * np.column_stack([np.cos(poses.yaw), np.sin(poses.yaw)])
        points: Floats = np.hstack([(poses.xy - self._centre) / self._metres, heading])
        return np.nan_to_num(points)


def shapes(link: Sweeps) -> Singles:
    """(sweeps, sectors) One link's SNRs about their mean, with the noise floor where missed."""
    heard = link.snr[~np.isnan(link.snr)]
    floor = np.quantile(heard, FLOOR_QUANTILE) if len(heard) else 0
    snr: Singles = np.where(np.isnan(link.snr), floor, link.snr).astype(np.float32)
    if snr.shape[1] > MANY_SECTORS:
        snr -= snr.mean(axis=1, keepdims=True)
    snr -= snr.mean(axis=0)
    return snr
