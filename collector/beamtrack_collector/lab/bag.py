"""The ROS 2 bag that the robots of a drive would have recorded."""

from math import ceil, cos, sin
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.bags.writing import BAG_VERSION, LAST_STAMP, MessageWriter
from beamtrack_collector.files import require_writable, whole_file
from beamtrack_collector.lab.faults import MAX_SECONDS
from beamtrack_collector.lab.simulation import Drive, require_within
from beamtrack_collector.progress import Progress
from beamtrack_collector.records import Floats, Poses, wrap_angle

ODOMETRY_RATE = 20
STEPS_PER_SCAN = 4
"""The scanner, and the localiser that follows it, run at 5 Hz."""
STEPS_AT_ONCE = 1200
SCAN_ANGLES = np.radians(np.arange(360.0))
SCAN_RANGE = (0.12, 12.0)
BASE_HEIGHT, SCANNER_HEIGHT = 0.01, 0.17
"""Metres, each above the frame before it."""


def check_bag(path: Path, start: float, clock_offset: float, *, overwrite: bool) -> None:
    """Refuse, before the drive, a bag that could not be written after it."""
    require_within("the start of a drive with a bag", start, 0, LAST_STAMP - MAX_SECONDS)
    latest = LAST_STAMP - MAX_SECONDS - start
    require_within("clock offset", clock_offset, -int(start), int(latest))
    if path.suffix != ".mcap":
        raise BeamtrackError(f"{path}: the robot's bag is an MCAP file; end its name in .mcap")
    require_writable(path, overwrite=overwrite)


def write_bag(
    path: Path,
    drive: Drive,
    seconds: float,
    *,
    scans: bool = False,
    clock_offset: float = 0.0,
    overwrite: bool = False,
    report: Progress = lambda *_: None,
) -> None:
    """Write map>odom>base_footprint>base_link, /odom and perhaps /scan to one MCAP file.

    The robot's clock is `clock_offset` seconds ahead of the sweeps'. Where there are several
    robots, their topics and their frames below `map` begin with the station's name.
    """
    check_bag(path, drive.start, clock_offset, overwrite=overwrite)
    steps = ceil(seconds * ODOMETRY_RATE / STEPS_PER_SCAN) * STEPS_PER_SCAN + 1
    with whole_file(path, overwrite=overwrite) as scratch:
        folder = scratch.with_name("bag")
        with Writer(folder, version=BAG_VERSION, storage_plugin=StoragePlugin.MCAP) as writer:
            messages = MessageWriter(writer)
            nodes = [_RobotNodes(messages, drive, name, scans) for name in drive.robots]
            for first in range(0, steps, STEPS_AT_ONCE):
                report(first / steps, "")
                elapsed = np.arange(first, min(first + STEPS_AT_ONCE, steps)) / ODOMETRY_RATE
                stamps = round((drive.start + clock_offset) * 1e6) + np.rint(elapsed * 1e6)
                for node in nodes:
                    node.prepare(drive.start + elapsed)
                for step, microseconds in enumerate(stamps.astype(np.int64).tolist()):
                    for node in nodes:
                        node.publish(step, microseconds * 1000, first + step == 0)
        next(folder.glob("*.mcap")).replace(scratch)


