import numpy as np
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab import room
from beamtrack_collector.lab.antenna import Antenna
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.lab.people import BODY_LOSS_DB
from beamtrack_collector.lab.simulation import AIR_SECONDS, ANSWER_SECONDS, Drive, simulate
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import INITIATOR, Poses, wrap_angle


def nearest_neighbour_error(known, unknown):
    a, b = (np.nan_to_num(drive.sweeps.snr) for drive in (known, unknown))
    nearest = ((a**2).sum(axis=1) - 2 * b @ a.T).argmin(axis=1)
    guess = known.poses["robot1"].at(known.sweeps.time).xy[nearest]
    return np.median(np.hypot(*(guess - unknown.poses["robot1"].at(unknown.sweeps.time).xy).T))


def test_a_room_is_the_same_on_another_drive_and_another_room_is_not():
    known = simulate(900)
    assert nearest_neighbour_error(known, simulate(120, seed=1)) < 0.3
    assert nearest_neighbour_error(known, simulate(120, seed=1, room_seed=1)) > 1


def test_a_seed_repeats_a_drive():
    first, again, other = (simulate(30, seed=seed).sweeps for seed in (4, 4, 5))
    np.testing.assert_array_equal(first.snr, again.snr)
    assert set(first.time).isdisjoint(other.time)


def test_a_seed_gives_the_drive_that_it_gave_in_release_0_1_0():
    drive = simulate(60, seed=5, room_seed=3, routers=2, stations=2, route="roam")
    assert (len(drive.sweeps), np.nansum(drive.sweeps.snr, dtype=float)) == pytest.approx(
        (760, 310531.4375), abs=0.2
    )
    assert drive.odometry["robot2"].rows()[-1, 1:] == pytest.approx(
        [-5.45161, 1.79118, -0.97726], abs=1e-4
    )


@pytest.mark.parametrize("furnished", [False, True])
def test_a_robot_hears_the_routers_sweep_just_before_each_of_its_own(furnished):
    options = {"routers": 2, "stations": 2, "furnished": furnished}
    alone, both = (simulate(30, both_ends=both, **options).sweeps for both in (False, True))
    np.testing.assert_array_equal(both[both.sender == "station"].snr, alone.snr)
    sent = both[(both.sender == "router") & (both.station == "robot2")]
    assert (sent.direction == INITIATOR).all()
    assert set(sent.router) == {"ap1", "ap2"}
    answers = alone.time[alone.station == "robot2"]
    assert len(sent) == pytest.approx(len(answers), rel=0.1)
    assert np.median(np.abs(sent.time[:, None] + ANSWER_SECONDS - answers).min(axis=1)) < 1e-6
    np.testing.assert_array_equal(Drive(**options).heard_by_station(1, 0, 30).snr, sent.snr)


@pytest.mark.parametrize("furnished", [False, True])
def test_only_the_sweeps_that_a_robot_sends_change_shape_with_its_heading(furnished):
    lab = Drive(furnished=furnished).room
    router = lab.routers[0]
    xy = np.tile(min(lab.floor.loop, key=lambda corner: np.hypot(*corner - router.xy)), (12, 1))
    poses, nobody = Poses(np.zeros(12), xy, np.linspace(-3, 3, 12)), np.zeros((0, 12, 2))
    own, routers = (
        np.median(np.corrcoef(lab.snr(router, poses, nobody, sender)))
        for sender in ("station", "router")
    )
    assert own < 0.3 < 0.8 < routers


@pytest.mark.parametrize("furnished", [False, True])
def test_another_day_is_the_same_room_with_other_gains(furnished):
    first, later, again = (
        Drive(furnished=furnished, day=day, seed=seed) for day, seed in [(0, 0), (2, 0), (2, 1)]
    )
    assert later.start - first.start == 2 * 86400
    np.testing.assert_array_equal(later.room.routers[0].xy, first.room.routers[0].xy)
    poses = first.robots["robot1"].poses(first.start + np.arange(100.0))
    before, after, same = (
        lab.snr(lab.routers[0], poses, np.zeros((0, 100, 2)), "station")
        for lab in (first.room, later.room, again.room)
    )
    np.testing.assert_array_equal(after, same)
    assert 0.4 < np.median(after - before, axis=0).std() < 1.2


def test_reversed_laps_run_the_same_loop_clockwise():
    forward, backward = (
        simulate(300, route=route, rate=0.01).poses["robot1"] for route in ("loop", "reversed")
    )
    assert np.ptp(backward.xy, axis=0) == pytest.approx(np.ptp(forward.xy, axis=0), abs=0.2)
    assert np.unwrap(forward.yaw)[-1] > 20 > -20 > np.unwrap(backward.yaw)[-1]


