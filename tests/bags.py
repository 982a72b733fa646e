"""Small ROS bags, written by rosbags from a list of (topic, record time, message)."""

from functools import cache
from math import cos, sin

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

START = 1_700_000_000.0
FORMS = ("bag", "db3", "mcap")


@cache
def _store(ros1):
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name in ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage") if ros1 else ():
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return store


def turn(yaw):
    return (0.0, 0.0, sin(yaw / 2), cos(yaw / 2))


class BagMaker:
    def __init__(self, form="mcap"):
        self.form, self.store, self.messages = form, _store(form == "bag"), []

    def make(self, kind, *fields):
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def header(self, stamp, frame):
        time = self.make("builtin_interfaces/Time", *divmod(round(stamp * 1e6) * 1000, 10**9))
        return self.make("std_msgs/Header", *[0] * (self.form == "bag"), time, frame)

    def tf(self, stamp, parent, child, x=0.0, y=0.0, rotation=None, **where):
        transform = self.make(
            "geometry_msgs/Transform",
            self.make("geometry_msgs/Vector3", x, y, where.get("z", 0.0)),
            self.make("geometry_msgs/Quaternion", *(rotation or turn(0))),
        )
        edge = self.make(
            "geometry_msgs/TransformStamped", self.header(stamp, parent), child, transform
        )
        message = self.make(where.get("kind", "tf2_msgs/TFMessage"), [edge])
        self.messages.append((where.get("topic", "/tf"), where.get("recorded", stamp), message))

    def pose(self, topic, stamp, x, y=0.0, rotation=None, frame="map", child=None):
        """An Odometry message if it has a `child`; else what AMCL publishes."""
        make = self.make
        pose = make(
            "geometry_msgs/Pose",
            make("geometry_msgs/Point", x, y, 0.0),
            make("geometry_msgs/Quaternion", *(rotation or turn(0))),
        )
        pose = make("geometry_msgs/PoseWithCovariance", pose, np.zeros(36))
        header = self.header(stamp, frame)
        if child is None:
            message = make("geometry_msgs/PoseWithCovarianceStamped", header, pose)
        else:
            still = make("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
            twist = make("geometry_msgs/Twist", still, still)
            twist = make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36))
            message = make("nav_msgs/Odometry", header, child, pose, twist)
        self.messages.append((topic, stamp, message))

    def scan(self, stamp, rays=360):
        ranges = np.ones(rays, np.float32)
        fields = (self.header(stamp, "laser"), *[0.0] * 7, ranges, ranges[:0])
        self.messages.append(("/scan", stamp, self.make("sensor_msgs/LaserScan", *fields)))

    def drive(self, seconds=5, start=START, prefix="", y=0.0, topic="/tf"):
        """At 0.2 m/s along x in odom, whose origin is at (1, y) in the map."""
        for elapsed in np.arange(seconds * 20 + 1) / 20:
            odom, base = f"{prefix}odom", f"{prefix}base_link"
            self.tf(start + elapsed, "map", odom, 1.0, y, topic=topic)
            self.tf(start + elapsed, odom, base, 0.2 * elapsed, topic=topic)
        return self

    def write(self, path, compression=None, little_endian=True):
        """Make the file `path`.bag or the folder `path`, and return its path."""
        if self.form == "bag":
            writer = rosbag1.Writer(path := path.with_suffix(".bag"))
            if compression:
                writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
        else:
            plugins = {"db3": rosbag2.StoragePlugin.SQLITE3, "mcap": rosbag2.StoragePlugin.MCAP}
            writer = rosbag2.Writer(path, version=8, storage_plugin=plugins[self.form])
            if compression:
                writer.set_compression(compression, rosbag2.CompressionFormat.ZSTD)
        connections = {}
        with writer:
            for topic, time, message in sorted(self.messages, key=lambda entry: entry[1]):
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=self.store)
                if self.form == "bag":
                    data = self.store.serialize_ros1(message, kind)
                else:
                    data = self.store.serialize_cdr(message, kind, little_endian=little_endian)
                writer.write(connections[topic], round(time * 1e6) * 1000, data)
        return path

    def write_file(self, path):
        """The same, but return the bag's one data file."""
        bag = self.write(path)
        return bag if bag.is_file() else next(bag.glob(f"*.{self.form}"))
