"""Poses in the plane, and their form in ROS messages."""

from cmath import rect
from math import atan2, cos, isfinite, remainder, sin, tau
from typing import Any, NamedTuple

from .api.answers import OWN_HEIGHT

MAX_METRES = 1e8


class Pose(NamedTuple):
    """Of a child frame in its parent. `place` is x + iy, so that a turn is a product."""

    place: complex
    yaw: float

    def then(self, child: "Pose") -> "Pose":
        return Pose(self.place + child.place * rect(1, self.yaw), wrapped(self.yaw + child.yaw))

    def inverse(self) -> "Pose":
        return Pose(-self.place * rect(1, -self.yaw), -self.yaw)

    def toward(self, other: "Pose", share: float) -> "Pose":
        """Interpolate, turning the short way. A share above 1 extrapolates."""
        turn = wrapped(other.yaw - self.yaw)
        return Pose(self.place + share * (other.place - self.place), self.yaw + share * turn)

    def numbers(self) -> tuple[float, float, float]:
        return self.place.real, self.place.imag, self.yaw


def wrapped(angle: float) -> float:
    return remainder(angle, tau)


def read_pose(position: Any, rotation: Any) -> Pose | None:
    """None for what is no pose, and for what a beamtrack node wrote."""
    x, y, z, w = rotation.x, rotation.y, rotation.z, rotation.w
    # This form holds for a quaternion of any length.
    yaw = atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
    place = complex(position.x, position.y)
    possible = abs(place) < MAX_METRES and isfinite(yaw) and any((x, y, z, w))
    return Pose(place, yaw) if possible and position.z != OWN_HEIGHT else None


def write_pose(pose: Pose, position: Any, rotation: Any) -> None:
    position.x, position.y, position.z = pose.place.real, pose.place.imag, OWN_HEIGHT
    rotation.z, rotation.w = sin(pose.yaw / 2), cos(pose.yaw / 2)
