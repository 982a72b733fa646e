import numpy as np
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.faults import KINDS
from beamtrack_collector.lab.simulation import Drive, simulate
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import wrap_angle

TIMES = np.arange(1001) / 10


def sweeps(*faults, **options):
    return simulate(30, routers=2, start=0.0, both_ends=True, faults=faults, **options).sweeps


def motion(*faults):
    """The true poses and the odometry, over `TIMES`."""
    robot = Drive(start=0.0, faults=faults).robots["robot1"]
    return robot.poses(TIMES), robot.odometry(TIMES)


def steps(poses):
    """Each step as the robot sees it: x + iy, and the turn."""
    move = np.diff(poses.xy @ [1, 1j]) * np.exp(-1j * poses.yaw[:-1])
    return np.column_stack([move, wrap_angle(np.diff(poses.yaw))])


@pytest.mark.parametrize("furnished", [False, True])
@pytest.mark.parametrize("fault", ["moved:ap2=1", "turned:ap2=30", "replaced:ap2", "silent:ap2"])
def test_a_fault_changes_one_router_at_both_ends_while_it_lasts(fault, furnished):
    sound, faulty = sweeps(furnished=furnished), sweeps(f"{fault}@10-20", furnished=furnished)
    struck, hit = (
        (each.router == "ap2") & (each.time >= 10) & (each.time < 20) for each in (sound, faulty)
    )
    np.testing.assert_array_equal(faulty.snr[~hit], sound.snr[~struck])
    assert hit.any() != fault.startswith("silent")
    for sender in set(faulty.sender[hit]):
        _, old, new = np.intersect1d(
            sound.time, faulty.time[hit & (faulty.sender == sender)], return_indices=True
        )
        change = faulty.snr[hit & (faulty.sender == sender)][new] - sound.snr[old]
        assert np.nanmean(np.abs(change)) > 0.3


@pytest.mark.parametrize("furnished", [False, True])
def test_the_true_places_follow_the_faults(furnished):
    faults = ["moved:ap1=1.5@10", "turned:ap1=-90@10", "swapped:ap1=ap2@20", "renamed:ap3=Door@20"]
    drive = Drive(routers=3, faults=faults, furnished=furnished)
    first, bumped, last = map(drive.routers_at, (9.9, 10, 20))
    assert np.hypot(*bumped["ap1"].xy - first["ap1"].xy) == pytest.approx(1.5)
    assert drive.room.floor.wall_distance(bumped["ap1"].xy) == pytest.approx(0.3)
    assert bumped["ap1"].yaw - first["ap1"].yaw == pytest.approx(-np.pi / 2)
    assert list(last) == ["ap1", "ap2", "Door"]
    for name, was in {"ap1": first["ap2"], "ap2": bumped["ap1"], "Door": first["ap3"]}.items():
        assert (*last[name].xy, last[name].yaw) == (*was.xy, was.yaw)


def test_a_renamed_router_changes_nothing_but_its_name():
    sound, renamed = sweeps(), sweeps("renamed:ap1=door@10")
    np.testing.assert_array_equal(renamed.snr, sound.snr)
    assert ((renamed.router == "door") == ((sound.router == "ap1") & (sound.time >= 10))).all()


@pytest.mark.parametrize(
    ("fault", "factor"), [("frozen:robot1@20-50", 0), ("slip:robot1=1.5@20-50", 1.5)]
)
def test_wheels_miscount_for_a_while_and_then_go_on_from_there(fault, factor):
    (truth, sound), (poses, odometry) = motion(), motion(fault)
    np.testing.assert_array_equal(poses.rows(), truth.rows())
    expected = steps(sound)
    expected[200:500] *= [factor, bool(factor)]
    assert steps(odometry) == pytest.approx(expected, abs=1e-9)


def test_odometry_jumps_restarts_and_changes_its_unit():
    sound = motion()[1]
    during = (TIMES >= 20) & (TIMES < 50)
    jumped, restarted, centimetres, degrees = (
        motion(fault)[1]
        for fault in [
            "jump:robot1=4@20-50",
            "restart:robot1@20",
            "unit:robot1=cm@20-50",
            "unit:robot1=deg",
        ]
    )
    assert np.hypot(*(jumped.xy - sound.xy).T) == pytest.approx(4 * during)
    assert restarted.rows()[200] == pytest.approx([20, 0, 0, 0])
    assert np.delete(steps(restarted) - steps(sound), 199, axis=0) == pytest.approx(0, abs=1e-9)
    assert centimetres.xy == pytest.approx(sound.xy * np.where(during, 100, 1)[:, None])
    assert degrees.yaw == pytest.approx(wrap_angle(np.degrees(sound.yaw)))


