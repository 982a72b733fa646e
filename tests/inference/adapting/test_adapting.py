import re
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from beamtrack.cli import app
from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.lab.simulation import simulate
from beamtrack_inference.adapting.links import links_of, with_links
from beamtrack_inference.adapting.mending import redrawn
from beamtrack_inference.adapting.models import adapt
from beamtrack_inference.core.dataset import segments
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.model import load_model
from beamtrack_inference.field.parts import scores
from beamtrack_inference.field.radio_map import RadioMap
from beamtrack_inference.field.samples import Samples
from beamtrack_inference.field.storage import save_field
from beamtrack_inference.scoring.scores import Errors
from beamtrack_inference.training.fitting import train
from tests.recordings import rewritten

ROOM = {"routers": 3, "route": "roam", "rate": 1.0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("room") / "train.beam"
    write_recording(path, 700, seed=1, **ROOM)
    return train([path], Options("tracker", effort=0.1))[0]


@pytest.fixture
def record(tmp_path):
    def write(*faults, seconds=100, **options):
        write_recording(tmp_path / "today.beam", seconds, seed=2, faults=faults, **ROOM | options)
        return tmp_path / "today.beam"

    return write


def later(model, *faults, **options):
    """The routers' true places, and the mean error on another drive."""
    drive = simulate(50, seed=3, faults=faults, **ROOM | options)
    sweeps = model.inputs.observe(drive.sweeps)
    parts = segments(sweeps, drive.poses["robot1"], drive.odometry["robot1"])
    return drive.routers, np.median(Errors.on(model, parts, smooth=False).distance)


def miss(model, routers, name):
    place = model.card.findings["routers"][name]
    return np.linalg.norm(routers[name].xy - [place["x"], place["y"]])


def test_a_tracker_comes_apart_by_router_and_together_again(model):
    again = with_links(model.referee, links_of(model.referee)).setup
    assert again.inputs == model.inputs
    np.testing.assert_equal(save_field(again.field), save_field(model.referee.setup.field))


def test_a_moved_router_is_found_without_poses_and_the_others_stay(model, record, tmp_path):
    fault, path = "moved:ap1=0.7", tmp_path / "room.model"
    model.save(path)
    words = ("adapt", path, record(fault), "-o", path, "--overwrite", "--no-poses", "--effort", 0.1)
    said = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout
    new, (moved,) = load_model(path), re.findall(r"(\w+) was moved by ([\d.]+) m", said)
    assert (moved[0], float(moved[1])) == ("ap1", pytest.approx(0.7, abs=0.15))
    routers, error = later(new, fault)
    assert miss(new, routers, "ap1") < 0.2
    assert error < 0.12
    old, now = (each.referee.setup.field.tables.sources for each in (model, new))
    np.testing.assert_array_equal(old[1:], now[1:])


def test_routers_are_renamed_dropped_and_added(model, record, tmp_path):
    faults = "renamed:ap1=door", "silent:ap3"
    new, changes, _ = adapt(model, [record(*faults, routers=4)], effort=0.08)
    assert {"ap1 is now called door", "ap3 is gone"} < set(changes)
    new.save(tmp_path / "new.model")
    new = load_model(tmp_path / "new.model")
    routers, error = later(new, *faults, routers=4)
    assert new.inputs.routers == ["ap2", "ap4", "door"]
    assert max(miss(new, routers, name) for name in new.inputs.routers) < 0.25
    assert error < 0.12


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"poses": lambda p: replace(p, xy=p.xy + 0.4)}, "0.[56]. m from where the sweeps"),
        ({"poses": lambda p: replace(p, frame="odom")}, "in the frame 'odom'"),
        ({"map": "annex"}, "on the map 'annex'"),
        ({"sweeps": lambda s: s[:50]}, "too little data"),
    ],
)
def test_an_unsuitable_recording_is_refused(model, record, tmp_path, change, cause):
    path = rewritten(record(seconds=80), tmp_path / "other.beam", **change)
    with pytest.raises(BeamtrackError, match=cause):
        adapt(model, [path], effort=0.1)


def test_another_room_is_refused(model, record, tmp_path):
    path = rewritten(record(seconds=65, room_seed=3), tmp_path / "b.beam", map=model.card.map)
    with pytest.raises(BeamtrackError, match="cannot follow most of this drive"):
        adapt(model, [path], poses=False)


def test_a_baseline_cannot_be_adapted(knn_file, later_drive):
    with pytest.raises(BeamtrackError, match="this knn model cannot be adapted"):
        adapt(load_model(knn_file), [later_drive])


def test_a_map_changes_only_near_the_drive():
    cells, rng = 41, np.random.default_rng(0)
    old = RadioMap(
        np.array([[0, 0], [20, 1]], np.float32),
        np.arange(1, cells, dtype=np.int32)[:, None],
        np.zeros((1, 3, 2, cells), np.float32),
        np.ones((1, cells), np.float32),
        np.full((1, 2, cells), 3, np.float32),
    )
    pose = rng.uniform(0, [4, 1, 6], (400, 3)).astype(np.float32)
    snr = np.tile(np.array([5, np.nan], np.float32), (400, 1))
    samples = Samples(np.arange(400.0), pose, np.zeros(400, int), snr)
    new = redrawn(old, samples, radius=1.0)
    assert new.means[0, 0, 0, [4, -1]] == pytest.approx([5, 0], abs=0.3)
    assert new.log_odds[0, 1, 4] < -2
    assert new.log_odds[0, 1, -1] == pytest.approx(3, abs=0.01)
    assert scores(new, samples).mean() > scores(old, samples).mean() + 3
