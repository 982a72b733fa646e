from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from beamtrack_collector.alignment.offset import estimate_offset
from beamtrack_collector.lab.simulation import simulate
from beamtrack_collector.records import Poses, Sweeps
from beamtrack_collector.resampling import Motion
from beamtrack_collector.tables.poses import read_poses
from beamtrack_collector.tables.sweeps import read_sweeps

OFFSETS = [0.7, -20.0, 96 * 86400.0]


@cache
def drive(route="loop", seed=11, seconds=900):
    made = simulate(
        seconds, route=route, seed=seed, room_seed=4, routers=2 if route == "roam" else 1
    )
    return made.sweeps, made.poses["robot1"]


@cache
def outside(folder):
    sweeps = Sweeps.concatenate([piece for piece, _ in read_sweeps(folder / "sweeps.csv", "", "")])
    [(_, samples)] = read_poses(folder / "poses.csv")
    return sweeps.by_time(), Motion.from_samples(samples, "").resampled().poses


def estimate(sweeps, poses):
    def read(start, end):
        return [sweeps[(sweeps.time >= start) & (sweeps.time <= end)]]

    return estimate_offset(read, sweeps.time[[0, -1]], poses)


def laps(place_of):
    """Sweeps that are a noisy function of a place, which is `place_of(time)`."""
    random = np.random.default_rng(0)
    time, heard = np.arange(9000) / 10, np.sort(random.uniform(0, 899, 2000))
    snr = 10 * np.sin(place_of(heard) @ random.normal(size=(2, 12)) + np.arange(12))
    snr += random.normal(size=snr.shape)
    sweeps = Sweeps.build(heard, range(12), snr, router="ap", station="robot")
    return sweeps, Poses(time, place_of(time), np.full(len(time), np.nan))


@pytest.mark.parametrize("route", ["loop", "roam"])
@pytest.mark.parametrize("offset", [0.0, *OFFSETS])
def test_the_offset_is_found_and_only_a_wrong_one_is_contradicted(route, offset):
    sweeps, poses = drive(route)
    found = estimate(sweeps, poses.shifted(offset))
    assert found.usable
    assert found.offset == pytest.approx(offset, abs=0.15)
    assert found.contradicts_given == bool(offset)


def test_a_short_bag_is_found_in_a_long_recording_and_the_reverse():
    sweeps, poses = drive(seconds=3600)
    start, end = poses.time[0] + 1500, poses.time[0] + 2100
    assert estimate(sweeps, poses.between(start, end).shifted(-777)).offset == pytest.approx(
        -777, abs=0.15
    )
    few = sweeps[(sweeps.time > start) & (sweeps.time < end)]
    assert estimate(few, poses.shifted(777)).offset == pytest.approx(777, abs=0.15)


def test_a_recording_continued_after_months_is_searched_on_both_days():
    (earlier, _), (sweeps, poses) = drive(seed=12), drive()
    both = Sweeps.concatenate([replace(earlier, time=earlier.time - 1e7), sweeps])
    assert estimate(both, poses.shifted(33)).offset == pytest.approx(33, abs=0.15)


@pytest.mark.parametrize("offset", [0.0, 7.0, 47.0])
@pytest.mark.parametrize(
    "place_of",
    [
        lambda t: 2 * np.column_stack([np.cos(t / 7.5), np.sin(t / 7.5)]),
        lambda t: np.column_stack([3 * np.cos(t / 7.5), 0 * t]),
    ],
    ids=["circle", "to and fro"],
)
def test_a_route_that_repeats_exactly_gives_no_lap(place_of, offset):
    sweeps, poses = laps(place_of)
    found = estimate(sweeps, poses.shifted(offset))
    assert not found.usable
    assert offset or not found.contradicts_given


@pytest.mark.parametrize("route", ["loop", "roam"])
def test_poses_of_another_drive_give_no_offset(route):
    found = estimate(drive(route)[0], drive(route, seed=12)[1])
    assert (found.offset, found.course) == (None, None)
    assert found.contradicts_given or route == "loop"


@pytest.mark.parametrize("noise", [0, 1])
def test_sweeps_that_say_nothing_contradict_nothing(noise):
    sweeps, poses = drive()
    snr = noise * np.random.default_rng(0).normal(size=sweeps.snr.shape).astype(np.float32)
    found = estimate(replace(sweeps, snr=snr), poses)
    assert (found.offset, found.contradicts_given) == (None, False)


def test_a_routers_sweeps_are_matched_whatever_the_heading():
    sweeps, poses = laps(lambda t: np.sin(np.outer(t, [0.113, 0.071]) + np.sin(t / 31)[:, None]))
    sweeps = replace(sweeps, sender=np.full(len(sweeps), "router", object))
    spinning = replace(poses, yaw=np.random.default_rng(0).normal(0, 0.3, len(poses)).cumsum())
    found = estimate(sweeps, spinning.shifted(7))
    assert found == estimate(sweeps, poses.shifted(7))
    assert found.offset == pytest.approx(7, abs=0.1)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_five_minutes_of_roaming_show_a_wrong_offset(seed):
    sweeps, poses = drive("roam", seed, 300)
    assert not estimate(sweeps, poses).contradicts_given
    assert estimate(sweeps, poses.shifted(30)).contradicts_given


@pytest.mark.parametrize("seconds", [25, 60, 100])
def test_a_short_drive_gives_no_offset_and_contradicts_none(seconds):
    sweeps, poses = drive()
    for start in poses.time[:8000:1000]:
        heard = sweeps[(sweeps.time > start) & (sweeps.time < start + seconds)]
        found = estimate(heard, poses.between(start, start + seconds))
        assert (found.offset, found.contradicts_given) == (None, False)


def test_a_robot_at_rest_gives_no_offset():
    sweeps, poses = drive()
    assert "moves too little" in str(estimate(sweeps, replace(poses, xy=0 * poses.xy)))


@pytest.mark.parametrize("name", ["loop", "roam"])
@pytest.mark.parametrize("offset", OFFSETS)
def test_offsets_are_found_in_rooms_simulated_elsewhere(data, name, offset):
    sweeps, poses = outside(data / "rooms" / f"{name}-train")
    found = estimate(sweeps, poses.shifted(offset))
    assert found.offset == pytest.approx(offset, abs=0.15)
    assert found.contradicts_given


@pytest.mark.parametrize(
    "name", ["rooms/loop", "rooms/roam", "real/flat", "real/corridor", "real/street"]
)
def test_outside_data_passes_as_it_is_and_not_when_20_s_off(data, name):
    sweeps, poses = outside(data / f"{name}-train")
    assert not estimate(sweeps, poses).contradicts_given
    assert estimate(sweeps, poses.shifted(-20)).contradicts_given
