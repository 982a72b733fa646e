"""Finds a bag's files and gathers every pose and transform in them."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import yaml

from beamtrack_api.answers import OWN_HEIGHT
from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.bags.messages import HEIGHT, POSE_TYPES, Topic, decode
from beamtrack_collector.bags.samples import Samples, Spool
from beamtrack_collector.bags.storage.batches import (
    Batch,
    Reader,
    ShareRead,
    TopicFilter,
    decompress,
)
from beamtrack_collector.bags.storage.db3 import read_db3
from beamtrack_collector.bags.storage.mcap import read_mcap
from beamtrack_collector.bags.storage.ros1 import read_ros1
from beamtrack_collector.files import NO_SPACE, require_file, stored_kind, temporary_space
from beamtrack_collector.records import Floats

SUFFIXES = (".bag", ".active", ".db3", ".mcap", ".zstd")
FORMATS: dict[bytes, tuple[Reader, str]] = {
    b"#ROSBAG": (read_ros1, "`rosbag reindex`"),
    b"\x89MCAP": (read_mcap, "`mcap recover`"),
    b"SQLite format 3": (read_db3, "`sqlite3 FILE .recover | sqlite3 NEW.db3`"),
}
"""By the bytes that a file starts with: its reader, and the command that repairs it."""
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
BATCH_MESSAGES = 5000

Series = tuple[Topic, str, str]
"""A topic, a frame, and the frame whose pose it gives ("" where messages name none)."""


@dataclass(frozen=True)
class Bag:
    name: str
    series: dict[Series, Samples]
    topics: list[str]
    """All that the bag has, whether read or not."""


def is_bag(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (*SUFFIXES, ".yaml")


def read_bag(paths: Sequence[Path], progress: ShareRead = lambda share: None) -> Bag:
    """Read files and folders as the splits of one bag."""
    files = [file for path in paths for file in _files(path)]
    series: dict[Series, Samples] = defaultdict(partial(Samples, Spool()))
    topics: set[str] = set()

    def wanted(topic: Topic) -> bool:
        topics.add(topic.name)
        return topic.type in POSE_TYPES

    def report(done: int, share: float) -> None:
        progress((done + share) / len(files))

    with temporary_space():
        for done, file in enumerate(files):
            for key, rows in _read_file(file, file, wanted, partial(report, done)):
                series[key].add(rows)
    return Bag(str(paths[0]), series, sorted(topics))


def _files(path: Path) -> list[Path]:
    if path.name == "metadata.yaml" and path.is_file():
        path = path.parent
    if not path.is_dir():
        require_file(path, "a ROS bag")
        return [path]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in SUFFIXES)
    # ros2 bag leaves a file that it has unpacked beside the packed one.
    files = [file for file in files if Path(f"{file}.zstd") not in files]
    if not files:
        raise BeamtrackError(
            f"{path}: holds no .bag, .db3 or .mcap file; name the bag's own folder"
        )
    if len(listed := _listed_files(path / "metadata.yaml")) > len(files):
        raise BeamtrackError(
            f"{path}: holds {len(files)} of the {len(listed)} files that its metadata.yaml lists; "
            "copy the bag again, or name the files to read"
        )
    return [found for file in files for found in _files(file)]


def _listed_files(metadata: Path) -> list[str]:
    try:
        listed = yaml.safe_load(metadata.read_bytes())["rosbag2_bagfile_information"]
        return list(listed["relative_file_paths"])
    except (OSError, yaml.YAMLError, LookupError, TypeError):
        return []  # a recorder that was killed writes none, and the files are whole without it


def _read_file(
    path: Path, shown: Path, wanted: TopicFilter, progress: ShareRead
) -> Iterator[tuple[Series, Floats]]:
    """`shown` is the name for errors, which differs from `path` once a file is unpacked."""
    with path.open("rb") as file:
        start = file.read(max(map(len, FORMATS)))
    if start.startswith(ZSTD_MAGIC) and path == shown:
        with TemporaryDirectory() as folder:
            yield from _read_file(_unpack(path, Path(folder, "bag")), path, wanted, progress)
        return
    known = [entry for magic, entry in FORMATS.items() if start.startswith(magic)]
    if not known or stored_kind(path) == "recording":
        raise BeamtrackError(f"{shown}: is not a ROS bag (.bag, .db3, .mcap or a folder of them)")
    read, repair = known[0]
    try:
        yield from _decoded(read(path, wanted, progress))
    except Exception as error:  # damage surfaces as a dozen types, some without a message
        if getattr(error, "errno", None) in NO_SPACE:
            raise
        detail = str(error).partition("\n")[0][:120] or type(error).__name__
        raise BeamtrackError(
            f"{shown}: the bag is cut off, damaged or still being recorded ({detail}); "
            f"repair a copy with {repair}"
        ) from error


def _unpack(path: Path, target: Path) -> Path:
    with pa.input_stream(path, "zstd") as packed, target.open("wb") as file:
        try:
            shutil.copyfileobj(packed, file)
        except OSError as error:
            if error.errno in NO_SPACE:
                raise
            raise BeamtrackError(f"{path}: cannot be unpacked ({error}); copy it again") from error
    return target


def _decoded(batches: Iterator[Batch]) -> Iterator[tuple[Series, Floats]]:
    """Gather each topic's messages into large batches, which decode much faster."""
    waiting: dict[Topic, tuple[list[int], list[bytes]]] = defaultdict(lambda: ([], []))

    def flush(topic: Topic) -> Iterator[tuple[Series, Floats]]:
        times, messages = waiting.pop(topic)
        if messages and not topic.ros1 and messages[0].startswith(ZSTD_MAGIC):
            messages = [decompress(each, "zstd") for each in messages]
        for frame, child, rows in decode(topic, times, messages):
            # What beamtrack's ROS node published is an estimate, and must never become a label.
            if len(rows := rows[rows[:, HEIGHT] != OWN_HEIGHT]):
                yield (topic, frame, child), rows

    for batch in batches:
        times, messages = waiting[batch.topic]
        times.extend(batch.recorded)
        messages.extend(batch.messages)
        if len(messages) >= BATCH_MESSAGES:
            yield from flush(batch.topic)
    for topic in list(waiting):
        yield from flush(topic)
