import shutil
import sqlite3
import tracemalloc
from contextlib import closing, suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap.writer import CompressionType, IndexType, Writer
from rosbags.rosbag2 import CompressionMode

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.bags.reading import read_bag
from beamtrack_collector.bags.sources import Sources
from tests.bags import FORMS, START, BagMaker


def poses(*paths):
    sources = Sources(read_bag(paths))
    return sources.motion(sources.choose("map:base_link")).resampled().poses


def assert_the_drive(found):
    assert found.time == pytest.approx(START + np.arange(51) / 10, abs=1e-6, rel=0)
    assert found.xy[:, 0] == pytest.approx(1 + 0.02 * np.arange(51), abs=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_each_format_gives_the_same_poses_from_an_odd_folder(tmp_path, form):
    bag = BagMaker(form).drive().write(tmp_path / "run")
    assert_the_drive(poses(bag.rename(tmp_path / f"50% #2? é{bag.suffix}")))


@pytest.mark.parametrize(
    ("form", "mode"), [("db3", "FILE"), ("db3", "MESSAGE"), ("mcap", "STORAGE")]
)
def test_compressed_bags_are_read(tmp_path, form, mode):
    assert_the_drive(poses(BagMaker(form).drive().write(tmp_path / "run", CompressionMode[mode])))


def test_big_endian_messages_are_read(tmp_path):
    assert_the_drive(poses(BagMaker().drive().write(tmp_path / "run", little_endian=False)))


def test_an_mcap_without_a_summary_is_scanned(tmp_path):
    file = BagMaker().drive().write_file(tmp_path / "run")
    data = file.read_bytes()
    summary = int.from_bytes(data[-28:-20], "little")
    file.write_bytes(data[:summary] + data[-37:-28] + bytes(20) + data[-8:])
    assert_the_drive(poses(file))


def rewrite_mcap(source, target, profile="ros2", **options):
    """The same messages, last first, as the mcap library writes them."""
    with source.open("rb") as old, target.open("wb") as new:
        reader, writer = make_reader(old), Writer(new, **options)
        writer.start(profile)
        (channel,) = reader.get_summary().channels.values()
        schema = writer.register_schema("tf2_msgs/msg/TFMessage", "ros2msg", b"")
        number = writer.register_channel(channel.topic, "cdr", schema)
        for _, _, message in reader.iter_messages(reverse=True):
            writer.add_message(number, message.log_time, message.data, message.publish_time)
        writer.finish()
    return target


@pytest.mark.parametrize(
    "options",
    [
        {"compression": CompressionType.LZ4, "chunk_size": 1000},
        {"use_chunking": False},
        {"index_types": IndexType.CHUNK},
        {"repeat_schemas": False},
        {"repeat_channels": False},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_mcap_is_read_however_its_recorder_was_set(tmp_path, options):
    file = BagMaker().drive().write_file(tmp_path / "run")
    assert_the_drive(poses(rewrite_mcap(file, tmp_path / "other.MCAP", **options)))


@pytest.mark.parametrize("indexes", [IndexType.ALL, IndexType.NONE])
def test_an_mcap_with_a_wrong_checksum_is_refused(tmp_path, indexes):
    file = BagMaker().drive().write_file(tmp_path / "run")
    options = {"compression": CompressionType.NONE, "index_types": indexes}
    file = rewrite_mcap(file, tmp_path / "other.mcap", **options)
    file.write_bytes(file.read_bytes().replace(b"base_link", b"base_lank", 1))
    with pytest.raises(BeamtrackError, match=r"damaged.*(checksum|crc)"):
        poses(file)


def test_an_mcap_that_is_not_of_ros_2_is_refused(tmp_path):
    file = BagMaker().drive().write_file(tmp_path / "run")
    with pytest.raises(BeamtrackError, match="'ros1', not ros2"):
        poses(rewrite_mcap(file, tmp_path / "other.mcap", profile="ros1"))


@pytest.mark.parametrize("compression", ["BZ2", "LZ4"])
def test_compressed_ros_1_bags_are_read(tmp_path, compression):
    assert_the_drive(poses(BagMaker("bag").drive().write(tmp_path / "run", compression)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"V2.0", b"V1.2", "not version 2.0"),
        (b"conn_count=", b"encryptor=x", "encrypted"),
        (b"ver=\1", b"ver=\2", "unknown version"),
        (b"op=\5", b"op=\4", "CHUNK record is missing"),
        (b"compression=none", b"compression=what", "what"),
    ],
)
def test_a_ros_1_bag_of_another_kind_is_refused(tmp_path, old, new, cause):
    file = BagMaker("bag").drive().write(tmp_path / "run")
    file.write_bytes(file.read_bytes().replace(old, new))
    with pytest.raises(BeamtrackError, match=rf"run\.bag: .*{cause}"):
        poses(file)


def test_a_db3_needs_no_type_definitions(tmp_path):
    file = BagMaker("db3").drive().write_file(tmp_path / "run")
    with closing(sqlite3.connect(file)) as db:
        db.executescript("DROP TABLE message_definitions; DROP TABLE schema")
    assert_the_drive(poses(file))


def test_rows_in_a_log_are_read_and_the_bag_is_left_alone(tmp_path):
    file = BagMaker("db3").drive().write_file(tmp_path / "run")
    with closing(sqlite3.connect(file, isolation_level=None)) as db:
        late = db.execute("SELECT * FROM messages WHERE id > 100").fetchall()
        db.executescript("DELETE FROM messages WHERE id > 100; PRAGMA journal_mode = WAL")
        db.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", late)
        killed = shutil.copytree(file.parent, tmp_path / "killed")
    before = {each: each.read_bytes() for each in killed.iterdir()}
    assert_the_drive(poses(killed))
    assert {each: each.read_bytes() for each in killed.iterdir()} == before


@pytest.mark.parametrize("form", ["db3", "mcap"])
def test_a_folder_needs_no_metadata(tmp_path, form):
    bag = BagMaker(form).drive().write(tmp_path / "run")
    assert_the_drive(poses(bag / "metadata.yaml"))
    (bag / "metadata.yaml").unlink()
    assert_the_drive(poses(bag))


def test_a_missing_split_is_refused(tmp_path):
    bag = BagMaker().drive().write(tmp_path / "run")
    listed = "rosbag2_bagfile_information: {relative_file_paths: [run.mcap, run_1.mcap]}"
    (bag / "metadata.yaml").write_text(listed)
    with pytest.raises(BeamtrackError, match="holds 1 of the 2 files"):
        poses(bag)


@pytest.mark.parametrize("form", FORMS)
def test_static_transforms_are_timeless_and_may_sit_in_the_first_split(tmp_path, form):
    first, second = BagMaker(form), BagMaker(form)
    for _ in range(3):
        first.tf(0, "map", "odom", 1.0, topic="/tf_static", recorded=START)
    for step in range(51):
        (first if step < 20 else second).tf(START + step / 10, "odom", "base_link", 0.02 * step)
    assert_the_drive(poses(second.write(tmp_path / "b"), first.write(tmp_path / "a")))


@pytest.mark.parametrize(
    ("form", "repair"), [("bag", "rosbag reindex"), ("db3", ".recover"), ("mcap", "mcap recover")]
)
@pytest.mark.parametrize("kept", [0.01, 0.5, 0.999])
def test_a_cut_off_bag_names_the_file_and_the_repair(tmp_path, form, repair, kept):
    file = BagMaker(form).drive().write_file(tmp_path / "run")
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept)])
    with pytest.raises(BeamtrackError, match=rf"run\.{form}: .*cut off.*{repair}"):
        poses(file)


