"""On a lossless replay, `?at=T` is `predict`'s row for T."""

from contextlib import contextmanager
from math import inf

import numpy as np
import pandas as pd
import pytest

from beamtrack import Client
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.recording import Recording
from beamtrack_collector.stream import Publisher
from beamtrack_collector.stream.replay import Replay
from beamtrack_collector.tables.importing import import_table
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.model import load_model
from beamtrack_inference.running.prediction import Run
from beamtrack_inference.training.fitting import train
from tests.services import ANY_PORT, PATIENCE, process, wait_for


@contextmanager
def replayed(model, path, log):
    """Replay into a `serve` process. Yields a call that holds its clock and gives a client."""
    with (
        Publisher(ANY_PORT, "replay", on_wait=lambda: None) as publisher,
        Recording(path) as recording,
        log.open("w") as errors,
        process(
            "serve",
            model,
            "--port",
            0,
            "--stream",
            publisher.address,
            python=["-Ximporttime"],
            stderr=errors,
        ),
    ):
        assert publisher.wait_for_subscriber(PATIENCE)
        line = wait_for(
            lambda: [line for line in log.read_text().splitlines() if line.startswith("Serving")]
        )
        Replay.of(recording, speed=inf).play(publisher)
        sweeps = recording.sweeps()
        last, publisher.speed = sweeps[np.array([sweeps.arrival.argmax()])], 1e-6
        with Client(line[0].split()[-1], origin="replay", timeout=PATIENCE) as client:

            def hold():
                publisher.publish_clock(last.arrival[0])
                return client

            wait_for(lambda: hold().position(last.station[0], last.arrival[0]).age < 0.1)
            yield hold


def compare(hold, model, path):
    with Recording(path) as recording:
        rows = pd.concat(map(pd.DataFrame, Run(load_model(model), recording).columns(smooth=False)))
    rows = rows[(rows.time.max() - rows.time).between(1, 40)][::3]
    assert len(rows) > 100
    answers = pd.DataFrame(
        vars(hold().position(row.station, row.time)) for row in rows.itertuples()
    )
    np.testing.assert_allclose(answers[["x", "y"]], rows[["x", "y"]], atol=1e-3, rtol=0)
    np.testing.assert_allclose([c[0][0] for c in answers.covariance], rows.cov_xx, rtol=1e-3)
    assert answers.status.tolist() == rows.status.tolist()


@pytest.mark.parametrize("kind", ["knn", "ddnd", "tracker"])
def test_the_service_agrees_with_predict_and_imports_no_torch(kind, tmp_path):
    model, drive, log = tmp_path / "model", tmp_path / "later.beam", tmp_path / "log"
    write_recording(tmp_path / "train.beam", 100, routers=2, seed=1)
    train([tmp_path / "train.beam"], Options(kind, effort=0.003))[0].save(model)
    write_recording(drive, 40, routers=2, stations=2, seed=2)
    with replayed(model, drive, log) as hold:
        compare(hold, model, drive)
    assert load_model(model).estimator.uses_odometry == (kind != "knn")
    imported = {line.split()[-1] for line in log.read_text().splitlines()}
    assert "numpy" in imported
    assert "torch" not in imported


def test_a_real_robots_recording_is_followed_as_predict_follows_it(data, tmp_path):
    for name in ("train", "test"):
        folder = data / "real" / f"flat-{name}"
        import_table(folder / "sweeps.csv", tmp_path / f"{name}.beam", poses=folder / "poses.csv")
    model, drive = tmp_path / "model", tmp_path / "test.beam"
    train([tmp_path / "train.beam"], Options("knn", effort=0.05))[0].save(model)
    with replayed(model, drive, tmp_path / "log") as hold:
        compare(hold, model, drive)
