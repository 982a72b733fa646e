"""Runs in the ROS environment. Publishes the JSON lines that it is given, and prints what it hears.

A line has a `topic` and a `stamp`, and most have a `frame`, a `child` and a `pose`. Each argument
is a topic to listen to.
"""

import json
import sys
import threading
import time
from math import atan2, cos, sin

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped, TransformStamped
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import qos_profile_sensor_data
from rosgraph_msgs.msg import Clock
from std_srvs.srv import Empty
from tf2_msgs.msg import TFMessage

TYPES = {
    "odom": Odometry,
    "tf": TFMessage,
    "pose": PoseWithCovarianceStamped,
    "initialpose": PoseWithCovarianceStamped,
    "diagnostics": DiagnosticArray,
    "clock": Clock,
}


def type_of(topic):
    return TYPES.get(topic.rpartition("/")[2], Empty)


def parts(message):
    if isinstance(message, TransformStamped):
        return message.transform.translation, message.transform.rotation
    return message.pose.pose.position, message.pose.pose.orientation


def build(line):
    kind = type_of(line["topic"])
    message = TransformStamped() if kind is TFMessage else kind()
    stamp = message.clock if kind is Clock else message.header.stamp
    stamp.sec, stamp.nanosec = divmod(line["stamp"], 10**9)
    if kind is not Clock:
        position, rotation = parts(message)
        position.x, position.y, yaw = map(float, line["pose"])
        position.z = line.get("z", 0.0)
        rotation.z, rotation.w = sin(yaw / 2), cos(yaw / 2)
        message.header.frame_id = line["frame"]
    if "child" in line:
        message.child_frame_id = line["child"]
    if "covariance" in line:
        message.pose.covariance[:] = line["covariance"]
    return TFMessage(transforms=[message]) if kind is TFMessage else message


def describe(message):
    if isinstance(message, DiagnosticArray):
        return [{"name": s.name, "level": ord(s.level), "text": s.message} for s in message.status]
    if isinstance(message, TFMessage):
        return [describe(edge)[0] | {"child": edge.child_frame_id} for edge in message.transforms]
    (position, rotation), header = parts(message), message.header
    line = {
        "stamp": header.stamp.sec * 10**9 + header.stamp.nanosec,
        "frame": header.frame_id,
        "pose": [position.x, position.y, 2 * atan2(rotation.z, rotation.w)],
        "z": position.z,
    }
    if not isinstance(message, TransformStamped):
        line["covariance"] = list(message.pose.covariance)
    return [line]


def listen(node, topic):
    def show(message):
        heard = time.time()
        for line in describe(message):
            print(json.dumps({"topic": topic, "heard": heard, **line}), flush=True)

    node.create_subscription(type_of(topic), topic, show, 100)


def obey(node):
    ends = {}
    for line in map(json.loads, sys.stdin):
        topic, kind = line["topic"], type_of(line["topic"])
        if kind is Empty:
            ends[topic] = ends.get(topic) or node.create_client(Empty, topic)
            ends[topic].call_async(Empty.Request())
        else:
            qos = qos_profile_sensor_data if kind is Odometry else 100
            ends[topic] = ends.get(topic) or node.create_publisher(kind, topic, qos)
            ends[topic].publish(build(line))


def main():
    rclpy.init()
    node, executor = rclpy.create_node("bridge"), SingleThreadedExecutor()
    executor.add_node(node)
    for topic in sys.argv[1:]:
        listen(node, topic)
    obeying = threading.Thread(target=obey, args=[node], daemon=True)
    obeying.start()
    print(json.dumps({"topic": "ready"}), flush=True)
    while obeying.is_alive():
        executor.spin_once(0.1)
    rclpy.shutdown()


main()
