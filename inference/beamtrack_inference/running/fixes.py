"""From arriving sweeps to a position at any time. `predict` and the service both run this.

Each arrival makes a `Job`, `solve` turns jobs into `Fix`es, and the position at time T is read
from the fix with the latest arrival not after T.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from math import cos, isfinite, isnan, sin
from typing import Any, NamedTuple, Self

from beamtrack_api.answers import Status
from beamtrack_collector.records import BREAK_SECONDS, Floats, Poses, wrap_angle
from beamtrack_inference.core.estimator import ODOMETRY_GAP, Window
from beamtrack_inference.core.model import Model
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.running.rows import (
    COVARIANCE,
    TIME,
    VX,
    VY,
    WIDTH,
    XX,
    XY,
    YAW,
    YY,
    Row,
    Track,
    X,
    Y,
    as_table,
)

WARM_UP_SWEEPS = 3
COASTING_AFTER = 2.0
LOST_AFTER = 10.0
ODOMETRY_SLIP = 0.03
"""Of the distance driven."""
ODOMETRY_DRIFT = 0.002
"""Metres per root second, also at rest."""
SAME_TIME = 1e-6


def status_at(age: float, fresh: Status) -> Status:
    """The status of an estimate that was `fresh` at the time of its sweep."""
    if age > LOST_AFTER:
        return "lost"
    return "coasting" if age > COASTING_AFTER and fresh == "tracking" else fresh


class Fix(NamedTuple):
    """One forecast, calibrated, with its status.

    It is read one time at once, for which plain floats are ten times as quick as numpy.
    """

    arrival: float
    newest: float
    """The time of the newest sweep."""
    table: "array[float]"
    """The forecast's rows, one after another."""
    status: Status
    model: Model
    state: Any

    def at(self, times: Floats, odometry: Poses) -> Track:
        return Track.of_rows([self.row(time, odometry) for time in times.tolist()])

    def row(self, time: float, odometry: Poses) -> Row:
        """The estimate at `time`, using only the odometry up to then."""
        driven = len(odometry) and self.model.estimator.uses_odometry
        numbers = (driven and self._follow(odometry, time)) or self._forecast(time)
        age = time - self.newest
        return Row._make([*numbers, age, status_at(age, self.status)])

    def is_finite(self) -> bool:
        """In all but the heading, which may be unknown."""
        return isfinite(
            sum(sum(self.table[column::WIDTH]) for column in (TIME, X, Y, VX, VY, XX, XY, YY))
        )

    def until(self, end: float) -> "Fix":
        """The same up to `end`, without the state and the rows that nothing can read any more."""
        times = self.table[::WIDTH]
        first = max(bisect_right(times, min(self.newest, self.arrival)) - 1, 0)
        last = bisect_left(times, max(end, self.newest)) + 1
        return self._replace(table=self.table[first * WIDTH : last * WIDTH], state=None)

    def _forecast(self, time: float) -> list[float]:
        table = self.table
        after = bisect_right(table[::WIDTH], time) * WIDTH
        if 0 < after < len(table):
            early, late = table[after - WIDTH : after], table[after : after + WIDTH]
            share = (time - early[TIME]) / (late[TIME] - early[TIME])
            late[YAW] = early[YAW] + wrap_angle(late[YAW] - early[YAW])
            row = [a + share * (b - a) for a, b in zip(early, late, strict=True)]
        else:
            row = table[-WIDTH:].tolist() if after else table[:WIDTH].tolist()
            if (beyond := time - row[TIME]) > 0:
                spread = (self.model.card.speed * beyond) ** 2 / 2
                row[VX] = row[VY] = 0.0
                row[XX], row[YY] = row[XX] + spread, row[YY] + spread
        row[TIME], row[YAW] = time, wrap_angle(row[YAW])
        return row

    def _follow(self, odometry: Poses, time: float) -> list[float] | None:
        """Dead-reckon from the pose at the newest sweep, if odometry reaches from there."""
        stamps = odometry.time
        latest = int(stamps.searchsorted(time + SAME_TIME)) - 1
        before = int(stamps.searchsorted(self.newest + SAME_TIME, "right")) - 1
        if latest < max(before, 1) or before < 0:
            return None

        def pose(row: int) -> tuple[float, float, float, float]:
            xy = odometry.xy
            return stamps.item(row), xy.item(row, 0), xy.item(row, 1), odometry.yaw.item(row)

        now, then = pose(latest), pose(latest - 1)
        since, step = time - now[TIME], now[TIME] - then[TIME]
        if since > ODOMETRY_GAP:
            return None
        # Odometry lags: the sweep may be newer than the latest pose, which then is carried on.
        early, late = (pose(before), pose(before + 1)) if before < latest else (then, now)
        if late[TIME] - early[TIME] > ODOMETRY_GAP:
            return None
        share = (self.newest - early[TIME]) / (late[TIME] - early[TIME])
        _, x, y, yaw, _, _, xx, xy, yy, yaw_variance = self._forecast(self.newest)
        turn = yaw - early[YAW] - share * wrap_angle(late[YAW] - early[YAW])
        if isnan(turn + now[YAW]):
            return None
        # Positions as complex numbers, so that turning into the map frame is a product.
        to_map = complex(cos(turn), sin(turn))
        start, end, last, previous = (complex(p[X], p[Y]) for p in (early, late, now, then))
        velocity = to_map * (last - previous) / step
        moved = to_map * (last - start - share * (end - start)) + velocity * since
        dx, dy = moved.real, moved.imag
        noise = ODOMETRY_SLIP**2 * abs(moved) ** 2 + ODOMETRY_DRIFT**2 * abs(time - self.newest)
        spin = wrap_angle(now[YAW] - then[YAW]) / step if step <= ODOMETRY_GAP else 0.0
        return [
            time,
            x + dx,
            y + dy,
            wrap_angle(now[YAW] + turn + spin * since),
            velocity.real,
            velocity.imag,
            xx + yaw_variance * dy * dy + noise,
            xy - yaw_variance * dx * dy,
            yy + yaw_variance * dx * dx + noise,
            yaw_variance,
        ]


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
        arrived = sweeps if sweeps.arrival.max() <= arrival else sweeps[sweeps.arrival <= arrival]
        newest = float(arrived.time[-1])
        continues = (
            previous and previous.model is model and newest - previous.newest <= BREAK_SECONDS
        )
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
        status: Status
        if model.familiarity.is_strange(job.recent):
            status = "lost"
        elif len(job.recent) < WARM_UP_SWEEPS or not forecast.sure:
            status = "warming_up"
        else:
            status = "tracking"
        odometry = job.window.odometry.time
        driven = len(odometry) > 0 and job.arrival - odometry[-1] <= ODOMETRY_GAP
        table = as_table(forecast.estimates)
        table[:, COVARIANCE] *= model.calibration(smooth=False, odometry=driven)
        newest = float(job.recent.time[-1])
        packed = array("d", table.tobytes())
        fixes.append(Fix(job.arrival, newest, packed, status, model, forecast.state))
    return fixes
