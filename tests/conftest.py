import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from beamtrack_collector.lab.offline import write_recording
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.training.fitting import train

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of recordings, bags and dumps that others made."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("BEAMTRACK_DATA", default)).resolve()
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{folder} is absent; set BEAMTRACK_DATA to the outside test data"
        )
    return folder


@pytest.fixture(scope="session")
def beamtrack():
    """Run the command as a user does, and check its exit status."""

    def run(*args, fails=False, **options):
        command = [sys.executable, "-m", "beamtrack", *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def training_drive(tmp_path_factory):
    """Ten simulated minutes on the loop, with poses. Do not change it."""
    path = tmp_path_factory.mktemp("drives") / "train.beam"
    write_recording(path, 600, seed=1)
    return path


@pytest.fixture(scope="session")
def later_drive(training_drive):
    """Two more minutes in the same room. Do not change it."""
    path = training_drive.with_name("later.beam")
    write_recording(path, 120, seed=2, start=1_700_100_000.0)
    return path


@pytest.fixture(scope="session")
def knn_file(training_drive):
    path = training_drive.with_name("knn.model")
    train([training_drive], Options("knn", effort=0.1))[0].save(path)
    return path
