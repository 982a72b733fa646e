from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from rosbags.highlevel import AnyReader

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.export.exporting import export
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.recording import Recording, RecordingWriter
from beamtrack_collector.recording import reading as recording_module
from beamtrack_collector.records import Event, Poses, Sweeps, pose_times
from beamtrack_collector.rotations import yaw_of
from beamtrack_collector.tables.importing import import_parquet, import_table
from tests.recordings import assert_same

START = 1_700_000_090.0
STATIONS = ("02:00:00:00:00:01", "=../up")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(recording_module, "CHUNK_SWEEPS", 30)
    random, grid = np.random.default_rng(0), pose_times(START, START + 20)
    with RecordingWriter.building(tmp_path / "run.beam") as recording:
        for number, station in enumerate(STATIONS):
            time, snr = (
                START + np.arange(40) / 2 + random.random(40) / 5,
                random.normal(size=(40, 3)),
            )
            snr[::7, 1] = np.nan
            sweeps = Sweeps.build(
                time,
                [0, 4, 60 + number],
                snr,
                router=["ap1", "ap,2"] * 20,
                station=station,
                direction=[-1, 0, 1, 1] * 10,
                sender=["station"] * 25 + ["router"] * 15,
                time_error=[0.01] * 39 + [9],
                arrival=time + 0.03,
            )
            recording.add_sweeps(sweeps)
            elapsed = grid - START
            poses = Poses(grid, np.column_stack([elapsed / 10, 0 * grid + number]), elapsed / 10)
            recording.replace_poses(station, poses[(elapsed < 5) | (elapsed > 7)])
            recording.replace_poses(station, replace(poses, frame=f"r{number}/odom"), "odometry")
        recording.add_event(Event(START + 0.1, "<b>", "ap1", {"frames": 3, "cause": "é"}))
        for key, value in {"map": "=hall, 2", "origin": "simulated", "frames": {"ap1": 9}}.items():
            recording.set_metadata(key, value)
    return tmp_path / "run.beam"


def imported(folder, form):
    if form == "parquet":
        import_parquet(folder, folder / "again.beam")
    else:
        tables = {kind: folder / f"{kind}.csv" for kind in ("poses", "odometry")}
        import_table(folder / "sweeps.csv", folder / "again.beam", **tables)
    return Recording(folder / "again.beam")


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_an_export_imports_again_without_loss(run, tmp_path, form):
    with RecordingWriter(run) as recording:  # a jump with no hole, which resampling would cut
        jumped = recording.odometry(STATIONS[0])[100:]
        recording.replace_poses(STATIONS[0], replace(jumped, xy=jumped.xy + 4), "odometry")
    export(run, tmp_path / "out", form)
    with Recording(run) as before, imported(tmp_path / "out", form) as after:
        assert_same(after, before)
        assert after.metadata == before.metadata


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_tables_that_pandas_saved_again_keep_the_map_the_mark_and_the_holes(run, tmp_path, form):
    for file in export(run, tmp_path / "out", form):
        if file.suffix == f".{form}":
            table = getattr(pd, f"read_{form}")(file)[1:]
            getattr(table, f"to_{form}")(file)
    with imported(tmp_path / "out", form) as after:
        assert (after.metadata["map"], after.metadata["origin"]) == ("=hall, 2", "simulated")
        assert (len(after.sweeps()), len(after.poses(STATIONS[1])), after.events()) == (79, 180, [])


def test_no_file_names_a_device_that_was_not_recorded(run, tmp_path):
    stranger = "02:00:00:00:00:99"
    with RecordingWriter(run) as recording:
        recording.set_metadata("unlisted", {stranger: 5})
        recording.set_metadata("cursors", {"ap1": ["", 7, [f"[1 src: {stranger}]"], START]})
        recording.add_event(Event(START, "unlisted", "ap1", {"cause": f"{stranger} is heard"}))
    files = export(run, tmp_path / "out", "csv")
    assert "sweeps.csv.json" in [file.name for file in files]
    assert not [file for file in files if stranger in file.read_text()]


def test_tables_of_two_maps_are_not_imported_as_one(tmp_path):
    (tmp_path / "sweeps.csv").write_text("time,map,s0\n1.5,hall,1\n2.5,attic,2\n")
    with pytest.raises(BeamtrackError, match=r"line 2: map is 'hall'.*'attic'"):
        import_table(tmp_path / "sweeps.csv", tmp_path / "run.beam")


def test_an_export_that_lacks_a_table_is_refused(run, tmp_path):
    export(run, tmp_path / "out")
    (tmp_path / "out" / "poses.parquet").unlink()
    with pytest.raises(BeamtrackError, match=r"poses\.parquet: no such file"):
        imported(tmp_path / "out", "parquet")


