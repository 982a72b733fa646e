"""From a rough chart of a drive that has odometry, to poses that a tracker can learn from."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.progress import Progress
from beamtrack_collector.records import Flags, Floats
from beamtrack_inference.core.dataset import Dataset, split
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.core.threads import one_thread
from beamtrack_inference.field.fitting import FieldFit
from beamtrack_inference.field.ray_fitting import RayFit
from beamtrack_inference.models.label_free.anchors import as_complex, miss_findings
from beamtrack_inference.models.label_free.known import Known, similarity
from beamtrack_inference.models.label_free.mapping import map_beams
from beamtrack_inference.models.label_free.pose_graph import Trajectory
from beamtrack_inference.models.label_free.training import Charted

STEPS, FOLDS = 8, 5
ANCHOR_METRES, CHART_METRES = 0.05, 0.3
"""The error of an anchor, and that of a chart where no anchors tell it."""
SHARED_NODES = 60
"""So many nodes share one error of the chart."""
SHAPE_METRES = 0.03
"""The least error of each coordinate of a trajectory."""


class Surveyed(NamedTuple):
    dataset: Dataset
    """With model-made poses."""
    variance: float
    """Of each coordinate of those."""
    findings: dict[str, Any]


@one_thread()
def survey(charted: Charted, inputs: Inputs, options: Options, progress: Progress) -> Surveyed:
    keyframes, known = charted.keyframes, charted.known
    progress(0, "following the odometry")
    graph = Graph.of(charted)
    trajectory = graph.solved(graph.start, np.ones(len(known.times), dtype=bool))
    field = FieldFit(split(inputs, trajectory.label(keyframes)), options.effort, options.seed)
    if beams := field.audition():
        origin = complex(*field.origin)
        trajectory = map_beams(trajectory, beams, keyframes, origin, options.effort, progress)
        trajectory, misses = _tied(trajectory, beams, origin, known)
    elif known.routers:
        raise BeamtrackError(
            "these sweeps show no bearing of a router, so its place ties nothing; give --anchors"
        )
    else:
        misses = graph.misses(trajectory)
    findings = charted.findings | (miss_findings(charted.anchors, misses) if len(misses) else {})
    # A miss has two coordinates, and also holds the error of the known place itself.
    variance = float(np.mean(misses**2) / 3) if len(misses) else 0.0
    return Surveyed(
        split(inputs, trajectory.label(keyframes)), variance + SHAPE_METRES**2, findings
    )


@dataclass(frozen=True, eq=False)
class Graph:
    """Odometry through the anchors, drawn a little towards the chart, whose loops are closed."""

    start: Trajectory
    chart: Trajectory
    chart_metres: float
    known: Known

    @classmethod
    def of(cls, charted: Charted) -> "Graph":
        timeline, known = charted.keyframes.timeline, charted.known
        chart = Trajectory.along(charted.odometry, timeline, as_complex(charted.charts[-1].values))
        if not charted.registered:
            return cls(chart, chart, CHART_METRES, Known(np.empty(0), [], np.empty(0, complex), []))
        anchors = known.places[: len(known.times)]
        chart = chart.placed(*similarity(chart.at(known.times)[0], anchors))
        metres = max(float(np.abs(chart.at(known.times)[0] - anchors).mean()), CHART_METRES)
        start = Trajectory.along(charted.odometry, timeline, as_complex(charted.registered.xy))
        return cls(start, chart, metres, known)

    def solved(self, trajectory: Trajectory, anchors: Flags, steps: int = STEPS) -> Trajectory:
        rows = np.flatnonzero(anchors[: len(self.known.times)])
        times, places = self.known.times[rows], self.known.places[rows]
        loosely = self.chart_metres * SHARED_NODES**0.5
        for _ in range(steps):
            charted = trajectory.near(self.chart.time, self.chart.place, loosely)
            anchored = trajectory.near(times, places, ANCHOR_METRES)
            trajectory = trajectory.improved([charted, anchored])[0]
        return trajectory

    def misses(self, trajectory: Trajectory) -> Floats:
        """Of each anchor, by the trajectory that does without it and a few others."""
        times = self.known.times
        fold, misses = np.arange(len(times)) % FOLDS, np.zeros(len(times))
        for own in (fold == number for number in np.unique(fold)):
            place = self.solved(trajectory, ~own, steps=2).at(times[own])[0]
            misses[own] = np.abs(place - self.known.places[: len(times)][own])
        return misses


def _tied(
    trajectory: Trajectory, fit: RayFit, origin: complex, known: Known
) -> tuple[Trajectory, Floats]:
    """In the frame of the known places, and their misses. Without any, at the odometry's scale."""
    scale = 1 / (1 + trajectory.calibration[0])
    if not len(known.places):
        return trajectory.placed(scale, 0), np.empty(0)
    surveyed = {name: complex(*place) + origin for name, (place, _) in fit.survey().items()}
    if lacking := sorted(set(known.routers) - surveyed.keys()):
        raise BeamtrackError(f"{lacking[0]} was heard too seldom to be found; leave it out")
    found = np.append(trajectory.at(known.times)[0], [surveyed[name] for name in known.routers])
    return trajectory.placed(*similarity(found, known.places)), known.misses(scale * found)