def test_what_freezes_in_the_wrong_unit_is_lost_in_metres():
    both = motion("unit:robot1=mm@10-60", "frozen:robot1@20-50")[1]
    assert both.rows()[600:] == pytest.approx(motion("frozen:robot1@20-50")[1].rows()[600:])


def test_a_parked_robot_brakes_waits_and_goes_on_with_its_route():
    (truth, sound), (poses, odometry) = motion(), motion("parked:robot1@20-61")
    assert np.ptp(poses.xy[210:601], axis=0) == pytest.approx(0, abs=1e-9)
    assert poses.xy[610:] == pytest.approx(truth.xy[210:-400])
    assert odometry.xy[610:] == pytest.approx(sound.xy[210:-400])
    assert 100 * np.abs(np.diff(steps(poses)[:, 0])).max() < 0.9
    assert np.ptp(motion("parked:robot1")[0].xy[10:], axis=0) == pytest.approx(0, abs=1e-6)


def test_a_robot_is_carried_off_at_a_walking_pace_while_its_wheels_stand_still():
    poses, odometry = motion("carried:robot1=3@20")
    true, counted = np.abs(steps(poses)[:, 0]), np.abs(steps(odometry)[:, 0])
    put_down = 200 + np.flatnonzero(counted[200:] > 1e-9)[0]
    assert np.hypot(*poses.xy[put_down] - poses.xy[200]) == pytest.approx(3, abs=0.15)
    assert 10 * true.max() == pytest.approx(1, abs=0.02)
    assert counted[put_down + 1 :] == pytest.approx(true[put_down + 1 :], abs=0.003)


@pytest.mark.parametrize("kind", KINDS)
def test_the_example_of_each_kind_is_read_however_it_is_typed(kind):
    typed = f" {kind}: {KINDS[kind].example} ".upper().replace("@", " @ ")
    (fault,) = Drive(routers=2, faults=[typed]).faults
    assert (fault.kind, fault.target[-1]) == (kind, "1")


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        (["bumped:ap1"], "one of moved, turned"),
        (["moved:ap3=1"], r"router of this drive \(ap1, ap2\)"),
        (["frozen:ap1"], r"station of this drive \(robot1\)"),
        (["moved:ap1"], "takes metres from 0.01 to 20"),
        (["moved:ap1=0,5"], "takes metres"),
        (["moved:ap1=15"], "no place 15 m from ap1"),
        (["silent:ap1=20"], "takes no value"),
        (["swapped:ap1=ap1"], "another router"),
        (["renamed:ap1=ap2"], "ap2 is taken"),
        (["unit:robot1=ft"], "one of cm, mm, deg"),
        (["silent:ap1@soon"], "give seconds"),
        (["silent:ap1@20-10"], "end after it begins"),
        (["silent:ap1@30"], "the drive is over"),
        (["jump:robot1=4"], "at which second"),
        (["restart:robot1@5-10"], "has no end"),
        (["carried:robot1=15@5"], "never leads 15 m"),
        (["parked:robot1@5", "carried:robot1=2@10"], "still parked"),
        (["silent:ap1"] * 101, "at most 100"),
    ],
)
def test_a_fault_that_cannot_be_made_is_refused(faults, cause):
    with pytest.raises(BeamtrackError, match=cause):
        sweeps(*faults)


def test_the_command_writes_what_python_simulates(beamtrack, tmp_path):
    faults = ["moved:ap1=1@5", "jump:robot1=4@10"]
    beamtrack(
        *["lab", "-o", tmp_path / "run.beam", "--seconds", 20, "--seed", 3, "--furnished"],
        *["--both-ends", "--day", 2, "--route", "awkward", "--start", "2026-03-01 14:05+01:00"],
        *["--fault", faults[0], "--fault", faults[1]],
    )
    options = {"seed": 3, "furnished": True, "both_ends": True, "day": 2, "route": "awkward"}
    drive = simulate(20, start=1_772_370_300.0, faults=faults, **options)
    with Recording(tmp_path / "run.beam") as recording:
        assert recording.metadata["map"] == "virtual-furnished-room-0"
        np.testing.assert_array_equal(recording.sweeps().snr, drive.sweeps.snr)
        np.testing.assert_array_equal(recording.sweeps().sender, drive.sweeps.sender)
        np.testing.assert_array_equal(
            recording.odometry("robot1").rows(), drive.odometry["robot1"].rows()
        )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--start", "1700000000"], "needs -o"),
        (["--fault", "renamed:ap1=door"], "needs -o"),
        (["-o", "run.beam", "--start", "01/03/2026"], "give Unix seconds"),
    ],
)
def test_the_command_refuses_before_it_writes(beamtrack, tmp_path, arguments, cause):
    assert cause in beamtrack("lab", "--seconds", 1, *arguments, cwd=tmp_path, fails=True).stderr
    assert not list(tmp_path.iterdir())
