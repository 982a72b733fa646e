"""Decodes the few message types that carry poses, thousands at a time.

Messages of one topic mostly differ only in their stamps and numbers. One of them is walked field
by field, and all that have the same bytes in its other fields are read as columns.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from beamtrack_collector.records import Floats

TRANSFORMS = "tf2_msgs/msg/TFMessage"
OLD_TRANSFORMS = "tf/msg/tfMessage"
ODOMETRY = "nav_msgs/msg/Odometry"
WITH_CHILD = {TRANSFORMS, ODOMETRY, "geometry_msgs/msg/TransformStamped"}
POSE_TYPES = {
    *WITH_CHILD,
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
}
MAX_LAYOUTS = 2000
STAMP_BYTES = 8
"""Seconds and nanoseconds, as two uint32."""
POSE_BYTES = 56
"""A position and a quaternion, as seven float64."""
CDR_HEADER_BYTES = 4
CDR_BYTE_ORDERS = {b"\0\0": ">", b"\0\1": "<"}
"""By the first two bytes of a ROS 2 message."""

STAMP, RECORDED, POSITION, ROTATION = 0, 1, slice(2, 5), slice(5, 9)
"""The columns of decoded rows. Both times are in seconds."""
HEIGHT = POSITION.stop - 1


@dataclass(frozen=True)
class Topic:
    name: str
    """With one slash before each part, however the bag spells it."""
    type: str
    ros1: bool

    def __post_init__(self) -> None:
        parts = filter(None, self.name.split("/"))
        object.__setattr__(self, "name", "/" + "/".join(parts))
        object.__setattr__(self, "type", self.type.replace(OLD_TRANSFORMS, TRANSFORMS))


class _Layout:
    """Where one message keeps its stamps and its poses."""

    def __init__(self, message: bytes, topic: Topic) -> None:
        self._message, self._ros1 = message, topic.ros1
        self._offset = 0
        self.fixed: list[int] = []
        """The offsets of the bytes that another message must share to have this layout."""
        self.order = "<"
        if not topic.ros1:
            self.order = CDR_BYTE_ORDERS[self._fixed(2)]
            self._offset = CDR_HEADER_BYTES
        self.poses: list[tuple[str, str, int, int]] = []
        """Frame, child frame, and the byte offsets of the stamp and the pose."""
        for _ in range(self._count() if topic.type == TRANSFORMS else 1):
            self._skip(4 * topic.ros1)  # the header's sequence number
            stamp = self._skip(STAMP_BYTES, align=4)
            frame = self._name()
            child = self._name() if topic.type in WITH_CHILD else ""
            self.poses.append((frame, child, stamp, self._skip(POSE_BYTES, align=8)))

    def _skip(self, size: int, align: int = 1) -> int:
        # CDR aligns fields from the end of its header; ROS 1 does not align.
        start = self._offset + (0 if self._ros1 else (CDR_HEADER_BYTES - self._offset) % align)
        self._offset = start + size
        if self._offset > len(self._message):
            raise ValueError("a message is cut short")
        return start

    def _fixed(self, size: int, align: int = 1) -> bytes:
        start = self._skip(size, align)
        self.fixed += range(start, start + size)
        return self._message[start : start + size]

    def _count(self) -> int:
        return int(struct.unpack(f"{self.order}I", self._fixed(4, align=4))[0])

    def _name(self) -> str:
        return self._fixed(self._count()).rstrip(b"\0").decode().strip().lstrip("/")


def decode(
    topic: Topic, recorded: list[int], messages: list[bytes]
) -> Iterator[tuple[str, str, Floats]]:
    """Yield a frame, its child (or "") and their rows, in no order. `recorded` is nanoseconds."""
    seconds = np.array(recorded, dtype=np.float64) / 1e9
    by_length = defaultdict(list)
    for number, message in enumerate(messages):
        by_length[len(message)].append(number)
    for length, numbers in by_length.items():
        joined = b"".join([messages[number] for number in numbers])
        table = np.frombuffer(joined, np.uint8).reshape(len(numbers), length)
        times = seconds[numbers]
        for _ in range(MAX_LAYOUTS):
            layout = _Layout(table[0].tobytes(), topic)
            alike = (table[:, layout.fixed] == table[0, layout.fixed]).all(axis=1)
            for frame, child, stamp, pose in layout.poses:
                whole, nanos = _numbers(
                    table[alike, stamp : stamp + STAMP_BYTES], f"{layout.order}u4"
                ).T
                values = _numbers(table[alike, pose : pose + POSE_BYTES], f"{layout.order}f8")
                yield frame, child, np.column_stack([whole + nanos / 1e9, times[alike], values])
            table, times = table[~alike], times[~alike]
            if not len(table):
                break
        else:
            raise ValueError(f"{topic.name} names over {MAX_LAYOUTS} frames")


def _numbers(columns: NDArray[np.uint8], dtype: str) -> Floats:
    return np.ascontiguousarray(columns).view(dtype).astype(np.float64)
