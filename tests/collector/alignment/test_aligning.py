import shutil
from dataclasses import replace

import numpy as np
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.alignment.aligning import align
from beamtrack_collector.lab.bag import write_bag
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.lab.simulation import Drive
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.records import Sweeps
from beamtrack_collector.tables.poses import Layout, pose_columns, write_poses
from beamtrack_collector.tables.writing import write_table
from tests.bags import START, BagMaker


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    path = tmp_path_factory.mktemp("align") / "run.beam"
    write_recording(path, 600, poses=False, seed=5)
    return path


@pytest.fixture
def run(unlabelled, tmp_path):
    return shutil.copyfile(unlabelled, tmp_path / "run.beam")


@pytest.fixture(scope="module")
def truth():
    drive = Drive(seed=5)
    return drive.robots["robot1"].poses(drive.start + np.arange(6001) / 10)


@pytest.fixture
def plain(tmp_path):
    """Makes a recording of 20 s whose sweeps say nothing about the place."""

    def path_of(*stations, time_error=0.0):
        time = START + np.arange(0.25, 20, 0.5)
        with RecordingWriter.building(tmp_path / "plain.beam") as recording:
            for station in stations:
                names = {"router": "ap", "station": station, "time_error": time_error}
                recording.add_sweeps(Sweeps.build(time, [0], np.ones(40), **names))
        return tmp_path / "plain.beam"

    return path_of


def aligned(path, *inputs, **options):
    return "\n".join(align(path, inputs, **options))


def stored(path, station=None):
    with Recording(path) as recording:
        return recording.poses(station)


def table(folder, poses):
    write_poses(folder / "poses.csv", poses)
    return folder / "poses.csv"


def test_the_command_refuses_a_late_clock_and_then_finds_it(beamtrack, run, truth, tmp_path):
    write_bag(bag := tmp_path / "robot.mcap", Drive(seed=5), 600, clock_offset=-20.0)
    assert "--offset auto" in beamtrack("align", run, bag, fails=True).stderr
    assert not len(stored(run))
    report = beamtrack("align", run, bag, "--offset", "auto", "--map", "hall").stdout
    assert "±" in report
    assert "got a pose" in report
    with Recording(run) as recording:
        poses, metadata = recording.poses(), recording.metadata
        assert len(recording.odometry()) == len(poses) > 5990
    assert np.nanmax(np.hypot(*(poses.xy - truth.at(poses.time).xy).T)) < 0.05
    assert metadata["alignments"][0]["offset"] == pytest.approx(-20, abs=0.15)
    assert metadata["map"] == "hall"


def test_agreeing_clocks_are_checked_and_left_alone(run, truth, tmp_path):
    assert "offset +0.00 s; checked" in aligned(run, table(tmp_path, truth))
    assert stored(run).xy == pytest.approx(truth.xy)


def test_a_given_offset_is_obeyed_with_a_warning_and_a_better_one_leaves_none_of_it(
    run, truth, tmp_path
):
    poses = table(tmp_path, truth.shifted(30))
    assert "WARNING" in aligned(run, poses, offset=0.0)
    assert stored(run).time[-1] == truth.time[-1] + 30
    assert "WARNING" not in aligned(run, poses, offset=30.0)
    assert stored(run).rows()[:, :3] == pytest.approx(truth.rows()[:, :3], abs=1e-5, rel=0)


def test_ranges_that_do_not_overlap_are_both_printed(plain, tmp_path):
    bag = BagMaker().drive(start=START + 96 * 86400).write(tmp_path / "bag")
    with pytest.raises(BeamtrackError, match=r"2024-02-18.*2023-11-14.*--offset auto"):
        aligned(plain("a"), bag)


def test_auto_refuses_when_it_cannot_tell(plain, tmp_path):
    with pytest.raises(BeamtrackError, match=r"cannot be told.*--offset SECONDS"):
        aligned(plain("a"), BagMaker().drive().write(tmp_path / "bag"), offset="auto")


def test_simulated_stamps_follow_the_record_times_as_they_drift(plain, tmp_path):
    maker, path = BagMaker(), plain("a")
    for step in range(201):  # the simulator runs at half speed
        maker.tf(100 + step / 20, "map", "base_link", step / 100, recorded=START + step / 10)
    bag = maker.write(tmp_path / "bag")
    with pytest.raises(BeamtrackError, match=r"from 100\.0 to 110\.0"):
        aligned(path, bag, clock="header")
    assert "by the bag's record times" in aligned(path, bag)
    poses = stored(path)
    assert len(poses) == 201
    assert poses.xy[:, 0] == pytest.approx((poses.time - START) / 10, abs=1e-4)


def test_a_bag_replaces_only_the_time_that_it_covers(plain, tmp_path):
    path = plain("a")
    report = aligned(path, BagMaker().drive(15, y=1.0).write(tmp_path / "first"))
    assert "30 of 40 sweeps (75.0%) got a pose" in report
    assert "neither confirmed" in report
    aligned(path, BagMaker().drive(5, START + 5, y=2.0).write(tmp_path / "second"))
    assert stored(path).xy[:, 1].tolist() == [1] * 50 + [2] * 51 + [1] * 50


def test_frames_and_maps_are_not_mixed(plain, tmp_path):
    path, later = plain("a"), BagMaker().drive(5, START + 10).write(tmp_path / "later")
    aligned(path, BagMaker().drive().write(tmp_path / "first"), map_name="monday")
    with pytest.raises(BeamtrackError, match="would mix the frames"):
        aligned(path, later, source="odom:base_link")
    with pytest.raises(BeamtrackError, match="in the map 'monday'"):
        aligned(path, later, map_name="tuesday")
    assert len(stored(path)) == 51


