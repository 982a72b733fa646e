"""What the robot tells of itself: its odometry, and another localiser's correction of it."""

import time
from collections.abc import Callable
from math import inf
from typing import Any

from nav_msgs.msg import Odometry as OdometryMessage
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from tf2_msgs.msg import TFMessage

from .geometry import Pose, read_pose
from .odometry import NANOSECONDS, Odometry, Sample
from .settings import Settings

TF_TOPIC, TF_DEPTH = "/tf", 100
"""As in tf2_ros."""
SILENT_SECONDS = 2.0
"""After this long, a transform's broadcaster is taken to have stopped."""


class Robot:
    """Its callbacks run on the executor, and only take notes."""

    def __init__(self, node: Node, settings: Settings) -> None:
        self._node, self._settings = node, settings
        self.odometry = Odometry(
            simulated_time=node.get_parameter("use_sim_time").value,
            keep_stamps=settings.origin == "replay",
        )
        self.odom_frame, self._base_frames = settings.odom_frame_id, {settings.base_frame_id}
        self.on_odometry: list[Callable[[Sample], None]] = []
        self.on_correction: list[Callable[[Sample], None]] = []
        self._correction: Pose | None = None
        self._correction_heard = self._tf_odometry_heard = -inf
        # Best effort matches every publisher. A TurtleBot 4's is not reliable.
        any_publisher = QoSProfile(depth=TF_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
        topic = node.create_subscription(OdometryMessage, "odom", self._take_topic, any_publisher)
        self.odom_topic: str = topic.topic_name
        node.create_subscription(TFMessage, TF_TOPIC, self._take_transforms, TF_DEPTH)

    def other_correction(self) -> Pose | None:
        """The map>odom that another localiser broadcasts now, if one does."""
        heard = time.monotonic() - self._correction_heard < SILENT_SECONDS
        return self._correction if heard else None

    def _take_topic(self, message: Any) -> None:
        named = self._settings.odom_frame_id or message.header.frame_id.lstrip("/")
        self.odom_frame = named or "odom"
        self._base_frames = {self._settings.base_frame_id, message.child_frame_id.lstrip("/")}
        # TF composes our correction with its own odom>base. Where a filter broadcasts that, it
        # differs from the wheels' topic.
        if time.monotonic() - self._tf_odometry_heard > SILENT_SECONDS:
            pose = message.pose.pose
            self._take_odometry(message.header, read_pose(pose.position, pose.orientation))

    def _take_transforms(self, message: Any) -> None:
        for edge in message.transforms:
            parent, child = edge.header.frame_id.lstrip("/"), edge.child_frame_id.lstrip("/")
            if parent == self.odom_frame and child in self._base_frames:
                self._tf_odometry_heard = time.monotonic()
                self._take_odometry(edge.header, _pose_of(edge))
            elif (parent, child) == (self._settings.global_frame_id, self.odom_frame):
                self._take_correction(edge.header, _pose_of(edge))

    def _take_odometry(self, header: Any, pose: Pose | None) -> None:
        stamp = nanoseconds(header) or self._node.get_clock().now().nanoseconds
        if pose and (sample := self.odometry.add(stamp, pose)):
            for listener in self.on_odometry:
                listener(sample)

    def _take_correction(self, header: Any, pose: Pose | None) -> None:
        if pose:
            self._correction, self._correction_heard = pose, time.monotonic()
            # Only odometry tells what time a stamp stands for.
            for listener in self.on_correction if self.odometry.newest() else ():
                stamp = nanoseconds(header)
                listener(Sample(self.odometry.time_of(stamp), stamp, pose))


def nanoseconds(header: Any) -> int:
    return int(header.stamp.sec * NANOSECONDS + header.stamp.nanosec)


def _pose_of(edge: Any) -> Pose | None:
    return read_pose(edge.transform.translation, edge.transform.rotation)
