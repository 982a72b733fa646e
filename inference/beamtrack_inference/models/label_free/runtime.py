"""A trained label-free model: kernel maps from averaged sweeps to positions."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from beamtrack_collector.records import Floats, Poses
from beamtrack_inference.core.estimator import Estimates, Weights, Window
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.models.label_free.features import Features
from beamtrack_inference.models.label_free.kernel import KernelMap, blocks
from beamtrack_inference.models.label_free.keyframes import KEYFRAME_SPACING, thin
from beamtrack_inference.models.label_free.prior import Motion, Prior

FORECAST_TIMES = np.array([0.0, 0.5, 1.0, 2.0, 3.0, 5.0])
"""The times of a forecast after the newest sweep, in time scales."""
CORRELATION_TIME = 8.0
"""Of the motion prior, in time scales."""
TIME_SCALE_KEY = "beat"


def smoothed(time: Floats, xy: Floats, noise: Floats, time_scale: float) -> tuple[Floats, Floats]:
    """The most likely positions and velocities. `noise` is in units of the prior's variance."""
    centre = xy.mean(axis=0)
    places, velocity = Prior(
        Motion.wandering(CORRELATION_TIME * time_scale, 1), time, noise
    ).smooth(xy - centre)
    return places + centre, velocity


def circles(time: Floats, xy: Floats, velocity: Floats, variance: Floats) -> Estimates:
    unknown = np.full(len(time), np.nan)
    return Estimates(time, xy, unknown, velocity, variance[:, None, None] * np.eye(2), unknown)


@dataclass(frozen=True)
class Settings:
    time_scale: float
    """In seconds. A model file holds it under the key TIME_SCALE_KEY."""
    jitter: float
    """The smoother's noise per unit of a position's variance."""
    drift: float
    """The variance of the velocity: t seconds from a sweep, `drift` t^2 adds to a position's."""


class LabelFree:
    uses_odometry = False

    def __init__(
        self, embeddings: Sequence[KernelMap], live: KernelMap, both: KernelMap, settings: Settings
    ) -> None:
        """`live` reads the sweeps before a time, and `both` those on both sides of it.

        Each gives x, y and a log variance; `live` then gives a velocity.
        """
        self._features = Features(embeddings, settings.time_scale)
        self._live, self._both, self._settings = live, both, settings
        self.context = self._features.reach

    def forecast(self, windows: Sequence[Window]) -> list[Estimates]:
        return [self._ahead(window.sweeps) for window in windows]

    def _ahead(self, sweeps: Observations) -> Estimates:
        now = self._live(self._features(sweeps, sweeps.time[-1:], later=False))
        ahead = FORECAST_TIMES * self._settings.time_scale
        xy = now[:, :2] + ahead[:, None] * now[:, 3:]
        variance = np.exp(now[:, 2]) + self._settings.drift * ahead**2
        return circles(sweeps.time[-1] + ahead, xy, now[:, 3:].repeat(len(ahead), 0), variance)

    def smooth(self, sweeps: Observations, odometry: Poses, times: Floats) -> Estimates:
        settings = self._settings
        keyframes = thin(sweeps.time, KEYFRAME_SPACING * settings.time_scale)
        read = np.vstack(
            [
                self._both(self._features(sweeps, keyframes[block]))
                for block in blocks(len(keyframes))
            ]
        )
        # A knot at rest is added beyond each end, since a spline needs at least two.
        knots = np.r_[
            keyframes[0] - settings.time_scale, keyframes, keyframes[-1] + settings.time_scale
        ]
        variance = np.exp(read[:, 2])
        xy, velocity = smoothed(
            keyframes, read[:, :2], settings.jitter * variance, settings.time_scale
        )
        ends = ((1, 1), (0, 0))
        curve = CubicHermiteSpline(knots, np.pad(xy, ends, "edge"), np.pad(velocity, ends))
        held = np.clip(times, knots[0], knots[-1])
        after = np.searchsorted(keyframes, times).clip(max=len(keyframes) - 1)
        age = np.abs(keyframes[[(after - 1).clip(min=0), after]] - times).min(axis=0)
        variance = np.interp(times, keyframes, variance) + settings.drift * age**2 / 4
        return circles(times, curve(held), curve(held, 1), variance)

    def weights(self, findings: dict[str, Any]) -> Weights:
        arrays = self._live.arrays("live") | self._both.arrays("both")
        for channel, embedding in enumerate(self._features.embeddings):
            arrays |= embedding.arrays(f"channel{channel}")
        settings = asdict(self._settings) | {"channels": len(self._features.embeddings)}
        settings[TIME_SCALE_KEY] = settings.pop("time_scale")
        return Weights(arrays, settings, findings)

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        settings = dict(weights.settings)
        names = ["live", "both", *(f"channel{n}" for n in range(settings.pop("channels")))]
        live, both, *embeddings = (KernelMap.from_arrays(weights.arrays, name) for name in names)
        return cls(embeddings, live, both, Settings(settings.pop(TIME_SCALE_KEY), **settings))


load = LabelFree.from_weights
