"""The one interface behind `predict`, `evaluate` and `serve`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from beamtrack_collector.records import Floats, Poses, Rows, Singles
from beamtrack_inference.core.observations import Observations

ODOMETRY_GAP = 0.5
"""Odometry is followed across gaps of up to this many seconds."""


def interpolate(times: Floats, nodes: Floats, rows: Floats | Singles) -> Floats:
    """Linearly between the nodes, and held beyond them."""
    return np.column_stack([np.interp(times, nodes, column) for column in rows.T])


@dataclass(frozen=True, slots=True, eq=False)
class Estimates:
    """Where one station is at n ascending times."""

    time: Floats
    xy: Floats
    """(n, 2) Always finite."""
    yaw: Floats
    """(n,) NaN where the model gives no heading."""
    velocity: Floats
    """(n, 2) In the map frame."""
    covariance: Floats
    """(n, 2, 2) Of `xy`, positive definite. The model file holds a factor that calibrates it."""
    yaw_variance: Floats
    """(n,) NaN where `yaw` is."""

    @classmethod
    def of_positions(cls, time: Floats, xy: Floats) -> Self:
        """For a model that gives only positions. Calibration sets the size of the circle."""
        unknown = np.full(len(time), np.nan)
        velocity = np.gradient(xy, time, axis=0) if len(time) > 1 else np.zeros_like(xy)
        return cls(time, xy, unknown, velocity, np.tile(np.eye(2), (len(time), 1, 1)), unknown)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(part.columns() for part in parts), strict=True)))

    def columns(self) -> tuple[Floats, ...]:
        return self.time, self.xy, self.yaw, self.velocity, self.covariance, self.yaw_variance

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*(column[rows] for column in self.columns()))


@dataclass(frozen=True, slots=True, eq=False)
class Window:
    """What is known of one station when a sweep arrives."""

    sweeps: Observations
    """At least one: those that have arrived, from `context` seconds before the newest."""
    odometry: Poses
    """Up to the latest arrival, and for the 30 s before it. Often empty."""
    state: Any = None
    """That of the station's previous forecast; None at the start and after a break or reset."""


@dataclass(frozen=True, slots=True, eq=False)
class Forecast:
    """A model's answer to a window. It stands until the next sweep arrives."""

    estimates: Estimates
    """From the newest sweep's time, or earlier, to a few seconds past it. Rows in between are
    interpolated; after the last, the position is held while the covariance grows."""
    sure: bool = True
    """False while the model hesitates between places."""
    state: Any = None
    """Handed back with the next window. A model never changes a state that it gave out."""


class Estimator(Protocol):
    """A trained model, ready to run. It knows nothing of files or HTTP, and needs no torch."""

    context: float
    """How many seconds of sweeps a window holds; at most 30."""
    stateful: bool
    """If so, one station's windows are given one at a time, each with the state before it."""
    uses_odometry: bool
    """If so, odometry since the newest sweep also moves the forecast's pose at that sweep."""

    def forecast(self, windows: Sequence[Window]) -> list[Forecast]:
        """One forecast per window. None depends on the rest of the batch."""

    def smooth(self, sweeps: Observations, odometry: Poses, times: Floats) -> Estimates:
        """Estimates at `times` from all the sweeps of one stretch without a break."""


@dataclass(frozen=True)
class Weights:
    """All that training gives, and all that an estimator is built from."""

    arrays: dict[str, NDArray[Any]]
    """Numeric arrays. An ONNX graph is an array of bytes."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold."""
    findings: dict[str, Any] = field(default_factory=dict)
    """What training learnt that people want to read, as JSON values; `info` prints it."""
