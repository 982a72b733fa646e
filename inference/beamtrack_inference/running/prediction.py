"""A model run over a recording: each station's track, and the rows of `track.csv`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording
from beamtrack_inference.core.model import Model, mode
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.running.rows import Track
from beamtrack_inference.running.suitability import check_inputs, check_map
from beamtrack_inference.running.tracks import track


@dataclass
class Run:
    """One model on one recording, a station at a time."""

    model: Model
    recording: Recording
    station: str | None = None
    """None means all of them."""
    odometry: bool = True
    progress: Progress = lambda *_: None
    notes: dict[str, None] = field(default_factory=dict)
    """What was ignored, in order, filled as the run goes."""

    def __post_init__(self) -> None:
        check_map(self.model.card.map, self.recording)
        every = self.recording.stations if self.station is None else []
        self.stations = every or [self.recording.station(self.station)]

    def columns(self, *, smooth: bool) -> Iterator[dict[str, NDArray[Any]]]:
        """The columns of `track.csv`, in batches."""
        rows = 0
        for station in self.stations:
            for piece in self.track(station, smooth=smooth):
                estimates = piece.estimates
                rows += len(estimates)
                yield {
                    "time": estimates.time,
                    "station": np.full(len(estimates), station, dtype=object),
                    "x": estimates.xy[:, 0].round(4),
                    "y": estimates.xy[:, 1].round(4),
                    "status": piece.status,
                    "yaw": estimates.yaw.round(4),
                    "vx": estimates.velocity[:, 0].round(4),
                    "vy": estimates.velocity[:, 1].round(4),
                    "cov_xx": estimates.covariance[:, 0, 0].astype(np.float32),
                    "cov_xy": estimates.covariance[:, 0, 1].astype(np.float32),
                    "cov_yy": estimates.covariance[:, 1, 1].astype(np.float32),
                    "age": piece.age.round(3),
                    "frame": np.full(len(estimates), self.model.card.frame, dtype=object),
                    "reason": np.where(piece.reason.astype(bool), piece.reason, ""),
                }
        if not rows:
            raise BeamtrackError(f"{self.recording.path}: its usable sweeps span less than 0.1 s")

    def track(self, station: str, *, smooth: bool = False) -> Iterator[Track]:
        sweeps = self.recording.sweeps(station)
        several = len(self.recording.stations) > 1
        source = f"{self.recording.path} ({station})" if several else str(self.recording.path)
        self.notes |= dict.fromkeys(check_inputs(self.model.inputs, sweeps, source))
        observations = self.model.inputs.observe(sweeps)
        odometry = self.recording.odometry(station) if self.driven else NO_ODOMETRY
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            share = (self.stations.index(station) + done / len(observations)) / len(self.stations)
            self.progress(share, f"{mode(smooth=smooth, odometry=False)}, {station}")

        return track(self.model, observations, odometry, smooth=smooth, advance=advance)

    @property
    def driven(self) -> bool:
        return self.odometry and self.model.estimator.uses_odometry
