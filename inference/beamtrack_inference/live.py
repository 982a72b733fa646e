"""From arriving sweeps to a position at any time. `predict` and the service both run this.

Each arrival makes a `Job`, `solve` turns jobs into `Fix`es, and the position at time T is read
from the fix with the latest arrival not after T.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from beamtrack_collector.records import BREAK_SECONDS, Floats, Names, Poses, wrap_angle
from beamtrack_inference.estimator import Estimates, Window
from beamtrack_inference.model import Model
from beamtrack_inference.observations import Observations

WARM_UP_SWEEPS = 3
COASTING_AFTER = 2.0
LOST_AFTER = 10.0
ODOMETRY_GAP = 0.5
"""Odometry is followed across gaps of up to this many seconds."""
ODOMETRY_SLIP = 0.03
"""Of the distance driven."""
ODOMETRY_DRIFT = 0.002
"""Metres per root second, also at rest."""


@dataclass(frozen=True, slots=True, eq=False)
class Track:
    """Calibrated estimates of one station, with how far to trust each."""

    estimates: Estimates
    status: Names
    """(n,) warming_up, tracking, coasting or lost."""
    age: Floats
    """(n,) Seconds from the nearest sweep that the estimate could use."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            Estimates.concatenate([part.estimates for part in parts]),
            np.concatenate([part.status for part in parts]),
            np.concatenate([part.age for part in parts]),
        )


def status_at(age: Floats, fresh: str) -> Names:
    """The status of estimates that were `fresh` at the time of their sweep."""
    stale = "coasting" if fresh == "tracking" else fresh
    names = np.array([fresh, stale, "lost"], dtype=object)
    return names[np.searchsorted([COASTING_AFTER, LOST_AFTER], age)]


@dataclass(frozen=True, slots=True, eq=False)
class Fix:
    """One forecast, calibrated, with its status."""

    arrival: float
    newest: float
    """The time of the newest sweep."""
    estimates: Estimates
    status: str
    speed: float
    uses_odometry: bool
    state: Any

    def at(self, times: Floats, odometry: Poses) -> Track:
        """The estimates at `times`. Each uses only the odometry up to its own time."""
        estimates = self._forecast(times)
        if self.uses_odometry and len(odometry):
            self._follow(odometry, estimates)
        age = times - self.newest
        return Track(estimates, status_at(age, self.status), age)

    def _forecast(self, times: Floats) -> Estimates:
        known = self.estimates
        place = np.interp(times, known.time, np.arange(len(known)))
        before = place.astype(np.int64)
        after, share = np.minimum(before + 1, len(known) - 1), place - before

        def blend(column: Floats) -> Floats:
            return np.asarray((column[before].T * (1 - share) + column[after].T * share).T)

        beyond = np.maximum(times - known.time[-1], 0)
        turn = wrap_angle(known.yaw[after] - known.yaw[before])
        return Estimates(
            times,
            blend(known.xy),
            wrap_angle(known.yaw[before] + share * turn),
            blend(known.velocity) * (beyond == 0)[:, None],
            blend(known.covariance) + ((self.speed * beyond) ** 2 / 2)[:, None, None] * np.eye(2),
            blend(known.yaw_variance),
        )

    def _follow(self, odometry: Poses, estimates: Estimates) -> None:
        """Dead-reckon from the pose at the newest sweep, in place, where odometry reaches."""
        times = estimates.time
        odometry = odometry.between(self.newest - 2 * ODOMETRY_GAP, times[-1] + 1e-6)
        moment = np.array([self.newest])
        start, origin = self._forecast(moment), odometry.at(moment, ODOMETRY_GAP)
        turn = start.yaw[0] - origin.yaw[0]
        if np.isnan(turn):
            return
        latest = np.searchsorted(odometry.time, times + 1e-6) - 1
        since = times - odometry.time[latest]
        rows = (latest > 0) & (odometry.time[latest] >= self.newest) & (since <= ODOMETRY_GAP)
        now, then = odometry[latest[rows]], odometry[latest[rows] - 1]
        to_map = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
        velocity = (now.xy - then.xy) @ to_map / (now.time - then.time)[:, None]
        moved = (now.xy - origin.xy) @ to_map + velocity * since[rows, None]
        across = moved[:, ::-1] * (-1, 1)
        noise = ODOMETRY_SLIP**2 * (moved**2).sum(axis=1)
        noise += ODOMETRY_DRIFT**2 * (times[rows] - self.newest)
        estimates.xy[rows] = start.xy + moved
        estimates.yaw[rows] = wrap_angle(now.yaw + turn)
        estimates.velocity[rows] = velocity
        estimates.yaw_variance[rows] = start.yaw_variance
        estimates.covariance[rows] = (
            start.covariance
            + start.yaw_variance * across[:, :, None] * across[:, None, :]
            + noise[:, None, None] * np.eye(2)
        )


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """The sweeps that one station had at one arrival."""

    arrival: float
    recent: Observations
    """Those of the 30 s up to the newest."""
    window: Window

    @classmethod
    def at(
        cls,
        arrival: float,
        model: Model,
        sweeps: Observations,
        odometry: Poses,
        previous: Fix | None = None,
    ) -> Self:
        """`sweeps` holds one with this arrival, and may hold later ones: they are left out."""
        arrived = sweeps[sweeps.arrival <= arrival]
        newest = float(arrived.time[-1])
        continues = previous is not None and newest - previous.newest <= BREAK_SECONDS
        window = Window(
            arrived.between(newest - model.estimator.context, newest),
            odometry.between(newest - BREAK_SECONDS, arrival),
            previous.state if previous and continues else None,
        )
        return cls(arrival, arrived.between(newest - BREAK_SECONDS, newest), window)


def solve(model: Model, jobs: Sequence[Job]) -> list[Fix]:
    """Run the model on all jobs at once. A stateful model takes one job of a station at a time."""
    fixes = []
    forecasts = model.estimator.forecast([job.window for job in jobs])
    for job, forecast in zip(jobs, forecasts, strict=True):
        if model.familiarity.is_strange(job.recent):
            status = "lost"
        elif len(job.recent) < WARM_UP_SWEEPS or not forecast.sure:
            status = "warming_up"
        else:
            status = "tracking"
        odometry = job.window.odometry.time
        driven = len(odometry) > 0 and job.arrival - odometry[-1] <= ODOMETRY_GAP
        covariance = forecast.estimates.covariance * model.calibration(
            smooth=False, odometry=driven
        )
        fixes.append(
            Fix(
                arrival=job.arrival,
                newest=float(job.recent.time[-1]),
                estimates=replace(forecast.estimates, covariance=covariance),
                status=status,
                speed=model.card.speed,
                uses_odometry=model.estimator.uses_odometry,
                state=forecast.state,
            )
        )
    return fixes
