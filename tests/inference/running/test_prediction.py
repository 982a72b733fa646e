import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording
from beamtrack_inference.core.model import load_model
from beamtrack_inference.running.prediction import Run
from beamtrack_inference.running.rows import Track
from beamtrack_inference.scoring.reference import score
from tests.recordings import rewritten, scrambled


def live(model, path):
    with Recording(path) as recording:
        run = Run(load_model(model), recording)
        return Track.concatenate(list(run.track("robot1"))), list(run.notes)


def silenced(start, end):
    return lambda sweeps: sweeps[
        np.abs(sweeps.time - sweeps.time[0] - (start + end) / 2) > (end - start) / 2
    ]


def test_through_a_gap_the_status_falls_and_the_ellipse_grows(knn_file, later_drive, tmp_path):
    track, _ = live(
        knn_file, rewritten(later_drive, tmp_path / "gap.beam", sweeps=silenced(40, 60))
    )
    last = track.age.argmax()
    gap = slice(last - 190, last)
    assert track.status[0] == "warming_up"
    assert list(dict.fromkeys(track.status[gap])) == ["tracking", "coasting", "lost"]
    assert np.diff(track.estimates.covariance[gap, 0, 0]).min() >= 0
    assert track.estimates.covariance[last, 0, 0] > 4
    assert np.diff(track.estimates.time) == pytest.approx(0.1, abs=1e-6)


def test_a_break_gets_no_rows(knn_file, later_drive, tmp_path):
    track, _ = live(
        knn_file, rewritten(later_drive, tmp_path / "gap.beam", sweeps=silenced(40, 75))
    )
    after = np.diff(track.estimates.time).argmax() + 1
    assert np.diff(track.estimates.time).max() > 35
    assert track.status[after] == "warming_up"


def test_sweeps_unlike_the_training_data_are_lost(knn_file, later_drive, tmp_path):
    strange = rewritten(later_drive, tmp_path / "x.beam", sweeps=scrambled)
    louder = rewritten(later_drive, tmp_path / "y.beam", sweeps=lambda s: replace(s, snr=s.snr + 4))
    assert np.mean(live(knn_file, strange)[0].status == "lost") > 0.9
    assert np.mean(live(knn_file, louder)[0].status == "lost") < 0.02


def test_a_row_waits_for_its_sweep_to_arrive(knn_file, later_drive, tmp_path):
    late = rewritten(
        later_drive, tmp_path / "x.beam", sweeps=lambda s: replace(s, arrival=s.arrival + 1)
    )
    prompt, delayed = live(knn_file, later_drive)[0], live(knn_file, late)[0]
    assert delayed.age.min() >= 1
    np.testing.assert_allclose(delayed.estimates.xy, prompt.estimates.xy)


def test_a_few_unknown_sectors_are_ignored_and_counted(knn_file, later_drive, tmp_path):
    def renumbered(sweeps):
        return replace(sweeps, sectors=np.where(sweeps.sectors > 61, 100, 0) + sweeps.sectors)

    _, notes = live(knn_file, rewritten(later_drive, tmp_path / "x.beam", sweeps=renumbered))
    assert "ignored 2 unknown sectors (162-163)" in notes[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"map": "annex"}, "on the map 'annex'"),
        (
            {"sweeps": lambda s: replace(s, sectors=s.sectors + 100)},
            r"\(100-130, 159-163.*codebook",
        ),
        ({"sweeps": lambda s: replace(s, router=s.router + "x")}, r"does not know \(ap1x"),
        ({"poses": lambda p: p[:0]}, "has no poses"),
        ({"poses": lambda p: replace(p, frame="odom")}, "in the frame 'odom'"),
    ],
)
def test_a_recording_that_does_not_suit_is_refused(knn_file, later_drive, tmp_path, change, cause):
    path = rewritten(later_drive, tmp_path / "run.beam", **change)
    with Recording(path) as recording, pytest.raises(BeamtrackError, match=cause):
        score(Run(load_model(knn_file), recording))


def test_evaluate_scores_what_predict_writes(beamtrack, knn_file, later_drive, tmp_path):
    named = tmp_path / "<b>$x^$.model"
    named.write_bytes(knn_file.read_bytes())
    report = tmp_path / "report.html"
    output = beamtrack("evaluate", named, "--on", later_drive, "--json", "--report", report).stdout
    scores = json.loads(output)["models"][str(named)]
    with Recording(later_drive) as recording:
        truth = recording.poses()
    for how, flags in (("live", []), ("smooth", ["--smooth"])):
        beamtrack("predict", knn_file, later_drive, "-o", tmp_path / "track.csv", *flags)
        track = pd.read_csv(tmp_path / "track.csv")
        miss = np.linalg.norm(track[["x", "y"]] - truth.at(track.time.to_numpy()).xy, axis=1)
        expected = [miss.mean(), np.median(miss), np.quantile(miss, 0.9), np.sqrt(np.mean(miss**2))]
        found = [scores[how][name] for name in ("mean", "median", "p90", "rmse")]
        assert found == pytest.approx(expected, abs=1e-3)
    page = report.read_text()
    assert page.count('src="data:image/png') == 6
    assert "&lt;b&gt;$x^$.model" in page
    assert "(simulated)" in page


def test_predict_never_replaces_a_recording(beamtrack, knn_file, later_drive):
    before = later_drive.read_bytes()
    refused = beamtrack("predict", knn_file, later_drive, "-o", later_drive, fails=True)
    assert "is a recording" in refused.stderr
    assert later_drive.read_bytes() == before
