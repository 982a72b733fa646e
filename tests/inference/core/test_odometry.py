from dataclasses import replace

import numpy as np
import pytest

from beamtrack_collector.records import Poses, wrap_angle
from beamtrack_inference.core.odometry import leg_between
from beamtrack_inference.core.references import steadied, without_strays

TIME = np.arange(600) / 10
YAW = 0.5 * TIME + 3
CIRCLE = Poses(TIME, np.column_stack([np.sin(YAW), -np.cos(YAW)]) * 0.6, wrap_angle(YAW))
ARC = (0.6 * np.sin(1), 0.6 * (1 - np.cos(1)), 1, 0.3, 0, 0.5)


def leg(odometry, known=np.inf):
    return leg_between(odometry, 4.03, 6.03, known, 2.0)


def test_a_leg_is_in_the_robots_own_frame():
    assert leg(CIRCLE) == pytest.approx(ARC, abs=1e-3)


def test_the_last_step_is_carried_on_but_not_for_long():
    assert leg(CIRCLE, known=5.8) == pytest.approx(ARC, abs=2e-3)
    assert leg(CIRCLE, known=5.4) is None


@pytest.mark.parametrize(("metres", "radians"), [(4, 0), (0, 2)])
def test_a_jump_is_bridged(metres, radians):
    place = CIRCLE.xy @ [1, 1j]
    place = np.where(
        TIME > 5, (place - place[50]) * np.exp(1j * radians) + place[50] + metres, place
    )
    jumped = Poses(
        TIME, np.column_stack([place.real, place.imag]), CIRCLE.yaw + radians * (TIME > 5)
    )
    assert leg(jumped) == pytest.approx(ARC, abs=1e-3)


def test_centimetres_degrees_and_holes_give_no_leg():
    assert leg(replace(CIRCLE, xy=CIRCLE.xy * 100)) is None
    assert leg(replace(CIRCLE, yaw=np.degrees(CIRCLE.yaw))) is None
    assert leg(CIRCLE[np.abs(TIME - 5) > 0.4]) is None


def test_odometry_takes_the_jitter_out_of_a_reference_unless_it_is_at_fault():
    noise = np.random.default_rng(0).normal(0, 0.02, CIRCLE.xy.shape)
    reference = replace(CIRCLE, xy=CIRCLE.xy + noise + 50)
    assert np.std(steadied(reference, CIRCLE).xy - CIRCLE.xy) < 0.006
    frozen = Poses(TIME, CIRCLE.xy * 0, TIME * 0)
    np.testing.assert_array_equal(steadied(reference, frozen).xy, reference.xy)


def test_stray_poses_are_dropped():
    xy = CIRCLE.xy.copy()
    xy[[0, 100, 101, 102, 599], 0] = 99_999
    kept = without_strays(replace(CIRCLE, xy=xy))
    assert (len(kept), kept.xy.max() < 1) == (595, True)
