"""Builds ROS 2 messages and opens their topics in a bag that rosbags is writing."""

from typing import Any, Final

from rosbags.interfaces import Connection
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

BAG_VERSION: Final = 8
"""Of rosbag2's metadata. Later versions changed how QoS profiles are written."""
LAST_STAMP = 2**31 - 1
"""A ROS 2 stamp holds its seconds in 32 bits, with a sign."""


class MessageWriter:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._store = get_typestore(Stores.ROS2_HUMBLE)
        self._connections: dict[str, Connection] = {}

    def define(self, kind: str, definition: str) -> None:
        """Add a message type, given as the text of its .msg file."""
        self._store.register(get_types_from_msg(definition, _full_name(kind)))

    def make(self, kind: str, *fields: object) -> Any:
        """A message of a type such as "std_msgs/Header"."""
        message_type: Any = self._store.types[_full_name(kind)]
        return message_type(*fields)

    def serialise(self, message: Any) -> memoryview:
        return self._store.serialize_cdr(message, message.__msgtype__, little_endian=True)

    def connection(self, topic: str, message: Any) -> Connection:
        """A topic is opened at its first message, with that message's type."""
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, message.__msgtype__, typestore=self._store
            )
        return self._connections[topic]

    def write(self, topic: str, nanoseconds: int, message: Any) -> None:
        self._writer.write(self.connection(topic, message), nanoseconds, self.serialise(message))


def _full_name(kind: str) -> str:
    return kind.replace("/", "/msg/")
