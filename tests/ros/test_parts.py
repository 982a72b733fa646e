"""The node's arithmetic, which needs no ROS."""

from dataclasses import replace
from math import nan, pi
from types import SimpleNamespace

import numpy as np
import pytest

from beamtrack_api.answers import OWN_HEIGHT, Position
from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.bags.reading import read_bag
from beamtrack_collector.bags.sources import Sources
from beamtrack_ros import odometry as odometry_module
from beamtrack_ros.geometry import Pose, read_pose, write_pose
from beamtrack_ros.odometry import Odometry
from beamtrack_ros.recovery import Recovery
from tests.bags import START, BagMaker

HERE = Pose(1 + 2j, 3.0)
SURE = Position(
    *(0, 1, 2, 3, [0, 0], [[0.01, 0], [0, 0.01]], 0.01, 0, "tracking", None),
    *("a", "map", "live", "m", 0),
)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=50.0)
    clock.monotonic, clock.time = lambda: clock.now, lambda: START + clock.now
    monkeypatch.setattr(odometry_module, "time", clock)
    return clock


def drive(odometry, clock, stamp_of, delays):
    """At 1 m/s along x, so that x is the true time. Gives each sample's error of time."""
    errors, began = [], clock.now
    for step, delay in enumerate(delays, 1):
        when = began + step / 20
        clock.now = when + delay
        errors.append(odometry.add(round(stamp_of(when) * 1e9), Pose(when, 0)).time - when)
    return np.abs(errors)


def test_stamps_of_this_clock_are_believed(clock):
    assert drive(Odometry(), clock, lambda t: START + t, [0.04] * 5).max() < 1e-5


@pytest.mark.parametrize("ahead", [96 * 86400, -3600, 0.4])
def test_stamps_of_another_clock_are_dated_by_the_quickest_message(clock, ahead):
    delays = np.random.default_rng(0).uniform(0.002, 0.04, 600)
    odometry = Odometry()
    assert drive(odometry, clock, lambda t: START + ahead + t * 1.0001, delays)[40:].max() < 0.006
    # That clock is then set back.
    assert drive(odometry, clock, lambda t: START + ahead + t - 9, delays)[40:].max() < 0.006


def test_odometry_is_carried_on_briefly_and_never_along_a_jump(clock):
    odometry = Odometry()
    drive(odometry, clock, lambda t: START + t, [0] * 5)
    assert odometry.at(50.3).place == pytest.approx(50.3)
    assert odometry.at(51) is odometry.at(49) is None
    assert odometry.add(odometry.newest().stamp, HERE) is None
    clock.now += 0.05
    odometry.add(round(clock.time() * 1e9), HERE)
    assert odometry.at(clock.now + 0.1) == HERE
    clock.now += 1
    assert odometry.newest() is None


def sent_at(theirs, position=SURE, times=None):
    recovery = Recovery(1.0)
    times = np.arange(0, 15, 0.5) if times is None else times
    return [now for now in times if recovery.is_due(now, position, HERE, theirs)]


def test_amcl_is_overruled_only_when_it_clearly_and_lastingly_disagrees():
    far, turned = Pose(3 + 2j, 3.0), Pose(1 + 2j, 3.0 - pi)
    assert sent_at(None) == sent_at(far) == sent_at(turned) == [3, 13]
    assert not sent_at(Pose(1.8 + 2j, -3.0))
    assert not sent_at(far, times=[0, 1, 2, 9, 10, 11])
    assert not sent_at(far, replace(SURE, status="coasting"))
    assert not sent_at(far, replace(SURE, covariance=[[0.2, 0], [0, 0.2]]))
    assert not sent_at(turned, replace(SURE, yaw=None, yaw_variance=None))


def test_our_own_poses_and_impossible_ones_are_not_read():
    position, rotation = SimpleNamespace(), SimpleNamespace(x=0, y=0)
    write_pose(HERE, position, rotation)
    assert read_pose(position, rotation) is None
    position.z, rotation.z, rotation.w = 0, -2 * rotation.z, -2 * rotation.w
    assert read_pose(position, rotation).numbers() == pytest.approx(HERE.numbers())
    assert read_pose(SimpleNamespace(x=nan, y=0, z=0), rotation) is None
    assert read_pose(position, SimpleNamespace(x=0, y=0, z=0, w=0)) is None


def test_our_own_transform_in_a_bag_is_no_source_of_labels(tmp_path):
    bag = BagMaker()
    for step in range(40):
        bag.tf(START + step / 10, "map", "odom", step / 100, z=OWN_HEIGHT)
        bag.tf(START + step / 10, "odom", "base_link", step / 50)
    with pytest.raises(BeamtrackError, match="has no poses in the map frame"):
        Sources(read_bag([bag.write(tmp_path / "bag")])).choose()