def test_the_data_sheet_says_what_the_data_are_and_names_stay_text(run, tmp_path):
    export(run, tmp_path, station=STATIONS[1])
    sheet = (tmp_path / "datasheet-parquet.md").read_text()
    for fact in ("**Simulated**", "Sweeps: 40, over 4", "| ap1 | =../up | -1 | router | 3 |"):
        assert fact in sheet
    assert r"\<b\> (1)" in sheet
    assert STATIONS[0] not in sheet


def test_parquet_gives_each_well_dated_sweep_its_pose(beamtrack, run, tmp_path):
    beamtrack("export", run, "-o", tmp_path / "new" / "out")
    sweeps = pd.read_parquet(tmp_path / "new" / "out" / "sweeps.parquet")
    poses = pd.read_parquet(tmp_path / "new" / "out" / "poses.parquet")
    unknown = (sweeps.time_error > 0.2) | (sweeps.time - START).between(4.9, 7.1)
    known = sweeps[~unknown]
    assert (len(sweeps), len(poses), set(poses.frame)) == (80, 360, {"map"})
    assert (sweeps.sender == "router").sum() == 30
    assert sweeps.x.isna().equals(unknown)
    assert known.x.to_numpy() == pytest.approx((known.time - START).to_numpy() / 10, abs=1e-6)
    assert known.y.tolist() == [STATIONS.index(name) for name in known.station]
    assert sweeps.s61.isna().equals(sweeps.station == STATIONS[0])


def test_tum_has_a_file_for_each_station_inside_the_folder(run, tmp_path):
    names = [file.name for file in export(run, tmp_path / "all", "tum")]
    assert names[2:] == ["poses-station_02_00_00_00_00_01.tum", "poses-up.tum"]
    export(run, tmp_path / "one", "tum", station=STATIONS[1])
    rows = np.loadtxt(tmp_path / "one" / "poses.tum")
    with Recording(run) as recording:
        expected = recording.poses(STATIONS[1]).rows()
    assert np.column_stack([rows[:, :3], yaw_of(rows[:, 4:])]) == pytest.approx(
        expected, abs=1e-9, rel=0
    )


def test_rosbags_reads_the_mcap_back_in_time_order(run, tmp_path):
    export(run, tmp_path / "bag", "mcap")
    with AnyReader([tmp_path / "bag"]) as reader:
        entries = [
            (connection.topic, time, reader.deserialize(data, connection.msgtype))
            for connection, time, data in reader.messages()
        ]
    sweeps, poses, wheels = (
        [message for topic, _, message in entries if topic == f"/up/{leaf}"]
        for leaf in ("sweeps", "pose", "odom")
    )
    with Recording(run) as recording:
        expected = recording.sweeps(STATIONS[1])
        assert [each.pose.position.x for each in poses] == recording.poses(STATIONS[1]).xy[
            :, 0
        ].tolist()
    assert len(entries) == 2 * (40 + 180 + 201)
    np.testing.assert_array_equal([each.snr for each in sweeps], expected.snr)
    assert [each.arrival for each in sweeps] == expected.arrival.tolist()
    assert [each.router for each in sweeps] == expected.router.tolist()
    assert [each.sender for each in sweeps] == expected.sender.tolist()
    stamps = [each.stamp.sec + each.stamp.nanosec / 1e9 for each in sweeps]
    assert stamps == pytest.approx(expected.time, abs=1e-6, rel=0)
    assert (wheels[-1].header.frame_id, wheels[-1].pose.pose.position.x) == ("r1/odom", 2.0)


def test_overwrite_replaces_only_what_the_export_writes(run, tmp_path):
    write_recording(bare := tmp_path / "bare.beam", 5, poses=False)
    export(run, folder := tmp_path / "out", "csv")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    with pytest.raises(BeamtrackError, match=r"sweeps\.csv: already exists"):
        export(bare, folder, "csv")
    with pytest.raises(BeamtrackError, match=r"poses\.csv: this export has no such file"):
        export(bare, folder, "csv", overwrite=True)
    assert {file: file.read_bytes() for file in folder.iterdir()} == before
    export(run, folder, "csv", station=STATIONS[0], overwrite=True)
    assert set(pd.read_csv(folder / "poses.csv").station) == {STATIONS[0]}


def test_a_refused_export_makes_no_folder(tmp_path):
    write_recording(bare := tmp_path / "bare.beam", 5, poses=False)
    with pytest.raises(BeamtrackError, match="no poses to export"):
        export(bare, tmp_path / "out", "tum")
    assert list(tmp_path.iterdir()) == [bare]
