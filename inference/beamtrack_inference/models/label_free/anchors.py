"""Register a learned chart to the map through a few known points, the anchors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Floats, Poses
from beamtrack_inference.core.estimator import interpolate
from beamtrack_inference.models.label_free.kernel import blocks, squared_distances

Complexes = NDArray[np.complex128]

MAX_ANCHORS = 200
"""More are thinned evenly to this many, since the work grows with the cube of their number."""
MIN_WIDTH_SHARE = 0.01
"""Anchors whose width is below this share of their length are in a line."""
NOISE_VARIANCES = np.array([1e-4, 1e-3, 4e-3, 0.015, 0.06, 0.25])
WARPS = ((0.0, 1.0), *product((0.003, 0.03, 0.3, 3.0), (0.25, 1.0, 4.0)))
"""Each smooth warp's variance, beside a linear part's of 1, and its squared length scale."""
METRIC_SHRINKAGE = 0.02
"""A metric chart needs little but a rotation: its other variances are multiplied by this."""
OFFSET_VARIANCE = 10.0
"""Large, so that a chart may be shifted almost freely."""


def as_complex(xy: Floats) -> Complexes:
    return xy[..., 0] + 1j * xy[..., 1]


def as_pairs(points: Complexes) -> Floats:
    return np.stack([points.real, points.imag], axis=-1)


def usable_anchors(anchors: Poses, *, alone: bool = True) -> Poses:
    """The anchors to use; an error if they stand `alone` and cannot fix a plane."""
    if not (np.isfinite(anchors.time).all() and np.isfinite(anchors.xy).all()):
        raise BeamtrackError("an anchor lacks its time, x or y; fill it in or remove the row")
    anchors = anchors[
        np.unique(np.arange(MAX_ANCHORS) * len(anchors) // MAX_ANCHORS)[: len(anchors)]
    ]
    if not alone:
        return anchors
    if len(anchors) < 3:
        raise BeamtrackError(
            f"{len(anchors)} anchors cannot tie a model to the map; give three or more"
        )
    length, width = np.linalg.svdvals(anchors.xy - anchors.xy.mean(axis=0))
    if width <= MIN_WIDTH_SHARE * length + 1e-6:
        raise BeamtrackError(
            "the anchors lie in a line, which leaves its two sides alike; add one away from it"
        )
    return anchors


@dataclass(frozen=True, eq=False)
class Chart:
    """Coordinates of every keyframe, of which the position should be a simple function."""

    values: Floats
    """(n, k)"""
    metric: bool = False
    """Whether k is 2 and shapes are already true, as they are from odometry."""


class GaussianProcesses:
    """Gaussian processes over one chart, one for each of the WARPS."""

    def __init__(self, chart: Chart, timeline: Floats, at: Floats) -> None:
        centred = chart.values - chart.values.mean(axis=0)
        self.keyframes = centred / np.sqrt(centred.var(axis=0).sum())
        self.anchors = interpolate(at, timeline, self.keyframes)
        self.metric, self.shrinkage = chart.metric, METRIC_SHRINKAGE if chart.metric else 1.0

    def covariances(self, rows: Floats) -> tuple[Complexes, Floats]:
        """The rows' prior covariances with the anchors, (warps, n, a), and variances, (warps, n).

        Positions are complex numbers, which makes a rotation a linear term of its own.
        """
        linear, own = (
            self.shrinkage * rows @ self.anchors.T + 0j,
            self.shrinkage * (rows**2).sum(axis=1),
        )
        if self.metric:
            linear += np.outer(as_complex(rows), as_complex(self.anchors).conj())
            own += (rows**2).sum(axis=1)
        size, length = np.array(WARPS).T[:, :, None]
        warps = np.exp(squared_distances(rows, self.anchors) / (-2 * length[..., None]))
        size = self.shrinkage * size
        return OFFSET_VARIANCE + linear + size[..., None] * warps, OFFSET_VARIANCE + own + size


@dataclass(frozen=True, eq=False)
class Registration:
    xy: Floats
    """(n, 2) Every keyframe's position in the map."""
    variance: Floats
    """(n,) The variance of each coordinate of `xy`."""
    misses: Floats
    """(a,) The distance from each anchor to where the others alone put it."""
    metric_share: float
    """The posterior probability of the metric charts."""