class _RobotNodes:
    """What one robot publishes. Its messages are built once and changed in place."""

    def __init__(self, messages: MessageWriter, drive: Drive, station: str, scans: bool) -> None:
        self._messages, self._robot = messages, drive.robots[station]
        self._floor = drive.room.floor
        self._prefix = f"{station}/" if len(drive.robots) > 1 else ""
        self._scans = scans
        make = messages.make
        self._stamp = make("builtin_interfaces/Time", 0, 0)
        odom, footprint, link, scanner = (
            self._prefix + frame for frame in ("odom", "base_footprint", "base_link", "base_scan")
        )
        self._mounts = [
            self._edge(footprint, link, BASE_HEIGHT),
            self._edge(link, scanner, SCANNER_HEIGHT),
        ]
        self._correction = self._edge("map", odom)
        self._wheels = self._edge(odom, footprint)
        self._pose = make(
            "geometry_msgs/Pose",
            make("geometry_msgs/Point", 0.0, 0.0, 0.0),
            self._wheels.transform.rotation,
        )
        self._twist = make("geometry_msgs/Twist", self._vector(), self._vector())
        self._odometry = make(
            "nav_msgs/Odometry",
            self._wheels.header,
            footprint,
            make("geometry_msgs/PoseWithCovariance", self._pose, np.zeros(36)),
            make("geometry_msgs/TwistWithCovariance", self._twist, np.zeros(36)),
        )
        self._scan = make(
            "sensor_msgs/LaserScan",
            make("std_msgs/Header", self._stamp, scanner),
            *SCAN_ANGLES[[0, -1, 1]],  # the first and last angle, and the step
            0.0,  # seconds between rays
            STEPS_PER_SCAN / ODOMETRY_RATE,  # seconds between scans
            *SCAN_RANGE,
            np.zeros(0, np.float32),  # ranges
            np.zeros(0, np.float32),  # intensities
        )

    def prepare(self, times: Floats) -> None:
        """Work out the values that `publish` sends at each of these times."""
        poses, odometry = self._robot.poses(times), self._robot.odometry(times)
        interval = 0.01
        ahead = self._robot.odometry(times + interval)
        step = (ahead.xy - odometry.xy) @ [1, 1j] * np.exp(-1j * odometry.yaw)
        speed = np.copysign(np.abs(step), step.real) / interval
        yaw_rate = wrap_angle(ahead.yaw - odometry.yaw) / interval
        self._motion = np.column_stack([odometry.xy, odometry.yaw, speed, yaw_rate]).tolist()
        self._corrections = _odom_in_map(poses, odometry).tolist()
        if self._scans:
            self._ranges = self._floor.ranges(poses[::STEPS_PER_SCAN], SCAN_ANGLES)

    def publish(self, step: int, nanoseconds: int, with_static: bool) -> None:
        self._stamp.sec, self._stamp.nanosec = divmod(nanoseconds, 10**9)
        if with_static:
            self._send_transforms("/tf_static", nanoseconds, self._mounts)
        x, y, yaw, self._twist.linear.x, self._twist.angular.z = self._motion[step]
        self._pose.position.x, self._pose.position.y = x, y
        _place(self._wheels, x, y, yaw)
        self._messages.write(f"/{self._prefix}odom", nanoseconds, self._odometry)
        self._send_transforms("/tf", nanoseconds, [self._wheels])
        if step % STEPS_PER_SCAN:
            return
        _place(self._correction, *self._corrections[step])
        self._send_transforms("/tf", nanoseconds, [self._correction])
        if self._scans:
            self._scan.ranges = self._ranges[step // STEPS_PER_SCAN].astype(np.float32)
            self._messages.write(f"/{self._prefix}scan", nanoseconds, self._scan)

    def _send_transforms(self, topic: str, nanoseconds: int, edges: list[Any]) -> None:
        self._messages.write(topic, nanoseconds, self._messages.make("tf2_msgs/TFMessage", edges))

    def _vector(self, z: float = 0.0) -> Any:
        return self._messages.make("geometry_msgs/Vector3", 0.0, 0.0, z)

    def _edge(self, parent: str, child: str, height: float = 0.0) -> Any:
        make = self._messages.make
        rotation = make("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0)
        return make(
            "geometry_msgs/TransformStamped",
            make("std_msgs/Header", self._stamp, parent),
            child,
            make("geometry_msgs/Transform", self._vector(height), rotation),
        )


def _place(edge: Any, x: float, y: float, yaw: float) -> None:
    edge.transform.translation.x, edge.transform.translation.y = x, y
    edge.transform.rotation.z, edge.transform.rotation.w = sin(yaw / 2), cos(yaw / 2)


def _odom_in_map(poses: Poses, odometry: Poses) -> Floats:
    """(n, 3) x, y and yaw of the transform that takes odometry to the true poses."""
    turn = wrap_angle(poses.yaw - odometry.yaw)
    origin = poses.xy @ [1, 1j] - np.exp(1j * turn) * (odometry.xy @ [1, 1j])
    return np.column_stack([origin.real, origin.imag, turn])
