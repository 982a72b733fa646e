import json
from dataclasses import replace

import numpy as np
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.room import Room
from beamtrack_collector.records import Poses, pose_times
from beamtrack_inference.core.dataset import Segment
from beamtrack_inference.core.observations import Channel, Inputs, Observations
from beamtrack_inference.field.latency import find_latency
from beamtrack_inference.models.tracker.storage import load
from tests.inference.models.tracker.drives import (
    changed,
    drive,
    follow,
    live_miss,
    misses,
    roaming_weights,
    trained,
    without_odometry,
)

ANCHORS = np.array([[0, 0], [9, 0], [9, 7], [0, 7], [4, 3]])
FAR_ORIGIN = np.array([500_000.0, 5_000_000.0])


def by_distance(segment, seed, *, heading=True):
    """The same drive with signal strengths that follow distance alone, in UTM coordinates."""
    time = segment.poses.time[1:-1:4]
    distance = np.linalg.norm(segment.poses.at(time).xy[:, None] - ANCHORS, axis=2)
    rng = np.random.default_rng(seed)
    strength = rng.normal(-40 - 25 * np.log10(distance + 0.5), 1.5)
    strength[:, :4][strength[:, :4] < -63] = np.nan
    sweeps = Observations(time, time, np.zeros(len(time), dtype=int), strength.astype(np.float32))
    yaw = segment.poses.yaw * (1 if heading else np.nan)
    poses = replace(segment.poses, xy=segment.poses.xy + FAR_ORIGIN, yaw=yaw)
    return Inputs(tuple(range(5)), (Channel("ble", -1),)), Segment(sweeps, poses, segment.odometry)


def test_the_survey_places_each_router_and_knows_how_well():
    findings = roaming_weights().findings
    assert findings["field"] == "beams"
    for truth, found in zip(Room(0, 3).router_xy, findings["routers"].values(), strict=True):
        miss = np.hypot(found["x"] - truth[0], found["y"] - truth[1])
        assert miss < 0.15
        assert miss < 4 * found["uncertainty"] < 1.5


def test_a_model_of_one_route_follows_a_robot_that_leaves_it():
    tracker = load(trained(*drive(900, seed=1, routers=3, rate=1.5), effort=0.1))
    assert tracker.setup.free.route
    on_route, off_route = (
        drive(70, seed=2, routers=3, rate=1.5, route=route)[1] for route in ("loop", "roam")
    )
    assert live_miss(tracker, without_odometry(on_route)) < 0.08
    assert live_miss(tracker, on_route) < 0.05
    assert live_miss(tracker, without_odometry(off_route)) < 0.7
    assert live_miss(tracker, off_route) < 0.4


def test_a_furnished_route_driven_the_other_way_does_not_mislead():
    room = {"furnished": True, "room_seed": 9, "rate": 1.5}
    tracker = load(trained(*drive(900, seed=1, **room), effort=0.1))
    usual = drive(30, seed=2, **room)[1]
    assert follow(tracker, usual)[-1].verdict.status == "tracking"
    reverse = without_odometry(drive(120, seed=2, route="reversed", **room)[1])
    for first in (0, 40, 80, 120):
        start = reverse.cut(slice(first, first + 30))
        answers = follow(tracker, start)
        trusted = np.array([answer.verdict.status == "tracking" for answer in answers])
        bound = np.sqrt([13.8 * np.trace(answer.estimates.covariance[0]) for answer in answers])
        assert not (trusted & (misses(answers, start) > np.maximum(bound, 0.5))).any()


@pytest.mark.parametrize("heading", [True, False])
def test_data_without_bearings_gets_a_map(heading):
    inputs, train = by_distance(drive(300, seed=1, route="roam")[1], 1, heading=heading)
    weights = trained(inputs, train)
    assert weights.findings["field"] == "signal strengths"
    assert weights.findings["latency"] <= 0.25
    tracker, test = load(weights), by_distance(drive(80, seed=2, route="roam")[1], 2)[1]
    assert tracker.uses_odometry == heading
    assert live_miss(tracker, without_odometry(test)) < 0.7
    assert np.isnan(follow(tracker, test.cut(slice(3)))[-1].estimates.yaw).all() != heading


def test_a_radio_that_reports_late_is_found_out_and_allowed_for():
    def late(segment):
        time = segment.sweeps.time + 1.5
        return changed(without_odometry(segment), time=time, arrival=time).cut(slice(-5))

    inputs, train = by_distance(drive(400, seed=1, route="roam")[1], 1)
    weights = trained(inputs, late(train))
    assert weights.findings["latency"] == pytest.approx(1.5, abs=0.5)
    tracker, test = load(weights), late(by_distance(drive(80, seed=2, route="roam")[1], 2)[1])
    aware, naive = (
        np.hypot(*(each.smooth(test.sweeps, test.odometry, test.poses.time).xy - test.poses.xy).T)
        for each in (tracker, replace(tracker, latency=0.0))
    )
    assert aware.mean() < 0.85 * naive.mean()


def test_a_repeated_route_does_not_pass_for_latency():
    assert find_latency([drive(300, seed=1)[1]], np.zeros(2), heading=True) == 0


def test_training_is_seeded_and_bears_a_router_that_was_hardly_heard():
    inputs, segment = drive(120, seed=1, routers=2, rate=1.5)
    rare = segment.sweeps.channel == 1
    segment = replace(segment, sweeps=segment.sweeps[~rare | (rare.cumsum() <= 2)])
    inputs = replace(inputs, channels=(*inputs.channels, Channel("silent", 1)))
    first, again, other = (trained(inputs, segment, seed=seed) for seed in (0, 0, 1))
    assert all(np.isfinite(array).all() for array in first.arrays.values())
    assert set(first.findings.get("routers", [])) <= {"ap1"}
    same = [
        all(np.array_equal(array, weights.arrays.get(name)) for name, array in first.arrays.items())
        for weights in (again, other)
    ]
    assert same == [True, False]


def test_a_robot_that_never_moved_gives_a_model():
    inputs, segment = drive(70, seed=1)
    poses = replace(segment.poses, xy=segment.poses.xy * 0, yaw=segment.poses.yaw * 0)
    still = changed(without_odometry(segment), snr=np.full_like(segment.sweeps.snr, 10))
    still = replace(still, poses=poses)
    assert live_miss(load(trained(inputs, still)), still) < 0.2


def test_poses_in_scraps_are_refused():
    inputs, segment = drive(70, seed=1)
    times = pose_times(segment.start, segment.end)
    scraps = Poses.from_rows(segment.poses.at(times).rows()[np.arange(len(times)) % 10 < 7])
    with pytest.raises(BeamtrackError, match="no whole second"):
        trained(inputs, replace(segment, poses=scraps))


def test_the_commands_train_describe_and_score_it(beamtrack, training_drive, later_drive, tmp_path):
    model = tmp_path / "tracker.model"
    beamtrack("train", training_drive, "-o", model, "--model", "tracker", "--effort", 0.02)
    assert "uncertainty" in beamtrack("info", model).stdout
    report = json.loads(beamtrack("evaluate", model, "--on", later_drive, "--json").stdout)
    scores = report["models"][str(model)]
    assert scores["odometry"]
    assert max(scores["live"]["median"], scores["smooth"]["median"]) < 0.3
