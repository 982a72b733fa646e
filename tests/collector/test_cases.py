"""Files with the traits of public bug reports. Each holds the same circle, or is refused."""

import numpy as np
import pytest
from typer.testing import CliRunner

from beamtrack.cli import app
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import wrap_angle
from beamtrack_collector.tables.poses import read_points

TABLE = "import table sweeps.csv --poses"


@pytest.fixture
def run(data, tmp_path, monkeypatch):
    def outcome(case, line):
        monkeypatch.chdir(data / "cases" / case)
        return CliRunner().invoke(app, [*line.split(), "-o", str(tmp_path / "out")])

    return outcome


@pytest.mark.parametrize(
    ("case", "line", "rows"),
    [
        ("occluded-and-back", "poses mocap.mcap", 122),
        ("y-up", "poses mocap.mcap --source /mocap/robot/pose --up y", 501),
        ("zero-stamp-tf", "poses only.mcap", 101),
        ("zero-stamp-tf", "poses moving.mcap --source map:base_link", 101),
        ("motive-csv", f"{TABLE} take.csv --up y", 101),
        ("motive-csv", f"{TABLE} renamed.csv --up y", 101),
        ("rostopic-csv", f"{TABLE} odom.csv", 101),
        ("rostopic-csv", f"{TABLE} xy-renamed.csv", 101),
        ("sparse-rows", f"{TABLE} poses.csv", 100),
        ("tum-and-euroc", f"{TABLE} poses.tum", 101),
        ("tum-and-euroc", f"{TABLE} euroc.csv", 101),
    ],
)
def test_a_case_gives_the_circle(run, tmp_path, case, line, rows):
    assert not run(case, line).exception
    if line.startswith(TABLE):
        with Recording(tmp_path / "out") as recording:
            poses = recording.poses()
    else:
        poses = read_points(tmp_path / "out")
    angle = poses.time % 1e8 / 8
    assert len(poses) == rows
    assert poses.xy @ [1, 1j] == pytest.approx(4 + 3j + 2 * np.exp(1j * angle), abs=1e-3)
    if case != "sparse-rows":
        assert wrap_angle(poses.yaw - angle) == pytest.approx(np.pi / 2, abs=1e-3)


@pytest.mark.parametrize(
    ("case", "line", "cause"),
    [
        ("static-map-odom", "poses robot.mcap", "only odometry"),
        ("two-map-odom-publishers", "poses robot.mcap", "two publishers"),
        ("y-up", "poses mocap.mcap --source /mocap/robot/pose", "--up y"),
        ("motive-csv", f"{TABLE} take.csv", "--up y"),
        ("not-heard-100", "import table sweeps.csv", "--not-heard 100"),
    ],
)
def test_a_case_is_refused_with_its_remedy(run, case, line, cause):
    assert cause in str(run(case, line).exception)


def test_a_topic_without_a_schema_does_not_block_a_bag(run):
    assert "50 rows" in run("unknown-schema", "poses robot.mcap").output


def test_a_stand_in_becomes_a_missed_sector(run, tmp_path):
    run("not-heard-100", "import table sweeps.csv --not-heard 100")
    with Recording(tmp_path / "out") as recording:
        snr = recording.sweeps().snr
    assert (np.isnan(snr).sum(), np.nanmean(snr)) == (154, pytest.approx(-64.76, abs=0.01))


def test_a_time_in_a_tag_dates_a_dump(run, tmp_path):
    run("dump-time-in-tag", "import dump reads.txt")
    with Recording(tmp_path / "out") as recording:
        sweeps = recording.sweeps()
    assert len(sweeps) == 10
    assert sweeps.time[sweeps.well_dated] - 1.7e9 == pytest.approx([0.12, 0.33], abs=0.02)
