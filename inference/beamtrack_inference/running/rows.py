"""Estimates with their status: one at a time as a `Row`, and many as a `Track`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from beamtrack_api.answers import Status
from beamtrack_collector.records import Floats, Names
from beamtrack_inference.core.estimator import Estimates, Verdict

TIME, X, Y, YAW, VX, VY, XX, XY, YY, YAW_VARIANCE, AGE = range(11)
"""The columns of a table of rows, in the order of `Row`."""
POSITION, VELOCITY = slice(X, Y + 1), slice(VX, VY + 1)
WIDTH = AGE
"""A forecast's table has the columns before the age."""


class Row(NamedTuple):
    """One estimate. `xx`, `xy` and `yy` are its covariance; an unknown heading is NaN."""

    time: float
    x: float
    y: float
    yaw: float
    vx: float
    vy: float
    xx: float
    xy: float
    yy: float
    yaw_variance: float
    age: float
    status: Status
    reason: str | None
    verdict: Verdict
    """The referee's, at the newest sweep. It has the faults."""


@dataclass(frozen=True, slots=True, eq=False)
class Track:
    """Calibrated estimates of one station, with how far to trust each."""

    estimates: Estimates
    status: Names
    """(n,) warming_up, tracking, coasting or lost."""
    reason: Names
    """(n,) Text, or None."""
    age: Floats
    """(n,) Seconds from the nearest sweep that the estimate could use."""
    verdicts: list[Verdict]

    @classmethod
    def of_rows(cls, rows: Sequence[Row]) -> Self:
        table = np.array([row[: AGE + 1] for row in rows], dtype=np.float64).reshape(-1, WIDTH + 1)
        covariance = table[:, [XX, XY, XY, YY]].reshape(-1, 2, 2)
        estimates = Estimates(
            table[:, TIME],
            table[:, POSITION],
            table[:, YAW],
            table[:, VELOCITY],
            covariance,
            table[:, YAW_VARIANCE],
        )
        judged = np.array([(row.status, row.reason) for row in rows], dtype=object).reshape(-1, 2)
        status, reason = judged.T
        return cls(estimates, status, reason, table[:, AGE], [row.verdict for row in rows])

    def rows(self) -> list[Row]:
        columns = as_table(self.estimates).tolist(), self.age.tolist(), self.status, self.reason
        rows = zip(*columns, self.verdicts, strict=True)
        return [Row._make([*numbers, *rest]) for numbers, *rest in rows]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            Estimates.concatenate([part.estimates for part in parts]),
            np.concatenate([part.status for part in parts]),
            np.concatenate([part.reason for part in parts]),
            np.concatenate([part.age for part in parts]),
            [verdict for part in parts for verdict in part.verdicts],
        )


def as_table(estimates: Estimates) -> Floats:
    table = np.empty((len(estimates), WIDTH))
    table[:, TIME], table[:, POSITION], table[:, YAW] = estimates.time, estimates.xy, estimates.yaw
    table[:, VELOCITY], table[:, XX:YY] = estimates.velocity, estimates.covariance[:, 0]
    table[:, YY], table[:, YAW_VARIANCE] = estimates.covariance[:, 1, 1], estimates.yaw_variance
    return table
