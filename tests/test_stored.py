"""Files that a release wrote must open, whole, in every later one. Never make them again."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import beamtrack
from beamtrack_collector.recording import RecordingWriter
from beamtrack_collector.records import Sweeps
from beamtrack_inference.core.kinds import KINDS
from beamtrack_inference.running.rows import Track
from beamtrack_inference.running.tracks import track
from tests.recordings import read_only

RELEASES = sorted((Path(__file__).parent / "stored").iterdir())
MODELS = [path for release in RELEASES for path in sorted(release.glob("*.model"))]


def expected(release):
    return json.loads((release / "expected.json").read_text())


def contents(recording):
    sweeps = recording.sweeps()
    numbers = [sweeps.time, sweeps.time_error, sweeps.arrival, sweeps.direction, sweeps.sectors]
    numbers += [sweeps.snr, recording.poses().rows(), recording.odometry().rows()]
    packed = np.nan_to_num(np.concatenate(numbers, axis=None), nan=-999).astype("<f8")
    return {
        "sha256": hashlib.sha256(packed.tobytes()).hexdigest(),
        "names": sorted({*sweeps.router, *sweeps.station}),
        "frames": [recording.poses().frame, recording.odometry().frame],
        "metadata": recording.metadata,
        "events": [[e.time, e.kind, e.router, e.detail] for e in recording.events()],
    }


def positions(model, recording, *, count=80, smooth=False):
    sweeps = model.inputs.observe(recording.sweeps()[:count])
    odometry = recording.odometry(end=sweeps.arrival.max())
    return Track.concatenate(list(track(model, sweeps, odometry, smooth=smooth))).estimates.xy


def opened(release, folder):
    return beamtrack.open_recording(shutil.copy(release / "run.beam", folder))


def test_every_kind_of_model_is_stored():
    assert {beamtrack.load_model(path).card.kind for path in MODELS} == set(KINDS)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stored_recording_is_whole(release, tmp_path):
    with opened(release, tmp_path) as recording:
        assert contents(recording) == expected(release)["run.beam"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_reading_leaves_a_stored_recording_as_it_is(release, tmp_path):
    with opened(release, tmp_path) as recording:
        contents(recording)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [
        (release / "run.beam").read_bytes()
    ]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stored_recording_opens_on_read_only_media(release):
    with read_only(release / "run.beam") as path, beamtrack.open_recording(path) as recording:
        found = contents(recording)
    assert found == expected(release)["run.beam"]


def test_format_2_keeps_each_sweeps_sender(tmp_path):
    with opened(RELEASES[1], tmp_path) as recording:
        senders = "".join(sender[0] for sender in recording.sweeps().sender)
    assert senders == expected(RELEASES[1])["senders"]


def test_format_1_is_migrated_whole_or_not_at_all_when_it_gains_sweeps(tmp_path):
    with opened(RELEASES[0], tmp_path) as reader, RecordingWriter(reader.path) as writer:
        old = reader.sweeps()
        assert set(old.sender) == {"station"}
        new = replace(old[-1:], time=old.time[-1:] + 1, sender=np.array(["router"], object))
        with suppress(KeyboardInterrupt), writer.transaction():
            writer.add_sweeps(new)
            raise KeyboardInterrupt
        assert contents(reader) == expected(RELEASES[0])["run.beam"]
        writer.add_sweeps(new)
        found, wanted = reader.sweeps(), Sweeps.concatenate([old, new])
    for column in Sweeps.__slots__:
        np.testing.assert_array_equal(getattr(found, column), getattr(wanted, column))


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
class TestAStoredModel:
    def test_keeps_its_id(self, path):
        with safe_open(path, framework="numpy") as file:
            digest = json.loads(file.metadata()["beamtrack"])["sha256"]
        assert beamtrack.load_model(path).id.endswith(digest[:12])

    @pytest.mark.parametrize("how", ["live", "smooth"])
    def test_gives_the_track_that_it_gave(self, path, how, tmp_path):
        model = beamtrack.load_model(path)
        with opened(path.parent, tmp_path) as recording:
            xy = positions(model, recording, smooth=how == "smooth")[50::50]
        apart = np.abs(xy - expected(path.parent)[path.name][how]).max(axis=1)
        # On another processor, rounding makes a particle filter draw other particles. A referee
        # may then also deny a smooth track other stretches of the odometry.
        if model.estimator is model.referee:
            assert np.median(apart) < 0.3
        elif model.referee and how == "smooth":
            assert np.median(apart) < 0.5
        else:
            assert apart.max() < 1e-3

    def test_changes_no_live_position_when_the_recording_is_cut_short(self, path, tmp_path):
        model = beamtrack.load_model(path)
        with opened(path.parent, tmp_path) as recording:
            whole, cut = positions(model, recording), positions(model, recording, count=47)
        assert 100 < len(cut) < len(whole)
        np.testing.assert_allclose(cut, whole[: len(cut)], atol=1e-4)
