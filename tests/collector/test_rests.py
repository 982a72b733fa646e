import numpy as np
import pytest

from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Poses, Sweeps
from beamtrack_collector.tables.importing import import_table
from beamtrack_collector.tables.poses import pose_columns
from beamtrack_collector.tables.sweeps import sweep_columns
from beamtrack_collector.tables.writing import write_table

SECONDS = np.arange(2001) / 10
SILENT = (SECONDS > 80) & (SECONDS < 130)
"""As long as a lap of the circle takes."""


def circle(seconds, rests):
    angle = (seconds - rests * np.clip(seconds - 80.3, 0, 49.4)) / 8
    return Poses(seconds, 2 * np.column_stack([np.cos(angle), np.sin(angle)]), angle % 6.283 - 1.57)


def imported(folder, *, rests, telling=True, odometry=None):
    random, heard = np.random.default_rng(0), np.arange(0.2, 200, 0.5)
    snr = (
        telling * 8 * np.sin(circle(heard, rests).xy @ random.normal(size=(2, 12)) + np.arange(12))
    )
    sweeps = Sweeps.build(
        heard, range(12), snr + random.normal(size=snr.shape), router="ap", station="a"
    )
    write_table(folder / "sweeps.csv", [sweep_columns(sweeps)], overwrite=False)
    tables = {"poses": circle(SECONDS[~SILENT], rests)} | (
        {"odometry": odometry} if odometry else {}
    )
    for kind, poses in tables.items():
        write_table(folder / f"{kind}.csv", [pose_columns(poses)], overwrite=False)
    paths = {kind: folder / f"{kind}.csv" for kind in tables}
    report = import_table(folder / "sweeps.csv", folder / "run.beam", **paths)
    with Recording(folder / "run.beam") as recording:
        return recording.poses(), "\n".join(report)


@pytest.mark.parametrize("with_odometry", [False, True])
def test_a_lap_between_near_ends_is_left_unlabelled(tmp_path, with_odometry):
    poses, report = imported(
        tmp_path, rests=False, odometry=with_odometry and circle(SECONDS, False)
    )
    assert poses.time.tolist() == SECONDS[~SILENT].tolist()
    assert "gaps left unlabelled: 1" in report


def test_odometry_in_a_frame_of_its_own_gives_the_poses_of_a_rest(tmp_path):
    truth = circle(SECONDS, True)
    turned = Poses(SECONDS, 1.02 * truth.xy[:, ::-1] * [-1, 1] + 7, truth.yaw + np.pi / 2)
    poses, report = imported(tmp_path, rests=True, telling=False, odometry=turned)
    assert poses.rows() == pytest.approx(truth.rows(), abs=0.005)
    assert "rests shown by odometry: 1" in report


def test_wheels_that_fall_silent_at_rest_still_show_it(tmp_path):
    odometry = circle(SECONDS[(SECONDS < 82) | (SECONDS > 128)], True)
    poses, _ = imported(tmp_path, rests=True, telling=False, odometry=odometry)
    assert len(poses) == len(SECONDS)


@pytest.mark.parametrize("telling", [True, False])
def test_sweeps_show_a_rest_only_if_they_change_elsewhere(tmp_path, telling):
    poses, report = imported(tmp_path, rests=True, telling=telling)
    assert ("rests shown by sweeps: 1" in report) == telling == (len(poses) == len(SECONDS))
    assert poses.xy == pytest.approx(circle(poses.time, True).xy, abs=0.15)
