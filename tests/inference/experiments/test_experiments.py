import os
import sys

import pandas as pd
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_inference.experiments.experiment import Experiment
from beamtrack_inference.experiments.results import write_tables
from beamtrack_inference.experiments.runner import Runner
from beamtrack_inference.experiments.trials import CORNERS, Data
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


def test_tables_average_over_seeds(tmp_path):
    rows = [{"variant": "a", "seed": seed, "mean": mean} for seed, mean in enumerate([1, 3])]
    assert "| a | 2.00 ± 1.41 |" in write_tables(rows, tmp_path / "study")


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
