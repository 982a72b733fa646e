import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace

import pandas as pd
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.experiments import cache
from beamtrack_inference.experiments.experiment import Experiment
from beamtrack_inference.experiments.results import write_tables
from beamtrack_inference.experiments.runner import Runner
from beamtrack_inference.experiments.trials import CORNERS, Data, Trial
from tests.isolation import run_isolated


def test_a_run_that_stopped_resumes_with_what_is_left(tmp_path):
    done = []

    def task(name, fails=False):
        def write(folder):
            (folder / "result").write_text(name)
            if fails:
                raise KeyboardInterrupt
            done.append(name)

        return write

    runner = Runner(tmp_path, jobs=1)
    with pytest.raises(KeyboardInterrupt):
        runner.run({"a": task("a"), "b": task("half", fails=True)})
    runner.run({"a": task("a"), "b": task("b")})
    assert done == ["a", "b"]
    assert sorted(file.read_text() for file in tmp_path.glob("*/result")) == ["a", "b"]


def test_a_training_that_ctrl_c_cut_short_is_not_kept(tmp_path):
    def training(folder):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        (folder / "result").write_text("half trained")

    with pytest.raises(KeyboardInterrupt):
        Runner(tmp_path, jobs=1).run({"a": training})
    assert not list(tmp_path.iterdir())


def test_a_run_is_reused_only_for_the_same_data_and_options(training_drive):
    data, trial = Data.read([training_drive], None, None), Trial(Options("knn"))
    assert trial.key(data) == trial.key(Data.read([training_drive], None, None))
    first, *rest = data.material.segments
    sweeps, poses, odometry, inputs = (
        first.sweeps,
        first.poses,
        first.odometry,
        data.material.inputs,
    )
    segments = [
        replace(first, sweeps=replace(sweeps, channel=sweeps.channel + 1)),
        replace(first, sweeps=replace(sweeps, arrival=sweeps.arrival + 1)),
        replace(first, poses=replace(poses, yaw=poses.yaw + 1)),
        replace(first, poses=replace(poses, time=poses.time + 1)),
        replace(first, odometry=replace(odometry, xy=odometry.xy + 1)),
    ]
    renamed = replace(
        inputs, channels=tuple(c._replace(router=f"{c.router}!") for c in inputs.channels)
    )
    materials = [replace(data.material, segments=[segment, *rest]) for segment in segments]
    materials += [data.material, replace(data.material, inputs=renamed)]
    keys = [trial.key(replace(data, material=material)) for material in materials]
    keys += [trial.key(replace(data, test=[])), Trial(Options("knn", effort=2)).key(data)]
    assert len(set(keys)) == len(keys)


def test_a_run_is_not_reused_once_the_code_has_changed(tmp_path, monkeypatch):
    assert {"fitting.py", "ode.py", "records.py"} < {path.name for path in cache.source_files()}
    source = tmp_path / "model.py"
    monkeypatch.setattr(cache, "source_files", lambda: [source])
    monkeypatch.setattr(cache, "code_digest", cache.code_digest.__wrapped__)
    keys = []
    for text in ("STEPS = 1", "STEPS = 2", "STEPS = 1"):
        source.write_text(text)
        keys.append(cache.run_key("study"))
    assert keys[0] == keys[2] != keys[1]


def test_tables_average_over_seeds(tmp_path):
    rows = [{"variant": "a", "seed": seed, "mean": mean} for seed, mean in enumerate([1, 3])]
    assert "| a | 2.00 ± 1.41 |" in write_tables(rows, tmp_path / "study", "Two seeds.")


def test_training_never_sees_the_test_part_or_a_cropped_corner(training_drive):
    data = Data.read([training_drive], None, None)
    assert max(s.end for s in data.material.segments) < min(s.start for s in data.test)
    for corner in CORNERS:
        kept = data.without(corner).segments
        assert not any(data.in_corner(corner, segment.poses.xy).any() for segment in kept)
        assert sum(len(segment.sweeps) for segment in kept) > 800


def test_every_study_of_the_paper_writes_its_table_and_plots(training_drive, later_drive, tmp_path):
    plan = Experiment(tmp_path, [training_drive], later_drive, later_drive, 1, True, effort=0.01)
    names = ["baselines", "supervision", "day", "extrapolation", "latent"]
    tables = dict(plan.run(names, Runner(tmp_path / "runs", jobs=1)))
    assert list(tables) == [f"{name} (simulated)" for name in names]
    assert len(pd.read_csv(tmp_path / "baselines.csv").dropna()) == 11
    assert (pd.read_csv(tmp_path / "extrapolation.csv")["mean"] > 0).sum() == 6
    assert {"latent.png", "day-cdf.png"} < {file.name for file in tmp_path.iterdir()}


def test_ray_gives_the_table_that_local_cores_give(
    beamtrack, training_drive, later_drive, tmp_path
):
    study = [
        "experiment",
        "corners",
        "--model",
        "knn",
        "--train",
        training_drive,
        "--on",
        later_drive,
    ]
    beamtrack(*study, "-o", tmp_path / "cores", "--jobs", 2)
    # With this file, Ray does not try to ask which cloud it is in.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    command = [sys.executable, "-m", "beamtrack", *study, "-o", tmp_path / "ray", "--ray", "local"]
    run_isolated(command, env=os.environ | {"HOME": str(tmp_path)})
    table = (tmp_path / "cores" / "corners.md").read_text()
    assert "5 nearest neighbours" in table
    assert (tmp_path / "ray" / "corners.md").read_text() == table


@pytest.mark.parametrize(
    ("name", "cause"), [("nope", "unknown study"), ("window", "needs a recording")]
)
def test_a_study_that_cannot_run_is_refused_before_any_work(tmp_path, name, cause):
    with pytest.raises(BeamtrackError, match=cause):
        list(Experiment(tmp_path / "out").run([name], Runner(tmp_path / "out")))
    assert not list(tmp_path.iterdir())
