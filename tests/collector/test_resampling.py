import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Poses
from beamtrack_collector.resampling import GAPS, JUMPS, Clock, Motion
from beamtrack_collector.tables.poses import read_poses

START = 1_700_000_000.0


def along_x(seconds, x):
    zeros = np.zeros(len(x))
    rows = np.column_stack([START + np.asarray(seconds), x, zeros, zeros])
    return Motion.from_samples(Poses.from_rows(rows), "poses.csv")


def test_a_fast_car_does_not_jump_and_its_passes_are_not_joined():
    seconds = np.arange(0, 4, 0.11)
    trajectory = along_x([*seconds, *(seconds + 60)], [*(15 * seconds)] * 2).resampled()
    assert (trajectory.counts[JUMPS], trajectory.counts[GAPS], len(trajectory.poses)) == (0, 1, 80)


def test_a_robot_parked_for_days_gets_no_rows_for_them():
    assert len(along_x([0, 1, 96 * 86400, 96 * 86400 + 1], np.zeros(4)).resampled().poses) == 22


def test_an_empty_row_is_not_bridged():
    trajectory = along_x([0, 0.2, 0.4, 0.6, 0.8], [0, 0, np.nan, 0, 0]).resampled()
    assert np.round(trajectory.poses.time - START, 1).tolist() == [0, 0.1, 0.2, 0.6, 0.7, 0.8]
    assert trajectory.counts[GAPS] == 1


@pytest.mark.parametrize(
    ("seconds", "x", "cause"),
    [([0.01], [0], "gives no pose"), (np.arange(400) * 3500.0, np.zeros(400), "over 14 days")],
)
def test_too_little_and_too_much_are_refused(seconds, x, cause):
    with pytest.raises(BeamtrackError, match=cause):
        along_x(seconds, x).resampled()


def test_a_source_at_1_hz_is_judged_by_its_own_rate():
    seconds = np.delete(np.arange(20) * 1.01, 10)
    trajectory = along_x(seconds, 1 + 1.5 * seconds).resampled()
    assert (trajectory.counts[GAPS], len(trajectory.poses)) == (1, 91 + 80)


def test_the_rows_of_another_topic_are_no_gaps():
    seconds = np.arange(41) / 20
    trajectory = along_x(seconds, np.where(np.arange(41) % 2, np.nan, 1 + seconds / 4)).resampled()
    assert trajectory.poses.xy[:, 0] == pytest.approx(1 + np.arange(21) / 40)


@pytest.mark.parametrize("stand_in", [0, -1, 9999, "the last place"])
@pytest.mark.parametrize("unseen", [slice(0, 50), slice(80, 160), slice(100, 101)], ids=str)
def test_a_stand_in_for_an_unseen_robot_is_no_label(stand_in, unseen):
    seconds = np.arange(200) / 10
    x = 2 + seconds / 4
    x[unseen] = x[unseen.start] if stand_in == "the last place" else stand_in
    poses = along_x(seconds, x).resampled().poses
    assert poses.xy[:, 0] == pytest.approx(2 + (poses.time - START) / 4, abs=1e-5)
    assert len(poses) >= 200 - len(seconds[unseen])


def test_zeros_are_dropped_however_they_flicker_but_a_start_at_the_origin_is_kept():
    seconds = np.arange(200) / 10
    seen = np.random.default_rng(0).random(200) < 0.6
    poses = along_x(seconds, seen * (2 + seconds / 4)).resampled().poses
    assert poses.xy[:, 0] == pytest.approx(2 + (poses.time - START) / 4, abs=1e-5)
    assert len(along_x(seconds, np.maximum(seconds - 5, 0) / 4).resampled().poses) == 200


def test_stamps_that_recur_after_the_clock_is_set_back_get_no_label():
    seconds = np.arange(2000) / 10
    poses = along_x(seconds - 10 * (seconds >= 150), 1 + seconds / 4).resampled().poses
    stamps = poses.time - START
    assert poses.xy[:, 0] == pytest.approx(1 + (stamps + 10 * (stamps > 145)) / 4, abs=1e-5)
    assert 1790 < len(poses) <= 1800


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


@pytest.mark.parametrize(("name", "gaps"), [("corridor", 5), ("flat", 3), ("street", 107)])
def test_real_poses_break_only_between_runs_and_at_rests(data, name, gaps):
    [(_, samples)] = read_poses(data / "real" / f"{name}-train" / "poses.csv")
    trajectory = Motion.from_samples(samples, name).resampled()
    assert (trajectory.counts[GAPS], trajectory.counts[JUMPS]) == (gaps, 0)