def test_a_bag_still_being_recorded_is_refused(tmp_path):
    data = BagMaker("bag").drive().write(tmp_path / "run").read_bytes()
    place = data.index(b"index_pos=") + 10
    (active := tmp_path / "run.bag.active").write_bytes(data[:place] + bytes(8) + data[place + 8 :])
    with pytest.raises(BeamtrackError, match=r"run\.bag\.active: .*being recorded.*rosbag reindex"):
        poses(active)


def test_what_is_no_bag_is_refused(tmp_path, later_drive):
    (tmp_path / "folder").mkdir()
    (tmp_path / "empty.bag").touch()
    (tmp_path / "text.mcap").write_text("time,x,y\n")
    causes = {
        "folder": "holds no .bag",
        "empty.bag": "is empty",
        "text.mcap": "not a ROS bag",
        "absent.bag": "no such file",
        later_drive: "not a ROS bag",
    }
    for name, cause in causes.items():
        with pytest.raises(BeamtrackError, match=f"{name}: .*{cause}"):
            poses(tmp_path / name)


@pytest.fixture(scope="module", params=FORMS)
def small_bag(request, tmp_path_factory):
    return BagMaker(request.param).drive(1).write_file(tmp_path_factory.mktemp("fuzz") / "run")


@given(changes=st.lists(st.tuples(st.floats(0, 1), st.binary(min_size=1, max_size=8)), min_size=1))
def test_a_damaged_bag_gives_finite_poses_or_a_refusal(small_bag, changes):
    data = bytearray(small_bag.read_bytes())
    for share, junk in changes:
        place = int(share * (len(data) - 8))
        data[place : place + len(junk)] = junk
    (damaged := small_bag.with_stem("damaged")).write_bytes(data)
    with suppress(BeamtrackError):
        assert np.isfinite(poses(damaged).rows()).all()


@pytest.mark.parametrize("form", FORMS)
def test_memory_does_not_grow_with_the_scans(tmp_path, form):
    peaks = []
    for scans in (3000, 12000):
        maker = BagMaker(form).drive()
        for step in range(scans):
            maker.scan(START + 5 * step / scans, rays=200)
        bag = maker.write(tmp_path / str(scans))
        tracemalloc.start()
        try:
            assert_the_drive(poses(bag))
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0] + 200_000


def test_the_command_names_another_frame_and_never_writes_over_a_bag(beamtrack, tmp_path):
    file = BagMaker().drive().write_file(tmp_path / "run")
    assert "named like a bag" in beamtrack("poses", file, "-o", "a.bag", fails=True).stderr
    beamtrack("poses", file, "--source", "odom:base_link", "-o", table := tmp_path / "poses.csv")
    assert table.read_text().split()[:2] == ["time,x,y,yaw,frame", "1700000000,0,0,0,odom"]
