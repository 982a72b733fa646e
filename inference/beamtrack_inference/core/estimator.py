"""The one interface behind `predict`, `evaluate` and `serve`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from beamtrack_api.answers import RouterFault, Status
from beamtrack_collector.records import Floats, Poses, Rows, Singles
from beamtrack_inference.core.observations import Inputs, Observations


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
    """(n, 2, 2) Of `xy`, positive definite."""
    yaw_variance: Floats
    """(n,) NaN where `yaw` is."""

    @classmethod
    def of_positions(cls, time: Floats, xy: Floats) -> Self:
        """For a model that gives only positions. The referee sets the size of the ellipse."""
        unknown = np.full(len(time), np.nan)
        velocity = np.gradient(xy, time, axis=0) if len(time) > 1 else np.zeros_like(xy)
        return cls(time, xy, unknown, velocity, np.tile(np.eye(2), (len(time), 1, 1)), unknown)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(part.columns() for part in parts), strict=True)))

    def columns(self) -> tuple[Floats, ...]:
        return self.time, self.xy, self.yaw, self.velocity, self.covariance, self.yaw_variance

    def held_until(self, times: Floats) -> Self:
        """With the last position held at those of `times` that come after it."""
        later = times[times > self.time[-1]]
        held = self[np.arange(len(self) + len(later)).clip(max=len(self) - 1)]
        held.time[len(self) :], held.velocity[len(self) :] = later, 0
        return held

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


class Estimator(Protocol):
    """A trained model, ready to run. It has no state, knows no files, and needs no torch."""

    @property
    def context(self) -> float:
        """How many seconds of sweeps a window holds; at most 30."""

    @property
    def uses_odometry(self) -> bool:
        """If so, odometry since the newest sweep also moves the forecast's pose at that sweep."""

    def forecast(self, windows: Sequence[Window]) -> list[Estimates]:
        """For each window, from its newest sweep's time, or earlier, to a few seconds past it.

        Rows in between are interpolated. None depends on the rest of the batch.
        """

    def smooth(self, sweeps: Observations, odometry: Poses, times: Floats) -> Estimates:
        """Estimates at `times` from all the sweeps of one stretch without a break."""


class Verdict(NamedTuple):
    """Whether the sweeps bear a position out."""

    status: Status = "tracking"
    reason: str | None = None
    """In plain words: why it is not to be trusted, or else what it does without."""
    wheels: bool = True
    """False while the odometry is set aside."""
    faults: tuple[tuple[str, RouterFault], ...] = ()
    """The routers at fault, by name."""


class Follower(Protocol):
    """Follows one station from sweep to sweep."""

    def start_at(self, pose: Floats, covariance: Floats) -> None:
        """Begin from x, y and heading, with this (3, 3) covariance, and not from nothing."""

    def follow(self, window: Window, most: int | None = None) -> tuple[Estimates, Verdict]:
        """Take in the window's new sweeps, or only the `most` last to arrive. Give a forecast."""


Advance = Callable[[int], None]
"""Is told how many more sweeps are done. It may raise, to stop the work."""


class Referee(Estimator, Protocol):
    """The tracker, against which the answers of every other kind of model are checked."""

    @property
    def top_speed(self) -> float:
        """Odometry that is quicker than this is at fault."""

    def follower(self) -> Follower: ...

    def review(
        self, sweeps: Observations, odometry: Poses, times: Floats, advance: Advance = ...
    ) -> tuple[Estimates, list[Verdict]]:
        """As `smooth`, with a verdict for each time."""


@dataclass(frozen=True)
class Weights:
    """All that training gives, and all that an estimator is built from."""

    arrays: dict[str, NDArray[Any]]
    """Numeric arrays. An ONNX graph is an array of bytes."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold."""
    findings: dict[str, Any] = field(default_factory=dict)
    """What training learnt that people want to read, as JSON values; `info` prints it."""
    inputs: Inputs = field(default_factory=lambda: Inputs((), ()))
    """The model fills these in."""
