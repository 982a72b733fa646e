"""The bodies of requests and answers that only the service needs, with their limits."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from beamtrack_api.answers import Estimate, Origin, Position, Status
from beamtrack_collector.records import MAX_METRES, MAX_SECTORS, Poses, Sender
from beamtrack_collector.stream.messages import MAX_SNR, Name, Time

MAX_SWEEPS = 5_000
MAX_POSES = 10_000
MAX_SPAN_SECONDS = 1_800.0

Coordinate = Annotated[float, Field(ge=-MAX_METRES, le=MAX_METRES)]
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
