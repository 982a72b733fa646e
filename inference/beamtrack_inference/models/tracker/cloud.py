"""Weighted particles that descend from one search of the whole area."""

from math import log
from typing import Any, NamedTuple, Self

import numpy as np

from beamtrack_collector.records import Singles
from beamtrack_inference.models.tracker.particles import POSE, YAW, X, Y, resample, wrapped

_PADDING, _FLOOR = 1 + 1e-3 * np.eye(3), 1e-10 * np.eye(3)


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

    @classmethod
    def of(
        cls,
        particles: Singles,
        weights: Singles,
        log_odds: float,
        born: int,
        radius: float,
        fewest: int,
    ) -> Self:
        """Soften the weights until the `fewest` effective particles are left."""
        while weights @ weights > 1 / fewest:
            weights = weights**0.7
            weights /= weights.sum()
        return cls(
            particles, weights, log_odds, born, *best_place(particles[:YAW], weights, radius)
        )

    @property
    def settled(self) -> bool:
        return self.support >= 0.8


def normalised(log_weights: Singles) -> tuple[Singles, float]:
    """Weights that add up to 1, and the logarithm of their mean before."""
    top = float(log_weights.max())
    # The floor keeps products clear of subnormal numbers, which are slow.
    weights = np.exp(np.maximum(log_weights - top, -30))
    total = float(weights.sum())
    return weights / total, top + log(total / len(weights))


def best_place(xy: Singles, weights: Singles, radius: float) -> tuple[Singles, float]:
    """The mean of the heaviest cluster of (2, n) points, and its weight."""
    centre, support = _recentred(xy, weights, xy @ weights, radius)
    if support > 0.9:
        return centre, support
    some = xy[:, resample(weights, 64)]
    gaps = np.square(some[:, :, None] - some[:, None]).sum(axis=0)
    densest = some[:, np.exp(gaps / -(radius**2)).sum(axis=0).argmax()]
    return _recentred(xy, weights, _recentred(xy, weights, densest, radius)[0], radius)


def blur(cloud: Cloud, size: float) -> Singles:
    """(3, 3) Turns normal noise into a jitter of the poses that is shaped like the cloud.

    Resampling loses variety, the more so the fewer particles count. A jitter of this shape puts it
    back where the sweeps leave room, such as along a ray with the heading that suits it.
    """
    offset = cloud.particles[POSE] - cloud.particles[POSE, cloud.weights.argmax(), None]
    offset[YAW] = wrapped(offset[YAW])
    weights = cloud.weights * (offset[X] ** 2 + offset[Y] ** 2 < 0.5) * (np.abs(offset[YAW]) < 0.5)
    weights /= weights.sum()
    offset -= (offset @ weights)[:, None]
    covariance = (offset * weights) @ offset.T * _PADDING + _FLOOR
    scale = size * float(cloud.weights @ cloud.weights) ** 0.25
    return np.asarray(np.linalg.cholesky(covariance) * scale, dtype=np.float32)


def mean_heading(particles: Singles, weights: Singles) -> tuple[float, float]:
    """The circular mean and a variance that is right for small spreads."""
    cos, sin = float(np.cos(particles[YAW]) @ weights), float(np.sin(particles[YAW]) @ weights)
    return float(np.arctan2(sin, cos)), max(2 * (1 - np.hypot(cos, sin)), 1e-6)


def _recentred(xy: Singles, weights: Singles, centre: Any, radius: float) -> tuple[Singles, float]:
    """The mean and the weight of the points within `radius` of `centre`."""
    offset = np.square(xy - centre[:, None])
    near = weights * (offset[0] + offset[1] < radius**2)
    support = float(near.sum())
    return (xy @ near / support if support else centre), support
