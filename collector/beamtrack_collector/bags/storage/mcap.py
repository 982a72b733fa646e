"""Reads a ROS 2 .mcap file (https://mcap.dev/spec) with the records of the mcap library."""

import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
from mcap.data_stream import ReadDataStream
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, Message, Schema
from mcap.stream_reader import StreamReader
from mcap.summary import Summary

from beamtrack_collector.bags.messages import Topic
from beamtrack_collector.bags.storage.batches import Batch, ShareRead, TopicFilter, decompress

RECORD_PREFIX = struct.Struct("<BQ")
"""Every record starts with its opcode and the length of the rest."""
MESSAGE_HEADER = struct.Struct("<HIQQ")
"""Before a message's data stand its channel, sequence number, log time and publish time."""
INDEX_ENTRY = np.dtype([("log_time", "<u8"), ("offset", "<u8")])


def read_mcap(path: Path, wanted: TopicFilter, progress: ShareRead) -> Iterator[Batch]:
    with path.open("rb") as file:
        reader = SeekingReader(file)
        if (profile := reader.get_header().profile) != "ros2":
            raise ValueError(f"its profile is {profile!r}, not ros2")
        if (summary := reader.get_summary()) and _is_indexed(summary):
            yield from _read_by_index(file, summary, wanted, progress)
        else:
            yield from _read_every_record(file, path.stat().st_size, wanted, progress)


def _is_indexed(summary: Summary) -> bool:
    """A recorder can be set to leave out any of these."""
    indexes = [chunk.message_index_offsets for chunk in summary.chunk_indexes]
    return bool(summary.schemas and summary.channels and indexes and all(indexes))


def _wanted_topic(
    channel: Channel, schemas: Mapping[int, Schema], wanted: TopicFilter
) -> Topic | None:
    schema = schemas.get(channel.schema_id)
    topic = Topic(channel.topic, schema.name if schema else "", ros1=False)
    return topic if channel.message_encoding == "cdr" and wanted(topic) else None


def _read_by_index(
    file: BinaryIO, summary: Summary, wanted: TopicFilter, progress: ShareRead
) -> Iterator[Batch]:
    topics = {
        channel.id: topic
        for channel in summary.channels.values()
        if (topic := _wanted_topic(channel, summary.schemas, wanted))
    }
    stream = ReadDataStream(file)
    for done, chunk in enumerate(summary.chunk_indexes):
        progress(done / len(summary.chunk_indexes))
        if not (channels := topics.keys() & chunk.message_index_offsets.keys()):
            continue
        file.seek(chunk.chunk_start_offset + RECORD_PREFIX.size)
        records = _checked_records(Chunk.read(stream))
        for channel in channels:
            file.seek(chunk.message_index_offsets[channel] + RECORD_PREFIX.size)
            if stream.read2() != channel:
                raise ValueError("a message index is missing")
            yield _indexed_messages(topics[channel], records, stream.read(stream.read4()))


def _checked_records(chunk: Chunk) -> bytes:
    records = decompress(chunk.data, chunk.compression)
    if len(records) != chunk.uncompressed_size:
        raise ValueError("a chunk has the wrong size")
    if chunk.uncompressed_crc and chunk.uncompressed_crc != zlib.crc32(records):
        raise ValueError("a chunk has the wrong checksum")
    return records


def _indexed_messages(topic: Topic, records: bytes, index: bytes) -> Batch:
    entries = np.frombuffer(index, INDEX_ENTRY)
    messages = []
    for offset in entries["offset"].tolist():
        _, length = RECORD_PREFIX.unpack_from(records, offset)
        start = offset + RECORD_PREFIX.size
        messages.append(records[start + MESSAGE_HEADER.size : start + length])
    return Batch(topic, entries["log_time"].tolist(), messages)


def _read_every_record(
    file: BinaryIO, size: int, wanted: TopicFilter, progress: ShareRead
) -> Iterator[Batch]:
    schemas: dict[int, Schema] = {}
    topics: dict[int, Topic | None] = {}
    file.seek(0)
    for record in StreamReader(file, validate_crcs=True).records:
        if isinstance(record, Schema):
            schemas[record.id] = record
        elif isinstance(record, Channel):
            topics[record.id] = _wanted_topic(record, schemas, wanted)
        elif isinstance(record, Message) and (topic := topics.get(record.channel_id)):
            progress(file.tell() / size)
            yield Batch(topic, [record.log_time], [record.data])
