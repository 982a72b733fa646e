"""What the service tells a robot. The client shares these, so they import no numpy."""

from dataclasses import dataclass
from math import cos, floor, sin
from typing import Any, Literal

Status = Literal["warming_up", "tracking", "coasting", "lost"]
RouterFault = Literal["silent", "swapped", "misfit"]
Origin = Literal["live", "replay", "simulated"]

UNKNOWN_VARIANCE = 1e6
"""What ROS filters take for "not measured"."""
PLANAR_VARIANCE = 1e-6
"""Of height, roll and pitch. Not zero, which would make the matrix singular."""
TRUSTED: tuple[Status, ...] = ("tracking", "coasting")
OWN_HEIGHT = 6.0e-11
"""Metres. The ROS node gives its poses and transforms exactly this z. That moves nothing, and tells
them from a localiser's, live and in a bag, so that they never become labels."""


@dataclass
class Estimate:
    """Where a station is at `time`. Units are metres, radians and Unix seconds.

    `velocity` and the 2 x 2 `covariance` are along the map's axes. `age` is the time since the
    newest sweep used. Steer by it only while `status` is `tracking`, or briefly `coasting`.
    `reason` says why it is not, or else what the position does without.
    """

    time: float
    x: float
    y: float
    yaw: float | None
    velocity: list[float]
    covariance: list[list[float]]
    yaw_variance: float | None
    age: float
    status: Status
    reason: str | None


@dataclass
class Position(Estimate):
    """An estimate, with whose it is and where it comes from. `server_time` is the service's now."""

    station: str
    frame_id: str
    origin: Origin
    model_id: str
    server_time: float

    def as_ros(self) -> dict[str, Any]:
        """The fields of a ROS 2 `geometry_msgs/PoseWithCovarianceStamped`."""
        (xx, xy), (yx, yy) = self.covariance
        yaw = UNKNOWN_VARIANCE if self.yaw_variance is None else self.yaw_variance
        covariance = [
            *(xx, xy, 0.0, 0.0, 0.0, 0.0),
            *(yx, yy, 0.0, 0.0, 0.0, 0.0),
            *(0.0, 0.0, PLANAR_VARIANCE, 0.0, 0.0, 0.0),  # z
            *(0.0, 0.0, 0.0, PLANAR_VARIANCE, 0.0, 0.0),  # roll
            *(0.0, 0.0, 0.0, 0.0, PLANAR_VARIANCE, 0.0),  # pitch
            *(0.0, 0.0, 0.0, 0.0, 0.0, yaw),
        ]
        half, seconds = (self.yaw or 0.0) / 2, floor(self.time)
        stamp = {"sec": seconds, "nanosec": int((self.time - seconds) * 1e9)}
        pose = {
            "position": {"x": self.x, "y": self.y, "z": 0.0},
            "orientation": {"x": 0.0, "y": 0.0, "z": sin(half), "w": cos(half)},
        }
        return {
            "header": {"stamp": stamp, "frame_id": self.frame_id},
            "pose": {"pose": pose, "covariance": covariance},
        }


@dataclass
class Station:
    """A station that has been heard. `rate` is in sweeps a second, `age` in seconds."""

    id: str
    status: Status
    rate: float
    age: float
    origin: Origin
