import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_collector.records import Poses, Sweeps, pose_times, runs


@given(st.integers(0, 2 * 10**10), st.integers(0, 50))
def test_pose_times_include_both_ends_of_any_unix_time(first, count):
    times = pose_times(first / 10, (first + count) / 10)
    assert times.tolist() == [(first + step) / 10 for step in range(count + 1)]


def test_poses_turn_the_short_way_and_never_extrapolate_or_bridge_holes():
    poses = Poses.from_rows([[0, 0, 0, 3.1], [0.1, 1, 2, -3.1], [5, 9, 9, 0]])
    found = poses.at(np.array([-0.01, 0.05, 0.1, 2, 5, 5.01]))
    assert np.isnan(found.xy[:, 0]).tolist() == [True, False, False, True, False, True]
    assert found.xy[1] == pytest.approx([0.5, 1])
    assert abs(found.yaw[1]) == pytest.approx(np.pi)


def test_sweeps_of_different_codebooks_join_with_missed_sectors():
    first = Sweeps.build([1], [9, 2], [[1, 2]], router="a", station="s")
    second = Sweeps.build([2], [5], [[3]], router="b", station="s")
    both = Sweeps.concatenate([first, second])
    assert both.sectors.tolist() == [2, 5, 9]
    np.testing.assert_array_equal(both.snr, [[2, np.nan, 1], [np.nan, 3, np.nan]])


def test_only_a_silence_over_thirty_seconds_is_a_break():
    assert runs(np.array([0, 30, 60.1, 61])) == [slice(0, 2), slice(2, 4)]
    assert runs(np.empty(0)) == []
