"""Weighted particles that descend from one search of the whole area."""

from typing import NamedTuple

import numpy as np

from beamtrack_collector.records import Singles
from beamtrack_inference.tracker.particles import YAW, resample


class Cloud(NamedTuple):
    particles: Singles
    weights: Singles
    """They add up to 1."""
    log_odds: float
    """Against the leading cloud."""
    born: int
    """The step at which the search began."""
    centre: Singles
    """(2,) The best place."""
    support: float
    """The weight of the particles at that place."""


def best_place(xy: Singles, weights: Singles, radius: float) -> tuple[Singles, float]:
    """The mean of the heaviest cluster of (2, n) points, and its weight."""
    centre = xy @ weights
    near = _near(xy, centre, radius) * weights
    if (support := float(near.sum())) > 0.9:
        return xy @ near / support, support
    some = xy[:, resample(weights, 64)]
    gaps = np.square(some[:, :, None] - some[:, None]).sum(axis=0)
    centre = some[:, np.exp(gaps / -(radius**2)).sum(axis=0).argmax()]
    for _ in range(2):
        near = _near(xy, centre, radius) * weights
        support = float(near.sum())
        centre = xy @ near / support
    return centre, support


def mean_heading(particles: Singles, weights: Singles) -> tuple[float, float]:
    """The circular mean and a variance that is right for small spreads."""
    cos, sin = float(np.cos(particles[YAW]) @ weights), float(np.sin(particles[YAW]) @ weights)
    return float(np.arctan2(sin, cos)), max(2 * (1 - np.hypot(cos, sin)), 1e-6)


def _near(xy: Singles, centre: Singles, radius: float) -> Singles:
    offset = np.square(xy - centre[:, None])
    near: Singles = offset[0] + offset[1] < radius**2
    return near
