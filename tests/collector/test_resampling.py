import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Poses
from beamtrack_collector.resampling import Clock, Motion
from beamtrack_collector.tables.poses import read_poses

START = 1_700_000_000.0


def along_x(seconds, x):
    zeros = np.zeros(len(x))
    rows = np.column_stack([START + np.asarray(seconds), x, zeros, zeros])
    return Motion.from_samples(Poses.from_rows(rows), "poses.csv")


def test_a_fast_car_does_not_jump_and_its_passes_are_not_joined():
    seconds = np.arange(0, 4, 0.11)
    trajectory = along_x([*seconds, *(seconds + 60)], [*(15 * seconds)] * 2).resampled()
    assert (trajectory.jumps, trajectory.gaps, len(trajectory.poses)) == (0, 1, 80)


def test_a_robot_parked_for_days_gets_no_rows_for_them():
    assert len(along_x([0, 1, 96 * 86400, 96 * 86400 + 1], np.zeros(4)).resampled().poses) == 22


def test_an_empty_row_is_not_bridged():
    trajectory = along_x([0, 0.2, 0.4, 0.6, 0.8], [0, 0, np.nan, 0, 0]).resampled()
    assert np.round(trajectory.poses.time - START, 1).tolist() == [0, 0.1, 0.2, 0.6, 0.7, 0.8]
    assert trajectory.gaps == 1


@pytest.mark.parametrize(
    ("seconds", "x", "cause"),
    [([0.01], [0], "gives no pose"), (np.arange(400) * 3500.0, np.zeros(400), "over 14 days")],
)
def test_too_little_and_too_much_are_refused(seconds, x, cause):
    with pytest.raises(BeamtrackError, match=cause):
        along_x(seconds, x).resampled()


@given(st.lists(st.floats(0.11, 0.9), min_size=2), st.floats(-1e7, 1e7), st.randoms())
def test_rows_in_any_order_land_on_the_shifted_grid(steps, shift, random):
    seconds = np.cumsum(steps).tolist()
    random.shuffle(seconds)
    poses = along_x(seconds, 0.3 * np.array(seconds)).resampled(Clock().shifted(shift)).poses
    assert poses.time * 10 == pytest.approx(
        np.round(poses.time[0] * 10) + np.arange(len(poses)), abs=1e-4
    )
    assert poses.xy[:, 0] == pytest.approx(0.3 * (poses.time - shift - START), abs=1e-5)
    assert len(poses) >= int(np.ptp(seconds) * 10 - 1e-3)


@pytest.mark.parametrize(("name", "gaps"), [("corridor", 0), ("flat", 3), ("street", 107)])
def test_real_poses_break_only_between_runs(data, name, gaps):
    [(_, samples)] = read_poses(data / "real" / f"{name}-train" / "poses.csv")
    trajectory = Motion.from_samples(samples, name).resampled()
    assert (trajectory.gaps, trajectory.jumps) == (gaps, 0)
