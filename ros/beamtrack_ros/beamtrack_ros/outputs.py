"""The poses and the transform that the node publishes."""

from math import pi
from typing import Any

from geometry_msgs.msg import PoseWithCovarianceStamped, TransformStamped
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from tf2_msgs.msg import TFMessage

from .api.answers import Position
from .geometry import Pose, write_pose
from .odometry import NANOSECONDS
from .robot import TF_DEPTH, TF_TOPIC
from .settings import Settings

XX, YY, YAW_YAW = 0, 7, 35
"""Places in a ROS covariance, which is 6 x 6."""
SPREAD = {XX: 0.2**2, YY: 0.2**2, YAW_YAW: 0.15**2}
"""Added to an initial pose's variances, so that AMCL's particles cover the error of its map."""


class Outputs:
    """rclpy's publishers may be used from any thread."""

    def __init__(self, node: Node, settings: Settings) -> None:
        self._frame = settings.global_frame_id
        self._tolerance = round(settings.transform_tolerance * NANOSECONDS)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)  # as amcl_pose
        self._poses = node.create_publisher(PoseWithCovarianceStamped, "beamtrack/pose", latched)
        if settings.mode == "recover":
            self._starts = node.create_publisher(PoseWithCovarianceStamped, "initialpose", 1)
        elif settings.tf_broadcast:
            self._transforms = node.create_publisher(TFMessage, TF_TOPIC, TF_DEPTH)

    def pose(self, stamp: int, pose: Pose, position: Position) -> None:
        self._poses.publish(self._pose_message(stamp, pose, position))

    def initial_pose(self, stamp: int, pose: Pose, position: Position) -> None:
        message = self._pose_message(stamp, pose, position)
        covariance = message.pose.covariance
        for place, variance in SPREAD.items():
            covariance[place] += variance
        covariance[YAW_YAW] = min(covariance[YAW_YAW], pi**2)
        self._starts.publish(message)

    def correction(self, stamp: int, odom_frame: str, pose: Pose) -> None:
        """Dated ahead, so that TF can place newer odometry without waiting for the next one."""
        edge = TransformStamped(child_frame_id=odom_frame)
        self._fill_header(edge.header, stamp + self._tolerance)
        write_pose(pose, edge.transform.translation, edge.transform.rotation)
        self._transforms.publish(TFMessage(transforms=[edge]))

    def _pose_message(self, stamp: int, pose: Pose, position: Position) -> Any:
        message = PoseWithCovarianceStamped()
        self._fill_header(message.header, stamp)
        write_pose(pose, message.pose.pose.position, message.pose.pose.orientation)
        message.pose.covariance[:] = position.as_ros()["pose"]["covariance"]
        return message

    def _fill_header(self, header: Any, stamp: int) -> None:
        header.frame_id = self._frame
        header.stamp.sec, header.stamp.nanosec = divmod(stamp, NANOSECONDS)
