"""The default DDND, ready to run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beamtrack_collector.records import BREAK_SECONDS, Floats, Poses
from beamtrack_inference.core.estimator import Estimates, Weights, Window, interpolate
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.core.odometry import NO_ODOMETRY, top_speed
from beamtrack_inference.models.ddnd.default.bearings import Bearings
from beamtrack_inference.models.ddnd.default.bins import (
    FORECAST_TIMES,
    LIVE_BINS,
    SMOOTH_BINS,
    Feed,
    bin_windows,
    controls,
    driven,
)
from beamtrack_inference.models.ddnd.onnx_graph import WINDOWS_AT_ONCE, Graph

SMOOTHED_AT_ONCE = 16
PHASES = 4
"""A smooth track is the mean over this many placements of the bins' edges."""


class Feeder(NamedTuple):
    """Makes the network's inputs. A model of format 1 has no bearings, and reads no odometry."""

    step: float
    bearings: Bearings | None
    stride: float

    def feed(self, windows: Sequence[Window], ends: Sequence[float], bins: int) -> Feed:
        feed = bin_windows([window.sweeps for window in windows], ends, self.step, bins)
        if not self.bearings:
            return feed
        before, top = self.step * np.arange(bins, -1, -1), top_speed(self.stride / self.step)
        pairs = zip(windows, ends, strict=True)
        paths, headings = zip(
            *(driven(w.odometry, end - before, w.sweeps.time, top) for w, end in pairs), strict=True
        )
        feed |= controls(feed, np.stack(paths, axis=1), np.concatenate(headings))
        return feed | {"readings": self.bearings.read(feed["snr"], feed["channel"])}


class DefaultEstimator:
    def __init__(self, weights: Weights) -> None:
        scales, arrays = weights.settings["scales"], weights.arrays
        self._live, self._smooth = Graph(arrays["live"]), Graph(arrays["smooth"])
        self._step, self._origin = float(scales["step"]), np.array(scales["origin"])
        bearings = Bearings(arrays["shapes"], arrays["pattern_of"]) if "shapes" in arrays else None
        self.feeder = Feeder(self._step, bearings, scales.get("stride", 0.0))
        self._heading = 1.0 if scales["heading"] else np.nan
        self._live_widening, self._smooth_widening = weights.settings.get("widening", (1.0, 1.0))
        self._ahead = FORECAST_TIMES * self._step
        self.context = min(LIVE_BINS * self._step, BREAK_SECONDS)
        self.uses_odometry = bool(bearings and scales["heading"])

    def forecast(self, windows: Sequence[Window]) -> list[Estimates]:
        forecasts = []
        for first in range(0, len(windows), WINDOWS_AT_ONCE):
            some = windows[first : first + WINDOWS_AT_ONCE]
            ends = [window.sweeps.time.item(-1) for window in some]
            (rows,) = self._live(self.feeder.feed(some, ends, LIVE_BINS))
            columns = self._columns(rows.astype(np.float64), self._live_widening)
            for end, *own in zip(ends, *columns, strict=True):
                forecasts.append(Estimates(end + self._ahead, *own))
        return forecasts

    def smooth(self, sweeps: Observations, odometry: Poses, times: Floats) -> Estimates:
        rows = self._smoothed(Window(sweeps, odometry), times, output=0)
        return Estimates(times, *self._columns(rows, self._smooth_widening))

    def latent(self, sweeps: Observations, times: Floats) -> Floats:
        """(len(times), size) The latent trajectory behind the smooth track."""
        return self._smoothed(Window(sweeps, NO_ODOMETRY), times, output=1)

    def _smoothed(self, whole: Window, times: Floats, output: int) -> Floats:
        start = whole.sweeps.time[0]
        count = int((whole.sweeps.time[-1] - start) / self._step) + 3
        total = np.zeros(1)
        for phase in range(PHASES):
            edge = -(phase + 0.5) / PHASES * self._step
            rows = self._from_edge(
                whole, start + edge, count, output, phase * SMOOTH_BINS // (2 * PHASES)
            )
            nodes = edge + np.arange(len(rows)) * (self._step * count / len(rows))
            total = total + interpolate(times - start, nodes, rows)
        return total / PHASES

    def _from_edge(self, whole: Window, edge: float, count: int, output: int, shift: int) -> Floats:
        """The rows of so many bins, from windows that overlap by half and count most midway."""
        hop, span = SMOOTH_BINS // 2, SMOOTH_BINS * self._step
        lasts = np.arange(hop - 1 - shift, count + SMOOTH_BINS - 1, hop)
        parts = []
        for first in range(0, len(lasts), SMOOTHED_AT_ONCE):
            ends = edge + lasts[first : first + SMOOTHED_AT_ONCE] * self._step
            windows = [
                Window(whole.sweeps.between(end - span, end), whole.odometry) for end in ends
            ]
            parts.append(
                self._smooth(self.feeder.feed(windows, ends.tolist(), SMOOTH_BINS))[output]
            )
        rows = np.concatenate(parts, axis=1).swapaxes(0, 1)
        each = rows.shape[1] // SMOOTH_BINS
        rows = rows * np.sin(np.pi * (np.arange(rows.shape[1])[:, None] + 0.5) / rows.shape[1]) ** 2
        blended: Floats = (rows[:-1, hop * each :] + rows[1:, : hop * each]).reshape(
            -1, rows.shape[2]
        )
        return blended[shift * each : (shift + count) * each]

    def _columns(self, rows: Floats, widening: float) -> tuple[Floats, ...]:
        return (
            rows[..., :2] + self._origin,
            np.arctan2(rows[..., 9], rows[..., 8]) * self._heading,
            rows[..., 2:4],
            rows[..., 4:8].reshape(*rows.shape[:-1], 2, 2) * widening,
            rows[..., 10] * self._heading,
        )
