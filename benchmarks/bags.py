"""Poses from bags full of scans, against a rosbags loop that only decodes the topics with poses.

The loop skips the scans, and neither composes TF nor resamples, as beamtrack does.

Each bag is ten minutes of a robot: two TF edges and /odom at 20 Hz, and scans of 1,080 rays.
Times are CPU seconds, the best of three turns. Memory is the peak of Python's allocations.
"""

import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from rosbags.highlevel import AnyReader

from beamtrack_collector.bags.messages import POSE_TYPES
from beamtrack_collector.bags.reading import read_bag
from beamtrack_collector.bags.sources import Sources
from tests.bags import FORMS, START, BagMaker

SECONDS = 600
SCAN_RATES = (10, 40)
TURNS = 3


def make_bag(folder: Path, form: str, scan_rate: int) -> Path:
    maker = BagMaker(form).drive(SECONDS)
    for step in range(SECONDS * 20):
        maker.pose("/odom", START + step / 20, step / 100, frame="odom", child="base_link")
    for step in range(SECONDS * scan_rate):
        maker.scan(START + step / scan_rate, rays=1080)
    return maker.write(folder / "bag")


def read_poses(bag: Path) -> None:
    sources = Sources(read_bag([bag]))
    assert (
        len(sources.motion(sources.choose("map:base_link")).resampled().poses) == SECONDS * 10 + 1
    )


def decode_pose_topics(bag: Path) -> None:
    with AnyReader([bag]) as reader:
        wanted = [each for each in reader.connections if each.msgtype in POSE_TYPES]
        for connection, _, data in reader.messages(wanted):
            reader.deserialize(data, connection.msgtype)


def seconds(work: Callable[[Path], None], bag: Path) -> float:
    start = time.process_time()
    work(bag)
    return time.process_time() - start


def peak_megabytes(work: Callable[[Path], None], bag: Path) -> float:
    tracemalloc.start()
    work(bag)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    print("| Format | Scans | beamtrack | rosbags loop | Ratio | beamtrack memory | Loop memory |")
    print("|---|---|---|---|---|---|---|")
    works = (read_poses, decode_pose_topics)
    for form in FORMS:
        for rate in SCAN_RATES:
            with TemporaryDirectory() as folder:
                bag = make_bag(Path(folder), form, rate)
                turns = [[seconds(work, bag) for work in works] for _ in range(TURNS)]
                ours, theirs = map(min, zip(*turns, strict=True))
                memory = " | ".join(f"{peak_megabytes(work, bag):.1f} MB" for work in works)
            print(
                f"| {form} | {SECONDS * rate:,} | {ours * 1e3:.0f} ms | {theirs * 1e3:.0f} ms "
                f"| {theirs / ours:.1f}x | {memory} |"
            )


if __name__ == "__main__":
    main()
