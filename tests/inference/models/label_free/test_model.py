import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.lab.simulation import simulate
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Poses, wrap_angle
from beamtrack_inference.core.dataset import Dataset, segments
from beamtrack_inference.core.estimator import Window
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.experiments.label_free.rivals import mean_distance, registration_error
from beamtrack_inference.models.label_free.runtime import load
from beamtrack_inference.models.label_free.training import fit
from beamtrack_inference.training.fitting import train
from tests.recordings import rewritten
from tests.services import serving

NONE = Poses.from_rows([])


class Room:
    """A drive to learn from, with 20 anchors, and a later one to score on."""

    def __init__(self, seconds=600, **options):
        drive, later = simulate(seconds, seed=1, **options), simulate(500, seed=2, **options)
        self.inputs = Inputs.heard_in([drive.sweeps])
        self.sweeps, self.later = map(self.inputs.observe, (drive.sweeps, later.sweeps))
        self.odometry, self.truth = drive.odometry["robot1"], later.poses["robot1"][50:-50]
        poses = drive.poses["robot1"][50:-50]
        self.anchors = poses[np.sort(np.random.default_rng(0).choice(len(poses), 20))]

    def fit(self, whole=None, **changes):
        given = {
            "sweeps": self.sweeps,
            "odometry": self.odometry,
            "anchors": self.anchors,
        } | changes
        whole = whole or segments(given["sweeps"], NONE, given["odometry"])
        options = Options("label-free", effort=0.05, anchors=given["anchors"])
        return fit(Dataset(self.inputs, [], [], whole), options, lambda *_: None)

    def track(self, weights):
        return load(weights).smooth(self.later, NONE, self.truth.time)

    def error(self, weights):
        return mean_distance(self.track(weights).xy, self.truth.xy)


@pytest.fixture(scope="module")
def room():
    return Room()


@pytest.fixture(scope="module")
def weights(room):
    return room.fit()


def test_anchors_and_odometry_give_a_calibrated_track_in_the_map(room, weights):
    track = room.track(weights)
    squares = ((track.xy - room.truth.xy) ** 2).sum(axis=1)
    assert np.sqrt(squares).mean() < 0.4
    assert np.mean(squares < 5.99 * track.covariance[:, 0, 0]) > 0.88
    assert np.mean(squares < 0.21 * track.covariance[:, 0, 0]) < 0.5  # the 10% circle
    assert weights.findings["odometry_weight"] > 0.9


def test_it_learns_without_odometry(room):
    weights = room.fit(odometry=NONE)
    assert room.error(weights) < 0.7
    assert weights.findings["odometry_weight"] == 0


def test_odometry_of_another_drive_is_set_aside(room):
    wrong = simulate(600, seed=9, route="roam").odometry["robot1"]
    weights = room.fit(odometry=wrong)
    assert room.error(weights) < 0.7
    assert weights.findings["odometry_weight"] < 0.1


def test_odometry_may_restart_and_have_holes_and_the_sweeps_a_break(room):
    xy = room.odometry.xy.copy()
    xy[3000:] = xy[3000:] @ [[0, 1], [-1, 0]] + 40
    odometry = replace(room.odometry, xy=xy)[np.r_[:1000, 1400 : len(xy)]]
    silent = np.abs(room.sweeps.time - room.sweeps.time[0] - 450) < 20
    kept = np.abs(room.anchors.time - room.sweeps.time[0] - 450) > 25
    weights = room.fit(sweeps=room.sweeps[~silent], odometry=odometry, anchors=room.anchors[kept])
    assert room.error(weights) < 0.45
    assert weights.findings["odometry_weight"] > 0.5


@pytest.mark.parametrize(("changes", "limit"), [({}, 0.4), ({"odometry": NONE}, 1.0)])
def test_without_anchors_the_track_is_right_up_to_an_affine_map(room, changes, limit):
    track = room.track(room.fit(anchors=None, **changes))
    assert registration_error(track.xy, room.truth.xy) < limit


def test_several_routers_locate_a_roaming_robot():
    room = Room(1200, routers=3, route="roam")
    guessing = mean_distance(room.truth.xy.mean(axis=0), room.truth.xy)
    assert room.error(room.fit()) < guessing / 2


