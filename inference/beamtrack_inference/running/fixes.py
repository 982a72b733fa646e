"""From arriving sweeps to a position at any time. `predict` and the service both run this.

Each arrival makes a `Job`, `solve` turns jobs into `Fix`es, and the position at time T is read
from the fix with the latest arrival not after T.
"""

from array import array
from bisect import bisect_left, bisect_right
from cmath import rect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf, isfinite, isnan
from typing import NamedTuple, Self

from beamtrack_collector.records import BREAK_SECONDS, Floats, Poses, wrap_angle
from beamtrack_inference.core.estimator import Estimates, Follower, Verdict, Window
from beamtrack_inference.core.model import Model
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.core.odometry import NO_ODOMETRY, ODOMETRY_GAP, leg_between
from beamtrack_inference.running.rows import (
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
from beamtrack_inference.running.trust import (
    TOO_FEW,
    UNFAMILIAR,
    Dispute,
    dispute_limit,
    held_against,
    never_surer,
    status_at,
)

WARM_UP_SWEEPS = 3
ODOMETRY_SLIP = 0.03
"""Of the distance driven."""
ODOMETRY_DRIFT = 0.002
"""Metres per root second, also at rest."""


class Fix(NamedTuple):
    """One forecast, calibrated, with its status.

    It is read one time at once, for which plain floats are ten times as quick as numpy.
    """

    arrival: float
    newest: float
    """The time of the newest sweep."""
    table: "array[float]"
    """The forecast's rows, one after another."""
    verdict: Verdict
    model: Model

    def at(self, times: Floats, odometry: Poses) -> Track:
        return Track.of_rows([self.row(time, odometry) for time in times.tolist()])

    def row(self, time: float, odometry: Poses) -> Row:
        """The estimate at `time`, using only the odometry up to then."""
        driven = len(odometry) and self.verdict.wheels and self.model.estimator.uses_odometry
        reckoned, age = self._follow(odometry, time) if driven else None, time - self.newest
        status = status_at(age, self.verdict, reckoned=reckoned is not None)
        return Row._make([*(reckoned or self._forecast(time)), age, *status, self.verdict])

    def is_finite(self) -> bool:
        """In all but the heading, which may be unknown."""
        return isfinite(
            sum(sum(self.table[column::WIDTH]) for column in (TIME, X, Y, VX, VY, XX, XY, YY))
        )

    def until(self, end: float) -> "Fix":
        """The same up to `end`, without the rows that nothing can read any more."""
        times = self.table[::WIDTH]
        first = max(bisect_right(times, min(self.newest, self.arrival)) - 1, 0)
        last = bisect_left(times, max(end, self.newest)) + 1
        return self._replace(table=self.table[first * WIDTH : last * WIDTH])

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
        referee = self.model.referee
        leg = referee and leg_between(odometry, self.newest, time, time, referee.top_speed)
        _, x, y, yaw, _, _, xx, xy, yy, yaw_variance = self._forecast(self.newest)
        if not leg or isnan(yaw):
            return None
        # Positions as complex numbers, so that turning into the map frame is a product.
        moved = complex(leg.forward, leg.sideways) * rect(1, yaw)
        velocity = complex(leg.speed, leg.side_speed) * rect(1, yaw + leg.turn)
        dx, dy = moved.real, moved.imag
        noise = ODOMETRY_SLIP**2 * abs(moved) ** 2 + ODOMETRY_DRIFT**2 * abs(time - self.newest)
        return [
            time,
            x + dx,
            y + dy,
            wrap_angle(yaw + leg.turn),
            velocity.real,
            velocity.imag,
            xx + yaw_variance * dy * dy + noise,
            xy - yaw_variance * dx * dy,
            yy + yaw_variance * dx * dx + noise,
            yaw_variance,
        ]


@dataclass(slots=True, eq=False)
class Memory:
    """What the referee remembers of one station. A new model, or a break, wipes it."""

    start: tuple[Floats, Floats] | None = None
    """A pose and its covariance to begin from."""
    model: Model | None = None
    newest: float = -inf
    follower: Follower | None = None
    dispute: Dispute = field(default_factory=lambda: Dispute(-inf))

    def advance(self, model: Model, newest: float) -> Follower | None:
        if model is not self.model or newest - self.newest > BREAK_SECONDS:
            self.model, self.dispute = model, Dispute(newest)
            self.follower = model.referee.follower() if model.referee else None
            if self.follower and self.start:
                self.follower.start_at(*self.start)
        self.newest, self.start = newest, None
        return self.follower


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """What one station had at one arrival."""

    arrival: float
    recent: Observations
    """The sweeps of the 30 s up to the newest."""
    odometry: Poses
    memory: Memory
    most: int | None = None
    """How many new sweeps the referee has time for, if not all."""

    @classmethod
    def at(cls, arrival: float, sweeps: Observations, odometry: Poses, memory: Memory) -> Self:
        """`sweeps` holds one with this arrival, and may hold later ones: they are left out."""
        arrived = sweeps if sweeps.arrival.max() <= arrival else sweeps[sweeps.arrival <= arrival]
        newest = arrived.time.item(-1)
        recent = arrived.between(newest - BREAK_SECONDS, newest)
        return cls(arrival, recent, odometry.between(newest - 2 * BREAK_SECONDS, arrival), memory)

    @property
    def newest(self) -> float:
        return self.recent.time.item(-1)

    def window(self, seconds: float, *, odometry: bool) -> Window:
        sweeps = self.recent.between(self.newest - seconds, self.newest)
        return Window(sweeps, self.odometry if odometry else NO_ODOMETRY)


def solve(model: Model, jobs: Sequence[Job]) -> list[Fix]:
    """Run the model on all jobs at once. Those of one station come in order of arrival."""
    estimator = model.estimator
    checks = [_check(model, job) for job in jobs]
    if estimator is model.referee:
        answers = [(estimates, verdict) for estimates, verdict in checks if estimates]
    else:
        windows = [
            job.window(estimator.context, odometry=verdict.wheels)
            for job, (_, verdict) in zip(jobs, checks, strict=True)
        ]
        found = zip(jobs, estimator.forecast(windows), checks, strict=True)
        answers = [_checked(model, job, own, *check) for job, own, check in found]
    return [
        Fix(job.arrival, job.newest, array("d", as_table(estimates).tobytes()), verdict, model)
        for job, (estimates, verdict) in zip(jobs, answers, strict=True)
    ]


def _check(model: Model, job: Job) -> tuple[Estimates | None, Verdict]:
    """The referee's calibrated forecast, if there is a referee, and the verdict."""
    estimates, verdict = None, Verdict()
    if follower := job.memory.advance(model, job.newest):
        window = Window(job.recent, job.odometry if model.estimator.uses_odometry else NO_ODOMETRY)
        estimates, verdict = follower.follow(window, job.most)
        stamps = window.odometry.time
        driven = verdict.wheels and len(stamps) > 0 and job.arrival - stamps[-1] <= ODOMETRY_GAP
        estimates.covariance[:] *= model.calibration(smooth=False, odometry=driven)
    elif model.familiarity and model.familiarity.is_strange(job.recent):
        verdict = UNFAMILIAR
    elif len(job.recent) < WARM_UP_SWEEPS:
        verdict = TOO_FEW
    return estimates, verdict


def _checked(
    model: Model, job: Job, own: Estimates, referee: Estimates | None, verdict: Verdict
) -> tuple[Estimates, Verdict]:
    if referee is None:
        factor = model.calibration(smooth=False, odometry=False)
        return replace(own, covariance=own.covariance * factor), verdict
    if own.time[-1] < referee.time[-1]:  # the position is held, while the referee's moves on
        own = own.held_until(referee.time)
    own, distance = held_against(own, referee)
    apart = distance.item(
        min(int(own.time.searchsorted(job.newest)), len(own) - 1)
    ) > dispute_limit(model)
    return never_surer(own, job.newest), job.memory.dispute.judge(verdict, job.newest, apart=apart)