@pytest.mark.parametrize("seed", range(3))
def test_ten_awkward_minutes_hold_parking_spins_reversing_and_other_speeds(seed):
    drive = simulate(600, route="awkward", rate=0.01, seed=seed)
    speed, counted = (
        10 * (np.diff(poses.xy @ [1, 1j]) * np.exp(-1j * poses.yaw[1:])).real
        for poses in (drive.poses["robot1"], drive.odometry["robot1"])
    )
    assert counted == pytest.approx(speed, abs=0.03)
    assert speed.min() < -0.15 < 0.45 < np.abs(speed).max()
    driving = np.flatnonzero(np.abs(speed) > 1e-9)
    assert np.diff(driving).max() > 900
    assert np.abs(np.diff(np.unwrap(drive.poses["robot1"].yaw)[driving])).max() > np.pi + 0.1


def test_sweeps_come_at_the_rate_with_missed_frames_and_never_overlap():
    sweeps = simulate(200, routers=2, stations=8, rate=5, start=1000.0).sweeps
    assert len(sweeps) == pytest.approx(200 * 2 * 8 * 5, rel=0.07)
    assert (len(set(sweeps.router)), len(set(sweeps.station))) == (2, 8)
    assert 1000 <= sweeps.time[0] < sweeps.time[-1] <= 1200
    assert (np.diff(sweeps.time) >= 0).all()
    assert np.diff(sweeps.time[sweeps.router == "ap2"]).min() > AIR_SECONDS
    assert 0.05 < np.isnan(sweeps.snr).mean() < 0.3
    assert not np.isnan(sweeps.snr).all(axis=1).any()
    assert (sweeps.arrival > sweeps.time).all()


def test_patterns_are_directional_and_have_side_lobes():
    gain = 10 * np.log10(Antenna.design(np.random.default_rng(0)).level_sending)
    peaks = (gain > np.roll(gain, 1, axis=0)) & (gain > np.roll(gain, -1, axis=0))
    assert (gain.max(axis=0) - np.median(gain, axis=0) > 5).all()
    assert np.median((peaks & (gain > gain.max(axis=0) - 10)).sum(axis=0)) >= 2


def test_snr_falls_with_distance_and_behind_a_body():
    lab = room.Room(0, 1)
    router = lab.router_xy[0]
    inward = (room.SIZE / 2 - router) / np.hypot(*(room.SIZE / 2 - router))
    poses = Poses(np.zeros(3), router + np.outer([1, 2, 2], inward), np.zeros(3))
    person = router + np.outer([-9, -9, 1], inward)
    near, far, blocked = lab.snr(lab.routers[0], poses, person[None], "station").max(axis=1)
    assert near - far == pytest.approx(6, abs=1)
    assert 3 < far - blocked < BODY_LOSS_DB


@pytest.mark.parametrize("route", ["loop", "reversed", "roam"])
def test_the_robot_moves_like_a_turtlebot_and_its_odometry_drifts(route):
    drive = simulate(7200, route=route, rate=0.01)
    poses, odometry = drive.poses["robot1"], drive.odometry["robot1"]
    step = np.diff(poses.xy @ [1, 1j])
    ahead = step * np.exp(-1j * poses.yaw[1:])
    assert ((poses.xy > 0) & (poses.xy < room.SIZE)).all()
    assert 0.3 < 10 * np.abs(step).max() < 0.41
    assert 100 * np.abs(np.diff(np.abs(step))).max() < 0.5
    assert np.abs(ahead.imag).max() < 1e-3
    assert np.abs(np.diff(odometry.xy @ [1, 1j])) == pytest.approx(np.abs(step), abs=0.003)
    drift = np.abs(wrap_angle(poses.yaw - poses.yaw[0] - odometry.yaw))
    assert drift[:100].max() < 0.1 < drift.max()


def test_poses_do_not_depend_on_the_order_of_the_questions():
    first, second = (Drive(start=0.0).robots["robot1"] for _ in range(2))
    first.poses(np.array([50_000.0]))
    times = np.array([5.0, 9000.0])
    np.testing.assert_array_equal(first.poses(times).rows(), second.poses(times).rows())


def test_a_recording_holds_what_simulate_gives(tmp_path):
    options = {"stations": 2, "rate": 0.2, "room_seed": 3}
    write_recording(tmp_path / "run.beam", 3700, **options)
    drive = simulate(3700, **options)
    with Recording(tmp_path / "run.beam") as recording:
        assert recording.metadata == {"origin": "simulated", "map": "virtual-room-3"}
        np.testing.assert_array_equal(recording.sweeps().snr, drive.sweeps.snr)
        np.testing.assert_array_equal(recording.poses("robot2").xy, drive.poses["robot2"].xy)
        np.testing.assert_array_equal(recording.odometry("robot2").xy, drive.odometry["robot2"].xy)


@pytest.mark.parametrize(
    "options",
    [
        {"stations": 9},
        {"routers": 0},
        {"rate": np.nan},
        {"seed": -1},
        {"route": "zig"},
        {"day": -1},
        {"start": np.inf},
    ],
)
def test_impossible_drives_are_refused(options):
    with pytest.raises(BeamtrackError, match=next(iter(options))):
        simulate(1, **options)
