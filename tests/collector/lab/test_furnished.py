import numpy as np
import pytest

from beamtrack_collector.lab.antenna import Antenna
from beamtrack_collector.lab.boxes import Box
from beamtrack_collector.lab.floor import CLEARANCE, Floor, at_height
from beamtrack_collector.lab.furnished import FurnishedRoom
from beamtrack_collector.lab.furniture import METAL
from beamtrack_collector.lab.simulation import MAX_ROUTERS, Drive
from beamtrack_collector.records import Poses


@pytest.mark.parametrize(
    ("room_seed", "route"), list(enumerate(["loop", "reversed", "roam", "awkward"] * 2))
)
def test_robots_drive_round_the_furniture(room_seed, route):
    drive = Drive(furnished=True, room_seed=room_seed, route=route, day=room_seed % 3)
    floor = drive.room.floor
    xy = drive.robots["robot1"].poses(drive.start + np.arange(0, 9000, 0.5)).xy
    assert len(floor.furniture) > 10
    assert floor.boxes.columns().distance(at_height(xy, 0)).min() >= CLEARANCE
    assert floor.wall_distance(xy).min() > CLEARANCE
    assert (np.ptp(xy, axis=0) > 0.45 * floor.size).all()


def test_the_way_round_a_screen_is_the_shortest_and_a_scanner_sees_the_screen():
    floor = Floor(np.array([10.0, 8.0]), [Box((5, 4, 1), (0.1, 2, 2), 0, METAL)])
    way = floor.way(np.array([3, 4.2]), np.array([[7, 4.2], [8, 1]]))
    assert way == pytest.approx(np.array([[4.6, 5.35], [5.4, 5.35], [7, 4.2], [8, 1]]))
    scan = floor.ranges(Poses.from_rows([0, 3, 4.2, 0]), np.radians([0, 90, 180]))
    assert scan[0] == pytest.approx([1.95, 3.8, 3])


def test_more_routers_and_another_day_move_only_the_light_furniture():
    few, many = FurnishedRoom(1, 2), FurnishedRoom(1, MAX_ROUTERS, day=3)
    assert len(many.routers) == MAX_ROUTERS
    for first, same in zip(few.routers, many.routers, strict=False):
        assert (*first.xy, first.height, first.yaw) == (*same.xy, same.height, same.yaw)
    assert all(1.2 <= router.height <= 2.1 for router in many.routers)
    moved = [box for box in many.floor.furniture if box not in few.floor.furniture]
    assert 2 < len(moved) < len(few.floor.furniture) / 2
    assert all(box.top <= 1.5 for box in moved)
    assert (FurnishedRoom(2, 1).floor.size != few.floor.size).any()


def test_some_places_have_no_direct_path_and_are_reached_by_others():
    room = FurnishedRoom(0, 1)
    station = at_height(room.floor.random_goals(np.random.default_rng(0), 600), 0.5)
    router = at_height(room.routers[0].xy[None], room.routers[0].height)
    paths = room.scene.trace(router, station, np.zeros((2, 0, station.shape[1])))
    direct = np.isclose(paths.from_station, router - station[:, paths.row], atol=1e-4).all(axis=0)
    straight, other = (
        np.bincount(paths.row, paths.gain * which, station.shape[1]) for which in (direct, ~direct)
    )
    assert 0.05 < (straight < other).mean() < 0.6


def test_the_antenna_is_off_the_robots_axis_and_turned():
    room = FurnishedRoom(0, 1)
    poses = Poses(np.zeros(4), room.floor.loop, np.arange(4.0))
    nobody = np.zeros((0, 4, 2))
    mounted = room.snr(room.routers[0], poses, nobody, "station")
    (forward, left, height), turn = room.antenna_place, room.antenna_yaw
    assert np.hypot(forward, left) >= 0.05
    room.antenna_place, room.antenna_yaw = np.array([0, 0, height]), 0.0
    cos, sin = np.cos(poses.yaw), np.sin(poses.yaw)
    xy = poses.xy + np.column_stack([forward * cos - left * sin, forward * sin + left * cos])
    centred = room.snr(room.routers[0], Poses(poses.time, xy, poses.yaw + turn), nobody, "station")
    assert mounted == pytest.approx(centred, abs=0.05)


def test_patterns_vary_with_elevation_and_a_little_from_unit_to_unit():
    rng = np.random.default_rng(0)
    antenna, azimuth = Antenna.design(rng), np.linspace(-3, 3, 100)
    level, above, other = (
        10 * np.log10(unit.sending(azimuth, np.full(100, elevation)))
        for unit, elevation in [(antenna, 0.0), (antenna, 0.5), (antenna.another_unit(rng), 0.0)]
    )
    assert 1 < (above - level).std() < level.std()
    assert 1 < (other - level).std() < level.std()
