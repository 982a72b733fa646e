from dataclasses import replace

import numpy as np
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.recording import Recording
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.model import load_model
from beamtrack_inference.running.prediction import Run
from beamtrack_inference.scoring.reference import score
from beamtrack_inference.training.fitting import train
from beamtrack_inference.training.gathering import gather
from tests.recordings import rewritten


@pytest.mark.parametrize("kind", ["knn", "svr", "fcnn"])
def test_a_baseline_learns_the_room_and_is_calibrated(kind, training_drive, later_drive):
    model, _ = train([training_drive], Options(kind, effort=0.3))
    with Recording(later_drive) as recording:
        errors = score(Run(model, recording)).errors["smooth"]
    guessing = np.linalg.norm(errors.truth - errors.truth.mean(axis=0), axis=1).mean()
    assert errors.distance.mean() < guessing / 3
    assert errors.scores()["inside_95"] > 0.9
    assert errors.scores()["slack"] < 3.5


def test_of_a_long_recording_only_evenly_spaced_labelled_stretches_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr("beamtrack_inference.training.portions.MAX_SWEEPS", 2000)
    write_recording(tmp_path / "day.beam", 6000, stations=2, rate=1.0)
    material = gather([tmp_path / "day.beam"])
    assert 1000 < sum(len(segment.sweeps) for segment in material.segments) <= 2200
    assert np.ptp([segment.start for segment in material.segments]) > 3000
    assert "evenly spaced" in material.notes[0]
    write_recording(tmp_path / "one.beam", 6000, rate=1.0)
    short = rewritten(tmp_path / "one.beam", tmp_path / "short.beam", poses=lambda p: p[:9000])
    (whole,) = gather([short]).segments
    assert whole.end - whole.start > 890


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"poses": lambda p: p[:0]}, "has no poses"),
        ({"poses": lambda p: p[:200]}, "too little data"),
        ({"poses": lambda p: p.shifted(1e5)}, "too little data: 0 labelled"),
        ({"sweeps": lambda s: s[:0]}, "holds no sweeps"),
        ({"sweeps": lambda s: replace(s, time_error=s.time_error + 1)}, "no sweep is dated"),
    ],
)
def test_an_unusable_recording_is_refused(training_drive, tmp_path, change, cause):
    path = rewritten(training_drive, tmp_path / "run.beam", **change)
    with pytest.raises(BeamtrackError, match=f"run.beam.*{cause}"):
        gather([path])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"map": "annex"}, "cannot mix maps"),
        ({"poses": lambda p: replace(p, frame="odom")}, "cannot mix frames"),
        ({"poses": lambda p: replace(p, xy=p.xy + np.array([1.0, 0.5]))}, "not on one map"),
    ],
)
def test_recordings_that_disagree_are_not_mixed(training_drive, tmp_path, change, cause):
    write_recording(tmp_path / "again.beam", 400, seed=5, start=1.8e9)
    assert len(gather([training_drive, tmp_path / "again.beam"]).segments) == 2
    other = rewritten(tmp_path / "again.beam", tmp_path / "other.beam", **change)
    with pytest.raises(BeamtrackError, match=cause):
        gather([training_drive, other])


def test_a_recording_named_twice_is_read_once(training_drive):
    assert len(gather([training_drive, training_drive]).segments) == 1


def test_a_model_never_replaces_a_recording(beamtrack, training_drive, later_drive, knn_file):
    refused = beamtrack("train", training_drive, "-o", later_drive, "--overwrite", fails=True)
    assert "is a recording" in refused.stderr
    with pytest.raises(BeamtrackError, match="is a recording"):
        load_model(knn_file).save(later_drive, overwrite=True)


def test_two_routes_through_one_room_agree(training_drive, tmp_path):
    write_recording(tmp_path / "roam.beam", 600, seed=5, route="roam", start=1.8e9)
    assert len(gather([training_drive, tmp_path / "roam.beam"]).segments) == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (Options("lstm"), "unknown kind"),
        (Options("knn", recipe="paper"), "--recipe does nothing for --model knn"),
        (Options(kl=True), "it is for --model ddnd --recipe paper"),
        (Options("rnn-delta", kl=True), "--kl does nothing"),
        (Options("rnn-decay", supervision="dense"), "--supervision does nothing"),
        (Options("rnn-decay", task="extrapolation"), "--task does nothing"),
        (Options("tracker", device="nonsense"), "--device does nothing"),
        (Options("fcnn", window=5), "--window does nothing"),
        (Options(solver="dopri5"), "--solver does nothing for --model ddnd; it is for"),
        (Options("rnn-delta", solver="dopri5"), "--solver does nothing"),
        (Options(effort=0), "--effort"),
    ],
)
def test_an_option_without_effect_is_refused(training_drive, options, cause):
    with pytest.raises(BeamtrackError, match=cause):
        train([training_drive], options)


def test_a_moved_router_is_named_and_can_be_left_out(tmp_path):
    paths, room = [tmp_path / "old.beam", tmp_path / "new.beam"], {"routers": 2, "rate": 1.5}
    write_recording(paths[0], 400, seed=1, **room)
    write_recording(paths[1], 200, seed=2, day=1, faults=["moved:ap2=1"], **room)
    with pytest.raises(BeamtrackError, match=r"differ in ap2 by [^a]*: .* --without-router ap2"):
        gather(paths)
    assert gather(paths, without_routers=["ap2"]).inputs.routers == ["ap1"]
    with pytest.raises(BeamtrackError, match="cannot leave out ap9: the recordings have ap1, ap2"):
        gather(paths, without_routers=["ap9"])