def test_each_robot_goes_to_the_station_of_its_name(plain, tmp_path):
    path = plain("a", "b", "c")
    bag = BagMaker().drive(prefix="a/", y=1.0).drive(prefix="b/", y=2.0).write(tmp_path / "bag")
    aligned(path, bag)
    assert [set(stored(path, name).xy[:, 1]) for name in "abc"] == [{1}, {2}, set()]
    with pytest.raises(BeamtrackError, match="pass --source"):
        aligned(path, bag, station="c")
    aligned(path, bag, station="c", source="map:b/base_link")
    assert set(stored(path, "c").xy[:, 1]) == {2}


def test_one_robot_is_not_given_to_a_station_by_guesswork(plain, tmp_path):
    path = plain("a", "b")
    with pytest.raises(BeamtrackError, match="pass --station"):
        aligned(path, BagMaker().drive().write(tmp_path / "nameless"))
    with pytest.raises(BeamtrackError, match="only robot is a, not b"):
        aligned(path, BagMaker().drive(prefix="a/").write(tmp_path / "named"), station="b")


def test_badly_dated_sweeps_get_no_pose(plain, tmp_path):
    with pytest.raises(BeamtrackError, match="no sweep of a is dated within"):
        aligned(plain("a", time_error=3.0), BagMaker().drive().write(tmp_path / "bag"))


def test_an_odometry_table_is_shifted_with_its_poses(run, truth, tmp_path):
    poses = table(tmp_path, truth.shifted(5))
    aligned(run, poses, odometry=str(poses), offset=5.0)
    with Recording(run) as recording:
        assert (recording.odometry().frame, recording.odometry().time[0]) == ("odom", truth.time[0])


@pytest.mark.parametrize(
    "ahead",
    [
        lambda seconds: 10.0 * (seconds > 400),
        lambda seconds: -10.0 * (seconds > 400),
        lambda seconds: seconds / 200,
        lambda seconds: -3e7 * (seconds < 200),
    ],
    ids=["step", "step back", "drift", "set at last"],
)
def test_an_unsteady_clock_is_refused_and_then_followed(run, truth, tmp_path, ahead):
    stamped = replace(truth, time=truth.time + ahead(truth.time - truth.time[0]))
    write_table(path := tmp_path / "poses.csv", [pose_columns(stamped)], overwrite=False)
    with pytest.raises(BeamtrackError, match=r"not steady.*--offset auto"):
        aligned(run, path)
    assert "not steady" in aligned(run, path, odometry=str(path), offset="auto")
    with Recording(run) as recording:
        for poses in (recording.poses(), recording.odometry()):
            assert len(poses) > 0.85 * len(truth)
            assert np.nanmax(np.hypot(*(poses.xy - truth.at(poses.time).xy).T)) < 0.06


def test_another_drives_poses_do_not_replace_good_ones_but_another_map_of_it_does(
    run, truth, tmp_path
):
    other = Drive(seed=6, route="roam").robots["robot1"].poses(truth.time[:900])
    aligned(run, table(tmp_path, truth))
    with pytest.raises(BeamtrackError, match=r"another drive.*--overwrite"):
        aligned(run, table(tmp_path, other))
    assert stored(run).xy == pytest.approx(truth.xy)
    turned = replace(truth, xy=truth.xy[:, ::-1] * [-1, 1] + 5, yaw=truth.yaw + np.pi / 2)[1:]
    aligned(run, table(tmp_path, turned))
    assert stored(run).xy[1:] == pytest.approx(turned.xy)
    aligned(run, table(tmp_path, other), overwrite=True)
    assert stored(run).xy[:900] == pytest.approx(other.xy)


def test_right_poses_replace_those_of_another_drive(run, truth, tmp_path):
    other = Drive(seed=6, route="roam").robots["robot1"].poses(truth.time[1:])
    aligned(run, table(tmp_path, other), offset=0.0)
    aligned(run, table(tmp_path, truth))
    assert stored(run).xy == pytest.approx(truth.xy)


def test_a_map_is_renamed_only_with_the_poses_of_every_station(plain, tmp_path):
    path = plain("a", "b")
    bag = BagMaker().drive(prefix="a/").drive(prefix="b/").write(tmp_path / "bag")
    aligned(path, bag, map_name="monday")
    with pytest.raises(BeamtrackError, match="other poses of b in the map 'monday'"):
        aligned(path, bag, station="a", map_name="tuesday")
    with Recording(path) as recording:
        assert recording.metadata["map"] == "monday"
        assert aligned(path, bag, map_name="tuesday").count("got a pose") == 2
        assert recording.metadata["map"] == "tuesday"


def test_a_robot_without_a_localiser_gives_only_its_odometry(run, tmp_path):
    drive = Drive(seed=5)
    write_bag(tmp_path / "robot.mcap", drive, 20)
    assert "not checked without poses" in aligned(run, tmp_path / "robot.mcap", source="none")
    with Recording(run) as recording:
        odometry = recording.odometry()
        assert (len(recording.poses()), odometry.frame) == (0, "odom")
    assert len(odometry) > 150
    told = drive.robots["robot1"].odometry(odometry.time)
    np.testing.assert_allclose(odometry.xy, told.xy, atol=0.02)
    np.savetxt(tmp_path / "wheels.txt", odometry.rows()[:, [0, 2, 1]])
    aligned(run, tmp_path / "wheels.txt", source="none", layout=Layout("time=1,x=2,y=3"))
    with Recording(run) as recording:
        np.testing.assert_allclose(recording.odometry().xy, odometry.xy[:, ::-1], atol=1e-6)
