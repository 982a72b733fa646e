"""Exports as a ROS 2 bag.

rosbags serialises one message of each kind. The others are copies of it with their numbers changed.
"""

from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.alignment.pairs import links
from beamtrack_collector.export.selection import KINDS, Selection
from beamtrack_collector.labels import station_rows
from beamtrack_collector.records import Floats, PoseKind, Poses, Sweeps
from beamtrack_collector.rotations import from_yaw

SWEEP = "beamtrack_msgs/msg/Sweep"
SWEEP_DEFINITION = """\
builtin_interfaces/Time stamp
float64 time_error
float64 arrival
string router
string station
int8 direction
int64[] sectors
float32[] snr
"""
WINDOW_SECONDS = 300
"""The messages of one window are put in time order in memory."""
LAST_STAMP = 2**31 - 1
ODOMETRY_TAIL = 8 * (36 + 6 + 36)
"""Bytes after the pose: its covariance, the twist, and its covariance."""

Message = tuple[Any, int, bytes]


def write_mcap(selection: Selection, folder: Path) -> None:
    windows = set()
    for kind in KINDS:
        for _, poses in selection.poses(kind):
            windows.update(np.unique(poses.time // WINDOW_SECONDS).tolist())
    for sweeps in selection.sweeps():
        windows.update(np.unique(sweeps.time // WINDOW_SECONDS).tolist())
    if min(windows) < 0 or (max(windows) + 1) * WINDOW_SECONDS > LAST_STAMP:
        raise BeamtrackError(
            f"{selection.recording.path}: has times before 1970 or after 2038, "
            "which a ROS stamp cannot hold; choose another format"
        )
    bag = folder / "recording"
    writer = Writer(bag, version=8, storage_plugin=StoragePlugin.MCAP)
    writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
    with writer:
        topics = _Topics(writer, selection)
        for window in sorted(windows):
            start, end = window * WINDOW_SECONDS, np.nextafter((window + 1) * WINDOW_SECONDS, 0)
            for message in sorted(topics.between(start, float(end)), key=itemgetter(1)):
                writer.write(*message)
    for file in list(bag.iterdir()):
        file.rename(folder / file.name)
    bag.rmdir()


class _Topics:
    def __init__(self, writer: Writer, selection: Selection) -> None:
        self._writer, self._selection = writer, selection
        self._store = get_typestore(Stores.ROS2_HUMBLE)
        self._store.register(get_types_from_msg(SWEEP_DEFINITION, SWEEP))
        self._connections: dict[str, Any] = {}
        self._stamp = self._make("builtin_interfaces/Time", 0, 0)

    def between(self, start: float, end: float) -> Iterator[Message]:
        for chunk in self._selection.sweeps(start, end):
            for station, rows in station_rows(chunk).items():
                for link in links(chunk[rows]):
                    yield from self._sweeps(station, link)
        for station in self._selection.stations:
            for kind in KINDS:
                if len(poses := self._selection.poses_of(station, kind, start, end)):
                    yield from self._poses(station, kind, poses)

    def _sweeps(self, station: str, link: Sweeps) -> Iterator[Message]:
        names = (link.router[0], station, int(link.direction[0]))
        message = self._make(
            "beamtrack_msgs/Sweep", self._stamp, 0.0, 0.0, *names, link.sectors, link.snr[0]
        )
        timing = np.column_stack([link.time_error, link.arrival]).astype("<f8")
        fields = {12: timing, -4 * len(link.sectors): link.snr.astype("<f4")}
        return self._copies(station, "sweeps", message, link.time, fields)

    def _poses(self, station: str, kind: PoseKind, poses: Poses) -> Iterator[Message]:
        make = self._make
        header = make("std_msgs/Header", self._stamp, poses.frame)
        point = make("geometry_msgs/Point", 0.0, 0.0, 0.0)
        pose = make(
            "geometry_msgs/Pose", point, make("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0)
        )
        numbers = np.column_stack([poses.xy, np.zeros(len(poses)), from_yaw(poses.yaw)]).astype(
            "<f8"
        )
        if kind == "poses":
            message = make("geometry_msgs/PoseStamped", header, pose)
            return self._copies(station, "pose", message, poses.time, {-56: numbers})
        still = make("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
        twist = make("geometry_msgs/Twist", still, still)
        message = make(
            "nav_msgs/Odometry",
            header,
            f"{self._selection.plain_names[station]}/base_link",
            make("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
            make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
        )
        return self._copies(station, "odom", message, poses.time, {-56 - ODOMETRY_TAIL: numbers})

    def _copies(
        self, station: str, leaf: str, message: Any, times: Floats, fields: dict[int, NDArray[Any]]
    ) -> Iterator[Message]:
        """`fields` holds a row for each copy, by its place in bytes from the start or the end."""
        topic, kind = f"/{self._selection.plain_names[station]}/{leaf}", message.__msgtype__
        if topic not in self._connections:
            connection = self._writer.add_connection(topic, kind, typestore=self._store)
            self._connections[topic] = connection
        template = np.frombuffer(self._store.serialize_cdr(message, kind, little_endian=True), "u1")
        copies = np.tile(template, (len(times), 1))
        nanoseconds = np.rint(times * 1e6).astype(np.int64) * 1000
        stamps = np.column_stack(np.divmod(nanoseconds, 10**9)).astype("<i4")
        for place, values in {4: stamps, **fields}.items():
            columns = np.ascontiguousarray(values).view(np.uint8)
            copies[:, place:][:, : columns.shape[1]] = columns
        for time, copy in zip(nanoseconds.tolist(), copies, strict=True):
            yield self._connections[topic], time, copy.tobytes()

    def _make(self, kind: str, *fields: object) -> Any:
        message_type: Any = self._store.types[kind.replace("/", "/msg/")]
        return message_type(*fields)
