"""Odometry to the service, and its answers to the robot."""

import threading
import time
from collections import deque
from math import inf
from typing import Any, NamedTuple

from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node
from std_srvs.srv import Empty

from .api.answers import TRUSTED, Position
from .api.client import Client
from .api.errors import BeamtrackError, UnknownStationError, UnreachableError
from .geometry import Pose, read_pose
from .odometry import Sample
from .outputs import Outputs
from .recovery import Recovery
from .robot import Robot, nanoseconds
from .settings import Settings
from .worker import Report, Worker

MIN_PERIOD = 0.04
"""Seconds between requests. Faster odometry goes in batches."""
IDLE_PERIOD = 0.1
"""Seconds between positions while there is no odometry."""
START_DEPTH = 10
PLANAR_AXES = (0, 1, 5)
"""x, y and yaw, among the six of a ROS covariance."""


class Start(NamedTuple):
    """A reset that waits to be sent. `odometry` is the wheels' pose when `pose` held."""

    pose: Pose | None = None
    covariance: list[list[float]] | None = None
    odometry: Pose | None = None


class Localizer(Worker):
    def __init__(self, node: Node, settings: Settings, robot: Robot) -> None:
        super().__init__("position")
        self._node, self._settings, self._robot = node, settings, robot
        self._client = Client(settings.url, token=settings.token(), origin=settings.origin)
        self._outputs = Outputs(node, settings)
        self._recovery = Recovery(settings.recovery_distance)
        self._starts: deque[Start] = deque(maxlen=1)
        self._asked = self._sent_until = -inf
        self._moved = threading.Event()
        self._answered: Sample | None = None
        robot.on_odometry.append(lambda _: self._moved.set())
        node.create_subscription(
            PoseWithCovarianceStamped, "initialpose", self._take_start, START_DEPTH
        )
        if settings.mode == "localize":  # otherwise it is AMCL's to offer
            node.create_service(Empty, "reinitialize_global_localization", self._take_reset)
        if settings.set_initial_pose:
            place = complex(settings.initial_pose_x, settings.initial_pose_y)
            self._starts.append(Start(Pose(place, settings.initial_pose_yaw)))

    def step(self) -> Report:
        self.stopping.wait(self._asked + MIN_PERIOD - time.monotonic())
        if not self._moved.wait(IDLE_PERIOD) and self._robot.odometry.newest():
            return self.report  # it is only slow
        self._moved.clear()
        self._asked = time.monotonic()
        self._send_start()
        position, when = self._ask()
        level, message = self._publish(position, when)[:2]
        values = {name: getattr(position, name) for name in ("status", "age", "origin", "model_id")}
        if self._settings.mode == "recover":
            values["initial poses sent"] = self._recovery.count
        return Report(level, message, tuple(values.items()))

    def _take_start(self, message: Any) -> None:
        frame, ours = message.header.frame_id.lstrip("/"), self._settings.global_frame_id
        pose = read_pose(message.pose.pose.position, message.pose.pose.orientation)
        if frame != ours:
            self._node.get_logger().warning(f"Ignoring an initial pose in {frame!r}, not {ours!r}")
        elif pose:
            given = message.pose.covariance
            covariance = [
                [given[6 * row + column] for column in PLANAR_AXES] for row in PLANAR_AXES
            ]
            # A script often leaves it at zero, and then gets the service's default.
            known = covariance if any(map(any, covariance)) else None
            wheels = self._robot.odometry.at_stamp(nanoseconds(message.header))
            self._starts.append(Start(pose, known, wheels))

    def _take_reset(self, _: Any, response: Any) -> Any:
        self._starts.append(Start())
        return response

    def _send_start(self) -> None:
        if not self._starts:
            return
        start, newest = self._starts.pop(), self._robot.odometry.newest()
        pose = start.pose
        if pose and start.odometry and newest:  # the robot may have driven on since
            pose = pose.then(start.odometry.inverse()).then(newest.pose)
        try:
            self._client.reset(self._settings.station, pose and pose.numbers(), start.covariance)
        except UnreachableError:
            if not self._starts:
                self._starts.append(start)
            raise
        except UnknownStationError:
            pass  # so there is nothing to forget
        except (BeamtrackError, ValueError) as error:
            self._node.get_logger().error(f"The initial pose was refused: {error}")

    def _ask(self) -> tuple[Position, float]:
        """The position now, and its time on the odometry's clock."""
        odometry, station = self._robot.odometry, self._settings.station
        samples = odometry.after(self._sent_until) if odometry.newest() else []
        shift = odometry.to_wall_clock()
        if samples:
            # After a failure all is sent again, since the service may have restarted.
            self._sent_until = -inf
            rows = [(sample.time + shift, *sample.pose.numbers()) for sample in samples]
            position = self._client.send_odometry_rows(station, rows)
            self._sent_until = samples[-1].time
        else:
            self._sent_until = self._sent_until if odometry.newest() else -inf
            position = self._client.position(station)
        return position, position.time - shift

    def _publish(self, position: Position, when: float) -> Report:
        settings, robot = self._settings, self._robot
        # Each robot may put a prefix of its own before the frame's name.
        if position.frame_id.rpartition("/")[2] != settings.global_frame_id.rpartition("/")[2]:
            cause = f"the model's frame is {position.frame_id!r}; set global_frame_id to it"
            return Report("ERROR", cause)
        said = ": ".join(filter(None, (position.status, position.reason)))
        if position.status not in TRUSTED:
            return Report("ERROR" if position.status == "lost" else "WARN", said)
        pose = Pose(complex(position.x, position.y), position.yaw or 0.0)
        newest, wheels = robot.odometry.newest(), robot.odometry.at(when)
        if newest and newest is self._answered:  # TF refuses a stamp that it has had
            return self.report
        self._answered, correction = newest, None
        stamp = newest.stamp if newest else self._node.get_clock().now().nanoseconds
        if newest and wheels and position.yaw is not None:
            correction = pose.then(wheels.inverse())
            pose = correction.then(newest.pose)
        self._outputs.pose(stamp, pose, position)
        other = robot.other_correction()
        if not (newest and wheels):
            return Report("WARN", f"{said}, but no odometry comes on {robot.odom_topic}")
        if settings.mode == "recover":
            theirs = other and other.then(newest.pose)
            if self._recovery.is_due(time.monotonic(), position, pose, theirs):
                self._outputs.initial_pose(stamp, pose, position)
                self._node.get_logger().info("Sent an initial pose to the other localiser")
        elif settings.tf_broadcast:
            if other:
                return Report("ERROR", "another node broadcasts map>odom; stop it, or use recover")
            if not correction:
                return Report("ERROR", "the model gives no heading; serve a tracker or a ddnd")
            self._outputs.correction(stamp, robot.odom_frame, correction)
        return Report("OK" if position.status == "tracking" else "WARN", said)
