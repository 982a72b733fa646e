"""`evaluate` on tracks that others made, and on stretches of a recording."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from beamtrack.cli import app
from beamtrack_collector.recording import Recording
from beamtrack_collector.tables.poses import pose_columns
from beamtrack_collector.tables.writing import write_table
from beamtrack_inference.core.model import load_model


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)))


@pytest.fixture
def track(later_drive, tmp_path):
    """Writes the true poses, changed by a function."""

    def path_of(change, **names):
        with Recording(later_drive) as recording:
            columns = pose_columns(change(recording.poses()), **names)
        write_table(tmp_path / "track.csv", [columns], overwrite=True)
        return tmp_path / "track.csv"

    return path_of


def test_a_models_own_track_scores_as_the_model_does(knn_file, later_drive, tmp_path):
    run("predict", knn_file, later_drive, "-o", path := tmp_path / "track.csv")
    report = ["--report", tmp_path / "report.html"]
    done = run("evaluate", knn_file, path, "--on", later_drive, "--json", *report)
    models = json.loads(done.stdout)["models"]
    live, given = models[str(knn_file)]["live"], models[str(path)]["given"]
    for key in ("mean", "median", "p90", "rmse"):
        assert given[key] == pytest.approx(live[key], abs=2e-3)
    assert given["inside_95"] is None
    assert "track.csv" in (tmp_path / "report.html").read_text()


def test_a_slow_track_is_interpolated_and_its_jumps_count(track, later_drive):
    def change(poses):
        return replace(poses, xy=poses.xy + np.outer(poses.time >= poses.time[600], [3, 4]))[::5]

    scores = json.loads(
        run("evaluate", path := track(change), "--on", later_drive, "--json").stdout
    )
    assert scores["models"][str(path)]["given"]["mean"] == pytest.approx(2.5, abs=0.05)


def test_a_track_that_leaves_out_poses_is_said_to(track, later_drive):
    done = run("evaluate", track(lambda poses: poses[:600]), "--on", later_drive)
    assert "covers only 50%" in done.stderr
    assert "given  0.000" in done.stdout


@pytest.mark.parametrize(
    ("shift", "names", "cause"),
    [
        (-1e9, {}, "covers no pose"),
        (0, {"station": "x"}, "covers no"),
        (0, {"frame": "odom"}, "'odom'"),
    ],
)
def test_a_track_of_something_else_is_refused(track, later_drive, shift, names, cause):
    path = track(lambda poses: poses.shifted(shift), **names)
    assert cause in str(run("evaluate", path, "--on", later_drive).exception)


def test_one_recording_is_split_into_training_and_test(training_drive, tmp_path):
    model = tmp_path / "knn.model"
    run("train", training_drive, "--model", "knn", "-o", model, "--end", 100)
    done = run("evaluate", model, "--on", training_drive, "--start", 580, "--json")
    summary = json.loads(done.stdout)
    assert summary["recording"] == str(training_drive)
    assert 180 < summary["models"][str(model)]["live"]["poses"] <= 200
    assert not summary["models"][str(model)]["trained_on"]
    seen = run("evaluate", model, "--on", training_drive, "--start", 80, "--end", 110).stderr
    assert re.search(rf"was trained on {training_drive}, from about 8\d s to (9\d|100) s", seen)
    assert 90 < load_model(model).card.training["seconds"] <= 100
    refusal = run("train", training_drive, "--model", "knn", "-o", tmp_path / "no", "--end", 9)
    assert str(refusal.exception).startswith(f"{training_drive}: too little data")
