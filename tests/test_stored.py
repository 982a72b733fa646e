"""Files that a release wrote must open, whole, in every later one. Never make them again."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import beamtrack
from beamtrack_inference.core.kinds import KINDS
from beamtrack_inference.running.rows import Track
from beamtrack_inference.running.tracks import track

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


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
class TestAStoredModel:
    @pytest.mark.parametrize("how", ["live", "smooth"])
    def test_gives_the_track_that_it_gave(self, path, how, tmp_path):
        model = beamtrack.load_model(path)
        with opened(path.parent, tmp_path) as recording:
            xy = positions(model, recording, smooth=how == "smooth")[50::50]
        # On another processor, rounding makes a particle filter draw other particles.
        tolerance = 0.2 if model.estimator.stateful else 1e-3
        np.testing.assert_allclose(xy, expected(path.parent)[path.name][how], atol=tolerance)

    def test_changes_no_live_position_when_the_recording_is_cut_short(self, path, tmp_path):
        model = beamtrack.load_model(path)
        with opened(path.parent, tmp_path) as recording:
            whole, cut = positions(model, recording), positions(model, recording, count=47)
        assert 100 < len(cut) < len(whole)
        np.testing.assert_allclose(cut, whole[: len(cut)], atol=1e-4)
