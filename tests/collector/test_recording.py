import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.recording import reading as module
from beamtrack_collector.records import Event, Poses, Sweeps, pose_times


def some_sweeps(times, sectors=(0, 1), station="robot"):
    snr = np.add.outer(np.asarray(times, float), sectors)
    return Sweeps.build(times, sectors, snr, router="ap", station=station, direction=1)


def still(start, end, x, frame="map"):
    return Poses.from_rows([[time, x, 0, 0] for time in pose_times(start, end)], frame)


@given(st.lists(st.sets(st.integers(-5, 300), min_size=1, max_size=6), min_size=1, max_size=5))
def test_sweeps_come_back_as_stored_while_the_codebook_grows(tmp_path_factory, codebooks):
    path = tmp_path_factory.mktemp("grows") / "run.beam"
    parts = [some_sweeps([at, at + 0.5], list(book)) for at, book in enumerate(codebooks)]
    with RecordingWriter.building(path) as recording:
        for part in parts:
            recording.add_sweeps(part)
    with Recording(path) as recording:
        found, expected = recording.sweeps(), Sweeps.concatenate(parts)
    for column in Sweeps.__slots__:
        np.testing.assert_array_equal(getattr(found, column), getattr(expected, column))


def test_chunks_lose_no_sweep_of_equal_time(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "CHUNK_SWEEPS", 3)
    with RecordingWriter.create(tmp_path / "run.beam") as recording:
        for station in ("a", "b"):
            recording.add_sweeps(some_sweeps([5, 1, 1, 1, 1, 2], station=station))
        assert recording.sweeps().time.tolist() == [1] * 8 + [2, 2, 5, 5]
        assert recording.sweeps("b", 1, 2).time.tolist() == [1, 1, 1, 1, 2]


def test_it_can_be_read_while_written_and_is_one_file_once_closed(tmp_path):
    path = tmp_path / "run.beam"
    with RecordingWriter.create(path) as writer, Recording(path) as reader:
        writer.add_sweeps(some_sweeps([1]))
        writer.add_event(Event(1.5, "loss", "ap", {"frames": 3}))
        assert len(reader.sweeps()) == 1
        assert reader.events() == [Event(1.5, "loss", "ap", {"frames": 3})]
    assert list(tmp_path.iterdir()) == [path]


def test_new_poses_replace_only_their_own_time_and_station(tmp_path):
    with RecordingWriter.create(tmp_path / "run.beam") as recording:
        for station in ("a", "b"):
            recording.add_sweeps(some_sweeps([0], station=station))
            recording.replace_poses(station, still(0, 1000, 1))
        recording.replace_poses("a", still(590, 610, 2))
        poses = recording.poses("a")
        assert poses.time.tolist() == pose_times(0, 1000).tolist()
        assert poses.time[poses.xy[:, 0] == 2].tolist() == pose_times(590, 610).tolist()
        assert (recording.poses("b").xy[:, 0] == 1).all()


def test_poses_of_another_frame_are_refused_and_change_nothing(tmp_path):
    with RecordingWriter.create(tmp_path / "run.beam") as recording:
        recording.add_sweeps(some_sweeps([0]))
        recording.replace_poses("robot", still(0, 10, 1))
        with pytest.raises(BeamtrackError, match="mix the frames"):
            recording.replace_poses("robot", still(5, 20, 2, "odom"))
        np.testing.assert_array_equal(recording.poses().rows(), still(0, 10, 1).rows())


def test_a_failed_build_keeps_the_old_file_and_leaves_no_other(tmp_path):
    path = tmp_path / "run.beam"
    path.write_text("old")
    with pytest.raises(BeamtrackError, match="--overwrite"):
        RecordingWriter.create(path)
    with pytest.raises(ZeroDivisionError), RecordingWriter.building(path, overwrite=True):
        _ = 1 / 0
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: b"", "empty"),
        (lambda whole: b"time,x,y\n" * 100, "not a beamtrack recording"),
        (lambda whole: whole[:-100], "cut off"),
        (lambda whole: whole[:16384], "cut off"),
    ],
)
def test_a_spoilt_file_is_refused_by_name(tmp_path, later_drive, spoil, cause):
    path = tmp_path / "bad.beam"
    path.write_bytes(spoil(later_drive.read_bytes()))
    with pytest.raises(BeamtrackError, match=f"bad.beam.*{cause}"):
        Recording(path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    path = tmp_path / "run.beam"
    RecordingWriter.create(path).close()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(BeamtrackError, match="upgrade"):
        Recording(path)
