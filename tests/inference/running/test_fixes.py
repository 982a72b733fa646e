from array import array
from math import pi
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_collector.records import Poses
from beamtrack_inference.core.estimator import Verdict
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.running.fixes import Fix

MODEL = SimpleNamespace(
    card=SimpleNamespace(speed=0.4),
    estimator=SimpleNamespace(uses_odometry=True),
    referee=SimpleNamespace(top_speed=2.0),
)


def fix(*rows):
    """Rows of time, x, y and yaw. The newest sweep is at 10 s."""
    table = [number for row in rows for number in (*row, 1, 0, 0.01, 0, 0.01, 0.04)]
    return Fix(10.0, 10.0, array("d", table), Verdict(), MODEL)


def straight_east(times):
    return Poses.from_rows([[time, 0.5 * time, 7, 0] for time in times], "odom")


def test_rows_are_interpolated_and_the_heading_turns_the_short_way():
    row = fix([10, 0, 0, 3.0], [11, 4, 2, -3.0]).row(10.25, NO_ODOMETRY)
    assert (row.x, row.y, row.yaw) == pytest.approx((1, 0.5, 3 + (2 * pi - 6) / 4))


def test_past_its_last_row_a_forecast_stands_still_and_spreads():
    row = fix([10, 0, 0, 0], [11, 4, 2, 0]).row(14, NO_ODOMETRY)
    assert (row.x, row.y, row.vx, row.status) == (4, 2, 0, "coasting")
    assert row.xx == row.yy == pytest.approx(0.01 + (0.4 * 3) ** 2 / 2)


@pytest.mark.parametrize("last", [9.95, 10.05, 10.25], ids=["lagging", "just past", "well past"])
def test_odometry_carries_the_pose_on_in_the_map_frame(last):
    odometry = straight_east(np.arange(last, 9, -0.1)[::-1])
    row = fix([10, 1, 1, pi / 2]).row(10.3, odometry)
    assert (row.x, row.y, row.yaw, row.vx, row.vy) == pytest.approx((1, 1.15, pi / 2, 0, 0.5))
    assert row.xx - row.yy == pytest.approx(0.04 * 0.15**2)


@pytest.mark.parametrize(
    "times", [[9.0, 9.1], [10.1, 10.2], [9.0, 10.2], [10.0]], ids=["old", "late", "gap", "single"]
)
def test_odometry_that_does_not_reach_the_sweep_is_not_followed(times):
    known = fix([10, 1, 1, 0], [11, 3, 1, 0])
    assert known.row(10.3, straight_east(times)) == known.row(10.3, NO_ODOMETRY)


def test_later_odometry_does_not_change_an_earlier_answer():
    odometry = straight_east(np.arange(90, 110) / 10)
    odometry.xy[odometry.time > 10.35] += 5
    known = fix([10, 1, 1, 0])
    assert known.row(10.35, odometry) == known.row(10.35, odometry.between(0, 10.35))


@given(st.floats(10, 14), st.floats(0, 1))
def test_a_trimmed_fix_answers_as_the_whole_one_did(end, share):
    whole = fix(*([time, time**2, 0, 0] for time in np.arange(8.1, 13, 0.25)))
    time = min(10 + share * (end - 10), end)
    trimmed, wanted = (each.row(time, NO_ODOMETRY) for each in (whole.until(end), whole))
    assert trimmed[:-1] == pytest.approx(wanted[:-1])
    assert len(whole.until(end).table) < len(whole.table)


def test_sound_odometry_keeps_the_status_through_a_silence():
    known, odometry = fix([10, 1, 1, 0]), straight_east(np.arange(90, 500) / 10)
    statuses = [known.row(10 + age, odometry).status for age in (5, 15, 35)]
    assert statuses == ["tracking", "coasting", "lost"]
    set_aside = known._replace(verdict=Verdict(wheels=False)).row(15, odometry)
    assert (set_aside.x, set_aside.status) == (1, "coasting")
    assert set_aside.reason == "no sweep has come for over 2 s"
