"""The raw messages of chosen topics in one .bag, .mcap or .db3 file.

rosbags opens the first two and reads their summaries. The messages are then cut out by each
chunk's index, so that no scan or image costs a step of Python or a byte of lasting memory.
"""

import shutil
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, cast

import numpy as np
from rosbags.interfaces import ConnectionExtRosbag2
from rosbags.rosbag1 import Reader as Ros1Reader
from rosbags.rosbag2.storage_mcap import McapReader, decompress

from beamtrack_collector.bags.messages import Topic

Piece = tuple[Topic, list[int], list[bytes]]
"""Some messages of a topic, with the nanoseconds at which they were recorded."""
Wanted = Callable[[Topic], bool]
Progress = Callable[[float], object]

_uint32 = struct.Struct("<I").unpack_from
_uint64 = struct.Struct("<Q").unpack_from


class _Ros1Summary(Ros1Reader):
    def read_index_data(self, pos: int, indexes: Any) -> None:
        """Leave the index on disk: rosbags would keep an entry for every message."""


def read_ros1(path: Path, wanted: Wanted, progress: Progress) -> Iterator[Piece]:
    with _Ros1Summary(path) as reader:
        file = cast(BinaryIO, reader.bio)
        topics = {c.id: Topic(c.topic, c.msgtype, ros1=True) for c in reader.connections}
        topics = {number: topic for number, topic in topics.items() if wanted(topic)}
        for done, info in enumerate(reader.chunk_infos):
            progress(done / len(reader.chunk_infos))
            if topics.keys().isdisjoint(info.connection_counts):
                continue
            chunk = reader.chunks[info.pos]
            file.seek(chunk.datapos)
            data = chunk.decompressor(file.read(chunk.datasize))
            for _ in info.connection_counts:
                header = file.read(_uint32(file.read(4))[0])
                (connection,) = _uint32(header, header.index(b"\x09\0\0\0conn=") + 9)
                index = file.read(_uint32(file.read(4))[0])
                if connection in topics:
                    seconds, nanos, starts = np.frombuffer(index, "<u4").reshape(-1, 3).T.tolist()
                    times = [
                        whole * 10**9 + part for whole, part in zip(seconds, nanos, strict=True)
                    ]
                    starts = [start + 8 + _uint32(data, start)[0] for start in starts]
                    messages = [
                        data[start : start + _uint32(data, start - 4)[0]] for start in starts
                    ]
                    yield topics[connection], times, messages


def read_mcap(path: Path, wanted: Wanted, progress: Progress) -> Iterator[Piece]:
    reader = McapReader(path)
    reader.open()
    with closing(reader):
        topics = {}
        for connection in reader.connections:
            encoding = cast(ConnectionExtRosbag2, connection.ext).serialization_format
            topic = Topic(connection.topic, connection.msgtype, ros1=False)
            if encoding == "cdr" and wanted(topic):
                topics[connection.id] = topic
        if reader.chunks and all(chunk.message_index_offsets for chunk in reader.chunks):
            yield from _indexed_mcap(reader, topics, progress)
        elif connections := [c for c in reader.connections if c.id in topics]:
            for connection, time, message in reader.messages_scan(connections):
                progress(cast(BinaryIO, reader.bio).tell() / reader.data_end)
                yield topics[connection.id], [time], [message]


def _indexed_mcap(
    reader: McapReader, topics: dict[int, Topic], progress: Progress
) -> Iterator[Piece]:
    file = cast(BinaryIO, reader.bio)
    for done, chunk in enumerate(reader.chunks):
        progress(done / len(reader.chunks))
        if not (channels := topics.keys() & chunk.message_index_offsets.keys()):
            continue
        # The offsets below are those of the Chunk, Message Index and Message records of MCAP.
        file.seek(chunk.chunk_start_offset + 33)
        (checksum,) = _uint32(file.read(16 + len(chunk.compression)))
        packed = file.read(chunk.compressed_size)
        data = decompress(packed, chunk.compression, chunk.uncompressed_size, checksum)
        for channel in channels:
            file.seek(chunk.message_index_offsets[channel] + 11)
            index = file.read(_uint32(file.read(4))[0])
            times, starts = np.frombuffer(index, "<u8").reshape(-1, 2).T.tolist()
            messages = [data[at + 31 : at + 9 + _uint64(data, at + 1)[0]] for at in starts]
            yield topics[channel], times, messages


def read_db3(path: Path, wanted: Wanted, progress: Progress) -> Iterator[Piece]:
    with ExitStack() as stack:
        log, options = Path(f"{path}-wal"), "immutable=1"
        if log.is_file() and log.stat().st_size:
            # SQLite reads a log only by changing the files, so it gets a copy of them.
            folder = stack.enter_context(TemporaryDirectory())
            shutil.copyfile(log, Path(folder, log.name))
            path, options = shutil.copyfile(path, Path(folder, path.name)), "mode=rw"
        db = stack.enter_context(
            closing(sqlite3.connect(f"{path.resolve().as_uri()}?{options}", uri=True))
        )
        if path.stat().st_size % db.execute("PRAGMA page_size").fetchone()[0]:
            raise ValueError("its last page is cut short")
        rows = db.execute("SELECT id, name, type FROM topics")
        topics = {number: Topic(name, kind, ros1=False) for number, name, kind in rows}
        topics = {number: topic for number, topic in topics.items() if wanted(topic)}
        (last,) = db.execute("SELECT max(rowid) FROM messages").fetchone()
        cursor = db.execute(
            "SELECT topic_id, timestamp, data, rowid FROM messages"
            f" WHERE topic_id IN ({', '.join('?' * len(topics))})",
            list(topics),
        )
        while batch := cursor.fetchmany(5000):
            progress(batch[-1][3] / last)
            for number, topic in topics.items():
                own = [row for row in batch if row[0] == number]
                yield topic, [row[1] for row in own], [row[2] for row in own]
