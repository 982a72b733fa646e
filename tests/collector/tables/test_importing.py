import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording
from beamtrack_collector.tables.importing import import_table

SWEEPS = "time,station,time_error,s0\n10.5,a,0,1\n10.25,a,0,2\n10.75,a,5,3\n50,a,0,4\n10.5,b,0,5\n"


@pytest.fixture
def run(tmp_path):
    def imported(poses, **options):
        (tmp_path / "sweeps.csv").write_text(SWEEPS)
        (tmp_path / "poses.csv").write_text(poses)
        paths = (tmp_path / "sweeps.csv", tmp_path / "run.beam")
        return import_table(*paths, poses=tmp_path / "poses.csv", **options)

    return imported


def test_each_station_gets_its_rows_and_the_labelled_sweeps_are_counted(run, tmp_path):
    report = run("time,x,y,station\n10,0,1,a\n10,0,2,b\n11,0.5,1,a\n11,0,2,b\n", map_name="hall")
    assert report[1].startswith("a: 2 of 4 sweeps (50.0%) got a pose")
    with Recording(tmp_path / "run.beam") as recording:
        assert recording.metadata["map"] == "hall"
        assert recording.sweeps("a").snr[:, 0].tolist() == [2, 1, 3, 4]
        assert recording.poses("a").xy[5].tolist() == [0.25, 1]
        assert recording.poses("b").xy[5].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("poses", "options", "cause"),
    [
        ("time,x,y\n10,0,0\n11,0,0\n", {}, "several stations; pass --station"),
        ("time,x,y,station\n10,0,0,c\n", {}, "station 'c', which has no sweeps"),
        ("time,x,y,station\n10,0,0,a\n", {"station": "b"}, "no rows of the station 'b'"),
        ("time,x,y,frame\n10,0,0,map\n11,0,0,odom\n", {}, "mixes the frames"),
        ("time,x,y\n90,0,0\n91,0,0\n", {"station": "a"}, r"90\.0 to 91\.0.*10\.2 to 50\.0"),
    ],
)
def test_poses_that_do_not_belong_leave_no_recording(run, tmp_path, poses, options, cause):
    with pytest.raises(BeamtrackError, match=cause):
        run(poses, **options)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["poses.csv", "sweeps.csv"]


def test_the_command_keeps_a_recording_unless_told(beamtrack, tmp_path):
    (tmp_path / "sweeps.csv").write_text(SWEEPS)
    (tmp_path / "run.beam").write_text("precious")
    command = ("import", "table", "sweeps.csv", "-o", "run.beam")
    assert "--overwrite" in beamtrack(*command, fails=True, cwd=tmp_path).stderr
    assert "5 sweeps" in beamtrack(*command, "--overwrite", cwd=tmp_path).stdout


def test_a_real_robot_with_sparse_poses_is_labelled_throughout(data, tmp_path):
    folder = data / "real" / "corridor-train"
    tables = {kind: folder / f"{kind}.csv" for kind in ("poses", "odometry")}
    report = import_table(folder / "sweeps.csv", tmp_path / "run.beam", **tables)
    assert "725 of 731 sweeps" in report[1]
    assert "in the frame odom" in report[2]


def test_a_table_is_never_replaced_by_its_recording(tmp_path):
    (table := tmp_path / "sweeps.csv").write_text(SWEEPS)
    with pytest.raises(BeamtrackError, match="being imported"):
        import_table(table, table, overwrite=True)
    assert table.read_text() == SWEEPS
