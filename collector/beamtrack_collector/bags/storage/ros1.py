"""Reads a ROS 1 .bag file, as http://wiki.ros.org/Bags/Format/2.0 lays it out.

rosbags is not used, since its reader keeps an index entry in memory for every message of the bag.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO

import numpy as np

from beamtrack_collector.bags.messages import Topic
from beamtrack_collector.bags.storage.batches import Batch, ShareRead, TopicFilter, decompress

VERSION_LINE = b"#ROSBAG V2.0\n"
LENGTH = struct.Struct("<I")
"""It precedes a record's header, each field of that header, and the record's data."""
CONNECTION_COUNT = struct.Struct("<II")
"""A connection's id, and how many messages it has in a chunk."""
INDEX_ENTRY = np.dtype([("seconds", "<u4"), ("nanoseconds", "<u4"), ("offset", "<u4")])


class Op(IntEnum):
    """The kinds of record."""

    BAG_HEADER = 3
    INDEX_DATA = 4
    CHUNK = 5
    CHUNK_INFO = 6
    CONNECTION = 7


@dataclass(frozen=True)
class _Record:
    header: dict[bytes, bytes]
    data: bytes

    def number(self, name: bytes) -> int:
        return int.from_bytes(self.header[name], "little")


def read_ros1(path: Path, wanted: TopicFilter, progress: ShareRead) -> Iterator[Batch]:
    with path.open("rb") as file:
        topics, chunks = _read_summary(file)
        topics = {connection: topic for connection, topic in topics.items() if wanted(topic)}
        for done, (position, connections) in enumerate(chunks):
            progress(done / len(chunks))
            if topics.keys().isdisjoint(connections):
                continue
            file.seek(position)
            chunk = _read_record(file, Op.CHUNK)
            records = decompress(chunk.data, chunk.header[b"compression"].decode())
            # A chunk is followed by one index for each of its connections.
            for _ in connections:
                index = _read_record(file, Op.INDEX_DATA)
                if topic := topics.get(index.number(b"conn")):
                    yield _indexed_messages(topic, records, index.data)


def _read_summary(file: BinaryIO) -> tuple[dict[int, Topic], list[tuple[int, list[int]]]]:
    """Each connection's topic, and each chunk's position in the file and its connections."""
    if file.read(len(VERSION_LINE)) != VERSION_LINE:
        raise ValueError("its format is not version 2.0")
    bag = _read_record(file, Op.BAG_HEADER)
    if bag.header.get(b"encryptor"):
        raise ValueError("it is encrypted")
    if not bag.number(b"index_pos"):
        raise ValueError("it has no index")
    file.seek(bag.number(b"index_pos"))
    topics, chunks = {}, []
    for _ in range(bag.number(b"conn_count")):
        connection = _read_record(file, Op.CONNECTION)
        package, _, name = _fields(connection.data)[b"type"].decode().rpartition("/")
        topic = Topic(connection.header[b"topic"].decode(), f"{package}/msg/{name}", ros1=True)
        topics[connection.number(b"conn")] = topic
    for _ in range(bag.number(b"chunk_count")):
        info = _read_record(file, Op.CHUNK_INFO)
        connections = [number for number, _ in CONNECTION_COUNT.iter_unpack(info.data)]
        chunks.append((info.number(b"chunk_pos"), connections))
    return topics, chunks


def _indexed_messages(topic: Topic, records: bytes, index: bytes) -> Batch:
    entries = np.frombuffer(index, INDEX_ENTRY)
    recorded = entries["seconds"].astype(np.int64) * 10**9 + entries["nanoseconds"]
    messages = []
    for offset in entries["offset"].tolist():
        header_end = offset + LENGTH.size + LENGTH.unpack_from(records, offset)[0]
        start = header_end + LENGTH.size
        messages.append(records[start : start + LENGTH.unpack_from(records, header_end)[0]])
    return Batch(topic, recorded.tolist(), messages)


def _read_record(file: BinaryIO, expected: Op) -> _Record:
    record = _Record(_fields(_read_sized(file)), _read_sized(file))
    if record.number(b"op") != expected:
        raise ValueError(f"a {expected.name} record is missing")
    if b"ver" in record.header and record.number(b"ver") != 1:
        raise ValueError(f"a {expected.name} record has an unknown version")
    return record


def _read_sized(file: BinaryIO) -> bytes:
    prefix = file.read(LENGTH.size)
    content = file.read(length := int.from_bytes(prefix, "little"))
    if len(prefix) < LENGTH.size or len(content) < length:
        raise ValueError("a record is cut short")
    return content


def _fields(header: bytes) -> dict[bytes, bytes]:
    """A header is a series of `name=value`, each after its length."""
    fields, end = {}, 0
    while end < len(header):
        start = end + LENGTH.size
        end = start + LENGTH.unpack_from(header, end)[0]
        name, value = header[start:end].split(b"=", 1)
        fields[name] = value
    return fields
