"""The bodies of requests and answers that only the service needs, with their limits."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from beamtrack_api.answers import Estimate, Origin, Position, Status
from beamtrack_collector.records import MAX_METRES, MAX_SECTORS, Floats, Poses, Sender, wrap_angle
from beamtrack_collector.stream.messages import MAX_SNR, Name, Time
from beamtrack_inference.running.locator import KNOWN_POSE

MAX_SWEEPS = 5_000
MAX_POSES = 10_000
MAX_SPAN_SECONDS = 1_800.0
MAX_VARIANCE = 1e6
LEAST_VARIANCE = 1e-4
"""Of a starting pose. ROS tools often leave the covariance at zero, which no pose deserves."""
ROUNDING = 1e-6

Coordinate = Annotated[float, Field(ge=-MAX_METRES, le=MAX_METRES)]
CovarianceRow = Annotated[
    list[Annotated[float, Field(ge=-MAX_VARIANCE, le=MAX_VARIANCE)]],
    Field(min_length=3, max_length=3),
]
Sector = Annotated[str, Field(pattern=r"^s?[0-9]{1,9}$")]
Snr = Annotated[float, Field(ge=-MAX_SNR, le=MAX_SNR)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)


class Pose(_Request):
    """Wheel odometry, in any frame that stays fixed. `time` is on the service's clock."""

    time: Time
    x: Coordinate
    y: Coordinate
    yaw: Coordinate


def as_poses(poses: list[Pose]) -> Poses:
    """In time order; of several within one millisecond, the last."""
    rows = {(t := round(pose.time, 3)): (t, pose.x, pose.y, pose.yaw) for pose in poses}
    return Poses.from_rows(sorted(rows.values()), "odom")


class Start(_Request):
    """Where a station is now, in the model's frame. Give all of x, y and yaw, or nothing."""

    x: Coordinate | None = None
    y: Coordinate | None = None
    yaw: Coordinate | None = None
    covariance: list[CovarianceRow] = Field(
        default=KNOWN_POSE.tolist(), min_length=3, max_length=3, description="Of x, y and yaw."
    )

    @field_validator("covariance")
    @classmethod
    def _possible(cls, rows: list[list[float]]) -> list[list[float]]:
        matrix = np.array(rows)
        variances, axes = np.linalg.eigh(matrix)
        if not np.allclose(matrix, matrix.T, atol=ROUNDING) or variances[0] < -ROUNDING:
            raise ValueError("must be symmetric and positive semi-definite")
        floored: list[list[float]] = (axes * variances.clip(LEAST_VARIANCE) @ axes.T).tolist()
        return floored

    @model_validator(mode="after")
    def _whole(self) -> Self:
        missing = [name for name in ("x", "y", "yaw") if getattr(self, name) is None]
        if missing and self.model_dump(exclude_unset=True, exclude_none=True):
            raise ValueError(f"a pose needs {' and '.join(missing)} too")
        return self

    def pose(self) -> Floats | None:
        return None if self.yaw is None else np.array([self.x, self.y, wrap_angle(self.yaw)])


class Sweep(_Request):
    """`snr` maps sector numbers to dB; leave a missed sector out, or give null."""

    time: Time
    router: Name | None = Field(None, description="May be left out if the model knows only one.")
    direction: Annotated[int, Field(ge=0, le=1)] | None = None
    sender: Sender = Field("station", description="Which end of the link swept its sectors.")
    snr: dict[Sector, Snr | None] = Field(max_length=MAX_SECTORS, examples=[{"1": 12.5, "2": 7}])


class LocateRequest(_Request):
    """One station's sweeps. With `smooth`, an estimate may use later sweeps too."""

    sweeps: list[Sweep] = Field(min_length=1, max_length=MAX_SWEEPS)
    odometry: list[Pose] = Field([], max_length=MAX_POSES)
    smooth: bool = False


@dataclass
class Located:
    """An estimate at each multiple of 0.1 s; if the sweeps span none, one at the last sweep."""

    positions: list[Estimate]
    frame_id: str
    model_id: str
    ignored_sweeps: int


@dataclass
class Trajectory:
    """A position at each multiple of 0.1 s. Those after `server_time` are predictions."""

    station: str
    origin: Origin
    server_time: float
    positions: list[Position]


@dataclass
class RosPose:
    """`header` and `pose` are those of geometry_msgs/PoseWithCovarianceStamped."""

    header: dict[str, Any]
    pose: dict[str, Any]
    status: Status
    origin: Origin


@dataclass
class Health:
    """`origin` is null until it is pinned or the first window comes."""

    status: Literal["ok"]
    origin: Origin | None
    model_id: str
    server_time: float


@dataclass
class Problem:
    """One line that begins with the name of the field at fault."""

    detail: str
