"""Runs the fingerprinting baselines in numpy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beamtrack_collector.records import Floats, Integers, Poses
from beamtrack_inference.core.estimator import Estimates, Weights, Window, interpolate
from beamtrack_inference.core.observations import Observations

CONTEXT = 2.0
"""A fingerprint holds each router's latest sweep, if it is at most this many seconds old."""
NEIGHBOURS = 5
CHUNK = 512


def fingerprints(sweeps: Observations, rows: Integers, fill: Floats) -> Floats:
    """(rows, channels * sectors) The fingerprint at each row.

    `fill` is (channels, sectors), and stands in for what was missed or is too old.
    """
    columns = []
    for channel, missed in enumerate(fill):
        own_rows = np.where(sweeps.channel == channel, np.arange(len(sweeps)), -1)
        latest = np.maximum.accumulate(own_rows)[rows]
        fresh = (latest >= 0) & (sweeps.time[rows] - sweeps.time[latest] <= CONTEXT)
        snr = sweeps.snr[latest]
        columns.append(np.where(fresh[:, None] & ~np.isnan(snr), snr, missed))
    return np.hstack(columns)


@dataclass
class FingerprintRegressor:
    """Live, the newest fingerprint's position stands. Smooth, positions are interpolated."""

    weights: Weights
    context: float = CONTEXT
    uses_odometry: bool = False

    def forecast(self, windows: Sequence[Window]) -> list[Estimates]:
        fill = self.weights.arrays["fill"]
        xy = self.locate(np.vstack([fingerprints(w.sweeps, np.array([-1]), fill) for w in windows]))
        return [
            Estimates.of_positions(window.sweeps.time[-1:], position[None])
            for window, position in zip(windows, xy, strict=True)
        ]

    def smooth(self, sweeps: Observations, odometry: Poses, times: Floats) -> Estimates:
        xy = self.locate(fingerprints(sweeps, np.arange(len(sweeps)), self.weights.arrays["fill"]))
        return Estimates.of_positions(times, interpolate(times, sweeps.time, xy))

    def locate(self, snr: Floats) -> Floats:
        arrays = self.weights.arrays
        scaled = (snr - arrays["centre"]) / arrays["scale"]
        pieces = [self._regress(scaled[row : row + CHUNK]) for row in range(0, len(snr), CHUNK)]
        return np.asarray(np.concatenate(pieces) + arrays["origin"])

    def _regress(self, scaled: Floats) -> Floats:
        arrays, settings = self.weights.arrays, self.weights.settings
        if settings["method"] == "fcnn":
            for layer in range(settings["layers"]):
                scaled = np.maximum(scaled, 0) if layer else scaled
                scaled = scaled @ arrays[f"weight{layer}"] + arrays[f"bias{layer}"]
            return scaled
        distance = arrays["norms"] - 2 * scaled @ arrays["frames"].T
        if settings["method"] == "knn":
            nearest = np.argpartition(distance, NEIGHBOURS - 1, axis=1)[:, :NEIGHBOURS]
            return np.asarray(arrays["xy"][nearest].mean(axis=1))
        distance += (scaled**2).sum(axis=1, keepdims=True)
        return np.asarray(np.exp(-settings["gamma"] * distance) @ arrays["dual"] + arrays["bias"])


load = FingerprintRegressor
