"""The published DDND and the RNN baselines, ready to run."""

from collections.abc import Iterator, Sequence

import numpy as np

from beamtrack_collector.records import Floats, Poses, Singles
from beamtrack_inference.core.estimator import Estimates, Weights, Window, interpolate
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.models.ddnd.onnx_graph import WINDOWS_AT_ONCE, Graph
from beamtrack_inference.models.ddnd.paper.sequences import PATH_TIMES, Layout, padded


class PaperEstimator:
    """These models give only positions: calibration sets the size of the circle around them."""

    uses_odometry = False

    def __init__(self, weights: Weights) -> None:
        self._graph = Graph(weights.arrays["graph"])
        self._layout = Layout(**weights.settings["layout"])
        self._origin = np.array(self._layout.origin)
        self.context = self._layout.window
        self._offsets = PATH_TIMES * self.context
        self._blank = Estimates.of_positions(self._offsets, np.zeros((len(PATH_TIMES), 2)))

    def forecast(self, windows: Sequence[Window]) -> list[Estimates]:
        forecasts = []
        blank = self._blank
        for time, path, _ in self._run([window.sweeps for window in windows]):
            xy = path + self._origin
            if self._layout.kind == "ddnd":
                velocity = np.empty_like(xy)
                velocity[:-1] = (xy[1:] - xy[:-1]) / self._offsets[1]
                velocity[-1] = velocity[-2]
                estimates = Estimates(time, xy, blank.yaw, velocity, blank.covariance, blank.yaw)
            else:
                # An RNN answers only at sweeps, so its last answer stands for one more window.
                held = time[-1] + np.array([0.0, self.context])
                estimates = Estimates.of_positions(held, xy[[-1, -1]])
            forecasts.append(estimates)
        return forecasts

    def smooth(self, sweeps: Observations, odometry: Poses, times: Floats) -> Estimates:
        """Each time is answered by one of a row of windows that do not overlap, as in the paper."""
        windows = self._layout.tile(sweeps)
        starts = [window.time[-1 if self._layout.extrapolates else 0] for window in windows]
        nodes, paths = [], []
        for (time, xy, _), start, after in zip(
            self._run(windows), starts, [*starts[1:], np.inf], strict=True
        ):
            own = (time >= start) & (time <= start + self.context) & (time < after)
            nodes.append(time[own])
            paths.append(xy[own])
        xy_at = interpolate(times, np.concatenate(nodes), np.concatenate(paths))
        return Estimates.of_positions(times, xy_at + self._origin)

    def latent(self, sweeps: Observations, times: Floats) -> Floats:
        """(len(times), size) The latent trajectory of one window (figure 14)."""
        time, _, latent = next(self._run([sweeps]))
        return interpolate(times, time, latent)

    def _run(self, windows: Sequence[Observations]) -> Iterator[tuple[Floats, Singles, Singles]]:
        """Each window's times, positions and latent states."""
        for first in range(0, len(windows), WINDOWS_AT_ONCE):
            batch = windows[first : first + WINDOWS_AT_ONCE]
            outputs = self._graph({"steps": padded([self._layout.steps(part) for part in batch])})
            for sweeps, xy, latent in zip(batch, *outputs, strict=True):
                time = (
                    sweeps.time[0] + self._offsets if self._layout.kind == "ddnd" else sweeps.time
                )
                yield time, xy[: len(time)], latent[: len(time)]
