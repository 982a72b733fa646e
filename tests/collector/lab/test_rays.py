import numpy as np
import pytest

from beamtrack_collector.lab import rays
from beamtrack_collector.lab.boxes import Box, Material
from beamtrack_collector.lab.people import BODY_LOSS_DB

METAL = Material(permittivity=1e12, roughness=0, loss_db_per_metre=1e4, max_loss_db=90)
AIR = Material(permittivity=1, roughness=0, loss_db_per_metre=0, max_loss_db=0)
GLASS = Material(permittivity=4, roughness=0, loss_db_per_metre=50, max_loss_db=90)
NOTHING = Box((9, 7, 1.5), (0.1, 0.1, 3), 0, AIR)
ROUTER, STATION = np.array([1, 4, 2]), np.array([7, 4, 0.5])
DIRECT = np.linalg.norm(ROUTER - STATION)


@pytest.fixture(autouse=True)
def even_faces(monkeypatch):
    monkeypatch.setattr(rays, "SPECKLE_DB", 0)


def trace(*furniture, walls=AIR, people=(), router=ROUTER, station=STATION):
    shell = Box((5, 4, 1.5), (10, 8, 3), 0, walls)
    scene = rays.Scene(shell, [NOTHING, *furniture], np.random.default_rng(0))
    return scene.trace(router[:, None], station[:, None], np.reshape(people, (-1, 2)).T[..., None])


def direct_loss_db(*furniture, **options):
    paths = trace(*furniture, **options)
    direct = np.isclose(paths.from_station.T, ROUTER - STATION).all(axis=1)
    return -10 * np.log10(paths.gain[direct].sum() * DIRECT**2 + 1e-9)


def test_a_metal_room_gives_one_path_for_each_image_of_up_to_two_reflections():
    router, size = np.array([1, 3, 2]), np.array([10, 8, 3])
    cells = np.indices((5, 5, 5)).reshape(3, -1).T - 2
    cells = cells[np.abs(cells).sum(axis=1) <= 2]
    images = cells * size + np.where(cells % 2, size - router, router)
    expected = np.linalg.norm(images - STATION, axis=1) ** -2
    assert sorted(trace(walls=METAL, router=router).gain) == pytest.approx(sorted(expected), 1e-3)


def test_a_piece_shadows_by_its_thickness_and_only_up_to_its_height():
    assert direct_loss_db() == pytest.approx(0, abs=1e-4)
    assert direct_loss_db(Box((4, 4, 1), (0.1, 2, 2), 0, GLASS)) == pytest.approx(
        5 * DIRECT / 6, 1e-3
    )
    turned = Box((4, 4, 1), (0.1, 2, 2), np.pi / 3, GLASS)
    assert direct_loss_db(turned) == pytest.approx(10 * DIRECT / 6, 1e-3)
    assert direct_loss_db(Box((4, 4, 0.6), (0.1, 2, 1.2), 0, METAL)) == pytest.approx(0, abs=1e-4)
    assert direct_loss_db(Box((4, 4, 0.65), (0.1, 2, 1.3), 0, METAL)) > 40


def test_a_path_passes_over_a_head_near_the_router_and_not_near_the_robot():
    assert direct_loss_db(people=[(1.5, 4), (5, 5)]) == pytest.approx(0, abs=1e-4)
    assert direct_loss_db(people=[(6, 4)]) == pytest.approx(BODY_LOSS_DB, 1e-3)


def test_a_reflection_ends_with_the_face_and_can_be_shadowed_itself():
    board = Box((4, 6.05, 1.5), (1, 0.1, 3), 0, METAL)
    paths = trace(board)
    assert paths.gain[1] == pytest.approx(1 / (DIRECT**2 + 4**2), 1e-3)
    assert paths.from_station[:, 1] == pytest.approx([-3, 2, 0.75], 1e-4)
    assert paths.from_router[:, 1] == pytest.approx([3, 2, -0.75], 1e-4)
    assert len(trace(board, station=np.array([8.1, 4, 0.5])).gain) == 1
    assert len(trace(board, Box((2.5, 5, 1.5), (0.1, 0.1, 3), 0, METAL)).gain) == 1


def test_fresnel_holds_head_on_and_the_floor_vanishes_at_brewsters_angle():
    paths = trace(walls=GLASS, router=np.array([1, 4, 1]), station=np.array([5, 4, 1]))
    head_on = np.isclose(paths.from_station.T, [-5, 0, 0]).all(axis=1)
    assert paths.gain[head_on].max() == pytest.approx((1 / 3) ** 2 / 6**2, 1e-3)
    assert not np.isclose(paths.from_station.T, [-2, 0, -1]).all(axis=1).any()


def test_paths_are_the_same_in_both_directions():
    furniture = [Box((4, 5, 0.5), (1, 1, 1), 0.4, GLASS), Box((5, 1, 1), (3, 0.3, 2), 0.1, METAL)]
    router = np.array([1, 3, 2])
    there = trace(*furniture, walls=GLASS, router=router)
    back = trace(*furniture, walls=GLASS, router=STATION, station=router)
    assert len(there.gain) > 10
    assert sorted(there.gain) == pytest.approx(sorted(back.gain), 1e-2)