def test_a_channel_heard_once_does_no_harm():
    room = Room(routers=2)
    once = room.sweeps.channel == 0
    once[once.argmin()] = True
    room.later = room.later[room.later.channel == 0]
    assert room.error(room.fit(sweeps=room.sweeps[once])) < 0.4


def test_one_sweep_gives_a_position_that_grows_less_sure(room, weights):
    model, sweep = load(weights), room.later[:1]
    live = model.forecast([Window(sweep, NONE)])[0]
    smooth = model.smooth(sweep, NONE, sweep.time[0] + np.array([0.0, 1, 20]))
    for estimates in (live, smooth):
        assert np.isfinite(estimates.xy).all()
        assert (np.diff(estimates.covariance[:, 0, 0]) > 0).all()


def test_the_same_seed_gives_the_same_model(room, weights):
    np.testing.assert_array_equal(room.track(room.fit()).xy, room.track(weights).xy)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a: a[:0], "three or more"),
        (lambda a: a[:2], "three or more"),
        (lambda a: replace(a, xy=a.xy[:, :1] * [1, 2]), "in a line"),
        (lambda a: replace(a, xy=0 * a.xy), "in a line"),
        (lambda a: replace(a, xy=a.xy * [1, np.nan]), "lacks its time, x or y"),
        (lambda a: a.shifted(3600), "has no sweeps near it"),
        (lambda a: replace(a, xy=a.xy + 70 * np.eye(20, 2, -19)), "from where the others put it"),
    ],
)
def test_unusable_anchors_are_refused(room, change, cause):
    with pytest.raises(BeamtrackError, match=cause):
        room.fit(anchors=change(room.anchors))


def test_stations_that_drive_at_once_need_no_anchors_or_a_choice(room):
    twice = 2 * segments(room.sweeps, NONE, room.odometry)
    assert registration_error(room.track(room.fit(twice, anchors=None)).xy, room.truth.xy) < 0.4
    with pytest.raises(BeamtrackError, match="several stations"):
        room.fit(twice)


def test_sweeps_that_are_few_or_never_change_are_refused(room):
    with pytest.raises(BeamtrackError, match="too few"):
        room.fit(sweeps=room.sweeps[:10], anchors=None)
    with pytest.raises(BeamtrackError, match="no movement"):
        room.fit(sweeps=replace(room.sweeps, snr=np.full_like(room.sweeps.snr, 9)))


def test_without_odometry_or_anchors_the_model_reads_sweeps_in_a_frame_of_its_own(tmp_path):
    write_recording(tmp_path / "bare.beam", 200, seed=1, poses=False)
    model, _ = train([tmp_path / "bare.beam"], Options("label-free", effort=0.01))
    assert (model.card.frame, model.estimator.uses_odometry) == ("arbitrary", False)
    assert model.referee


def test_the_commands_train_without_poses_and_the_service_answers(
    beamtrack, training_drive, later_drive, tmp_path
):
    bare = rewritten(training_drive, tmp_path / "bare.beam", poses=lambda poses: poses[:0])
    with Recording(training_drive) as recording, (tmp_path / "points.csv").open("w") as file:
        points = [(*row[:3], "hall") for row in recording.poses()[99::310].rows()]
        csv.writer(file).writerows([("time", "x", "y", "frame"), *points])
    path = tmp_path / "free.model"
    words = ("train", bare, "-o", path, "--model", "label-free", "--effort", 0.02, "--overwrite")
    assert "is not like ap1=0.4,2.6" in beamtrack(*words, "--router-at", "ap1=3", fails=True).stderr
    assert "'hall'" in beamtrack(*words, "--anchors", tmp_path / "points.csv").stdout
    assert "anchor_mean_miss_m" in json.dumps(json.loads(beamtrack("info", path, "--json").stdout))

    with Recording(later_drive) as recording:
        sweeps = recording.sweeps()[:60]
        truth = recording.poses().at(sweeps.time[-1:])
    with serving(path, "replay") as served:
        served.feed(sweeps)
        route = f"/v1/stations/robot1/position?at={sweeps.arrival[-1]}"
        answer = served.http.get(route).json()
    assert answer["frame_id"] == "hall"
    assert abs(wrap_angle(answer["yaw"] - truth.yaw[0])) < 0.3
    assert mean_distance([[answer["x"], answer["y"]]], truth.xy) < 1
