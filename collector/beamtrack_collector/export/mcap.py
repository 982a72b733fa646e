"""Exports as a ROS 2 bag.

rosbags serialises one message of each kind as a template, and numpy fills copies of it with stamps
and numbers. Serialising every message would double the time, which is ten seconds more for a
station's day. The fields' offsets follow from the message definitions and CDR, not from rosbags.
"""

from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rosbags.interfaces import Connection
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.bags.messages import CDR_HEADER_BYTES, POSE_BYTES, STAMP_BYTES
from beamtrack_collector.bags.writing import BAG_VERSION, LAST_STAMP, MessageWriter
from beamtrack_collector.export.selection import Selection
from beamtrack_collector.records import KINDS, Floats, PoseKind, Poses, Sweeps
from beamtrack_collector.rotations import from_yaw

SWEEP = "beamtrack_msgs/Sweep"
SWEEP_DEFINITION = """\
builtin_interfaces/Time stamp
float64 time_error
float64 arrival
string router
string station
int8 direction
string sender
int64[] sectors
float32[] snr
"""
WINDOW_SECONDS = 300
"""The messages of one window are put in time order in memory."""
COVARIANCE_SIZE = 36
TWIST_SIZE = 6

# Byte offsets of fields. Those after a string, whose length varies, count back from the end.
STAMP_OFFSET = CDR_HEADER_BYTES
TIME_ERROR_OFFSET = STAMP_OFFSET + STAMP_BYTES
POSE_OFFSET = -POSE_BYTES
ODOMETRY_POSE_OFFSET = POSE_OFFSET - np.float64().nbytes * (2 * COVARIANCE_SIZE + TWIST_SIZE)

Message = tuple[Connection, int, bytes]
"""With its time in nanoseconds."""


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
    writer = Writer(bag, version=BAG_VERSION, storage_plugin=StoragePlugin.MCAP)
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
        self._messages, self._selection = MessageWriter(writer), selection
        self._messages.define(SWEEP, SWEEP_DEFINITION)
        self._stamp = self._messages.make("builtin_interfaces/Time", 0, 0)

    def between(self, start: float, end: float) -> Iterator[Message]:
        for chunk in self._selection.sweeps(start, end):
            for station, rows in chunk.station_rows().items():
                for link in chunk[rows].by_link():
                    yield from self._sweeps(station, link)
        for station in self._selection.stations:
            for kind in KINDS:
                if len(poses := self._selection.recording.poses_of(kind, station, start, end)):
                    yield from self._poses(station, kind, poses)

    def _sweeps(self, station: str, link: Sweeps) -> Iterator[Message]:
        names = (link.router[0], station, int(link.direction[0]), link.sender[0])
        snr = link.snr.astype("<f4")
        message = self._messages.make(SWEEP, self._stamp, 0.0, 0.0, *names, link.sectors, snr[0])
        timing = np.column_stack([link.time_error, link.arrival]).astype("<f8")
        fields = {TIME_ERROR_OFFSET: timing, -snr[0].nbytes: snr}
        return self._copies(station, "sweeps", message, link.time, fields)

    def _poses(self, station: str, kind: PoseKind, poses: Poses) -> Iterator[Message]:
        make = self._messages.make
        header = make("std_msgs/Header", self._stamp, poses.frame)
        point = make("geometry_msgs/Point", 0.0, 0.0, 0.0)
        pose = make(
            "geometry_msgs/Pose", point, make("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0)
        )
        height = np.zeros(len(poses))
        numbers = np.column_stack([poses.xy, height, from_yaw(poses.yaw)]).astype("<f8")
        if kind == "poses":
            message = make("geometry_msgs/PoseStamped", header, pose)
            return self._copies(station, "pose", message, poses.time, {POSE_OFFSET: numbers})
        still = make("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
        twist = make("geometry_msgs/Twist", still, still)
        message = make(
            "nav_msgs/Odometry",
            header,
            f"{self._selection.safe_names[station]}/base_link",
            make("geometry_msgs/PoseWithCovariance", pose, np.zeros(COVARIANCE_SIZE)),
            make("geometry_msgs/TwistWithCovariance", twist, np.zeros(COVARIANCE_SIZE)),
        )
        return self._copies(station, "odom", message, poses.time, {ODOMETRY_POSE_OFFSET: numbers})

    def _copies(
        self, station: str, leaf: str, message: Any, times: Floats, fields: dict[int, NDArray[Any]]
    ) -> Iterator[Message]:
        """A copy of `message` for each time. `fields` gives, by byte offset, a row for each."""
        topic = f"/{self._selection.safe_names[station]}/{leaf}"
        connection = self._messages.connection(topic, message)
        template = np.frombuffer(self._messages.serialise(message), np.uint8)
        copies = np.tile(template, (len(times), 1))
        nanoseconds = np.rint(times * 1e6).astype(np.int64) * 1000
        stamps = np.column_stack(np.divmod(nanoseconds, 10**9)).astype("<i4")
        for offset, values in {STAMP_OFFSET: stamps, **fields}.items():
            columns = np.ascontiguousarray(values).view(np.uint8)
            copies[:, offset:][:, : columns.shape[1]] = columns
        for time, copy in zip(nanoseconds.tolist(), copies, strict=True):
            yield connection, time, copy.tobytes()
