"""The default DDND, ready to run."""

from collections.abc import Sequence

import numpy as np

from beamtrack_collector.records import BREAK_SECONDS, Floats, Poses
from beamtrack_inference.core.estimator import Estimates, Weights, Window, interpolate
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.models.ddnd.default.bins import (
    FORECAST_TIMES,
    LIVE_BINS,
    SMOOTH_BINS,
    bin_windows,
)
from beamtrack_inference.models.ddnd.onnx_graph import WINDOWS_AT_ONCE, Graph

PHASES = 4
"""A smooth track is the mean over this many placements of the bins' edges."""


class DefaultEstimator:
    uses_odometry = False

    def __init__(self, weights: Weights) -> None:
        scales = weights.settings["scales"]
        self._live, self._smooth = Graph(weights.arrays["live"]), Graph(weights.arrays["smooth"])
        self._step, self._origin = float(scales["step"]), np.array(scales["origin"])
        self._heading = 1.0 if scales["heading"] else np.nan
        self._live_widening, self._smooth_widening = weights.settings.get("widening", (1.0, 1.0))
        self._ahead = FORECAST_TIMES * self._step
        self.context = min(LIVE_BINS * self._step, BREAK_SECONDS)

    def forecast(self, windows: Sequence[Window]) -> list[Estimates]:
        forecasts = []
        for first in range(0, len(windows), WINDOWS_AT_ONCE):
            sweeps = [window.sweeps for window in windows[first : first + WINDOWS_AT_ONCE]]
            ends = [part.time[-1] for part in sweeps]
            (rows,) = self._live(bin_windows(sweeps, ends, self._step, LIVE_BINS))
            columns = self._columns(rows.astype(np.float64), self._live_widening)
            for end, *own in zip(ends, *columns, strict=True):
                forecasts.append(Estimates(end + self._ahead, *own))
        return forecasts

    def smooth(self, sweeps: Observations, odometry: Poses, times: Floats) -> Estimates:
        rows = self._smoothed(sweeps, times, output=0)
        return Estimates(times, *self._columns(rows, self._smooth_widening))

    def latent(self, sweeps: Observations, times: Floats) -> Floats:
        """(len(times), size) The latent trajectory behind the smooth track."""
        return self._smoothed(sweeps, times, output=1)

    def _smoothed(self, sweeps: Observations, times: Floats, output: int) -> Floats:
        start = sweeps.time[0]
        count = int((sweeps.time[-1] - start) / self._step) + 3
        total = np.zeros(1)
        for phase in range(PHASES):
            edges = (np.arange(count) - (phase + 0.5) / PHASES) * self._step
            rows = self._at_edges(
                sweeps, start + edges, output, shift=phase * SMOOTH_BINS // (2 * PHASES)
            )
            total = total + interpolate(times - start, edges, rows)
        return total / PHASES

    def _at_edges(self, sweeps: Observations, edges: Floats, output: int, shift: int) -> Floats:
        """Blend windows that overlap by half, trusting each most in its middle."""
        hop = SMOOTH_BINS // 2
        lasts = np.arange(hop - 1 - shift, len(edges) + SMOOTH_BINS - 1, hop)
        parts = []
        for first in range(0, len(lasts), WINDOWS_AT_ONCE):
            ends = edges[0] + lasts[first : first + WINDOWS_AT_ONCE] * self._step
            windows = [sweeps.between(end - SMOOTH_BINS * self._step, end) for end in ends]
            parts.append(self._smooth(bin_windows(windows, ends, self._step, SMOOTH_BINS))[output])
        taper = np.sin(np.pi * (np.arange(SMOOTH_BINS) + 0.5) / SMOOTH_BINS) ** 2
        rows = np.concatenate(parts, axis=1).swapaxes(0, 1) * taper[:, None]
        blended: Floats = (rows[:-1, hop:] + rows[1:, :hop]).reshape(-1, rows.shape[2])
        return blended[shift : shift + len(edges)]

    def _columns(self, rows: Floats, widening: float) -> tuple[Floats, ...]:
        return (
            rows[..., :2] + self._origin,
            np.arctan2(rows[..., 9], rows[..., 8]) * self._heading,
            rows[..., 2:4],
            rows[..., 4:8].reshape(*rows.shape[:-1], 2, 2) * widening,
            rows[..., 10] * self._heading,
        )
