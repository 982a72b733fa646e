"""What the readers of all formats take and give."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from beamtrack_collector.bags.messages import Topic


class Batch(NamedTuple):
    """Some serialised messages of one topic."""

    topic: Topic
    recorded: list[int]
    """When the recorder received each message, in nanoseconds."""
    messages: list[bytes]


TopicFilter = Callable[[Topic], bool]
ShareRead = Callable[[float], object]
"""Is told what share of the work is done."""
Reader = Callable[[Path, TopicFilter, ShareRead], Iterator[Batch]]


def decompress(data: bytes, compression: str) -> bytes:
    """`compression` is bz2, lz4 or zstd. ROS 1 calls no compression "none", and MCAP ""."""
    if compression in ("", "none"):
        return data
    return bytes(pa.input_stream(pa.py_buffer(data), compression).read())
