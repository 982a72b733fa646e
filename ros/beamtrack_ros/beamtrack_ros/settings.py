"""The node's parameters. Where AMCL has one for the same thing, it has AMCL's name."""

from dataclasses import dataclass, fields
from math import isfinite
from pathlib import Path
from typing import Any, get_args

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from .api.answers import Origin
from .api.client import DEFAULT_URL
from .api.errors import BeamtrackError

CHOICES = {"mode": ("localize", "recover", "label"), "origin": get_args(Origin)}
WANTED = {bool: "true or false", float: "a number", str: "text"}


@dataclass(frozen=True)
class Settings:
    station: str = ""
    url: str = DEFAULT_URL
    collect_url: str = ""
    token_file: str = ""
    origin: Origin = "live"
    mode: str = "localize"
    global_frame_id: str = "map"
    odom_frame_id: str = ""
    base_frame_id: str = ""
    tf_broadcast: bool = True
    transform_tolerance: float = 1.0
    set_initial_pose: bool = False
    initial_pose_x: float = 0.0
    initial_pose_y: float = 0.0
    initial_pose_yaw: float = 0.0
    recovery_distance: float = 1.0

    def token(self) -> str | None:
        """From a file, since any node can read another's parameters."""
        if not self.token_file:
            return None
        try:
            token = Path(self.token_file).expanduser().read_text("utf-8-sig", "replace").strip()
        except OSError as error:
            raise BeamtrackError(f"token_file: {self.token_file}: {error.strerror}") from error
        if not (token and token.isascii() and token.isprintable()):
            raise BeamtrackError(f"token_file: {self.token_file}: is not a keys folder's `token`")
        return token


def declare_settings(node: Node) -> Settings:
    # Typed freely, so that `1` does for 1.0, and for a station of that name.
    descriptor = {"read_only": True, "dynamic_typing": True}
    values = {}
    for field in fields(Settings):
        name = field.name.replace("initial_pose_", "initial_pose.")
        given = node.declare_parameter(name, field.default, ParameterDescriptor(**descriptor)).value
        values[field.name] = _checked(name, given, type(field.default))
    if not values["station"]:
        raise BeamtrackError("station: is not set; give the robot's name from the site file")
    for name in ("transform_tolerance", "recovery_distance"):
        if values[name] < 0:
            raise BeamtrackError(f"{name}: must not be below 0")
    return Settings(**values)


def _checked(name: str, value: Any, kind: Any) -> Any:
    if type(value) is int and kind is not bool:
        value = kind(value)
    if not isinstance(value, kind) or (kind is float and not isfinite(value)):
        raise BeamtrackError(f"{name}: must be {WANTED[kind]}, not {value!r}")
    if name in CHOICES and (value := value.lower()) not in CHOICES[name]:
        raise BeamtrackError(f"{name}: is {value!r}; choose from {', '.join(CHOICES[name])}")
    return value.lstrip("/") if name.endswith("_frame_id") else value