def register(charts: Sequence[Chart], timeline: Floats, at: Floats, known: Floats) -> Registration:
    """Average Gaussian processes from chart to map, each weighted by its evidence.

    The keyframes are at the times `timeline`, and the `known` positions at the times `at`.
    Twenty points are too few to choose one of hundreds of settings, hence the average. The
    amplitude of each process is integrated out, under Jeffreys' prior.
    """
    families = [GaussianProcesses(chart, timeline, at) for chart in charts]
    centre, count = as_complex(known).mean(), len(known)
    target = as_complex(known) - centre
    values, vectors = np.linalg.eigh([each.covariances(each.anchors)[0] for each in families])
    # Axes from here on: chart, warp, noise, anchor.
    noises = np.outer([each.shrinkage for each in families], NOISE_VARIANCES)[:, None, :, None]
    values = np.maximum(values, 0)[:, :, None] + noises
    dual = ((target @ vectors.conj())[:, :, None] / values) @ vectors.mT
    diagonal = (1 / values) @ np.abs(vectors.mT) ** 2
    energy = (dual @ target.conj()).real[..., None]
    log_determinant = np.log(values).sum(axis=-1, keepdims=True)
    weights = softmax(-(count - 1) * np.log(energy) - log_determinant)
    # Leave-one-out residuals in closed form, each under the evidence of the other anchors.
    energy_without = np.maximum(energy - np.abs(dual) ** 2 / diagonal, 1e-12 * energy)
    evidence_without = -(count - 2) * np.log(energy_without) - log_determinant - np.log(diagonal)
    misses = (softmax(evidence_without, axis=(0, 1, 2)) * dual / diagonal).sum(axis=(0, 1, 2))

    mean = np.zeros(len(timeline), dtype=complex)
    square = np.zeros(len(mean))
    for (index, family), block in product(enumerate(families), blocks(len(mean))):
        across, own = family.covariances(family.keyframes[block])
        means = dual[index] @ across.mT
        explained = (1 / values[index]) @ np.abs(across @ vectors[index]).mT ** 2
        remaining = np.maximum(own[:, None] - explained, 0) + noises[index]
        spread = remaining * energy[index] / (count - 2)
        mean[block] += (weights[index] * means).sum(axis=(0, 1))
        square[block] += (weights[index] * (np.abs(means) ** 2 + spread)).sum(axis=(0, 1))
    variance = (square - np.abs(mean) ** 2) / 2
    # The mean variance may not be less than the leave-one-out residuals show.
    variance *= max(1, np.mean(np.abs(misses) ** 2) / 2 / variance.mean())
    metric_share = float(weights[[chart.metric for chart in charts]].sum())
    return Registration(as_pairs(centre + mean), variance, np.abs(misses), metric_share)


def refuse_outlier(anchors: Poses, misses: Floats) -> None:
    """A typing error in one anchor would bend the whole map."""
    worst = int(misses.argmax())
    others = np.delete(anchors.xy, worst, axis=0)
    if len(others) >= 5 and misses[worst] > 2 * np.linalg.norm(np.ptp(others, axis=0)):
        raise BeamtrackError(
            f"the anchor at time {anchors.time[worst]:.1f} is {misses[worst]:.1f} m from where "
            "the others put it; correct its x and y or remove it"
        )


def miss_findings(anchors: Poses, misses: Floats) -> dict[str, object]:
    """For `info`. The misses of routers may follow those of the anchors."""
    findings: dict[str, object] = {
        "anchors": len(anchors),
        "anchor_mean_miss_m": round(float(misses.mean()), 3),
        "anchor_worst_miss_m": round(float(misses.max()), 3),
    }
    if (worst := misses.argmax()) < len(anchors):
        findings["anchor_worst_time"] = f"{anchors.time[worst]:.1f}"
    return findings
