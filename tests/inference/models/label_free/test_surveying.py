from dataclasses import replace

import numpy as np
import pytest

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.lab.simulation import simulate
from beamtrack_collector.records import Poses, wrap_angle
from beamtrack_inference.core.dataset import Dataset, segments
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.models.label_free.known import Known
from beamtrack_inference.models.label_free.surveying import Graph, survey
from beamtrack_inference.models.label_free.training import chart

NONE = Poses.from_rows([])


@pytest.fixture(scope="module")
def drive():
    return simulate(500, seed=1, routers=3, route="roam", rate=1.0)


def charted(drive, odometry, **known):
    inputs, options = Inputs.heard_in([drive.sweeps]), Options("label-free", effort=0.03, **known)
    dataset = Dataset(inputs, [], [], segments(inputs.observe(drive.sweeps), NONE, odometry))
    return chart(dataset, options, lambda *_: None), inputs, options


def errors(drive, parts):
    """The mean error of the place, and of the heading."""
    poses = Poses.from_rows(np.vstack([part.poses.rows() for part in parts]))
    truth = drive.poses["robot1"].at(poses.time)
    return np.nanmean(
        [np.hypot(*(poses.xy - truth.xy).T), abs(wrap_angle(poses.yaw - truth.yaw))], 1
    )


def test_two_routers_and_a_point_tie_the_drive_to_the_map(drive):
    routers = {name: tuple(drive.routers[name].xy) for name in ("ap1", "ap2")}
    point = drive.poses["robot1"][2000:2001]
    found = charted(drive, drive.odometry["robot1"], anchors=point, router_at=routers)
    metres, radians = errors(drive, survey(*found, lambda *_: None).dataset.whole)
    assert metres < 0.15
    assert radians < 0.04


def test_the_pose_graph_learns_a_drift_and_bridges_a_restart_and_a_hole(drive):
    told = drive.odometry["robot1"]
    veer = 0.003 * (told.time - told.time[0]) + 2.0 * (np.arange(len(told)) > 3000)
    place = np.cumsum(np.diff(told.xy @ [1, 1j], prepend=0) * np.exp(1j * veer))
    place[3001:] += 40
    told = replace(told, xy=np.c_[place.real, place.imag], yaw=wrap_angle(told.yaw + veer))
    anchors = drive.poses["robot1"][100::250]
    found = charted(drive, told[np.r_[:1000, 1100 : len(told)]], anchors=anchors)[0]
    graph = Graph.of(found)
    trajectory = graph.solved(graph.start, np.ones(len(anchors), bool))
    parts = trajectory.label(found.keyframes)
    assert errors(drive, parts)[0] < 0.1
    speed = np.abs(np.diff(trajectory.place)).mean()
    assert trajectory.calibration[2:] @ [1, speed] == pytest.approx(-0.003, abs=0.0015)
    assert not len(parts[0].poses.between(*told.time[[1010, 1090]]))


@pytest.mark.parametrize(
    ("routers", "odometry", "cause"),
    [
        ({"ap1": (0, 0), "door": (5, 0)}, True, "names door, but the recordings have ap1"),
        ({"ap1": (0, 0)}, True, "at least two known places"),
        ({"ap1": (0, 0), "ap2": (5, 0)}, False, "needs odometry"),
    ],
)
def test_routers_that_cannot_tie_the_drive_are_refused(drive, routers, odometry, cause):
    with pytest.raises(BeamtrackError, match=cause):
        charted(drive, drive.odometry["robot1"] if odometry else NONE, router_at=routers)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda places: places + 3 * np.eye(5)[3], "the router d is 3.0 m from"),
        (lambda places: places * 3.28, "3.28 times as far apart"),
        (np.conj, "y is to the left"),
    ],
)
def test_known_places_that_do_not_fit_the_drive_are_refused(change, cause):
    found = np.array([0, 6, 6 + 5j, 5j, 2 + 2j])
    routers = {name: (z.real, z.imag) for name, z in zip("abcde", change(found), strict=True)}
    with pytest.raises(BeamtrackError, match=cause):
        Known.of(NONE, np.empty(0), routers).misses(found * 1j + 7)
